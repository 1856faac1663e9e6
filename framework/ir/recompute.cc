// Cells whose inner values are computed again for their gradient, instead of being kept for it.
#include "framework/ir/differentiate.h"
#include "framework/ir/lowering.h"
#include "framework/ir/trace.h"

namespace ebb::detail {
namespace {

/// The attributes of a recomputed cell. After them comes, for each operand, whether it is batched.
enum RecomputedWord : std::uint8_t { trace_word, first_flag_word };

const Trace& recomputed_trace(const Attributes& attributes) {
  return *reinterpret_cast<const Trace*>(attributes[trace_word]);  // NOLINT(*-no-int-to-ptr)
}

/// The body is recorded here again, so it runs just before its gradient.
void recomputed_gradient(Backward& node) {
  const Attributes attributes = node.attributes();
  List<BatchValue> operands;
  for (std::size_t i = 0; i + node.outputs() < node.inputs(); ++i) {
    operands.push_back({handle_of(node.x(i)).index, attributes[first_flag_word + i] != 0});
  }
  const auto [routes, rows] = *static_cast<const BatchRows*>(node.payload());
  differentiate_body(node, recomputed_trace(attributes), routes, operands, rows);
}

/// Operands: the cell's, and then its results, which get no gradient.
constexpr Op recomputed_op{
    .name = "cell",
    .infer =
        [](Inference& node) {
          const auto results = std::ssize(recomputed_trace(node.attributes).outputs);
          node.outputs.assign(node.inputs.end() - results, node.inputs.end());
        },
    .gradient = recomputed_gradient,
    .lower =
        [](Lowering& node) {
          for (std::size_t k = 0; k < node.outputs(); ++k) {
            node.give(node.input(node.inputs() - node.outputs() + k));
          }
        },
    .traits = Op::spans_devices};

}  // namespace

NodeId expand_recomputed(const Trace& trace, Tape& tape, Routes& routes,
                         std::span<const BatchValue> operands, RowCount rows) {
  const NodeId results = expand(trace, tape, &routes, operands, rows);
  List<std::int64_t> words{reinterpret_cast<std::intptr_t>(&trace)};
  List<NodeId> nodes;
  for (const BatchValue& operand : operands) {
    words.push_back(operand.batched ? 1 : 0);
    nodes.push_back(operand.node);
  }
  for (NodeId k = 0; k < trace.outputs.size(); ++k) nodes.push_back(results + k);
  words.push_back(trace.serial);  // A later trace may get the same address.
  const NodeId first = tape.record(recomputed_op, nodes, std::span<const std::int64_t>(words), {});
  routes.attach(first, rows);
  return first;
}

}  // namespace ebb::detail
