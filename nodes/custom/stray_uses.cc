// A composed op's rule gives gradients only to its operands. If its value also uses a parameter,
// that would silently go untrained, so asking for that gradient is made an error.
#include <set>

#include "nodes/custom/custom_definition.h"

namespace ebb::detail {

std::vector<Expr> stray_uses(Tape& tape, NodeId first, NodeId value,
                             std::span<const Expr> operands) {
  const auto is_stray = [&](NodeId id) {
    const auto is_it = [&](const Expr& operand) { return handle_of(operand).index == id; };
    return tape[id].has(Node::trainable) && (id < first || tape[id].arity == 0) &&
           std::ranges::none_of(operands, is_it);
  };
  // The usual case allocates nothing.
  bool has_any = is_stray(value);
  for (NodeId id = first; id <= value && !has_any; ++id)
    has_any = std::ranges::any_of(tape.operands(id), is_stray);
  if (!has_any) return {};

  std::vector<Expr> strays;
  for (std::set pending{value}; !pending.empty();) {
    const NodeId id = pending.extract(std::prev(pending.end())).value();
    if (is_stray(id)) strays.push_back(tape.expr(id));
    if (id < first || !tape[id].has(Node::trainable)) continue;
    const std::span<const NodeId> inputs = tape.operands(id);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!(tape.signature(id).op->no_gradient & operand_bit(i))) pending.insert(inputs[i]);
    }
  }
  return strays;
}

Expr refusing_gradient(const Operand& result, const Expr& stray) {
  static constexpr Op op{
      .name = "composed_op",
      .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
      .gradient =
          [](Backward& node) {
            if (node.wants(1)) {
              fail_at(node.where(),
                      "composed_op: its value uses a parameter, or an expression made from one, "
                      "that is not an operand and so would get no gradient; pass it as an operand, "
                      "or detach() it");
            }
            node.give(0, node.dy());
          },
      .lower = [](Lowering& node) { node.give(node.input(0)); },
      .batch =
          [](Batching& node) {
            node.give(record(node.op(), {node.batched(0), node.x(1)}));
          },
      .traits = Op::spans_devices};
  return record(op, {result, stray});
}

}  // namespace ebb::detail
