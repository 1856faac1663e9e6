// Reading and adding by index along any axis. Indices are i32 or i64. One that is out of range is
// an error here and now, so those that are neither an input nor an op's positions are evaluated at
// once.
#pragma once

#include <ebb/expr.h>

namespace ebb {

/// For axis 1, y[i, j, k] = x[i, indices[i, j, k], k]. The indices have as many axes as x, and on
/// the other axes are no larger.
Expr gather(Operand x, int axis, Operand indices);
/// x, with source[i, j, k] added at [i, indices[i, j, k], k] for axis 1.
Expr scatter_add(Operand x, int axis, Operand indices, Operand source);

/// For axis 1, y[i, j, k] = x[i, indices[j], k].
Expr index_select(Operand x, int axis, Operand indices);
/// x, with source[i, j, k] added at [i, indices[j], k] for axis 1.
Expr index_add(Operand x, int axis, Operand indices, Operand source);

/// [count, ...]: the greatest of the rows of x that are in each segment, or 0 if it has none.
/// `segments` has one index for each row, in any order.
Expr segment_max(Operand x, Operand segments, std::int64_t count);
/// A softmax along the first axis, over the rows of each segment.
Expr segment_softmax(Operand x, Operand segments, std::int64_t count);

/// [...] to [..., classes].
Expr one_hot(Operand indices, std::int64_t classes, DType dtype = DType::i64);

}  // namespace ebb
