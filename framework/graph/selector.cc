// Finds the nodes that a request needs, by a depth-first walk that stops at stored values.
#include "framework/graph/selector.h"

#include <algorithm>

#include "framework/graph/graph_state.h"

namespace ebb::detail {

BackwardLock::~BackwardLock() {
  for (ModelState* model : models_) model->backward_lock.store(nullptr, std::memory_order_release);
  models_.clear();
}

void BackwardLock::claim(ModelState& model) {
  if (model.backward_lock.load(std::memory_order_relaxed) == this) return;
  models_.push_back(&model);
  const void* nobody = nullptr;
  if (model.backward_lock.compare_exchange_strong(nobody, this, std::memory_order_acquire)) return;
  models_.pop_back();
  fail_at(where_,
          "backward: another thread is adding to the same model's gradients; let one "
          "thread at a time call backward, or give each its own model");
}

class Selector::Walk {
 public:
  Walk(Selector& selector, const Tape& tape, const Gradients* gradients)
      : selector_(selector),
        tape_(tape),
        gradients_(gradients),
        motifs_(gradients ? gradients->motifs : nullptr),
        epoch_(selector.epoch_),
        visits_(selector.visits_.data()),
        entries_(selector.entries_.data()),
        edges_(selector.edges_.data()) {}

  Request& run(std::span<const NodeId> targets) {
    for (const NodeId target : targets) visits_[target].target = epoch_;
    for (const NodeId target : targets) {
      if (visits_[target].listed == epoch_) continue;
      is_leaf(target) ? add_leaf(target) : list(target);
    }
    Request& request = selector_.request_;
    request.entries = {entries_, entry_count_};
    request.edges = {edges_, edge_count_};
    request.loss = gradients_ ? visits_[targets[0]].entry : Request::no_loss;
    request.heads = {selector_.heads_.data(), head_count_};
    request.bindings = selector_.bindings_;
    request.nodes = {selector_.nodes_.data(), entry_count_};
    return request;
  }

 private:
  using Form = ShardedParameter::Form;

  bool on_gradient_path(NodeId head) const {
    return tape_[head].has(Node::trainable) && gradients_ &&
           (!tape_.has_cuts() || visits_[head].on_path == epoch_);
  }

  /// A stored op is still needed as an op if a gradient must pass through it.
  bool is_leaf(NodeId id) const {
    const Node& node = tape_[id];
    return node.value && (node.has(Node::parameter) || !on_gradient_path(id - node.output));
  }

  /// Reserves the edges of the op that makes the node. They are filled in as its operands are met.
  /// `op` is written in place, since a processor stalls on copying what it has just stored.
  void open(NodeId id, Pending& op) {
    const Motifs::Call* call = motifs_ ? motifs_->call_of(id) : nullptr;
    if (call && std::ranges::count(motifs_->results_of(*call), id) == 0) {
      selector_.request_.splits_call = true;
      call = nullptr;
    }
    // All outputs of an op have its operands.
    const std::span<const NodeId> operands =
        call ? motifs_->arguments_of(*call) : tape_.operands(id);
    op.next = operands.data();
    op.end = operands.data() + operands.size();
    op.call = call;
    op.head = id - tape_[id].output;
    op.edge = edge_count_;
    op.inherited = 0;
    edge_count_ += static_cast<std::uint32_t>(operands.size());
  }

  void list(NodeId id) {
    Pending* const bottom = selector_.pending_.data();
    Pending* top = bottom;
    for (open(id, *top);;) {
      const NodeId *next = top->next, *const end = top->end;
      EntryId* edge = edges_ + top->edge;
      std::uint32_t inherited = top->inherited;
      for (; next != end && visits_[*next].listed == epoch_; ++next)
        inherited |= entries_[*edge++ = visits_[*next].entry].flags;
      if (next == end) {
        add_op(*top, edge, inherited);
        if (top == bottom) return;
        --top;
        continue;
      }
      top->next = next;
      top->edge = static_cast<std::uint32_t>(edge - edges_);
      top->inherited = inherited;
      is_leaf(*next) ? add_leaf(*next) : open(*next, *++top);
    }
  }

  void add_leaf(NodeId id) {
    const bool is_fixed = !tape_[id].has(Node::varies);
    add_entry(id, {.flags = Entry::leaf | (is_fixed ? 0U : Entry::varies), .head = entry_count_});
  }

