// Reductions: over all elements, over some axes, or over a list of expressions. The sum of integers
// or bools is an exact i64, and their mean is floating as a quotient is.
#pragma once

#include <ebb/axes.h>
#include <ebb/expr.h>

namespace ebb {

struct ReduceOptions {
  bool keep_dims = false;  ///< leaves the reduced axes in place, with size 1
};

Expr sum(Operand x);
Expr sum(Operand x, const Axes& axes, const ReduceOptions& options = {});
Expr mean(Operand x);
Expr mean(Operand x, const Axes& axes, const ReduceOptions& options = {});

/// log(sum(exp(x))), without overflow.
Expr logsumexp(Operand x);
Expr logsumexp(Operand x, const Axes& axes, const ReduceOptions& options = {});

/// Elementwise over expressions of one shape, such as the losses of a batch.
Expr sum(Operands terms);
Expr mean(Operands terms);
// Without these, a braced list of one would be ambiguous.
inline Expr sum(std::initializer_list<Expr> terms, Location where = Location::here()) {
  return sum(Operands(terms, where.file, where.line));
}
inline Expr mean(std::initializer_list<Expr> terms, Location where = Location::here()) {
  return mean(Operands(terms, where.file, where.line));
}

/// NaN wins. Tied elements share the gradient evenly.
Expr max(Operand x);
Expr max(Operand x, const Axes& axes, const ReduceOptions& options = {});
Expr min(Operand x);
Expr min(Operand x, const Axes& axes, const ReduceOptions& options = {});

/// The position of the first extreme element, as i64. Without an axis, in row-major order.
Expr argmax(Operand x);
Expr argmax(Operand x, Axis axis, const ReduceOptions& options = {});
Expr argmin(Operand x);
Expr argmin(Operand x, Axis axis, const ReduceOptions& options = {});

}  // namespace ebb
