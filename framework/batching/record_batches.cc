// Records batches onto the planner's tape, with the routes that bring each its operands.
#include <algorithm>

#include "framework/batching/batched_graph.h"
#include "framework/batching/motifs.h"
#include "framework/batching/parting.h"
#include "framework/ir/core_ops.h"
#include "framework/ir/packing.h"
#include "framework/ir/trace.h"

namespace ebb::detail {
namespace {

/// Visits each run of ops with the same `key(op)`.
template <class Key, class Visit>
void for_each_run(std::span<EntryId> ops, const Key& key, const Visit& visit) {
  while (!ops.empty()) {
    const auto end = std::ranges::find_if(ops, [&](EntryId id) { return key(id) != key(ops[0]); });
    visit(std::span(ops.begin(), end));
    ops = {end, ops.end()};
  }
}

bool has_distinct(std::span<const SignatureId> signatures, std::size_t count) {
  List<SignatureId> seen;
  for (auto one = signatures.begin(); one != signatures.end() && seen.size() < count; ++one) {
    if (std::ranges::find(seen, *one) == seen.end()) seen.push_back(*one);
  }
  return seen.size() == count;
}

class BatchRecorder {
 public:
  BatchRecorder(const Tape& graph, const Request& request, BatchedGraph& batched_graph)
      : graph_(graph),
        request_(request),
        batches_(batched_graph.grouped),
        batched_graph_(batched_graph),
        entries_(batched_graph.entries),
        tape_(*batched_graph.tape),
        routes_(*batched_graph.routes),
        gatherer_(tape_, routes_),
        places_(batched_graph.places) {}

  void run() {
    for (EntryId id = 0; id < entries_.size(); ++id) {
      places_[id] = {Link::Kind::binding, 0, entries_[id].binding};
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
        const Batch& batch = batches_.all[i++];
        const std::size_t before = batched_graph_.batches;
        weights_ = batch.weights;
        parting_ = nullptr;
        record_batch(batches_.members_of(batch), batch.mixed);
        if (!parting_) continue;
        batches_.notes[batch.op_class].reason = parting_;
        batches_.notes[batch.op_class].batches += batched_graph_.batches - before - 1;
      }
    }
    for (const Repeat repeat : batches_.repeats) places_[repeat.entry] = places_[repeat.original];
    for (const EntryId id : request_.notable) {
      if (entries_[id].has(Entry::wanted) && !lies_in_order(shape_of(id), places_[id].axes))
        give_own_node(id);
    }
    if (request_.is_backward()) give_own_node(request_.loss);
  }

 private:
  const Signature& signature_of(EntryId id) const {
    return tape_.catalog().signature(entries_[id].signature);
  }

  const Shape& shape_of(EntryId id) const { return tape_.catalog().type(entries_[id].type).shape; }
  /// New nodes, routes too, take the line of the current batch.
  Tape::Site site() const {
    const NodeId first = request_.nodes[ops_[0]];
    return {tape_, graph_.location(first), graph_.called(first)};
  }

  /// Makes those ops the current batch.
  void begin(std::span<EntryId> ops) {
    ops_ = ops;
    rows_ = {routes_.capacity(std::ssize(ops)), std::ssize(ops)};
    operands_.clear();
    lists_.resize(ops_.size());
    for (std::size_t row = 0; row < ops_.size(); ++row) {
      lists_[row] = entries_.operands(ops_[row]).data();
    }
  }

  /// The entry's value as a node with no batch axis.
  NodeId whole(EntryId id) {
    const Place& place = places_[id];
    if (place.kind != Link::Kind::binding) return gatherer_.whole(place, entries_[id].type);
    const Entry& entry = entries_[id];
    const auto [known, is_new] = leaves_.try_emplace(id);
    if (!is_new) return known->second;
    // A replay has fixed addresses, but an input lies after others whose sizes change.
    const bool moves =
        may_replay_ &&
        !entry.has(Entry::parameter | Entry::channels_last | Entry::wanted | Entry::store) &&
        tape_.catalog().bytes(entry.type) - 1 < 1 << 20;
    known->second =
        routes_.add(entry.type, {.links = {place.link(0)}, .whole = true, .copies = moves});
    if (!entry.has(Entry::varies | Entry::parameter)) tape_[known->second].set(Node::constant);
    if (entry.has(Entry::gradient)) tape_[known->second].set(Node::trainable);
    return known->second;
  }

