// Reductions, sorting and losses.
#include <limits>
#include <numeric>

#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

using Reduction = Expr (*)(Operand, const Axes&, const ReduceOptions&);

Expr sum_of_magnitudes(Operand x, const Axes& axes, const ReduceOptions& options) {
  return sum(abs(x), axes, options);
}
Expr sum_of_squares(Operand x, const Axes& axes, const ReduceOptions& options) {
  return sum(square(x), axes, options);
}
Expr euclidean_norm(Operand x, const Axes& axes, const ReduceOptions& options) {
  return norm(x, axes, {.keep_dims = options.keep_dims});
}
Expr log_of_sum(Operand x, const Axes& axes, const ReduceOptions& options) {
  return log(sum(x, axes, options));
}

/// Of no elements, the maximum is -inf and the minimum inf.
template <Reduction Function, int Sign>
Expr extreme(Operand x, const Axes& axes, const ReduceOptions& options) {
  if (Expr(x).shape().size() > 0) return Function(x, axes, options);
  return sum(x, axes, options) + Sign * std::numeric_limits<double>::infinity();
}

template <Reduction Function>
void reduce(Call& call) {
  const int rank = call.shape().rank();
  Integers axes = axes_in(call.list("axes", 1), rank);
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = counting(rank);
  if (call.value(0).dtype() == DType::boolean && call.shape().size() == 0) {
    fail("an empty input of bool is not supported");
  }
  call.give_real(Function(call.real(), axes, {.keep_dims = call.flag("keepdims", true)}));
}

using Fold = std::int64_t (*)(std::int64_t, std::int64_t);

std::int64_t add_wrapping(std::int64_t a, std::int64_t b) { return std::uint64_t(a) + b; }
std::int64_t multiply_wrapping(std::int64_t a, std::int64_t b) { return std::uint64_t(a) * b; }
std::int64_t larger_of(std::int64_t a, std::int64_t b) { return std::max(a, b); }
std::int64_t smaller_of(std::int64_t a, std::int64_t b) { return std::min(a, b); }

/// A shape, or another list of integers on the host, is reduced there.
template <Reduction Function, Fold Combine>
void reduce_or_fold(Call& call) {
  const Value& x = call.value(0);
  if (!x.known || x.known->integers().empty() || x.shape().rank() != 1 ||
      (axes_in(call.list("axes", 1), 1).empty() && call.flag("noop_with_empty_axes"))) {
    return reduce<Function>(call);
  }
  const Integers& list = x.known->integers();
  Array y(x.dtype(), call.flag("keepdims", true) ? Shape{1} : Shape());
  y.set(0, std::accumulate(list.begin() + 1, list.end(), list[0], Combine));
  call.give(std::move(y));
}

template <Expr (*Function)(Operand, Axis, const ReduceOptions&)>
void find_extreme(Call& call) {
  const int axis = call.axis(0);
  const ReduceOptions options{.keep_dims = call.flag("keepdims", true)};
  if (!call.flag("select_last_index")) return call.give(Function(call.real(), axis, options));
  const Expr from_end = cast(Function(flip(call.real(), axis), axis, options), DType::f64);
  call.give(cast(static_cast<double>(call.shape()[axis] - 1) - from_end, DType::i64));
}

std::int64_t only_integer(const Call& call, const char* name) {
  const Integers given = call.list(name, 1);
  if (given.size() != 1) fail("{} needs one value, not {}", name, given.size());
  return given[0];
}

void record_cumsum(Call& call) {
  const Shape shape = call.shape();
  const int axis = axis_in(only_integer(call, "axis"), shape.rank());
  const bool reverse = call.flag("reverse");
  Expr y = cumsum(reverse ? flip(call.real(), axis) : call.real(), axis);
  if (call.flag("exclusive")) {
    Integers cells(2 * (shape.rank() - axis));
    cells[cells.size() - 2] = 1;
    y = slice(pad(y, cells), axis, 0, shape[axis]);
  }
  call.give_real(reverse ? flip(y, axis) : y);
}

void record_top_k(Call& call) {
  const Sorted best = topk(call.real(), only_integer(call, "k"), call.axis(-1),
                           {.largest = call.flag("largest", true)});
  call.give_real(best.values);
  call.give(best.indices);
}

void record_class_loss(Call& call) {
  const bool takes_scores = call.op() == "SoftmaxCrossEntropyLoss";
  const Expr logarithms = takes_scores ? log_softmax(call.x(), 1) : call.x();
  Integers classes_last = counting(call.shape().rank());
  if (classes_last.size() < 2) fail("the input needs two axes or more, not {}", call.shape());
  std::rotate(classes_last.begin() + 1, classes_last.begin() + 2, classes_last.end());
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  ClassLossOptions options{reduction == "mean"  ? Reduce::mean
                           : reduction == "sum" ? Reduce::sum
                                                : Reduce::none};
  if (call.has_input(2)) options.weight = call.x(2);
  if (call.has("ignore_index")) options.ignore_index = call.integer("ignore_index");
  call.indices(1);  // An error unless they are labels.
  call.give(nll_loss(permute(logarithms, classes_last), call.x(1), options));
  if (takes_scores) call.give(logarithms);
}

}  // namespace

std::span<const Operator> reduction_operators() {
  constexpr std::string_view usual = "axes keepdims noop_with_empty_axes";
  static constexpr auto table = std::to_array<Operator>({
      {"ArgMax", 1, "axis keepdims select_last_index", find_extreme<argmax>},
      {"ArgMin", 1, "axis keepdims select_last_index", find_extreme<argmin>},
      {"CumSum", 2, "exclusive reverse", record_cumsum},
      {"NegativeLogLikelihoodLoss", 3, "ignore_index reduction", record_class_loss, 2},
      {"ReduceL1", 2, usual, reduce<sum_of_magnitudes>},
      {"ReduceL2", 2, usual, reduce<euclidean_norm>},
      {"ReduceLogSum", 2, usual, reduce<log_of_sum>},
      {"ReduceLogSumExp", 2, usual, reduce<extreme<logsumexp, -1>>},
      {"ReduceMax", 2, usual, reduce_or_fold<extreme<max, -1>, larger_of>},
      {"ReduceMean", 2, usual, reduce<mean>},
      {"ReduceMin", 2, usual, reduce_or_fold<extreme<min, 1>, smaller_of>},
      {"ReduceProd", 2, usual, reduce_or_fold<prod, multiply_wrapping>},
      {"ReduceSum", 2, usual, reduce_or_fold<sum, add_wrapping>},
      {"ReduceSumSquare", 2, usual, reduce<sum_of_squares>},
      {"SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", record_class_loss, 2},
      {"TopK", 2, "axis k largest sorted", record_top_k},
  });
  return table;
}

}  // namespace ebb::detail::onnx
