// Reverse-mode differentiation of a tape, and ebb::grad.
#include "framework/differentiate.h"

#include <algorithm>
#include <map>

#include "framework/cast_op.h"
#include "framework/core_ops.h"
#include "framework/graph_state.h"

namespace ebb {
namespace detail {
namespace {

NodeId add_term(Tape& tape, NodeId sum, NodeId term) {
  return sum == no_node ? term : handle_of(add_terms(tape.expr(sum), tape.expr(term))).index;
}

/// Leaves a node that has the type already, even in a gradient check.
NodeId converted(Tape& tape, NodeId id, DType dtype) {
  return tape.type(id).dtype == dtype ? id : handle_of(cast(tape.expr(id), dtype)).index;
}

/// The sum of two terms or more is in f32 at least.
NodeId add_wide_term(Tape& tape, NodeId sum, NodeId term) {
  if (sum == no_node) return term;
  const DType dtype = tape.type(term).dtype, wide = size_of(dtype) == 2 ? DType::f32 : dtype;
  sum = converted(tape, sum, wide);
  return add_term(tape, sum, converted(tape, term, wide));
}

}  // namespace

class Differentiation {
 public:
  Differentiation(Tape& tape, NodeId target, std::span<const NodeId> sources,
                  const GradientSink& sink, bool defer_products)
      : tape_(tape), sink_(sink), first_(target), target_(target), defer_products_(defer_products) {
    for (const NodeId source : sources) first_ = std::min(first_, source);
    entries_.resize(target - first_ + 1);
    for (const NodeId source : sources) {
      if (source <= target) entries_[source - first_].source = true;
    }
    bool leads_on = false;
    for (NodeId id = first_; id <= target; ++id) {
      if (tape[id].output == 0) {
        leads_on =
            tape.signature(id).differentiable &&
            std::ranges::any_of(tape.operands(id), [&](NodeId operand) { return wants(operand); });
      }
      entries_[id - first_].leads_on = leads_on && is_floating(tape.type(id).dtype);
      if (defer_products && leads_on && tape[id].output == 0) note_first_uses(id);
    }
  }

  void run() {
    for (NodeId end = target_ + 1; end > first_;) {
      const NodeId head = end - 1 - tape_[end - 1].output;
      bool reached = false;
      for (NodeId id = std::max(head, first_); id < end; ++id) {
        add_deferred(id);
        reached |= sum(id) != no_node;
      }
      end = head;
      if (reached) {
        const Tape::Site site(tape_, tape_.location(head), tape_.called(head));
        Backward backward(*this, tape_, head);
        backward.op().gradient(backward);
      }
      // A weight's gradient is finished as soon as no term can follow. That frees its operands, and
      // lets replicas send it while the pass goes on.
      for (; !first_uses_.empty() && first_uses_.back().user >= head; first_uses_.pop_back())
        add_deferred(first_uses_.back().source);
    }
  }

  bool wants(NodeId id) const {
    return id >= first_ && (entries_[id - first_].source || entries_[id - first_].leads_on);
  }
  NodeId sum(NodeId id) const { return id > target_ ? no_node : entries_[id - first_].sum; }
  bool defers_products() const { return defer_products_; }
  std::unique_ptr<DeferredTerms>& deferred(NodeId id, std::size_t slot, NodeId user) {
    if (tape_[user].file) entries_[id - first_].credited = user;
    return entries_[id - first_].deferred.at(slot);
  }

  void give(NodeId id, NodeId term) {
    if (!wants(id)) return;
    Entry& entry = entries_[id - first_];
    if (entry.source) sink_(id, term);
    if (!entry.leads_on) return;
    if (const NodeId master = master_of(id); master != no_node) {
      give(master, converted(tape_, term, tape_.type(master).dtype));
    } else {
      entry.sum = add_term(tape_, entry.sum, term);
    }
  }

 private:
  struct Entry {
    bool source = false;
    bool leads_on = false;  ///< to a source, through its operands
    bool used = false;
    NodeId sum = no_node;
    NodeId credited = no_node;  ///< an op with a deferred term, whose line the total takes
    std::array<std::unique_ptr<DeferredTerms>, 3> deferred;
  };

  struct FirstUse {
    NodeId source, user;
  };

