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

}  // namespace ebb::detail
