// Indices as operands, for the ops that are built on pick.
#pragma once

#include "nodes/rules/definition.h"

namespace ebb::detail {

/// A scalar i64 in the graph, and on the device, of x.
Expr index_beside(const Operand& x, std::int64_t index, const char* action);

/// An error unless `indices` are integers, one for each row of x [..., length] and less than that.
/// The message calls the two `rows_name` and `index_name`.
void check_one_for_each_row(const Operand& x, const Operand& indices, const char* action,
                            const char* rows_name, const char* index_name,
                            std::optional<std::int64_t> exempt = {});
/// An error unless `indices` are integers less than `limit`, in the graph of x. Gives their shape.
const Shape& check_indices_below(const Operand& x, const Operand& indices, std::int64_t limit,
                                 const char* action);

/// Adds the step of pick. The result has the shape of the node being lowered.
View lower_pick(Lowering& node, const View& x, const View& indices);
/// Rows of `length` zeros, each with one element set: the gradient of pick.
Expr spread(Operand picked, Operand indices, std::int64_t length);

}  // namespace ebb::detail
