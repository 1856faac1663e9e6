// Records batches onto the planner's tape, with the routes that bring each its operands.
#include <algorithm>

#include "framework/batching/batched_graph.h"
#include "framework/ir/core_ops.h"
#include "framework/ir/trace.h"

namespace ebb::detail {
namespace {

class BatchRecorder {
 public:
  BatchRecorder(const Tape& graph, const Request& request, Batches& batches,
                BatchedGraph& batched_graph)
      : graph_(graph),
        request_(request),
        batches_(batches),
        batched_graph_(batched_graph),
        entries_(batched_graph.entries),
        tape_(*batched_graph.tape),
        routes_(*batched_graph.routes),
        places_(batched_graph.places) {}

  void run() {
    for (EntryId id = 0; id < entries_.size(); ++id) {
      places_[id] = {Link::Kind::binding, entries_[id].binding};
    }
    for (const EntryId id : request_.notable) {
      if (entries_[id].has(Entry::leaf)) give_own_node(id);
    }
    auto loop = batches_.recurrences.begin();
    for (std::size_t i = 0; i < batches_.all.size();) {
      if (loop != batches_.recurrences.end() && loop->first_batch == i) {
        record_loop(*loop);
        i += loop++->statements;
      } else {
        record_batch(batches_.all[i++]);
      }
    }
    for (const Repeat repeat : batches_.repeats) places_[repeat.entry] = places_[repeat.original];
    if (request_.is_backward()) give_own_node(request_.loss);
  }

 private:
  const Signature& signature_of(EntryId id) const {
    return tape_.catalog().signature(entries_[id].signature);
  }

  /// Makes the batch the current one.
  void begin(const Batch& batch) {
    ops_ = batches_.members_of(batch);
    weights_ = batch.weights;
    operands_.clear();
    lists_.resize(ops_.size());
    for (std::size_t row = 0; row < ops_.size(); ++row) {
      lists_[row] = entries_.operands(ops_[row]).data();
    }
  }

  /// The entry's value as a node with no batch axis.
  NodeId whole(EntryId id) {
    const Place& place = places_[id];
    if (place.node() != no_node && place.row == whole_value) return place.source;
    const auto [known, is_new] = wholes_.try_emplace(id);
    if (!is_new) return known->second;
    const Entry& entry = entries_[id];
    known->second = routes_.add(entry.type, {.links = {place.link(0)}, .whole = true});
    if (entry.has(Entry::leaf) && !entry.has(Entry::varies | Entry::parameter))
      tape_[known->second].set(Node::constant);
    return known->second;
  }

  void give_own_node(EntryId id) { settle({&id, 1}, 0, {whole(id)}); }

  bool is_shared(std::size_t i) const {
    return (i < 64 && (weights_ >> i & 1) != 0) ||
           std::ranges::all_of(lists_,
                               [&](const EntryId* list) { return list[i] == lists_[0][i]; });
  }

  /// Whether the operands are all the rows of one node, in order.
  bool is_whole_batch(std::size_t i, TypeId type) const {
    Place expected{Link::Kind::node, places_[lists_[0][i]].node(), 0};
    if (expected.source == no_node || tape_[expected.source].type != type) return false;
    for (const EntryId* list : lists_) {
      if (places_[list[i]] != expected) return false;
      ++expected.row;
    }
    return true;
  }

  BatchValue gather(std::size_t i, Feedback* feedback = nullptr) {
    if (is_shared(i)) return {whole(lists_[0][i])};
    const TypeId type = routes_.batch_type(entries_[lists_[0][i]].type, ops_.size());
    if (is_whole_batch(i, type)) return {places_[lists_[0][i]].source, true};
    Route route{.one_for_each = true};
    route.links.resize(ops_.size());
    for (std::uint32_t row = 0; row < ops_.size(); ++row) {
      route.links[row] = places_[lists_[row][i]].link(row);
    }
    const auto goes_back = [](const Link& link) { return link.kind == Link::Kind::back; };
    if (!feedback || std::none_of(route.links.rbegin(), route.links.rend(), goes_back)) {
      return {routes_.add(type, std::move(route)), true};
    }
    route.feedback = feedback;
    const bool is_active = entries_.is_active(ops_[0]);
    if (is_active && batched_graph_.earlier_levels == no_node)
      batched_graph_.earlier_levels = handle_of(fill(tape_, entries_[entries_.loss].type, 0)).index;
    return {
        routes_.add(type, std::move(route), is_active ? batched_graph_.earlier_levels : no_node),
        true};
  }

