// Checks of an op's arguments. Their errors name `action`, which is the op, and the user's line.
#pragma once

#include <ebb/axes.h>

#include <optional>

#include "framework/ir/tape.h"

namespace ebb::detail {

/// An error unless x is floating. Gives its type.
const Type& floating_type(const Operand& x, const char* action);
/// An error unless x has that many axes or more. Gives its shape.
const Shape& shape_with_axes(const Operand& x, int least, const char* action);
/// An error unless the value is in [0, 1]. The message calls it `what`.
void require_fraction(const char* action, const char* what, double value, Location where = {});

/// The axis counted from the start, among those of x and `added` more. Out of range is an error.
int resolve_axis(const Operand& x, std::int64_t axis, const char* action, int added = 0);
/// Bit i is set if axis i is listed. Listing one twice is an error.
std::int64_t axis_mask(const Operand& x, const Axes& axes, const char* action);

/// An error unless `indices` are integers less than `limit`, in the graph of x. Gives their shape.
const Shape& check_indices_below(const Operand& x, const Operand& indices, std::int64_t limit,
                                 const char* action);
/// An error unless x is floating [..., length], and `indices` are integers, one for each of its
/// rows and less than that length. The message calls the two `rows_name` and `index_name`.
void check_one_for_each_row(const Operand& x, const Operand& indices, const char* action,
                            const char* rows_name, const char* index_name,
                            std::optional<std::int64_t> exempt = {});

}  // namespace ebb::detail
