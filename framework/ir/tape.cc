// Recording nodes, and telling valid expressions from stale ones.
#include "framework/ir/tape.h"

#include <algorithm>
#include <limits>

namespace ebb::detail {

std::string file_and_line(Location where) {
  if (!where.file) return {};
  const std::string_view path = where.file;
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), where.line);
}

std::string suffix(Location where) {
  return where.file ? fmt::format(" ({})", file_and_line(where)) : "";
}

void refuse_in_cell(const char* action, Location where) {
  fail_at(where,
          "{}: not possible inside a cell, whose function runs once, to be traced, and has no "
          "values; pass data in as arguments, and use the results outside",
          action);
}

void release(Anchor* anchor, std::uint32_t node) noexcept {
  if (anchor->expressions[node] == 0 && --anchor->lingering == 0) delete static_cast<Tape*>(anchor);
}

Tape::Owner Tape::create(Catalog& catalog, Recorder* recorder) {
  return Owner(new Tape(catalog, recorder));
}

void Tape::Release::operator()(Tape* tape) const noexcept {
  tape->catalog_ = nullptr;
  tape->recorder_ = nullptr;
  tape->size_ = tape->edge_count_ = 0;
  tape->nodes_ = {};
  tape->edges_ = {};
  tape->lingering =
      tape->expression_counts_.size() - std::ranges::count(tape->expression_counts_, 0U);
  if (tape->lingering == 0) delete tape;
}