  /// Puts the ops in the order of their source's rows, so that it can often be used in place.
  void follow_source(const Batch& batch) {
    std::size_t leader = 0;
    NodeId latest = 0;
    for (std::size_t i = 0; i < entries_[ops_[0]].arity; ++i) {
      const Place& place = places_[lists_[0][i]];
      if (place.row == whole_value || place.source < latest) continue;
      leader = i;
      latest = place.source;
    }
    order_.resize(ops_.size());
    for (std::size_t row = 0; row < ops_.size(); ++row) {
      const Place& place = places_[lists_[row][leader]];
      order_[row] = {(std::uint64_t{place.node()} << 32) + static_cast<std::uint32_t>(place.row),
                     ops_[row]};
    }
    if (std::ranges::is_sorted(order_)) return;
    if (!put_in_rows(latest)) {
      std::ranges::sort(order_);
      for (std::size_t row = 0; row < ops_.size(); ++row) ops_[row] = order_[row].second;
    }
    begin(batch);
  }

  /// Sorts in linear time, if the ops read one row each of the node's first rows.
  bool put_in_rows(NodeId source) {
    constexpr EntryId unfilled = ~EntryId{0};
    std::ranges::fill(ops_, unfilled);
    for (const auto& [place, id] : order_) {
      const std::uint64_t row = place - (std::uint64_t{source} << 32);
      if (row >= ops_.size() || std::exchange(ops_[row], id) != unfilled) return false;
    }
    return true;
  }

  /// A stack is a route already.
  BatchValue record_stack() {
    const NodeId first = request_.nodes[ops_[0]];
    const Tape::Site site(tape_, graph_.location(first), graph_.part_of(first));
    Route route{.one_for_each = true};
    route.links.resize(ops_.size() * entries_[ops_[0]].arity);
    std::uint32_t row = 0;
    for (const EntryId id : ops_) {
      for (const EntryId piece : entries_.operands(id)) {
        route.links[row] = places_[piece].link(row);
        ++row;
      }
    }
    const NodeId rows =
        routes_.add(routes_.batch_type(entries_[lists_[0][0]].type, row), std::move(route));
    if (ops_.size() == 1) return {rows};
    const TypeId type = routes_.batch_type(entries_[ops_[0]].type, ops_.size());
    return {handle_of(reshape_to(tape_.expr(rows), type)).index, true};
  }

  /// The stored values of output k.
  NodeId gather_stored(EntryId k, bool batched) {
    Route route{.whole = !batched};
    for (const EntryId id : batched ? ops_ : ops_.first(1)) {
      route.links.push_back({Link::Kind::binding, entries_[id + k].binding, whole_value,
                             static_cast<std::uint32_t>(route.links.size())});
    }
    const TypeId type = entries_[ops_[0] + k].type;
    return routes_.add(batched ? routes_.batch_type(type, ops_.size()) : type, std::move(route));
  }

  /// Records the current batch's op on `operands_`, or if there are none, as a stack.
  void apply(bool as_stack) {
    const Op& op = *signature_of(ops_[0]).op;
    const auto outputs = static_cast<EntryId>(signature_of(ops_[0]).outputs.size());
    const auto rows = static_cast<std::uint32_t>(ops_.size());
    const bool batched = as_stack ? rows > 1 : std::ranges::any_of(operands_, &BatchValue::batched);
    List<NodeId> stored(entries_.is_stored(ops_[0]) ? outputs : 0);
    for (EntryId k = 0; k < stored.size(); ++k) stored[k] = gather_stored(k, batched);

    results_.clear();
    if (as_stack) {
      results_.push_back(record_stack());
    } else if (op.has(Op::is_cell)) {
      const auto& trace = static_cast<const Trace&>(op);
      const NodeId head = trace.recomputes
                              ? expand_recomputed(trace, tape_, routes_, operands_, rows)
                              : expand(trace, tape_, &routes_, operands_, rows);
      for (NodeId k = 0; k < outputs; ++k) results_.push_back({head + k, batched});
    } else {
      const NodeId first = request_.nodes[ops_[0]];
      const Tape::Site site(tape_, graph_.location(first), graph_.part_of(first));
      Batching::apply(tape_, &routes_, entries_[ops_[0]].signature, operands_, rows, results_);
    }
    for (EntryId k = 0; k < stored.size(); ++k) {
      if (stored[k] < results_[k].node) facts_of(results_[k].node).stored_as = stored[k];
    }
  }

