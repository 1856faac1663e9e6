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

struct DistanceOptions {
  double p = 2;  ///< of the norm
  /// Takes the difference of every pair. Otherwise Euclidean distances from or to more than 25
  /// points come from a matrix product, which is far quicker but blurs those near 0.
  bool exact = false;
};

/// The distances [..., m, n] between the points [..., m, width] and [..., n, width]. Where one is
/// 0, so is its gradient.
Expr cdist(Operand a, Operand b, const DistanceOptions& options = {});

Expr cumsum(Operand x, Axis axis);
Expr cumprod(Operand x, Axis axis);

}  // namespace ebb
