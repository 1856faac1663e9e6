// Opening cells and composites, following gradients through a tape, and recording parts again.
#include "nodes/checking/flat_graph.h"

#include <algorithm>
#include <numeric>

#include "framework/ir/trace.h"
#include "nodes/rules/definition.h"

namespace ebb::detail {
namespace {

/// Records y + J (x - detach(x)), with the Jacobian J that the op's rule implies. That has the op's
/// value, and finite differences of it agree with the rule.
NodeId record_tangent(Tape& tape, SignatureId signature, std::span<const NodeId> operands) {
  std::vector<NodeId> held, sources;
  std::vector<Expr> moves;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Expr x = tape.expr(operands[i]), fixed = detach(x);
    held.push_back(handle_of(fixed).index);
    const bool is_cut = (tape.catalog().signature(signature).op->no_gradient & operand_bit(i)) != 0;
    if (is_cut || !is_floating(x.dtype())) continue;
    sources.push_back(held.back());
    moves.push_back(x - fixed);
  }
  const NodeId y = tape.append(signature, held, {});
  const Expr value = detach(tape.expr(y));
  if (sources.empty()) return handle_of(value).index;
  const Seed any{y, handle_of(fill(tape, tape[y].type, 0)).index};
  std::vector<Seed> seeds;
  for (const Expr& gradient : gradients_from(tape, {&any, 1}, sources)) {
    seeds.push_back({handle_of(gradient).index, handle_of(moves[seeds.size()]).index});
  }
  return handle_of((value + gradients_from(tape, seeds, {&any.gradient, 1})[0])).index;
}

/// Records one op with all that is inside it opened, and gives its outputs.
std::vector<NodeId> record_flat(Tape& tape, SignatureId signature, std::vector<NodeId> values,
                                Location where) {
  const Op& op = *tape.catalog().signature(signature).op;
  std::vector<NodeId> outputs;
  if (op.has(Op::surrogate)) {
    const Tape::Site site(tape, where);
    outputs.push_back(record_tangent(tape, signature, values));
  } else if (op.is_trace()) {
    const auto& trace = static_cast<const Trace&>(op);
    for (const Trace::Step& step : trace.steps) {
      std::vector<NodeId> operands(step.operands.size());
      std::ranges::transform(step.operands, operands.begin(), [&](auto at) { return values[at]; });
      const Location place = step.where.file ? step.where : where;
      for (const NodeId id : record_flat(tape, step.signature, operands, place))
        values.push_back(id);
    }
    for (const std::uint32_t output : trace.outputs) outputs.push_back(values[output]);
  } else {
    for (NodeId id = tape.append(signature, values, where); id < tape.size(); ++id) {
      outputs.push_back(id);
    }
  }
  return outputs;
}

}  // namespace

NodeId flatten_loss(Tape& tape, NodeId loss) {
  std::vector<NodeId> flat(tape.size()), operands;
  std::iota(flat.begin(), flat.end(), 0);
  for (NodeId id = 0; id <= loss; ++id) {
    if (tape[id].output > 0) continue;
    operands.clear();
    for (const NodeId operand : tape.operands(id)) operands.push_back(flat[operand]);
    const Op& op = *tape.signature(id).op;
    if (op.is_trace() || op.has(Op::surrogate) ||
        !std::ranges::equal(operands, tape.operands(id))) {
      std::ranges::copy(record_flat(tape, tape[id].signature, operands, tape.location(id)),
                        &flat[id]);
    }
  }
  return flat[loss];
}

FlatGraph::FlatGraph(Graph& owner, NodeId loss, NodeId held_end)
    : owner_(owner),
      tape_(recorder_of(owner).tape()),
      loss_(loss),
      held_end_(held_end),
      reached_(loss + 1) {
  reached_[head(loss)] = true;
  for (NodeId id = loss + 1; id-- > 0;) {
    if (!reached_[id] || !tape().signature(id).differentiable) continue;
    const std::span<const NodeId> operands = tape().operands(id);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      // A cut counts as reached in any case, so that it is held for all who use it.
      const bool is_cut =
          !tape().signature(operands[i]).differentiable && tape()[operands[i]].arity > 0;
      if (passes_gradient(id, i) || (is_cut && !is_hidden(id, i)))
        reached_[head(operands[i])] = true;
    }
  }
}

bool FlatGraph::passes_gradient(NodeId op, std::size_t i) const {
  const Signature& signature = tape_.signature(op);
  if (is_hidden(op, i)) return false;
  return signature.differentiable && !(signature.op->no_gradient & operand_bit(i));
}

/// Whether operand `i` stays as it is when the op is recorded again. Cuts that no gradient reaches,
/// as inside a composed op, are not held, since they only serve to compute a value.
bool FlatGraph::is_held(NodeId op, std::size_t i) const {
  return op < held_end_ && is_reached(op) && !passes_gradient(op, i) && !is_hidden(op, i);
}

std::vector<NodeId> FlatGraph::between(std::span<const NodeId> leaves, NodeId last,
                                       const std::set<NodeId>& fixed) const {
  std::set<NodeId> moving(leaves.begin(), leaves.end()), needed{last};
  for (std::vector<NodeId> pending{last}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const NodeId operand : tape_.operands(id)) {
      if (operand < *moving.begin() || moving.contains(operand) || fixed.contains(operand))
        continue;
      if (needed.insert(head(operand)).second) pending.push_back(head(operand));
    }
  }
  std::vector<NodeId> ops;
  for (const NodeId id : needed) {
    const std::span<const NodeId> operands = tape_.operands(id);
    bool moves = false;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      moves |= moving.contains(operands[i]) && !is_held(id, i);
    }
    if (!moves) continue;
    ops.push_back(id);
    for (NodeId k = 0; k < tape_.signature(id).outputs.size(); ++k) moving.insert(id + k);
  }
  return ops;
}

void FlatGraph::record_again(std::span<const NodeId> ops, std::map<NodeId, NodeId>& moved) const {
  std::vector<NodeId> operands;
  for (const NodeId id : ops) {
    operands.assign(tape_.operands(id).begin(), tape_.operands(id).end());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const auto replacement = moved.find(operands[i]);
      if (replacement != moved.end() && !is_held(id, i)) operands[i] = replacement->second;
    }
    const NodeId first = tape_.append(tape_[id].signature, operands, tape_.location(id));
    for (NodeId k = 0; first + k < tape_.size(); ++k) moved.try_emplace(id + k, first + k);
  }
}

}  // namespace ebb::detail
