// Rearranging, cutting and joining values of any type. Negative axes count from the end.
#pragma once

#include <ebb/axes.h>
#include <ebb/expr.h>

namespace ebb {

/// One size may be -1, and is then worked out.
Expr reshape(Operand x, const Shape& shape);
/// Merges the axes from `first` on.
Expr flatten(Operand x, int first = 0);
/// Adds an axis of size 1, so that it is the result's `axis`.
Expr unsqueeze(Operand x, int axis);
/// Removes an axis of size 1.
Expr squeeze(Operand x, int axis);
Expr broadcast_to(Operand x, const Shape& shape);

/// Swaps two axes, by default the last two.
Expr transpose(Operand x, int a = -2, int b = -1);
/// Axis i of the result is axis order[i] of x.
Expr permute(Operand x, const Axes& order);

/// The positions from `start` up to but not including `stop`. Negative ones count from the end.
Expr slice(Operand x, int axis, std::int64_t start, std::int64_t stop);
/// Pieces of the given sizes, which must add up to the axis.
std::vector<Expr> split(Operand x, const std::vector<std::int64_t>& sizes, int axis = 0);
/// `count` pieces of equal size.
std::vector<Expr> chunk(Operand x, std::int64_t count, int axis = 0);

/// Joins along an axis; all other sizes must agree.
Expr concatenate(Operands pieces, int axis = 0);
/// Joins values of one shape along a new axis.
Expr stack(Operands pieces, int axis = 0);

}  // namespace ebb
