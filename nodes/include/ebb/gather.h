// Reading and adding by index along any axis. Indices are i32 or i64. One that is out of range is
// an error here and now, so those that are neither an input nor an op's positions are evaluated at
// once.
#pragma once

#include <ebb/expr.h>

namespace ebb {

/// For axis 1, y[i, j, k] = x[i, indices[i, j, k], k]. The indices have as many axes as x, and on
/// the other axes are no larger.
Expr gather(Operand x, Axis axis, Operand indices);
/// x, with source[i, j, k] added at [i, indices[i, j, k], k] for axis 1.
Expr scatter_add(Operand x, Axis axis, Operand indices, Operand source);
/// The same, but it overwrites, in any type. Of the elements that go to one place the last wins,
/// and alone gets a gradient.
Expr scatter(Operand x, Axis axis, Operand indices, Operand source);
Expr scatter(Operand x, Axis axis, Operand indices, long double value);

enum class ScatterReduce : std::uint8_t { sum, prod, mean, max, min };

struct ScatterReduceOptions {
  bool include_self = true;  ///< whether an element of x counts among those that go to its place
};

/// The same, but it reduces all that go to one place. Tied extremes share the gradient evenly.
Expr scatter_reduce(Operand x, Axis axis, Operand indices, Operand source, ScatterReduce reduce,
                    const ScatterReduceOptions& options = {});

/// For axis 1, y[i, j, k] = x[i, indices[j], k].
Expr index_select(Operand x, Axis axis, Operand indices);
/// The same for indices on the host, which become an input.
Expr index_select(Operand x, Axis axis, std::span<const std::int64_t> indices);
template <std::integral T>
Expr index_select(Operand x, Axis axis, const std::vector<T>& indices) {
  const std::vector<std::int64_t> wide(indices.begin(), indices.end());
  return index_select(x, axis, std::span(wide));
}
inline Expr index_select(Operand x, Axis axis, std::initializer_list<Integer> indices) {
  return index_select(x, axis, std::vector<std::int64_t>(indices.begin(), indices.end()));
}
/// x, with source[i, j, k] added at [i, indices[j], k] for axis 1.
Expr index_add(Operand x, Axis axis, Operand indices, Operand source);

/// [count, ...]: the greatest of the rows of x that are in each segment, or 0 if it has none.
/// `segments` has one index for each row, in any order.
Expr segment_max(Operand x, Operand segments, Integer count);
/// A softmax along the first axis, over the rows of each segment.
Expr segment_softmax(Operand x, Operand segments, Integer count);

/// [count, axes of x] in i64: where the elements are that are not 0, in row-major order. The count
/// is a shape, so it computes x at once, as item() does.
Expr nonzero(Operand x);

/// [...] to [..., classes].
Expr one_hot(Operand indices, Integer classes, DType dtype = DType::i64);

}  // namespace ebb