void Tape::reject(const Handle& handle, const Tape* expected, const char* action, Location where) {
  const auto* tape = static_cast<const Tape*>(handle.anchor);
  if (!tape) fail_at(where, "{}: the expression is empty; assign one to it first", action);
  if (!tape->catalog_) {
    fail_at(where, "{}: the expression's graph has been destroyed, or it was made inside a cell",
            action);
  }
  if (tape->owns(handle) && (tape->is_suspended_ || expected->is_suspended_)) {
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

[[gnu::noinline]] NodeId Tape::record(const Op& op, std::span<const NodeId> operands,
                                      Attributes attributes, Location where) {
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

[[gnu::noinline]] void Tape::grow(std::size_t nodes, std::size_t edges, Location where) {
  // Half of what fits, since a request may list a node twice, and the capacity doubles.
  constexpr std::size_t limit = std::numeric_limits<std::int32_t>::max() / 2;
  if (size_ + nodes > limit || edge_count_ + edges > limit) {
    fail_at(site_.file ? site_ : where, "the graph is full; call graph.clear() between steps");
  }
  if (size_ + nodes > nodes_.capacity()) {
    expression_counts_.resize(
        std::max({size_ + nodes, 2 * nodes_.capacity(), expression_counts_.size()}));
    expressions = expression_counts_.data();
    nodes_.reserve(expression_counts_.size(), size_);
  }
  edges_.reserve(edge_count_ + edges, edge_count_);
}

[[gnu::noinline]] void Tape::begin_parts() { parts_.push_back({size_, size_, site_action_}); }

template <std::size_t count>
[[gnu::always_inline]] inline NodeId Tape::add_nodes(SignatureId id,
                                                     std::span<const NodeId, count> operands,
                                                     Location where) {
  const Signature& signature = catalog_->signature(id);
  const std::span<const TypeId> outputs = signature.outputs;
  if (size_ + outputs.size() > nodes_.capacity() ||
      edge_count_ + operands.size() > edges_.capacity()) [[unlikely]] {
    grow(outputs.size(), operands.size(), where);
  }
  Node* const nodes = nodes_.data();
  NodeId* const edges = edges_.data() + edge_count_;
  unsigned flags = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) flags |= nodes[edges[i] = operands[i]].flags;
  if ((flags & Node::sealed) && redirection) [[unlikely]] {
    return add_redirected(id, operands, where);
  }
  if (site_.file) {
    where = {site_.file, site_.line};
    if (site_action_) {
      if (parts_.empty() || parts_.back().end != size_ || parts_.back().action != site_action_)
        begin_parts();
      parts_.back().end += static_cast<NodeId>(outputs.size());
    }
  }
  if (marked_ > 0) {
    for (const NodeId operand : operands) {
      if (operand < marked_) nodes[operand].set(Node::worth_keeping);
    }
  }
  flags &= Node::trainable | Node::varies;
  if (!signature.differentiable && (flags & Node::trainable)) {
    flags &= Node::varies;
    has_cuts_ = true;
  }
  const NodeId first = size_;
  const std::uint32_t first_edge = edge_count_, generation = generation_;
  const auto arity = static_cast<std::uint32_t>(operands.size());
  size_ += static_cast<std::uint32_t>(outputs.size());
  edge_count_ += arity;
  for (std::uint32_t k = 0; k < outputs.size(); ++k) {
    nodes[first + k] = {nullptr,    where.file, where.line, id, outputs[k],
                        first_edge, arity,      generation, k,  flags};
  }
  return first;
}

[[gnu::noinline]] NodeId Tape::add_redirected(SignatureId id, std::span<const NodeId> operands,
                                              Location where) {
  const auto restore = [this](Redirection* taken) { redirection = taken; };
  const std::unique_ptr<Redirection, decltype(restore)> taken(std::exchange(redirection, nullptr),
                                                              restore);
  redirected_.assign(operands.begin(), operands.end());
  for (NodeId& operand : redirected_) {
    if (nodes_[operand].has(Node::sealed))
      operand = taken->redirect(operand, site_.file ? site_ : where);
  }
  return append(id, redirected_, where);
}

NodeId Tape::append(SignatureId id, std::span<const NodeId> operands, Location where) {
  return add_nodes(id, operands, where);
}

/// With the number of operands known, a signature that has been seen needs no loop and no call.
template <std::size_t arity>
[[gnu::always_inline]] inline Expr record_few(const Op& op,
                                              std::span<const Operand, arity> operands,
                                              Attributes attributes) {
  const Location where{operands[0].where.file, operands[0].where.line};
  Tape& tape = Tape::of(handle_of(operands[0]), op.name, where);
  std::array<NodeId, arity> ids{};
  for (std::size_t i = 0; i < arity; ++i)
    ids[i] = tape.id_of(handle_of(operands[i]), op.name, where);
  const SignatureId known =
      tape.catalog_->find(op, attributes, arity, [&](std::size_t i) { return tape[ids[i]].type; });
  if (known == HashIndex::absent) [[unlikely]] {
    return tape.expr(tape.record(op, std::array(ids), attributes, where));
  }
  const NodeId id = tape.add_nodes(known, std::span<const NodeId, arity>(ids), where);
  return PrivateAccess::make<Expr>(Handle(&tape, id, tape.generation_));
}

// NOLINTBEGIN(*-avoid-c-arrays)
template <std::size_t arity>
[[gnu::flatten]] Expr record(const Op& op, const Operand (&operands)[arity]) {
  return record_few<arity>(op, operands, {});
}
template <std::size_t arity>
Expr record(const Op& op, const Operand (&operands)[arity], Attributes attributes) {
  return record_few<arity>(op, operands, attributes);
}
template Expr record(const Op&, const Operand (&)[1]);
template Expr record(const Op&, const Operand (&)[2]);
template Expr record(const Op&, const Operand (&)[3]);
template Expr record(const Op&, const Operand (&)[4]);
template Expr record(const Op&, const Operand (&)[1], Attributes);
template Expr record(const Op&, const Operand (&)[2], Attributes);
template Expr record(const Op&, const Operand (&)[3], Attributes);
template Expr record(const Op&, const Operand (&)[4], Attributes);
// NOLINTEND(*-avoid-c-arrays)

const char* Tape::part_of(NodeId id) const {
  const auto run = std::ranges::upper_bound(parts_, id, {}, &Parts::end);
  if (run != parts_.end() && run->first <= id) return run->action;
  const Op& op = *signature(id).op;
  return op.has(Op::is_composite) ? op.name : nullptr;
}

NodeId Tape::origin(NodeId id) const {
  NodeId source = id;
  int steps = 0;
  for (; signature(source).op->has(Op::keeps_elements); ++steps) {
    const auto known = origins_.find(source);
    source = known != origins_.end() ? known->second : operands(source)[nodes_[source].output];
  }
  if (steps > 16) origins_[id] = source;
  return source;
}

void Tape::truncate(Extent extent) noexcept {
  origins_.erase(origins_.lower_bound(static_cast<NodeId>(extent.nodes)), origins_.end());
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

}  // namespace ebb::detail
