// Checked arithmetic on the axes and shapes of operands.
#pragma once

#include <ebb/axes.h>
#include <ebb/expr.h>

#include "nodes/rules/shapes.h"

namespace ebb::detail {

/// The axis counted from the start, among those of x and `added` more. Out of range is an error.
int resolve_axis(const Operand& x, std::int64_t axis, const char* action, int added = 0);
/// Bit i is set if axis i is listed. Listing one twice is an error.
std::int64_t axis_mask(const Operand& x, const Axes& axes, const char* action);
constexpr bool has_axis(std::int64_t mask, int axis) { return ((mask >> axis) & 1) != 0; }

/// Gives a batch axes of size 1 after its first, so that each row has `rank` axes to broadcast.
Expr align_rows(Operand batch, int rank);
/// Undoes a broadcast from `shape` by summing.
Expr sum_to(Operand x, const Shape& shape);

}  // namespace ebb::detail
