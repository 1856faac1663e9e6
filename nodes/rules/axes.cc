// Checked arithmetic on the axes and shapes of operands.
#include "nodes/rules/axes.h"

#include <ebb/shaping.h>

#include "framework/ir/tape.h"

namespace ebb::detail {

int resolve_axis(const Operand& x, std::int64_t axis, const char* action, int added) {
  const Shape& shape = type_of(x, action).shape;
  const int rank = shape.rank() + added;
  if (rank > max_rank) fail_at(x.where, "{}: a shape has at most {} axes", action, max_rank);
  if (axis < -rank || axis >= rank) {
    fail_at(x.where, "{}: the axis {} is out of range for the shape {}", action, axis, shape);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::int64_t axis_mask(const Operand& x, const Axes& axes, const char* action) {
  std::int64_t mask = 0;
  for (const std::int64_t given : axes) {
    const int axis = resolve_axis(x, given, action);
    if (has_axis(mask, axis)) fail_at(x.where, "{}: the axis {} is listed twice", action, axis);
    mask |= std::int64_t{1} << axis;
  }
  return mask;
}

Expr align_rows(Operand batch, int rank) {
  const Shape& shape = type_of(batch).shape;
  return reshape(batch, spliced(shape, 1, 1, with_ones({}, rank + 1 - shape.rank())));
}

}  // namespace ebb::detail
