// Reverse-mode differentiation of a tape.
#include "framework/ir/differentiate.h"

#include <algorithm>

#include "framework/ir/core_ops.h"

namespace ebb::detail {

class Differentiation {
 public:
  Differentiation(Tape& tape, std::span<const Seed> seeds, std::span<const NodeId> sources,
                  const GradientSink& sink, bool defer_products)
      : tape_(tape), sink_(sink), defer_products_(defer_products) {
    list_ancestors(seeds, sources.empty() ? no_node : std::ranges::min(sources));
    for (const NodeId source : sources) {
      if (Entry* entry = find(source)) entry->source = true;
    }
    bool leads_on = false;
    for (Entry& entry : entries_) {
      const NodeId id = entry.node;
      if (tape[id].output == 0) {
        leads_on =
            tape.signature(id).differentiable &&
            std::ranges::any_of(tape.operands(id), [&](NodeId operand) { return wants(operand); });
      }
      entry.leads_on = leads_on && is_floating(tape.type(id).dtype);
      if (defer_products && leads_on && tape[id].output == 0) note_first_uses(id);
    }
  }

  void run() {
    for (std::span<Entry> rest = entries_; !rest.empty();) {
      const std::span<Entry> outputs = rest.last(tape_[rest.back().node].output + 1);
      rest = rest.first(rest.size() - outputs.size());
      const NodeId head = outputs[0].node;
      bool reached = false;
      for (Entry& output : outputs) {
        add_deferred(output);
        reached |= output.sum != no_node;
      }
      if (reached) {
        Backward backward(*this, tape_, head);
        record_for(head, [&] {
          for (Entry& output : outputs) {
            if (output.sum != no_node)
              output.sum = cast_node(tape_, output.sum, tape_.type(output.node).dtype);
          }
          backward.op().gradient(backward);
        });
      }
      // A weight's gradient is finished as soon as no term can follow. That frees its operands, and
      // lets replicas send it while the pass goes on.
      for (; !first_uses_.empty() && first_uses_.back().user >= head; first_uses_.pop_back())
        add_deferred(*find(first_uses_.back().source));
    }
  }

  bool wants(NodeId id) {
    const Entry* entry = find(id);
    return entry && (entry->source || entry->leads_on);
  }
  NodeId sum(NodeId id) { return find(id)->sum; }
  bool defers_products() const { return defer_products_; }
  std::unique_ptr<DeferredTerms>& deferred(NodeId id, std::size_t slot, NodeId user) {
    Entry& entry = *find(id);
    if (tape_[user].file) entry.credited = user;
    return entry.deferred.at(slot);
  }

  void give(NodeId id, NodeId term) {
    Entry* entry = find(id);
    if (entry && entry->source) sink_(id, term);
    if (!entry || !entry->leads_on) return;
    if (const NodeId master = master_of(id); master != no_node) {
      give(master, cast_node(tape_, term, tape_.type(master).dtype));
    } else {
      add_term(*entry, term);
    }
  }

 private:
  struct Entry {
    NodeId node = 0;
    bool source = false;
    bool leads_on = false;  ///< to a source, through its operands
    bool used = false;
    std::uint32_t terms = 0;
    NodeId sum = no_node;
    NodeId credited = no_node;  ///< an op with a deferred term, whose line the total takes
    std::array<std::unique_ptr<DeferredTerms>, 4> deferred;
  };

  struct FirstUse {
    NodeId source, user;
  };

  /// Gives an entry to each output of the ops that the seeds depend on, back to `first`. So the
  /// cost does not grow with whatever else the tape holds.
  void list_ancestors(std::span<const Seed> seeds, NodeId first) {
    List<NodeId> heap, heads;
    const auto visit = [&](NodeId id) {
      if (id < first) return;
      heap.push_back(id - tape_[id].output);
      std::ranges::push_heap(heap);
    };
    for (const Seed& seed : seeds) visit(seed.node);
    std::size_t count = 0;
    while (!heap.empty()) {
      std::ranges::pop_heap(heap);
      const NodeId head = heap.back();
      heap.pop_back();
      if (!heads.empty() && heads.back() == head) continue;
      count += tape_.signature(heads.emplace_back(head)).outputs.size();
      if (tape_.signature(head).differentiable) std::ranges::for_each(tape_.operands(head), visit);
    }
    entries_.reserve(count);
    for (auto head = heads.rbegin(); head != heads.rend(); ++head) {
      for (NodeId k = 0; k < tape_.signature(*head).outputs.size(); ++k) {
        index_.add(Hash(entries_.emplace_back().node = *head + k));
      }
    }
  }

  Entry* find(NodeId id) {
    const std::uint32_t place =
        index_.find(Hash(id), [&](std::uint32_t other) { return entries_[other].node == id; });
    return place == HashIndex::absent ? nullptr : &entries_[place];
  }

  /// A sum in bf16 stops growing at 256 times its terms, so more than a few add up in f32.
  void add_term(Entry& entry, NodeId term) {
    constexpr std::uint32_t few_terms = 4;
    if (++entry.terms > few_terms && is_low_precision(tape_.type(term).dtype)) {
      entry.sum = cast_node(tape_, entry.sum, DType::f32);
      term = cast_node(tape_, term, DType::f32);
    }
    entry.sum = entry.sum == no_node
                    ? term
                    : handle_of(add_terms(tape_.expr(entry.sum), tape_.expr(term))).index;
  }

  /// The source of which a node that leads on is the 16-bit copy, or no_node. The source takes the
  /// copy's terms one by one, so that their sum is never rounded to 16 bits.
  NodeId master_of(NodeId id) {
    if (!is_cast(tape_, id) || !is_low_precision(tape_.type(id).dtype)) return no_node;
    const NodeId operand = tape_.operands(id)[0];
    return find(operand)->source ? operand : no_node;
  }

  void note_first_uses(NodeId user) {
    for (const NodeId operand : tape_.operands(user)) {
      Entry* entry = find(operand);
      if (entry && entry->source && !std::exchange(entry->used, true))
        first_uses_.push_back({operand, user});
    }
  }

  /// The new nodes take the op's line.
  template <class Record>
  void record_for(NodeId op, const Record& record) {
    const Tape::Site site(tape_, tape_.location(op), tape_.called(op));
    record();
  }

  void add_deferred(Entry& entry) {
    for (std::unique_ptr<DeferredTerms>& terms : entry.deferred) {
      if (!terms) continue;
      const NodeId id = entry.node;
      record_for(entry.credited == no_node ? id : entry.credited, [&] {
        if (const NodeId total = terms->total(tape_[id].type); total != no_node) give(id, total);
      });
      terms.reset();
    }
  }

  Tape& tape_;
  const GradientSink& sink_;
  bool defer_products_;
  List<Entry> entries_;  ///< in the order of their nodes
  HashIndex index_;
  List<FirstUse> first_uses_;  ///< in the order of their users
};

bool Backward::has_dy(std::size_t k) const {
  return pass_.sum(node_ + static_cast<NodeId>(k)) != no_node;
}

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
  Differentiation pass(tape, seeds, sources, sink, defer_products);
  for (const Seed& seed : seeds) pass.give(seed.node, seed.gradient);
  pass.run();
}

}  // namespace ebb::detail
