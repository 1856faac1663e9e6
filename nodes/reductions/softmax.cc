// Softmax and its logarithm.
#include <ebb/activations.h>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

void lower_softmax(Lowering& node, bool logarithm) {
  const auto axis = static_cast<int>(node.attributes()[0]);
  if (!node.may_loop()) {
    const SoftmaxParts parts(node, lower_widened(node, node.input()), axis);
    const View by_row = lower_wide(node, std::array{parts.total}, [&](const Scalar* total) {
      return logarithm ? log(total[0]) : 1 / total[0];
    });
    return node.give(
        node.program(std::array{logarithm ? parts.shifted : parts.powers, by_row},
                     [&](const Scalar* v) { return logarithm ? v[0] - v[1] : v[0] * v[1]; }));
  }
  const int last = node.input().shape.rank() - 1;
  const View x = node.dense(swap_axes(node.input(), axis, last));
  const View y = node.allocate(x.shape, compute_type(x.dtype));
  node.call(Softmax{x.dtype, logarithm, x.shape.size() / x.shape[last], x.shape[last]}, {x}, y);
  node.give(swap_axes(y, axis, last));
}

Expr sum_along(const Backward& node, const Expr& x) {
  return sum(x, node.attributes()[0], {.keep_dims = true});
}

/// The gradients subtract nearly equal numbers, for which a 16-bit result has too few digits. They
/// then compute the softmax again from the operand, in f32.
bool is_rounded(const Backward& node) { return is_low_precision(node.x_type().dtype); }

Expr wide_softmax(const Backward& node) {
  return softmax(widened(node.x()), static_cast<int>(node.attributes()[0]));
}

void softmax_gradient(Backward& node) {
  const Expr y = is_rounded(node) ? wide_softmax(node) : node.y(), dy = widened(node.dy());
  node.give(0, cast(y * (dy - sum_along(node, dy * y)), node.x_type().dtype));
}

void log_softmax_gradient(Backward& node) {
  const Expr dy = widened(node.dy()), total = sum_along(node, dy);
  const Expr shares = is_rounded(node) ? wide_softmax(node) : exp(node.y());
  node.give(0, cast(dy - weigh(total, shares), node.x_type().dtype));
}

template <bool Logarithm>
bool pack_along_axis(Packing& node) {
  if (pack_across_axis(node)) return true;
  const Segmenting segments(node, axis_bit(static_cast<int>(node.attributes()[0])));
  return segments.is_worthwhile() &&
         node.give(cast(pack_softmax(segments, node.x(), Logarithm), node.x_type().dtype));
}

}  // namespace

detail::SoftmaxParts::SoftmaxParts(Lowering& node, const View& x, int axis)
    : peak(lower_reduction(node, Reduction::Kind::max, x, std::int64_t{1} << axis)),
      shifted(lower_wide(node, std::array{x, peak}, [](const Scalar* v) { return v[0] - v[1]; })),
      powers(lower_wide(node, std::array{shifted}, [](const Scalar* v) { return exp(v[0]); })),
      total(lower_reduction(node, Reduction::Kind::sum, powers, std::int64_t{1} << axis)) {}

Expr softmax(Operand x, Axis axis) {
  static constexpr Op op{.name = "softmax",
                         .infer = infer_elementwise,
                         .gradient = softmax_gradient,
                         .lower = [](Lowering& l) { lower_softmax(l, false); },
                         .batch = batch_along_axis,
                         .pack = pack_along_axis<false>};
  return record(op, {x}, Attributes::of(std::int64_t{resolve_axis(x, axis, op.name)}));
}

Expr log_softmax(Operand x, Axis axis) {
  static constexpr Op op{.name = "log_softmax",
                         .infer = infer_elementwise,
                         .gradient = log_softmax_gradient,
                         .lower = [](Lowering& l) { lower_softmax(l, true); },
                         .batch = batch_along_axis,
                         .pack = pack_along_axis<true>};
  return record(op, {x}, Attributes::of(std::int64_t{resolve_axis(x, axis, op.name)}));
}

}  // namespace ebb
