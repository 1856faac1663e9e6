// Recording nodes, and telling valid expressions from stale ones.
#include "framework/tape.h"

#include <algorithm>
#include <limits>

#include "framework/graph_state.h"

namespace ebb::detail {

std::string file_and_line(Location where) {
  if (!where.file) return {};
  const std::string_view path = where.file;
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), where.line);
}

std::string suffix(Location where) {
  return where.file ? fmt::format(" ({})", file_and_line(where)) : "";
}

void destroy(Anchor* anchor) noexcept { delete static_cast<Tape*>(anchor); }

Tape::Owner Tape::create(Catalog& catalog, GraphState* graph) {
  return Owner(new Tape(catalog, graph));
}

void Tape::Release::operator()(Tape* tape) const noexcept {
  tape->catalog_ = nullptr;
  tape->graph_ = nullptr;
  tape->size_ = tape->edge_count_ = 0;
  tape->nodes_ = {};
  tape->edges_ = {};
  if (--tape->references == 0) destroy(tape);
}

void Tape::reject(const Handle& handle, const char* action, Location where) {
  const auto* tape = static_cast<const Tape*>(handle.anchor);
  if (!tape) fail_at(where, "{}: the expression is empty; assign one to it first", action);
  if (!tape->catalog_) {
    fail_at(where, "{}: the expression's graph has been destroyed, or it was made inside a cell",
            action);
  }
  if (tape->owns(handle) && tape->graph_ && tape->graph_->is_tracing()) {
    fail_at(where, "{}: a cell cannot use an expression from outside; pass it as an argument",
            action);
  }
  if (tape->owns(handle)) {
    fail_at(where,
            "{}: the expression belongs to another graph; bring it over with to_tensor() "
            "and Graph::input()",
            action);
  }
  fail_at(where,
          "{}: the expression is stale: its graph has been cleared or reverted since; to "
          "carry a value across, use to_tensor()",
          action);
}

NodeId Tape::record(const Op& op, std::span<const NodeId> operands, Attributes attributes,
                    Location where) {
  SignatureId id = 0;
  try {
    id = catalog_->intern(op, attributes, operands.size(),
                          [&](std::size_t i) { return nodes_[operands[i]].type; });
  } catch (const Error& error) {
    fail_at(site_.file ? site_ : where, "{}: {}",
            site_.file && site_action_ ? site_action_ : op.name, error.what());
  }
  return append(id, operands, where);
}

NodeId Tape::record(const Op& op, const Operands& operands, Attributes attributes) {
  gathered_.clear();
  for (const Expr& x : operands.values) {
    gathered_.push_back(id_of(handle_of(x), op.name, operands.where));
  }
  return record(op, gathered_, attributes, operands.where);
}

[[gnu::noinline]] void Tape::make_room(std::size_t nodes, std::size_t edges, Location where) {
  // Half of what fits, since a request may list a node twice, and room doubles.
  constexpr std::size_t limit = std::numeric_limits<std::int32_t>::max() / 2;
  if (size_ + nodes > limit || edge_count_ + edges > limit) {
    fail_at(where, "the graph is full; call graph.clear() between steps");
  }
  nodes_.reserve(size_ + nodes, size_);
  edges_.reserve(edge_count_ + edges, edge_count_);
}

NodeId Tape::append(SignatureId id, std::span<const NodeId> operands, Location where) {
  if (site_.file) where = site_;
  const Signature& signature = catalog_->signature(id);
  const std::span<const TypeId> outputs = signature.outputs;
  if (size_ + outputs.size() > nodes_.capacity() ||
      edge_count_ + operands.size() > edges_.capacity()) [[unlikely]] {
    make_room(outputs.size(), operands.size(), where);
  }
  Node* const nodes = nodes_.data();
  NodeId* edge = edges_.data() + edge_count_;
  unsigned flags = 0;
  for (const NodeId operand : operands) flags |= nodes[*edge++ = operand].flags;
  if (marked_ > 0) {
    for (const NodeId operand : operands) {
      if (operand < marked_) nodes[operand].set(Node::worth_keeping);
    }
  }
  flags &= Node::trainable | Node::varies;
  if ((flags & Node::trainable) && !signature.differentiable) {
    flags &= Node::varies;
    has_cuts_ = true;
  }
  if (site_.file && site_action_) {
    if (parts_.empty() || parts_.back().end != size_ || parts_.back().action != site_action_) {
      parts_.push_back({size_, size_, site_action_});
    }
    parts_.back().end += static_cast<NodeId>(outputs.size());
  }
  const NodeId first = size_;
  const auto arity = static_cast<std::uint32_t>(operands.size());
  nodes[first] = {nullptr,     where.file, where.line,  id, outputs[0],
                  edge_count_, arity,      generation_, 0,  static_cast<std::uint16_t>(flags)};
  for (std::uint32_t k = 1; k < outputs.size(); ++k) {
    Node& node = nodes[first + k] = nodes[first];
    node.type = outputs[k];
    node.output = k;
  }
  size_ += static_cast<std::uint32_t>(outputs.size());
  edge_count_ += arity;
  return first;
}

const char* Tape::part_of(NodeId id) const {
  const auto run = std::ranges::upper_bound(parts_, id, {}, &Parts::end);
  return run != parts_.end() && run->first <= id ? run->action : nullptr;
}

void Tape::truncate(Extent extent) noexcept {
  parts_.erase(std::ranges::lower_bound(parts_, extent.nodes, {}, &Parts::first), parts_.end());
  if (!parts_.empty()) parts_.back().end = std::min<NodeId>(parts_.back().end, extent.nodes);
  size_ = static_cast<std::uint32_t>(extent.nodes);
  edge_count_ = static_cast<std::uint32_t>(extent.edges);
  marked_ = size();
  ++generation_;
  if (extent.nodes == 0) has_cuts_ = false;
}

Expr record_list(const Op& op, const Operands& operands, Attributes attributes) {
  Tape& tape = Tape::of(handle_of(operands.values[0]), op.name, operands.where);
  return tape.expr(tape.record(op, operands, attributes));
}

std::vector<Expr> outputs_of(const Expr& first) {
  Tape& tape = Tape::of(handle_of(first), "outputs", {});
  const NodeId id = handle_of(first).index;
  std::vector<Expr> outputs(tape.signature(id).outputs.size());
  for (NodeId k = 0; k < outputs.size(); ++k) outputs[k] = tape.expr(id + k);
  return outputs;
}

}  // namespace ebb::detail