  void record_batch(const Batch& batch) {
    begin(batch);
    if (ops_.size() > 1) follow_source(batch);
    const bool stacks = signature_of(ops_[0]).op->has(Op::stacks);
    for (std::size_t i = 0; i < entries_[ops_[0]].arity && !stacks; ++i) {
      operands_.push_back(gather(i));
    }
    apply(stacks);
    for (EntryId k = 0; k < results_.size(); ++k) settle(ops_, k, results_[k]);
    ++batched_graph_.batches;
  }

  /// Calls `visit(ops, k, value)` for output k of each statement.
  template <class Visit>
  void for_each_value(const Recurrence& loop, const Visit& visit) {
    std::size_t value = 0;
    for (const Batch& statement :
         std::span(batches_.all).subspan(loop.first_batch, loop.statements)) {
      const std::span<const EntryId> ops = batches_.members_of(statement);
      for (EntryId k = 0; k < signature_of(ops[0]).outputs.size(); ++k) visit(ops, k, value++);
    }
  }

  /// What leaves a row goes through a junction, which is where later levels' gradients return.
  void record_loop(const Recurrence& loop) {
    Feedback& feedback = routes_.add_feedback(loop.levels);
    std::uint32_t slot = 0;
    for_each_value(loop, [&](std::span<const EntryId> ops, EntryId k, std::size_t value) {
      if (!loop.exported[value]) return;
      set_places(ops, k, {Link::Kind::back, slot++, 0});
      feedback.gets_gradient.push_back(entries_.gets_gradient(ops[0], k));
    });

    routes_.in_recurrence = true;
    List<NodeId> values, exports;
    std::span<const std::uint32_t> rest = loop.operands;
    for (const Batch& statement :
         std::span(batches_.all).subspan(loop.first_batch, loop.statements)) {
      begin(statement);
      const std::span<const std::uint32_t> inner = rest.first(entries_[ops_[0]].arity);
      rest = rest.subspan(inner.size());
      for (std::size_t i = 0; i < inner.size(); ++i) {
        operands_.push_back(inner[i] == Recurrence::from_outside
                                ? gather(i, &feedback)
                                : BatchValue{values[inner[i]], true});
      }
      apply(false);
      for (const BatchValue& result : results_) {
        values.push_back(result.batched ? result.node
                                        : routes_.repeat(result.node, statement.count));
        if (loop.exported[values.size() - 1]) exports.push_back(values.back());
      }
    }
    routes_.in_recurrence = false;
    NodeId next = exports.empty() ? no_node : record_junction(tape_, exports, &feedback);
    for_each_value(loop, [&](std::span<const EntryId> ops, EntryId k, std::size_t value) {
      settle(ops, k, {loop.exported[value] ? next++ : values[value], true});
    });
    batched_graph_.batches += loop.levels.size() * loop.statements;
  }

  BatchedGraph::NodeFacts& facts_of(NodeId id) {
    if (batched_graph_.facts.size() <= id) batched_graph_.facts.resize(tape_.size());
    return batched_graph_.facts[id];
  }

  /// `first` is the first op's. Unless it is a whole value, the others get the rows that follow.
  void set_places(std::span<const EntryId> ops, EntryId k, Place first) {
    const std::int32_t step = first.row == whole_value ? 0 : 1;
    for (const EntryId id : ops) {
      places_[id + k] = first;
      first.row += step;
    }
  }

  void settle(std::span<const EntryId> ops, EntryId k, BatchValue value) {
    set_places(ops, k, {Link::Kind::node, value.node, value.batched ? 0 : whole_value});
    BatchedGraph::NodeFacts& facts = facts_of(value.node);
    facts.placed = true;
    facts.batched = value.batched;
    facts.cell_output |=
        !entries_[ops[0]].has(Entry::leaf) && signature_of(ops[0]).op->has(Op::is_cell);
  }

  const Tape& graph_;
  const Request& request_;
  Batches& batches_;
  BatchedGraph& batched_graph_;
  const Entries& entries_;
  Tape& tape_;
  Routes& routes_;
  List<Place>& places_;
  Map<EntryId, NodeId> wholes_;

  // The current batch.
  std::span<EntryId> ops_;
  List<const EntryId*> lists_;  ///< each op's operands
  std::uint64_t weights_ = 0;
  List<BatchValue> operands_, results_;
  List<std::pair<std::uint64_t, EntryId>> order_;
};

}  // namespace

void record_batches(const Tape& graph, const Request& request, Batches& batches,
                    BatchedGraph& batched_graph) {
  BatchRecorder(graph, request, batches, batched_graph).run();
}

}  // namespace ebb::detail
