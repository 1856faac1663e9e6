// Parts that ops are composed from. Few check their arguments: they are for rules and composites.
#pragma once

#include <ebb/logic.h>
#include <ebb/losses.h>

#include <functional>

#include "nodes/rules/elementwise_op.h"

namespace ebb::detail {

/// A number that is part of the structure, on the device of `like` and by default of its type.
Expr constant_for(const Operand& like, double value, const Shape& shape = {},
                  std::optional<DType> dtype = {});
inline Expr zero_for(const Operand& like) { return constant_for(like, 0); }
/// For choosing between two ways to the same result.
bool is_on_gpu(const Operand& x);
/// A scalar i64 in the graph, and on the device, of x.
Expr index_beside(const Operand& x, std::int64_t index, const char* action);
/// 0, 1, ..., count - 1 on the device of `like`.
Expr positions(const Operand& like, std::int64_t count, DType dtype = DType::f64);
/// A vector, reshaped to lie along `axis` when it broadcasts with a value of `rank` axes.
Expr along_axis(const Expr& vector, int axis, int rank);
/// Moves one axis, and keeps the order of the others.
Expr move_axis(const Expr& x, int from, int to);
/// Undoes a broadcast from `shape` by summing.
Expr sum_to(Operand x, const Shape& shape);
/// What `sums` gives for integers or bools, as exact i64. It gets floats, and adds up at most
/// `count` of them for each result.
Expr exact_sums(const Expr& x, std::int64_t count, const std::function<Expr(const Expr&)>& sums);
/// The element before each along an axis, or after it. The one that has none gets `first`.
Expr predecessors(const Expr& x, int axis, double first, bool backwards = false);
/// y[i] = x[i] + factors[i] y[i - 1] along an axis, where a factor of 0 starts anew.
Expr weighted_cumsum(const Expr& x, const Expr& factors, int axis, bool backwards = false);
/// split(), where `settings` is the axis, from 0, and then the sizes. Gives the first piece.
Expr record_split(const Operand& x, std::span<const std::int64_t> settings);
/// The inputs as rows, by one kernel for any number of them.
View lower_stacked(Lowering& node);
/// Adds the steps of a reduction over the axes in a mask. The result keeps them, with a size of 1.
View lower_reduction(Lowering& node, Reduction::Kind kind, const View& input, std::int64_t axes);
/// Adds a program whose result has the compute type, and the shape and layout of the first input.
template <std::size_t Count, class Formula>
View lower_wide(Lowering& node, const std::array<View, Count>& inputs, const Formula& formula) {
  const View result = node.allocate_like(inputs, inputs[0].shape, compute_type(inputs[0].dtype));
  node.program(result, inputs, formula);
  return result;
}
/// The view, or a copy in the compute type. Several steps then read it in the same way.
inline View lower_widened(Lowering& node, const View& x) {
  const bool is_ready = x.dtype == compute_type(x.dtype) && layout_of(x);
  return is_ready ? x : lower_wide(node, std::array{x}, [](const Scalar* v) { return v[0]; });
}
/// The steps that a softmax starts with: x less its greatest element, exp of that, and its sum.
struct SoftmaxParts {
  SoftmaxParts(Lowering& node, const View& x, int axis);
  View peak, shifted, powers, total;
};
/// The last step of every loss.
Expr reduce_losses(const Expr& losses, Reduce reduction);

/// linear() with a weight as a coded parameter stores it. That gets no gradient.
Expr coded_linear(const Operand& x, const Expr& weight, const CodedRow& row,
                  const std::optional<Expr>& bias);

/// The two sides of clamp(). The bound gets no gradient.
Expr at_least(Operand x, Operand low);
Expr at_most(Operand x, Operand high);

/// dropout() with a given random stream, whether or not the graph is training.
Expr drop_by_stream(Operand x, Operand stream, double probability);

/// The given positions of an axis of x. Indices are [count], with the first `shared` axes of x
/// before that. One that is out of range gives 0.
Expr take(const Expr& x, int axis, const Expr& indices, int shared = 0);
/// Its transpose: an axis of `length`, on which floats with the same index are added up, or of
/// which the greatest is kept.
Expr put(const Expr& x, int axis, const Expr& indices, std::int64_t length, int shared = 0,
         Indexing::Kind kind = Indexing::Kind::scatter_add);
/// The corner of x that the indices cover, with all of the axis `whole`.
Expr covered_by(const Operand& x, const Shape& indices, int whole, const char* action);
/// take() for a batch of indices, all into one x, which is not copied for each.
Expr take_from_shared(const Expr& x, int axis, const Expr& indices, int shared);
/// Adds `starts` to the indices that are below `lengths` and not negative. Others become -1.
Expr shift_indices(const Expr& indices, const Expr& starts, const Expr& lengths);
/// take() for indices with the shape of x, but for the axis.
Expr take_along(const Expr& x, int axis, const Expr& indices);
/// Adds the step that keeps, in each row of `length` elements, only the one at its index. `x`
/// broadcasts to those rows.
View lower_selection(Lowering& node, const View& x, const View& indices, std::int64_t length,
                     DType dtype);
/// Rows of `length` zeros, each with one element set: the gradient of pick.
Expr spread(Operand picked, Operand indices, std::int64_t length);

/// Adds cells of a scalar `value`, by default 0, to an axis. A negative number crops.
Expr pad_axis(Expr x, int axis, std::int64_t before, std::int64_t after,
              const std::optional<Expr>& value = {});
/// The transpose of unfold: adds the windows up along an axis of `length`.
Expr fold(const Expr& windows, int axis, std::int64_t length, std::int64_t step);

// Batch rules for an op whose first attribute is an axis, or a mask of axes.
void batch_along_axis(Batching& node);
void batch_along_axes(Batching& node);
/// Gives a batch axes of size 1 after its first, so that each row has `rank` axes to broadcast.
Expr align_rows(Operand batch, int rank);
/// Operand `i` of a batch, ready to broadcast to the batch of results.
Expr broadcasting_operand(const Batching& node, std::size_t i);

}  // namespace ebb::detail