  /// The source of which a node that leads on is the 16-bit copy, or no_node. The source takes the
  /// copy's terms one by one, since a sum in bf16 stops growing at 256 times its terms.
  NodeId master_of(NodeId id) const {
    if (!is_cast(tape_, id) || size_of(tape_.type(id).dtype) != 2) return no_node;
    const NodeId operand = tape_.operands(id)[0];
    return entries_[operand - first_].source ? operand : no_node;
  }

  void note_first_uses(NodeId user) {
    for (const NodeId operand : tape_.operands(user)) {
      if (operand < first_ || !entries_[operand - first_].source) continue;
      if (!std::exchange(entries_[operand - first_].used, true))
        first_uses_.push_back({operand, user});
    }
  }

  void add_deferred(NodeId id) {
    for (std::unique_ptr<DeferredTerms>& terms : entries_[id - first_].deferred) {
      if (!terms) continue;
      const NodeId credited = entries_[id - first_].credited;
      const NodeId op = credited == no_node ? id : credited;
      const Tape::Site site(tape_, tape_.location(op), tape_.called(op));
      if (const NodeId total = terms->total(tape_[id].type); total != no_node) give(id, total);
      terms.reset();
    }
  }

  Tape& tape_;
  const GradientSink& sink_;
  NodeId first_, target_;
  bool defer_products_;
  List<Entry> entries_;
  List<FirstUse> first_uses_;  ///< in the order of their users
};

Expr Backward::dy(std::size_t k) const {
  const NodeId output = node_ + static_cast<NodeId>(k);
  const NodeId sum = pass_.sum(output);
  return sum == no_node ? fill(tape_, tape_[output].type, 0) : tape_.expr(sum);
}

bool Backward::wants_node(NodeId input) const { return pass_.wants(input); }
bool Backward::may_defer() const { return pass_.defers_products(); }

std::unique_ptr<DeferredTerms>& Backward::deferred_slot(NodeId input, std::size_t slot) {
  return pass_.deferred(input, slot, node_);
}

void Backward::give(std::size_t i, const Expr& gradient) {
  const NodeId input = tape_.operands(node_)[i];
  const NodeId term = tape_.id_of(handle_of(gradient), op().name, where());
  if (tape_[term].type != tape_[input].type) {
    fail_at(where(), "{}: the gradient of input {} is {} {}, but the input is {} {}", op().name, i,
            tape_.type(term).dtype, tape_.type(term).shape, x_type(i).dtype, x_type(i).shape);
  }
  pass_.give(input, term);
}

void Backward::give_node(NodeId id, const Expr& gradient) {
  pass_.give(id, tape_.id_of(handle_of(gradient), op().name, where()));
}

void differentiate(Tape& tape, std::span<const Seed> seeds, std::span<const NodeId> sources,
                   const GradientSink& sink, bool defer_products) {
  const NodeId target = std::ranges::max(seeds, {}, &Seed::node).node;
  Differentiation pass(tape, target, sources, sink, defer_products);
  for (const Seed& seed : seeds) pass.give(seed.node, seed.gradient);
  pass.run();
}

}  // namespace detail

std::vector<Expr> grad(Operand y, const std::vector<Expr>& xs) {
  using namespace detail;
  Tape& tape = Tape::of(handle_of(y), "grad", y.where);
  tape.graph()->check_differentiable(tape.graph()->tape().id_of(handle_of(y), "grad", y.where),
                                     "grad", y.where);
  std::vector<NodeId> sources;
  std::map<NodeId, NodeId> sums;
  for (const Expr& x : xs) {
    const NodeId id = sources.emplace_back(tape.id_of(handle_of(x), "grad", y.where));
    if (!is_floating(tape.type(id).dtype)) {
      fail_at(y.where, "grad: an expression of type {} has no gradient", tape.type(id).dtype);
    }
    sums[id] = no_node;
  }
  const Seed seed{handle_of(y).index,
                  handle_of(fill(tape, tape[handle_of(y).index].type, 1)).index};
  differentiate(tape, {&seed, 1}, sources, [&](NodeId source, NodeId term) {
    sums[source] = add_wide_term(tape, sums[source], term);
  });
  const Tape::Site site(tape, y.where);
  std::vector<Expr> gradients;
  gradients.reserve(sources.size());
  for (const NodeId id : sources) {
    gradients.push_back(sums[id] == no_node
                            ? fill(tape, tape[id].type, 0)
                            : tape.expr(converted(tape, sums[id], tape.type(id).dtype)));
  }
  return gradients;
}

Expr grad(Operand y, Operand x) { return grad(y, std::vector<Expr>{x})[0]; }

}  // namespace ebb
