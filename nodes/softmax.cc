// Softmax and its logarithm.
#include <ebb/activations.h>

#include "nodes/definition.h"

namespace ebb {

using namespace detail;

namespace {

void infer_softmax(Inference& node) {
  node.require_floating();
  node.give(node.inputs[0].shape);
}

void lower_softmax(Lowering& node, bool logarithm) {
  const auto axis = static_cast<int>(node.attributes()[0]);
  const int last = node.input().shape.rank() - 1;
  const View x = node.computable(swap_axes(node.input(), axis, last));
  const View y = node.allocate(x.shape, x.dtype);
  node.call(Softmax{x.dtype, logarithm, x.shape.size() / x.shape[last], x.shape[last]}, {x}, y);
  node.give(swap_axes(y, axis, last));
}

void batch_softmax(Batching& node) {
  node.give(record(node.op(), {node.x()}, Attributes::of(node.attributes()[0] + 1)));
}

Expr sum_along(const Backward& node, const Expr& x) {
  return sum(x, node.attributes()[0], {.keep_dims = true});
}

}  // namespace

Expr softmax(Operand x, int axis) {
  static constexpr Op op{
      .name = "softmax",
      .infer = infer_softmax,
      .gradient = [](Backward& b) { b.give(0, b.y() * (b.dy() - sum_along(b, b.dy() * b.y()))); },
      .lower = [](Lowering& l) { lower_softmax(l, false); },
      .batch = batch_softmax};
  return record(op, {x}, Attributes::of(std::int64_t{resolve_axis(x, axis, op.name)}));
}

Expr log_softmax(Operand x, int axis) {
  static constexpr Op op{
      .name = "log_softmax",
      .infer = infer_softmax,
      .gradient = [](Backward& b) { b.give(0, b.dy() - exp(b.y()) * sum_along(b, b.dy())); },
      .lower = [](Lowering& l) { lower_softmax(l, true); },
      .batch = batch_softmax};
  return record(op, {x}, Attributes::of(std::int64_t{resolve_axis(x, axis, op.name)}));
}

}  // namespace ebb
