// What the ops on matrices [..., rows, columns] share.
#pragma once

#include "nodes/rules/composing.h"

namespace ebb::detail {

/// An error unless x is floating [..., n, n]. Gives its shape.
inline const Shape& square_shape(const Operand& x, const char* action) {
  const Shape& shape = floating_type(x, action).shape;
  if (shape.rank() < 2 || shape[-1] != shape[-2]) {
    fail_at(x.where, "{}: needs square matrices [..., n, n], not {}", action, shape);
  }
  return shape;
}

/// Of the vectors along the last axes, which must agree.
inline std::int64_t common_length(const Operand& a, const Operand& b, const char* action) {
  const Shape &left = shape_with_axes(a, 1, action), &right = shape_with_axes(b, 1, action);
  if (left[-1] != right[-1]) {
    fail_at(a.where, "{}: the last axes of {} and {} differ", action, left, right);
  }
  return left[-1];
}

inline View turned(const View& x) { return swap_axes(x, x.shape.rank() - 2, x.shape.rank() - 1); }

/// One number for each matrix, lined up with its elements.
inline Expr for_each_matrix(const Expr& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

/// The right side b of equations with the matrices a, as columns.
struct RightSide {
  /// One vector is always taken, and with `takes_batch` also one for each matrix.
  [[gnu::cold]] RightSide(const Operand& a, const Operand& b, bool takes_batch,
                          const char* action) {
    const Shape &left = type_of(a).shape, &given = shape_with_axes(b, 1, action);
    is_vectors = given.rank() == 1 || (takes_batch && given == leading_axes(left, 1));
    columns = is_vectors ? unsqueeze(b, -1) : Expr(b);
    const Shape& right = type_of(columns).shape;
    if (right[-2] != left[-2] || !broadcast_shapes(leading_axes(left, 2), leading_axes(right, 2)))
      fail_at(a.where, "{}: the right side {} does not go with the matrices {}", action, given,
              left);
  }
  /// A solution in the form in which b was given.
  Expr restored(const Expr& x) const { return is_vectors ? squeeze(x, -1) : x; }

  Expr columns;
  bool is_vectors;
};

}  // namespace ebb::detail
