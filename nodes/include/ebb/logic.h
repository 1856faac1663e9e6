// Comparing, and choosing by the result. Operands are of any one type and broadcast. As a
// condition, any value but 0 is true. Numbers are long double, which holds every i64 exactly.
#pragma once

#include <ebb/reductions.h>

#include <optional>

namespace ebb {

// These give bool.
Expr operator<(Operand a, Operand b);
Expr operator<=(Operand a, Operand b);
Expr operator>(Operand a, Operand b);
Expr operator>=(Operand a, Operand b);
Expr operator==(Operand a, Operand b);
Expr operator!=(Operand a, Operand b);
Expr operator<(Operand a, long double b);
Expr operator<=(Operand a, long double b);
Expr operator>(Operand a, long double b);
Expr operator>=(Operand a, long double b);
Expr operator==(Operand a, long double b);
Expr operator!=(Operand a, long double b);
inline Expr operator<(long double a, Operand b) { return b > a; }
inline Expr operator<=(long double a, Operand b) { return b >= a; }
inline Expr operator>(long double a, Operand b) { return b < a; }
inline Expr operator>=(long double a, Operand b) { return b <= a; }
inline Expr operator==(long double a, Operand b) { return operator==(b, a); }
inline Expr operator!=(long double a, Operand b) { return operator!=(b, a); }

Expr logical_and(Operand a, Operand b);
Expr logical_or(Operand a, Operand b);
Expr logical_xor(Operand a, Operand b);
Expr logical_not(Operand x);
inline Expr operator&&(Operand a, Operand b) { return logical_and(a, b); }
inline Expr operator||(Operand a, Operand b) { return logical_or(a, b); }
inline Expr operator!(Operand x) { return logical_not(x); }
// The same, for masks alone.
Expr operator&(Operand a, Operand b);
Expr operator|(Operand a, Operand b);
Expr operator~(Operand x);
Expr isnan(Operand x);
Expr isinf(Operand x);
Expr isfinite(Operand x);

Expr any(Operand x);
Expr any(Operand x, const Axes& axes, const ReduceOptions& options = {});
Expr all(Operand x);
Expr all(Operand x, const Axes& axes, const ReduceOptions& options = {});

/// a where the condition holds and b elsewhere, even if the other is not finite there.
Expr where(Operand condition, Operand a, Operand b);
/// Beside a fraction integers become floats, and beside a number but 0 or 1 a mask becomes i64.
Expr where(Operand condition, Operand a, long double b);
Expr where(Operand condition, long double a, Operand b);
/// Two numbers give floats, of the type of a quotient of integers.
Expr where(Operand condition, double a, double b);
/// `value` where the mask holds, and x elsewhere. The type of x must hold it.
Expr masked_fill(Operand x, Operand mask, long double value);

/// Either bound may be {}. Integers need whole bounds. At a bound the gradient still flows.
Expr clamp(Operand x, std::optional<double> low, std::optional<double> high = {});

/// Zeroes what lies above, or below, a diagonal of the last two axes. Diagonal 1 is just above the
/// main one.
Expr tril(Operand x, Integer diagonal = 0);
Expr triu(Operand x, Integer diagonal = 0);

}  // namespace ebb
