// Indices as operands, for the ops that are built on pick.
#pragma once

#include <ebb/expr.h>

namespace ebb::detail {

/// A scalar i64 in the graph, and on the device, of x.
Expr index_beside(const Operand& x, std::int64_t index, const char* action);

/// An error unless `indices` are integers, one for each row of x [..., length] and less than that.
/// The message calls the two `rows_name` and `index_name`.
void check_one_for_each_row(const Operand& x, const Operand& indices, const char* action,
                            const char* rows_name, const char* index_name);

Expr pick_unchecked(Operand x, Operand indices);

}  // namespace ebb::detail
