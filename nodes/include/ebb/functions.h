// More elementwise functions: those of <cmath>, with PyTorch's gradients. Only `sign` and the
// divisions at the end take integers.
#pragma once

#include <ebb/arithmetic.h>

namespace ebb {

Expr reciprocal(Operand x);
Expr rsqrt(Operand x);
Expr cbrt(Operand x);
Expr hypot(Operand a, Operand b);

Expr exp2(Operand x);
Expr log2(Operand x);
Expr log10(Operand x);
/// log(exp(a) + exp(b)), without overflow.
Expr logaddexp(Operand a, Operand b);

Expr tan(Operand x);
Expr asin(Operand x);
Expr acos(Operand x);
Expr atan(Operand x);
Expr atan2(Operand y, Operand x);
Expr sinh(Operand x);
Expr cosh(Operand x);
Expr asinh(Operand x);
Expr acosh(Operand x);
Expr atanh(Operand x);

Expr erfc(Operand x);
Expr lgamma(Operand x);
/// Through lgamma, so its relative error grows with the logarithm of the result.
Expr tgamma(Operand x);
Expr digamma(Operand x);

// No gradient flows through these five.
Expr floor(Operand x);
Expr ceil(Operand x);
Expr trunc(Operand x);
/// Halves go to the even neighbour.
Expr round(Operand x);
/// -1, 0 or 1.
Expr sign(Operand x);

Expr copysign(Operand magnitude, Operand sign);
/// Where one operand is NaN, these give the other. In a tie each gets half the gradient.
Expr fmax(Operand a, Operand b);
Expr fmin(Operand a, Operand b);
/// a - b, or 0 if that is negative.
Expr fdim(Operand a, Operand b);
/// The neighbour of `from` on the side of `to`. Except in f16, it skips denormal numbers, which a
/// CPU takes for 0. The gradient goes to `from`.
Expr nextafter(Operand from, Operand to);

// Integers that are divided by 0 give 0.
/// The quotient, rounded down. It passes no gradient.
Expr floor_divide(Operand a, Operand b);
Expr floor_divide(Operand a, const detail::Number& b);
/// The result has the sign of a.
Expr fmod(Operand a, Operand b);
Expr fmod(Operand a, const detail::Number& b);
/// The result has the sign of b, as in PyTorch and unlike std::remainder.
Expr remainder(Operand a, Operand b);
Expr remainder(Operand a, const detail::Number& b);
inline Expr operator%(Operand a, Operand b) { return remainder(a, b); }
inline Expr operator%(Operand a, const detail::Number& b) { return remainder(a, b); }

}  // namespace ebb
