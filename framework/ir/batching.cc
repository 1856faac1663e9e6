// Applying an op to a batch.
#include "framework/ir/batching.h"

#include <algorithm>

#include "framework/ir/composite.h"

namespace ebb::detail {

void Batching::apply(Tape& tape, Routes* routes, SignatureId signature,
                     std::span<const BatchValue> operands, RowCount rows,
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

void Batching::guard_factors() {
  if (!is_exposed(0) && !is_exposed(1)) return;
  guarded_.assign(operands_.begin(), operands_.end());
  for (BatchValue& factor : std::span(guarded_).first(2)) {
    if (factor.batched)
      factor.node = handle_of(finite_padding(routes_, tape_.expr(factor.node), rows_.real)).index;
  }
  operands_ = guarded_;
}

void Batching::give(const Expr& result) {
  results_.push_back(
      {handle_of(mutes_ ? mute_padding(routes_, result, rows_.real) : result).index, true});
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
