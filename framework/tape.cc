// Recording nodes, and telling valid expressions from stale ones.
#include "framework/tape.h"

#include <limits>

#include "framework/graph_state.h"

namespace ebb::detail {

std::string suffix(Location where) {
  if (!where.file) return {};
  const std::string_view path = where.file;
  return fmt::format(" ({}:{})", path.substr(path.rfind('/') + 1), where.line);
}

void destroy(Anchor* anchor) noexcept { delete static_cast<Tape*>(anchor); }

Tape::Owner Tape::create(Catalog& catalog, GraphState* graph) {
  return Owner(new Tape(catalog, graph));
}

void Tape::Release::operator()(Tape* tape) const noexcept {
  tape->catalog_ = nullptr;
  tape->graph_ = nullptr;
  tape->nodes_ = std::vector<Node>();
  tape->edges_ = std::vector<NodeId>();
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
  if (site_.file) where = site_;
  SignatureId id = 0;
  try {
    id = catalog_->intern(op, attributes, operands.size(),
                          [&](std::size_t i) { return nodes_[operands[i]].type; });
  } catch (const Error& error) {
    fail_at(where, "{}: {}", site_.file && site_action_ ? site_action_ : op.name, error.what());
  }
  return append(id, operands, where);
}

NodeId Tape::record(const Op& op, const Operands& operands, Attributes attributes) {
  gathered_.clear();
  for (const Expr& x : operands.values) {
    gathered_.push_back(id_of(x.handle(), op.name, operands.where));
  }
  return record(op, gathered_, attributes, operands.where);
}

NodeId Tape::append(SignatureId id, std::span<const NodeId> operands, Location where) {
  if (site_.file) where = site_;
  const Signature& signature = catalog_->signature(id);
  const std::size_t outputs = signature.outputs.size();
  constexpr std::size_t limit = std::numeric_limits<std::int32_t>::max();
  if (nodes_.size() + outputs > limit || edges_.size() + operands.size() > limit) [[unlikely]] {
    fail_at(where, "the graph is full; call graph.clear() between steps");
  }
  // All outputs are added or none.
  if (nodes_.size() + outputs > nodes_.capacity()) nodes_.reserve(2 * nodes_.size() + outputs);

  const auto first_edge = static_cast<std::uint32_t>(edges_.size());
  std::uint16_t flags = 0;
  for (const NodeId operand : operands) {
    edges_.push_back(operand);
    flags |= nodes_[operand].flags & Node::trainable;
    if (operand < marked_) nodes_[operand].set(Node::worth_keeping);
  }
  if (flags && !signature.differentiable) {
    flags = 0;
    has_cuts_ = true;
  }
  const NodeId first = size();
  for (std::uint32_t k = 0; k < outputs; ++k) {
    Node& node = nodes_.emplace_back();
    node.file = where.file;
    node.line = where.line;
    node.signature = id;
    node.type = signature.outputs[k];
    node.operands = first_edge;
    node.arity = static_cast<std::uint32_t>(operands.size());
    node.generation = generation_;
    node.output = k;
    node.flags = flags;
  }
  return first;
}

void Tape::truncate(Extent extent) noexcept {
  nodes_.resize(extent.nodes);
  edges_.resize(extent.edges);
  marked_ = size();
  ++generation_;
  if (extent.nodes == 0) has_cuts_ = false;
}

Expr record_list(const Op& op, const Operands& operands, Attributes attributes) {
  Tape& tape = Tape::of(operands.values[0].handle(), op.name, operands.where);
  return tape.expr(tape.record(op, operands, attributes));
}

std::vector<Expr> outputs_of(const Expr& first) {
  Tape& tape = Tape::of(first.handle(), "outputs", {});
  const NodeId id = first.handle().index;
  std::vector<Expr> outputs(tape.signature(id).outputs.size());
  for (NodeId k = 0; k < outputs.size(); ++k) outputs[k] = tape.expr(id + k);
  return outputs;
}

}  // namespace ebb::detail
