// Spreads, norms, products and running totals. Only the last two take integers, and give i64.
#pragma once

#include <ebb/reductions.h>

namespace ebb {

struct VarianceOptions {
  double correction = 1;  ///< the divisor is the count less this
  bool keep_dims = false;
};

Expr var(Operand x);
Expr var(Operand x, const Axes& axes, const VarianceOptions& options = {});
/// PyTorch's std. Where it is 0, so is its gradient.
Expr stddev(Operand x);
Expr stddev(Operand x, const Axes& axes, const VarianceOptions& options = {});
/// The mean of x to the power of `order`.
Expr moment(Operand x, Integer order);
Expr moment(Operand x, Integer order, const Axes& axes, const ReduceOptions& options = {});

Expr prod(Operand x);
Expr prod(Operand x, const Axes& axes, const ReduceOptions& options = {});

struct VectorNormOptions {
  double p = 2;  ///< from 0, which counts the elements that are not 0, to infinity
  bool keep_dims = false;
};

/// Of the elements as one vector. Where it is 0, so is its gradient.
Expr norm(Operand x);
Expr norm(Operand x, const Axes& axes, const VectorNormOptions& options = {});
/// x over its Euclidean norm along an axis, or over `epsilon` if that is greater.
Expr normalize(Operand x, Axis axis = -1, double epsilon = 1e-12);
Expr cosine_similarity(Operand a, Operand b, Axis axis = -1, double epsilon = 1e-8);

Expr cumsum(Operand x, Axis axis);
Expr cumprod(Operand x, Axis axis);

}  // namespace ebb
