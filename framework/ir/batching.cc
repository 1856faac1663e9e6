// Applying an op to a batch.
#include "framework/ir/batching.h"

#include <algorithm>

#include "framework/ir/composite.h"

namespace ebb::detail {

void Batching::apply(Tape& tape, Routes* routes, SignatureId signature,
                     std::span<const BatchValue> operands, std::uint32_t rows,
                     List<BatchValue>& results) {
  if (tape.catalog().signature(signature).op->has(Op::is_composite) && !tape.recorder())
    return results.push_back(open_composite(tape, routes, signature, operands, rows));
  if (std::ranges::any_of(operands, &BatchValue::batched)) {
    Batching batching(tape, *routes, signature, operands, rows, results);
    return batching.op().batch(batching);
  }
  List<NodeId>& nodes = tape.scratch_list();
  for (const BatchValue& operand : operands) nodes.push_back(operand.node);
  for (NodeId id = tape.append(signature, nodes, {}); id < tape.size(); ++id)
    results.push_back({id});
}

Expr Batching::batched(std::size_t i) const {
  return is_batched(i) ? x(i) : tape_.expr(routes_.repeat(operands_[i].node, rows_));
}

List<Expr> Batching::all_batched() const {
  List<Expr> all(inputs());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = batched(i);
  return all;
}

void Batching::same_op(Batching& node) {
  const Expr first = record_list(node.op(), node.all_batched(), node.attributes());
  for (NodeId id = handle_of(first).index; id < node.tape_.size(); ++id)
    node.results_.push_back({id, true});
}

}  // namespace ebb::detail
