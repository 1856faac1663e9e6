// Rearranging, cutting and joining values of any type. Negative axes count from the end.
#pragma once

#include <ebb/axes.h>
#include <ebb/expr.h>

namespace ebb {

/// One size may be -1, and is then worked out.
Expr reshape(Operand x, const Shape& shape);
/// Merges the axes from `first` on.
Expr flatten(Operand x, Axis first = 0);
/// Adds an axis of size 1, so that it is the result's `axis`.
Expr unsqueeze(Operand x, Axis axis);
/// Removes an axis of size 1.
Expr squeeze(Operand x, Axis axis);
Expr broadcast_to(Operand x, const Shape& shape);

/// Swaps two axes, by default the last two.
Expr transpose(Operand x, Axis a = -2, Axis b = -1);
/// Axis i of the result is axis order[i] of x.
Expr permute(Operand x, const Axes& order);

/// The positions from `start` up to but not including `stop`. Negative ones count from the end.
Expr slice(Operand x, Axis axis, Integer start, Integer stop);
/// Pieces of the given sizes, which must add up to the axis.
std::vector<Expr> split(Operand x, const std::vector<std::int64_t>& sizes, Axis axis = 0);
/// `count` pieces of equal size.
std::vector<Expr> chunk(Operand x, Integer count, Axis axis = 0);

/// Joins along an axis; all other sizes must agree.
Expr concatenate(Operands pieces, Axis axis = 0);
/// Joins values of one shape along a new axis.
Expr stack(Operands pieces, Axis axis = 0);

}  // namespace ebb