  /// `end` is that of its edges, and `flags` are those of all its operands.
  void add_op(const Pending& op, const EntryId* end, std::uint32_t flags) {
    const NodeId head = op.head;
    const SignatureId id = op.call ? *op.call->motif->signature : tape_[head].signature;
    const Signature& signature = tape_.catalog().signature(id);
    const std::uint32_t arity = signature.arity;
    const std::uint32_t first_edge = static_cast<std::uint32_t>(end - edges_) - arity;
    std::uint32_t inherited = flags & (Entry::varies | Entry::flows);
    if (!signature.is_plain && (inherited & Entry::flows)) {
      selector_.request_.has_cuts = true;
      if (!passes_gradient(signature, {edges_ + first_edge, arity})) inherited &= Entry::varies;
    }
    const NodeId* const results = op.call ? motifs_->results_of(*op.call).data() : nullptr;
    if (results) {
      const Motif& motif = *op.call->motif;
      selector_.request_.inner_ops += motif.parts.size() - 1;
      selector_.request_.inner_values += motif.values - motif.arguments - motif.outputs.size();
    }
    const EntryId first = selector_.heads_[head_count_++] = entry_count_;
    const std::uint32_t own = tape_[head].has(Node::looks_up) ? Entry::looks_up : 0U;
    add_entry(results ? results[0] : head, {inherited | own, 0, id, first, first_edge, arity});
    for (NodeId k = 1; k < signature.outputs.size(); ++k) {
      add_entry(results ? results[k] : head + k, {inherited, 0, id, first});
    }
    for (std::size_t k = 0; !signature.is_plain && k < signature.outputs.size(); ++k) {
      if (is_floating(tape_.catalog().type(signature.outputs[k]).dtype)) continue;
      entries_[first + k].flags &= ~Entry::flows;
    }
  }

  bool passes_gradient(const Signature& signature, std::span<const EntryId> operands) const {
    for (std::size_t i = 0; i < operands.size() && signature.differentiable; ++i) {
      const bool is_cut = (signature.op->no_gradient & operand_bit(i)) != 0;
      if (entries_[operands[i]].has(Entry::flows) && !is_cut) return true;
    }
    return false;
  }

  void add_entry(NodeId id, Entry entry) {
    const Node& node = tape_[id];
    entry.type = node.type;
    if (node.value) {
      entry.flags |= Entry::stored;
      if (reinterpret_cast<std::uintptr_t>(node.value) % 16 != 0) entry.flags |= Entry::unaligned;
      entry.binding = static_cast<std::uint32_t>(selector_.bindings_.size());
      selector_.bindings_.push_back(node.value);
    }
    constexpr unsigned rare = Node::parameter | Node::channels_last | Node::worth_keeping |
                              Node::spared | Node::held | Node::wrapped | Node::store;
    Visit& visit = visits_[id];
    if (node.has(rare) || visit.target == epoch_) [[unlikely]] {
      entry.flags |= rare_flags(id);
    }
    visit.listed = epoch_;
    visit.entry = entry_count_;
    selector_.nodes_[entry_count_] = id;
    entries_[entry_count_++] = entry;
  }

  std::uint32_t rare_flags(NodeId id) {
    const Node& node = tape_[id];
    std::uint32_t flags = 0;
    if (node.value && node.has(Node::channels_last)) flags |= Entry::channels_last;
    if (node.has(Node::wrapped)) flags |= Entry::wrapped;
    if (node.has(Node::store)) flags |= Entry::store;
    // The first request that keeps all plans as if the sparing ones had not been.
    const bool spares = !gradients_ && !selector_.request_.keeps_all;
    if (!node.value && node.has(Node::worth_keeping | (spares ? Node::spared : 0U)))
      flags |= Entry::again;
    if ((visits_[id].target == epoch_ || node.has(Node::held)) && awaits_result(node)) {
      flags |= Entry::wanted;
    }
    if (node.has(Node::parameter)) {
      flags |= Entry::parameter | bind_gradient(id);
      flags |= bind_rounded(id);
    }
    if (flags & (Entry::wanted | Entry::again | Entry::store | Entry::gradient)) {
      selector_.request_.notable.push_back(EntryId{entry_count_});
    }
    return flags;
  }

  std::uint32_t bind_gradient(NodeId id) {
    if (!on_gradient_path(id)) return 0;
    ParameterState& parameter = *gradients_->bindings[tape_[id].operands].parameter;
    if (const Scope* only = selector_.request_.only; only && !contains(*only, parameter)) return 0;
    gradients_->lock.claim(*parameter.model);
    if (parameter.sparse) parameter.touched.reserve(parameter.shape[0]);
    selector_.bindings_.push_back(parameter.sharded ? parameter.sharded->stand_in(Form::gradient)
                                                    : parameter.gradient());
    const bool adds = !parameter.sharded && (parameter.has_gradient || parameter.gradient_is_clear);
    return Entry::gradient | Entry::flows | (adds ? Entry::adds : 0U);
  }