  void give_own_node(EntryId id) { settle({&id, 1}, 0, {whole(id)}); }

  bool is_shared(std::size_t i) const {
    return (i < 64 && (weights_ >> i & 1) != 0) ||
           std::ranges::all_of(lists_,
                               [&](const EntryId* list) { return list[i] == lists_[0][i]; });
  }

  BatchValue gather(std::size_t i, Feedback* feedback = nullptr) {
    if (is_shared(i)) return {whole(lists_[0][i])};
    gathered_.resize(ops_.size());
    for (std::size_t row = 0; row < ops_.size(); ++row) gathered_[row] = places_[lists_[row][i]];
    NodeId& earlier = batched_graph_.earlier_levels;
    const bool leads_back = feedback && entries_.is_active(ops_[0]);
    if (leads_back && earlier == no_node) {
      earlier = handle_of(fill(tape_, entries_[entries_.loss].type, 0)).index;
      tape_[earlier].set(Node::trainable);
    }
    return {gatherer_.gather(gathered_, entries_[lists_[0][i]].type, rows_.all, 1, feedback,
                             leads_back ? earlier : no_node),
            true};
  }

  /// Puts the ops in the order of their source's rows, so that it can often be used in place.
  void follow_source() {
    std::size_t leader = 0;
    NodeId latest = 0;
    const std::size_t arity = signature_of(ops_[0]).op->takes_list() ? 1 : entries_[ops_[0]].arity;
    if (arity == 0) return;
    for (std::size_t i = 0; i < arity; ++i) {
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
    begin(ops_);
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

  /// Stacks and sums of lists are routes already.
  BatchValue record_lists(bool is_mixed) {
    const TypeId piece = entries_[lists_[0][0]].type;
    const auto place_of = [&](EntryId id) { return gatherer_.in_pack(places_[id], piece, 0); };
    if (signature_of(ops_[0]).op->has(Op::adds)) {
      Route route{.whole = ops_.size() == 1};
      for (std::uint32_t row = 0; row < rows_.all; ++row) {
        const std::span<const EntryId> terms =
            entries_.operands(ops_[std::min<std::size_t>(row, ops_.size() - 1)]);
        for (const EntryId term : terms) route.links.push_back(place_of(term).link(row));
        if (row >= ops_.size()) route.padding += terms.size();
      }
      const bool batched = !route.whole;
      return {routes_.add(batched ? routes_.batch_type(piece, rows_.all) : piece, std::move(route)),
              batched};
    }
    gathered_.clear();
    for (const EntryId id : ops_) {
      for (const EntryId each : entries_.operands(id)) gathered_.push_back(places_[each]);
    }
    const std::int64_t arity = entries_[ops_[0]].arity;
    const std::int64_t capacity =
        is_mixed ? routes_.capacity(std::ssize(gathered_)) : rows_.all * arity;
    const Expr rows =
        tape_.expr(gatherer_.gather(gathered_, piece, capacity, is_mixed ? 1 : arity));
    if (ops_.size() == 1) return {handle_of(rows).index};
    Type all = tape_.catalog().type(entries_[ops_[0]].type);
    all.shape =
        is_mixed ? with_rows(capacity, row_shape(all.shape, 1)) : with_rows(rows_.all, all.shape);
    return {handle_of(reshape_to(rows, tape_.catalog().intern(all))).index, true,
            is_mixed ? axis_bit(0) : AxisSet{0}};
  }

  /// The stored values of output k in the form of `result`, or no_node if they do not lie so.
  NodeId gather_stored(EntryId k, BatchValue result) {
    const auto binding_of = [&](EntryId id) {
      return Place{Link::Kind::binding, 0, entries_[id + k].binding};
    };
    if (!result.batched) return gatherer_.whole(binding_of(ops_[0]), entries_[ops_[0] + k].type);
    List<RowRun> runs;
    for (const EntryId id : ops_) {
      if (result.axes != 0 && (entries_[id + k].has(Entry::channels_last) ||
                               !lies_in_order(shape_of(id + k), result.axes)))
        return no_node;
      runs.push_back({gatherer_.in_pack(binding_of(id), entries_[id + k].type, result.axes),
                      rows_in(shape_of(id + k), result.axes)});
    }
    Type row = tape_.catalog().type(entries_[ops_[0] + k].type);
    row.shape = row_shape(row.shape, result.axes);
    return gatherer_.gather(runs, tape_.catalog().intern(row));
  }

  /// If the current batch's values are stored, `results_` are there only for their gradient.
  void use_stored(NodeId first_new) {
    if (!entries_.is_stored(ops_[0])) return;
    for (EntryId k = 0; k < results_.size(); ++k) {
      const NodeId stored = results_[k].node < first_new ? no_node : gather_stored(k, results_[k]);
      if (stored != no_node) facts_of(results_[k].node).stored_as = stored;
    }
  }

  /// Records the current batch's op on `operands_`.
  void apply() {
    const Op& op = *signature_of(ops_[0]).op;
    results_.clear();
    if (!op.has(Op::is_cell)) {
      const Tape::Site own = site();
      return Batching::apply(tape_, &routes_, entries_[ops_[0]].signature, operands_, rows_,
                             results_);
    }
    const auto& trace = static_cast<const Trace&>(op);
    const NodeId head = trace.recomputes
                            ? expand_recomputed(trace, tape_, routes_, operands_, rows_)
                            : expand(trace, tape_, &routes_, operands_, rows_);
    const bool batched = std::ranges::any_of(operands_, &BatchValue::batched);
    for (NodeId k = 0; k < trace.outputs.size(); ++k) results_.push_back({head + k, batched});
  }

  /// The same for ops that differ in their signatures. False if they must run apart.
  bool apply_to_pack() {
    List<SignatureId> members;
    for (const EntryId id : ops_) members.push_back(entries_[id].signature);
    gathered_.clear();
    bool reads_pack = false;
    for (std::size_t i = 0; i < entries_[ops_[0]].arity; ++i) {
      const bool shared = is_shared(i);
      for (const EntryId* list : lists_) {
        const bool is_alone = shared || entries_[list[i]].has(Entry::channels_last);
        gathered_.push_back(is_alone && places_[list[i]].axes == 0 ? Place::of(whole(list[i]))
                                                                   : places_[list[i]]);
        reads_pack |= gathered_.back().axes != 0;
      }
    }
    results_.clear();
    if (!reads_pack && !has_distinct(members, least_packed_sizes)) return false;
    const Tape::Site own = site();
    return Packing::apply(gatherer_, members, gathered_, results_);
  }

  /// Ops that each read a little of one large value become a batch of their own, which does not
  /// copy that for each. Gives the others.
  std::span<EntryId> record_sharers(std::span<EntryId> ops, bool is_mixed) {
    const Catalog& catalog = tape_.catalog();
    const Entry& first = entries_[ops[0]];
    const Op& op = *signature_of(ops[0]).op;
    if (op.takes_list() || (is_mixed && op.has(Op::slices))) return ops;
    for (std::size_t i = 0; i < std::min<std::size_t>(first.arity, 64) && ops.size() > 1; ++i) {
      const auto operand = [&](EntryId id) { return entries_.operands(id)[i]; };
      const auto bytes = [&](EntryId id) { return catalog.bytes(entries_[operand(id)].type); };
      if ((weights_ >> i & 1) != 0 || !read_little_of_shared(batched_graph_, ops, i)) continue;
      List<EntryId> rest, sorted(ops.begin(), ops.end());
      std::ranges::sort(sorted, {}, [&](EntryId id) { return std::pair(operand(id), id); });
      for_each_run(std::span(sorted), operand, [&](std::span<EntryId> run) {
        if (run.size() == 1 || run.size() * bytes(run[0]) < least_shared_copies)
          return void(rest.insert(rest.end(), run.begin(), run.end()));
        parting_ = "they read from different large values";
        const std::uint64_t others = std::exchange(weights_, weights_ | operand_bit(i));
        record_batch(run, is_mixed);
        weights_ = others;
      });
      ops = ops.first(rest.size());
      std::ranges::copy(rest, ops.begin());
    }
    return ops;
  }

  void record_by_signature(std::span<EntryId> ops) {
    const auto signature = [&](EntryId id) { return entries_[id].signature; };
    std::ranges::sort(ops, {}, [&](EntryId id) { return std::pair(signature(id), id); });
    for_each_run(ops, signature, [&](std::span<EntryId> run) { record_batch(run, false); });
  }

  /// Ops that cannot be one pack: those of each set of like traces, or else of each signature.
  void record_apart(std::span<EntryId> ops) {
    const auto signature = [&](EntryId id) { return entries_[id].signature; };
    const SignatureId first = signature(std::ranges::min(ops, {}, signature));
    const auto is_like = [&](EntryId id) {
      return Packing::have_like_steps(tape_.catalog(), first, signature(id));
    };
    // Traces whose steps follow their sizes have no end of forms.
    if (signature_of(ops[0]).op->is_trace() && forms_apart_ < 4 &&
        !std::ranges::all_of(ops, is_like)) {
      const std::span<EntryId> others(std::partition(ops.begin(), ops.end(), is_like), ops.end());
      record_batch(ops.first(ops.size() - others.size()), true);
      ++forms_apart_;
      record_batch(others, true);
      --forms_apart_;
      return;
    }
    record_by_signature(ops);
  }

  void record_batch(std::span<EntryId> ops, bool is_mixed) {
    is_mixed = is_mixed && std::ranges::any_of(ops, [&](EntryId id) {
                 return entries_[id].signature != entries_[ops[0]].signature;
               });
    if (ops.size() > 1) {
      const std::span<EntryId> rest = record_sharers(ops, is_mixed);
      if (rest.size() < ops.size()) return rest.empty() ? void() : record_batch(rest, is_mixed);
      if (const std::size_t others = is_mixed ? put_tall_last(batched_graph_, ops) : ops.size();
          others < ops.size()) {
        if (others > 0) record_batch(ops.first(others), true);
        parting_ = too_large;
        return record_by_signature(ops.subspan(others));
      }
      if (const char* reason = why_alone(batched_graph_, ops, weights_, is_mixed)) {
        parting_ = reason;
        for (EntryId& id : ops) record_batch({&id, 1}, false);
        return;
      }
    }
    begin(ops);
    if (ops_.size() > 1) follow_source();
    NodeId first_new = tape_.size();
    if (signature_of(ops_[0]).op->takes_list()) {
      const Tape::Site own = site();
      results_.assign(1, record_lists(is_mixed));
    } else if (!is_mixed) {
      gather_operands();
      first_new = tape_.size();
      apply();
    } else if (!apply_to_pack()) {
      parting_ = "their sizes differ in a way that the op cannot pack";
      return record_apart(ops);
    }
    use_stored(first_new);
    for (EntryId k = 0; k < results_.size(); ++k) settle(ops_, k, results_[k]);
    ++batched_graph_.batches;
  }

  void gather_operands() {
    const Tape::Site own = site();
    for (std::size_t i = 0; i < entries_[ops_[0]].arity; ++i) operands_.push_back(gather(i));
  }

  std::span<const Batch> statements_of(const Recurrence& loop) const {
    return std::span(batches_.all).subspan(loop.first_batch, loop.statements);
  }

  /// Calls `visit(ops, k, value)` for output k of each statement.
  template <class Visit>
  void for_each_value(const Recurrence& loop, const Visit& visit) {
    std::size_t value = 0;
    for (const Batch& statement : statements_of(loop)) {
      const std::span<const EntryId> ops = batches_.members_of(statement);
      for (EntryId k = 0; k < signature_of(ops[0]).outputs.size(); ++k) visit(ops, k, value++);
    }
  }

  /// What leaves a row goes through a junction, which is where later levels' gradients return.
  void record_loop(const Recurrence& loop) {
    List<Loop::Level> levels = loop.levels;
    levels.back().count =
        routes_.capacity(batches_.all[loop.first_batch].count) - levels.back().first;
    Feedback& feedback = routes_.add_feedback(levels);
    std::uint32_t slot = 0;
    for_each_value(loop, [&](std::span<const EntryId> ops, EntryId k, std::size_t value) {
      if (!loop.exported[value]) return;
      Place place{Link::Kind::back, 0, slot++, 0};
      for (const EntryId id : ops) places_[id + k] = std::exchange(place, place.after(1));
      feedback.gets_gradient.push_back(entries_.gets_gradient(ops[0], k));
    });

    routes_.in_recurrence = true;
    List<NodeId> values, exports;
    std::span<const std::uint32_t> rest = loop.operands;
    for (const Batch& statement : statements_of(loop)) {
      weights_ = statement.weights;
      begin(batches_.members_of(statement));
      const std::span<const std::uint32_t> inner = rest.first(entries_[ops_[0]].arity);
      rest = rest.subspan(inner.size());
      for (std::size_t i = 0; i < inner.size(); ++i) {
        const Tape::Site own = site();
        operands_.push_back(inner[i] == Recurrence::from_outside
                                ? gather(i, &feedback)
                                : BatchValue{values[inner[i]], true});
      }
      const NodeId first_new = tape_.size();
      apply();
      use_stored(first_new);
      for (const BatchValue& result : results_) {
        values.push_back(result.batched ? result.node : routes_.repeat(result.node, rows_));
        if (loop.exported[values.size() - 1]) exports.push_back(values.back());
      }
    }
    routes_.in_recurrence = false;
    NodeId next = exports.empty() ? no_node : record_junction(tape_, exports, &feedback);
    for_each_value(loop, [&](std::span<const EntryId> ops, EntryId k, std::size_t value) {
      settle(ops, k, {loop.exported[value] ? next++ : values[value], true});
    });
    for (const Batch& statement : statements_of(loop)) {
      const Op& op = *signature_of(batches_.members[statement.first]).op;
      batched_graph_.batches += loop.levels.size() * ops_in(op);
    }
  }

  BatchedGraph::NodeFacts& facts_of(NodeId id) {
    if (batched_graph_.facts.size() <= id) batched_graph_.facts.resize(tape_.size());
    return batched_graph_.facts[id];
  }

  void settle(std::span<const EntryId> ops, EntryId k, BatchValue value) {
    place_members(
        gatherer_, value,
        ops.size(), [&](std::size_t row) -> auto& { return shape_of(ops[row] + k); },
        [&](std::size_t row, Place place) { places_[ops[row] + k] = place; });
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
  Gatherer gatherer_;
  List<Place>& places_;
  Map<EntryId, NodeId> leaves_;
  const bool may_replay_ = routes_.fineness > 0 && tape_.catalog().devices()[0].is_gpu();
  int forms_apart_ = 0;
  const char* parting_ = nullptr;  ///< why the latest batch became several

  // The current batch.
  std::span<EntryId> ops_;
  List<const EntryId*> lists_;  ///< each op's operands
  RowCount rows_ = 0;
  std::uint64_t weights_ = 0;
  List<Place> gathered_;
  List<BatchValue> operands_, results_;
  List<std::pair<std::uint64_t, EntryId>> order_;
};

}  // namespace

void record_batches(const Tape& graph, const Request& request, BatchedGraph& batched_graph) {
  BatchRecorder(graph, request, batched_graph).run();
}

}  // namespace ebb::detail
