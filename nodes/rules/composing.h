// Parts that ops are composed from. None checks its arguments, so gradient rules can use them.
#pragma once

#include <ebb/logic.h>

#include "nodes/rules/elementwise_op.h"

namespace ebb::detail {

/// An error unless x is floating. Gives its type.
const Type& floating_type(const Operand& x, const char* action);
/// An error unless x has that many axes or more. Gives its shape.
const Shape& shape_with_axes(const Operand& x, int least, const char* action);

/// A number that is part of the structure, with the type and device of `like`.
Expr constant_for(const Operand& like, double value, const Shape& shape = {});
/// 0, 1, ..., count - 1 on the device of `like`.
Expr positions(const Operand& like, std::int64_t count, DType dtype = DType::f64);
/// A vector as the shape that broadcasts along one axis of `rank`.
Expr along_axis(const Expr& vector, int axis, int rank);
/// Moves one axis, and keeps the order of the others.
Expr move_axis(const Expr& x, int from, int to);

/// The two sides of clamp(). The bound gets no gradient.
Expr at_least(Operand x, Operand low);
Expr at_most(Operand x, Operand high);

/// dropout() with a given random stream, whether or not the graph is training.
Expr drop_by_stream(Operand x, Operand stream, double probability);

/// The given positions of an axis of x. Indices are [count], with the first `shared` axes of x
/// before that. One that is out of range gives 0.
Expr take(const Expr& x, int axis, const Expr& indices, int shared = 0);
/// The same for indices with the shape of x, but for the axis.
Expr take_along(const Expr& x, int axis, const Expr& indices);

/// Adds cells of a scalar `value`, by default 0, to an axis. A negative number crops.
Expr pad_axis(Expr x, int axis, std::int64_t before, std::int64_t after,
              const std::optional<Expr>& value = {});
/// The transpose of unfold: adds the windows up along an axis of `length`.
Expr fold(const Expr& windows, int axis, std::int64_t length, std::int64_t step);

}  // namespace ebb::detail