  /// A parameter that has been read is a stored copy, and only its gradient is sharded.
  std::uint32_t bind_rounded(NodeId id) {
    if (!tape_[id].has(Node::sharded)) return 0;
    ParameterState& parameter = *tape_.recorder()->graph().bindings.of(id).parameter;
    if (!parameter.sharded) return 0;
    selector_.request_.sharded.push_back(&parameter);
    if (!tape_[id].has(Node::borrowed)) return 0;
    for (const Form form : {Form::bf16, Form::f16})
      selector_.bindings_.push_back(parameter.sharded->stand_in(form));
    return Entry::sharded;
  }

  Selector& selector_;
  const Tape& tape_;
  const Gradients* const gradients_;
  const Motifs* const motifs_;
  const std::uint32_t epoch_;
  Visit* const visits_;
  Entry* const entries_;
  EntryId* const edges_;
  std::uint32_t entry_count_ = 0, edge_count_ = 0, head_count_ = 0;
};

void Selector::begin(const Tape& tape, std::size_t listings) {
  bindings_.clear();
  request_.inner_ops = request_.inner_values = 0;
  request_.notable.clear();
  request_.sharded.clear();
  request_.has_cuts = request_.keeps_all = request_.splits_call = false;
  if (++epoch_ == 0) {
    visits_.assign(visits_.size(), {});
    epoch_ = 1;
  }
  const auto [nodes, edges] = tape.extent();
  if (visits_.size() < nodes) visits_.resize(nodes);
  pending_.reserve(nodes);
  heads_.reserve(listings * nodes);
  edges_.reserve(listings * edges);
  // A stored output may be listed as a leaf, and again with its op.
  entries_.reserve(2 * nodes);
  nodes_.reserve(2 * nodes);
}

/// Flattened, so that the walk's counts stay in registers.
[[gnu::flatten]] const Request& Selector::walk(const Tape& tape, std::span<const NodeId> targets,
                                               const Gradients* gradients) {
  return Walk(*this, tape, gradients).run(targets);
}

const Request& Selector::read(const Tape& tape, std::span<const NodeId> targets, Keep keep) {
  begin(tape);
  request_.keeps_all = keep == Keep::all;
  walk(tape, targets, nullptr);
  if (keep == Keep::live) mark_live(tape);
  return request_;
}

/// What is needed again counts as live. Other kinds of request leave the counts too high, which
/// only keeps more.
void Selector::mark_live(const Tape& tape) {
  if (waiters_.size() < tape.size()) waiters_.resize(tape.size());
  for (; surveyed_ < tape.size(); ++surveyed_) {
    waiters_[surveyed_] = {};
    if (tape[surveyed_].output > 0) continue;
    for (const NodeId operand : tape.operands(surveyed_)) ++waiters_[operand].count;
  }
  for (const EntryId head : request_.heads) {
    if (std::exchange(waiters_[nodes_[head]].was_selected, true)) continue;
    for (const NodeId operand : tape.operands(nodes_[head])) --waiters_[operand].count;
  }
  for (EntryId id = 0; id < request_.entries.size(); ++id) {
    Entry& entry = entries_[id];
    if (entry.has(Entry::stored | Entry::wanted | Entry::store) ||
        (tape.expressions[nodes_[id]] == 0 && waiters_[nodes_[id]].count == 0 &&
         !entry.has(Entry::again))) {
      continue;
    }
    if (!entry.has(Entry::again)) request_.notable.push_back(id);
    entry.flags |= Entry::live;
  }
}

const Request& Selector::backward(const Tape& tape, NodeId loss,
                                  std::span<const ParameterBinding> bindings, const Scope* only,
                                  BackwardLock& lock, const Motifs* motifs) {
  begin(tape, motifs ? 2 : 1);
  if (tape.has_cuts()) mark_gradient_paths(tape, loss);
  request_.only = only;
  const Gradients gradients{bindings, lock, motifs};
  return walk(tape, {&loss, 1}, &gradients);
}

/// Behind a cut such as detach, only values are needed, however trainable the nodes there are.
void Selector::mark_gradient_paths(const Tape& tape, NodeId loss) {
  frontier_.assign(1, loss);
  while (!frontier_.empty()) {
    const NodeId id = frontier_.back();
    frontier_.pop_back();
    const NodeId head = id - tape[id].output;
    if (!tape[head].has(Node::trainable) || visits_[head].on_path == epoch_) continue;
    visits_[head].on_path = epoch_;
    for (const NodeId operand : tape.operands(head)) frontier_.push_back(operand);
  }
}

}  // namespace ebb::detail
