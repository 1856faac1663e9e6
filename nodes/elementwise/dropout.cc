// Dropout. The mask is never stored: the gradient draws it again from the same random stream.
#include <ebb/activations.h>

#include "framework/graph/recorder.h"
#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

void lower_dropout(Lowering& node) {
  const double probability = node.attributes().as<Fixed>();
  const View draws =
      node.inputs() > 2
          ? lower_ragged_draws(node, node.input(1), node.input(2), node.attributes()[1])
          : node.draws(node.input(1), node.type().shape, compute_type(node.type().dtype));
  const double scale = probability < 1 ? 1 / (1 - probability) : 0;
  // Draws are f32 values, so an f32 threshold gives the same mask in every precision.
  const double threshold = static_cast<float>(probability);
  node.give(node.program(std::array{node.input(0), draws}, [&](const Scalar* x) {
    return select(x[1] < threshold, 0, x[0] * scale);
  }));
}

void dropout_gradient(Backward& node) {
  List<Expr> operands{node.dy()};
  for (std::size_t i = 1; i < node.inputs(); ++i) operands.push_back(node.x(i));
  node.give(0, record_list(node.op(), operands, node.attributes()));
}

bool pack_dropout(Packing& node) {
  const std::optional<std::int64_t> outer = positions_before(node.x_shape(), node.x_axes());
  return outer && node.give(record(node.op(), {node.x(), node.x_over(1, 0), result_offsets(node)},
                                   Attributes::of(std::array{node.attributes()[0], *outer})));
}

/// Operands: x and a stream. A pack has its offsets too, and as an attribute its
/// positions_before().
constexpr Op dropout_op{.name = "dropout",
                        .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
                        .gradient = dropout_gradient,
                        .lower = lower_dropout,
                        .batch = Batching::same_op,
                        .pack = pack_dropout};

}  // namespace

Expr detail::drop_by_stream(Operand x, Operand stream, double probability) {
  return record(dropout_op, {x, stream}, Attributes::of(Fixed(probability)));
}

Expr dropout(Operand x, double probability) {
  require_fraction(dropout_op.name, "the probability", probability, x.where);
  const Type& type = floating_type(x, dropout_op.name);
  Recorder& graph = recorder_of(x, dropout_op.name);
  if (!graph.training || probability == 0) return x;
  return drop_by_stream(x, graph.random_stream(type.device, x.where), probability);
}

}  // namespace ebb
