// Reverse-mode differentiation of a tape, and ebb::grad.
#include "framework/differentiate.h"

#include <algorithm>
#include <map>

#include "framework/core_ops.h"
#include "framework/graph_state.h"

namespace ebb {
namespace detail {
namespace {

constexpr NodeId none = ~NodeId{0};

NodeId add_term(Tape& tape, NodeId sum, NodeId term) {
  return sum == none ? term : add_terms(tape.expr(sum), tape.expr(term)).handle().index;
}

}  // namespace

class Differentiation {
 public:
  Differentiation(Tape& tape, NodeId target, std::span<const NodeId> sources,
                  const GradientSink& sink)
      : tape_(tape), sink_(sink), first_(target), target_(target) {
    for (const NodeId source : sources) first_ = std::min(first_, source);
    entries_.resize(target - first_ + 1);
    for (const NodeId source : sources) {
      if (source <= target) entries_[source - first_].source = true;
    }
    for (NodeId id = first_; id <= target; ++id) {
      if (!tape.signature(id).differentiable) continue;
      const auto reaches = [&](NodeId operand) { return wants(operand); };
      entries_[id - first_].leads_on = tape[id].output > 0 && id > first_
                                           ? entries_[id - first_ - 1].leads_on
                                           : std::ranges::any_of(tape.operands(id), reaches);
    }
  }

  std::size_t run() {
    give(target_, fill(tape_, tape_[target_].type, 1).handle().index);
    std::size_t applied = 0;
    for (NodeId end = target_ + 1; end > first_;) {
      const NodeId head = end - 1 - tape_[end - 1].output;
      bool reached = false;
      for (NodeId id = std::max(head, first_); id < end; ++id) reached |= sum(id) != none;
      end = head;
      if (!reached) continue;
      const Tape::Site rule_site(tape_, tape_.location(head));
      Backward backward(*this, tape_, head);
      backward.op().gradient(backward);
      ++applied;
    }
    return applied;
  }

  bool wants(NodeId id) const {
    return id >= first_ && (entries_[id - first_].source || entries_[id - first_].leads_on);
  }
  NodeId sum(NodeId id) const { return id > target_ ? none : entries_[id - first_].sum; }

  void give(NodeId id, NodeId term) {
    if (!wants(id)) return;
    Entry& entry = entries_[id - first_];
    if (entry.source) sink_(id, term);
    if (entry.leads_on) entry.sum = add_term(tape_, entry.sum, term);
  }

 private:
  struct Entry {
    bool source = false;
    bool leads_on = false;  ///< to a source, through its operands
    NodeId sum = none;
  };

  Tape& tape_;
  const GradientSink& sink_;
  NodeId first_, target_;
  std::vector<Entry> entries_;
};

Expr Backward::dy(std::size_t k) const {
  const NodeId output = node_ + static_cast<NodeId>(k);
  const NodeId sum = pass_.sum(output);
  return sum == none ? fill(tape_, tape_[output].type, 0) : tape_.expr(sum);
}

bool Backward::wants(std::size_t i) const { return pass_.wants(tape_.operands(node_)[i]); }

void Backward::give(std::size_t i, const Expr& gradient) {
  const NodeId input = tape_.operands(node_)[i];
  const NodeId term = tape_.id_of(gradient.handle(), op().name, where());
  if (tape_[term].type != tape_[input].type) {
    fail_at(where(), "{}: the gradient of input {} is {} {}, but the input is {} {}", op().name, i,
            tape_.type(term).dtype, tape_.type(term).shape, x_type(i).dtype, x_type(i).shape);
  }
  pass_.give(input, term);
}

std::size_t differentiate(Tape& tape, NodeId target, std::span<const NodeId> sources,
                          const GradientSink& sink) {
  return Differentiation(tape, target, sources, sink).run();
}

}  // namespace detail

std::vector<Expr> grad(Operand y, const std::vector<Expr>& xs) {
  using namespace detail;
  Tape& tape = Tape::of(y.handle, "grad", y.where);
  tape.graph()->check_differentiable(y.handle.index, "grad", y.where);
  std::vector<NodeId> sources;
  std::map<NodeId, NodeId> sums;
  for (const Expr& x : xs) {
    const NodeId id = sources.emplace_back(tape.id_of(x.handle(), "grad", y.where));
    if (!is_floating(tape.type(id).dtype)) {
      fail_at(y.where, "grad: an expression of type {} has no gradient", tape.type(id).dtype);
    }
    sums[id] = none;
  }
  differentiate(tape, y.handle.index, sources, [&](NodeId source, NodeId term) {
    sums[source] = add_term(tape, sums[source], term);
  });
  const Tape::Site site(tape, y.where);
  std::vector<Expr> gradients;
  gradients.reserve(sources.size());
  for (const NodeId id : sources) {
    gradients.push_back(sums[id] == none ? fill(tape, tape[id].type, 0) : tape.expr(sums[id]));
  }
  return gradients;
}

Expr grad(Operand y, Operand x) { return grad(y, std::vector<Expr>{x})[0]; }

}  // namespace ebb
