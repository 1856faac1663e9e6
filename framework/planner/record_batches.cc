// Records batches onto the planner's tape, with the routes that bring each its operands.
#include <algorithm>
#include <tuple>

#include "framework/core_ops.h"
#include "framework/planner/program.h"
#include "framework/trace.h"

namespace ebb::detail {
namespace {

class Recorder {
 public:
  Recorder(const Tape& graph, const Request& request, Program& program)
      : graph_(graph),
        request_(request),
        program_(program),
        entries_(program.entries),
        tape_(*program.tape),
        routes_(*program.routes),
        places_(program.places),
        wholes_(entries_.size(), no_node, graph.catalog().planning()) {}

  void run(Batches& batches) {
    for (const Batch& batch : batches.all) {
      record(std::span(batches.members).subspan(batch.first, batch.count), batch.levels);
      program_.batches += std::max<std::size_t>(batch.levels.size(), 1);
    }
    for (EntryId id = 0; id < entries_.size(); ++id) {
      const Entry& entry = entries_[id];
      if (batches.original[id] != id) places_[id] = places_[batches.original[id]];
      if (id == entries_.loss ||
          (entry.is_leaf() && entry.has(Request::wanted | Request::gradient))) {
        places_[id] = {whole(id)};
      }
    }
  }

 private:
  EntryId operand(EntryId head, std::size_t i) const {
    return entries_.edges[entries_[head].first_operand + i];
  }
  TypeId type_of(EntryId id) const { return entries_[id].type; }

  /// The entry's value as a node with no batch axis.
  NodeId whole(EntryId id) {
    const Place& place = places_[id];
    if (place.node != no_node && place.row == whole_value) return place.node;
    if (wholes_[id] != no_node) return wholes_[id];
    const Link link = place.node == no_node ? Link{Link::Kind::binding, entries_[id].binding}
                                            : Link{Link::Kind::node, place.node, place.row};
    return wholes_[id] = routes_.add(type_of(id), {.links = {link}, .whole = true});
  }

  Link link_to(EntryId id, std::size_t row) {
    const auto to = static_cast<std::uint32_t>(row);
    const Entry& entry = entries_[id];
    if (entry.has(Request::gradient)) return {Link::Kind::node, whole(id), whole_value, to};
    if (entry.is_leaf()) return {Link::Kind::binding, entry.binding, whole_value, to};
    const Place& place = places_[id];
    // Only the recurrence that is being recorded has rows but no node yet.
    if (place.node == no_node) return {Link::Kind::back, id - entry.head, place.row, to};
    return {Link::Kind::node, place.node, place.row, to};
  }

  bool is_shared(std::span<const EntryId> ops, std::size_t i) const {
    return std::ranges::all_of(ops,
                               [&](EntryId id) { return operand(id, i) == operand(ops[0], i); });
  }

  /// Whether the operands are all the rows of one node, in order.
  bool is_whole_batch(std::span<const EntryId> ops, std::size_t i, TypeId type) const {
    const NodeId node = places_[operand(ops[0], i)].node;
    if (node == no_node || tape_[node].type != type) return false;
    std::int32_t row = 0;
    return std::ranges::all_of(ops, [&](EntryId id) {
      const Place& place = places_[operand(id, i)];
      return place.node == node && place.row == row++;
    });
  }

  BatchValue gather(std::span<const EntryId> ops, std::size_t i, Feedback* feedback) {
    if (is_shared(ops, i)) return {whole(operand(ops[0], i))};
    const TypeId type = routes_.batch_type(type_of(operand(ops[0], i)), ops.size());
    if (is_whole_batch(ops, i, type)) return {places_[operand(ops[0], i)].node, true};
    Route route;
    route.links.reserve(ops.size());
    for (const EntryId id : ops) {
      const Link& link = route.links.emplace_back(link_to(operand(id, i), route.links.size()));
      if (link.kind == Link::Kind::back) route.feedback = feedback;
    }

    const NodeId also = route.feedback ? active_source(ops[0]) : no_node;
    return {routes_.add(type, std::move(route), also), true};
  }

  /// The node of an operand through which an op's gradient goes on, if there is one.
  NodeId active_source(EntryId head) {
    for (const EntryId id : entries_.operands(head)) {
      // An active op may give integers too, and those carry no gradient.
      if (entries_[entries_[id].head].active &&
          is_floating(tape_.catalog().type(type_of(id)).dtype)) {
        return link_to(id, 0).source;
      }
    }
    return no_node;
  }

  /// Puts the ops in the order of their source's rows, so that it can often be used in place.
  void follow_source(std::span<EntryId> ops) {
    std::size_t leader = 0;
    NodeId latest = 0;
    for (std::size_t i = 0; i < entries_[ops[0]].arity; ++i) {
      const Place& place = places_[operand(ops[0], i)];
      if (place.row != whole_value && place.node >= latest)
        std::tie(leader, latest) = std::pair(i, place.node);
    }
    order_.clear();
    for (const EntryId id : ops) {
      const Place& place = places_[operand(id, leader)];
      order_.emplace_back((std::uint64_t{place.node} << 32) + static_cast<std::uint32_t>(place.row),
                          id);
    }
    if (std::ranges::is_sorted(order_)) return;
    std::ranges::sort(order_);
    for (std::size_t i = 0; i < ops.size(); ++i) ops[i] = order_[i].second;
  }

  /// A stack is a route already.
  BatchValue record_stack(std::span<const EntryId> ops) {
    Route route;
    for (const EntryId id : ops) {
      for (const EntryId piece : entries_.operands(id)) {
        route.links.push_back(link_to(piece, route.links.size()));
      }
    }
    const TypeId flat = routes_.batch_type(type_of(operand(ops[0], 0)), route.links.size());
    const NodeId rows = routes_.add(flat, std::move(route));
    if (ops.size() == 1) return {rows};
    return {reshape_to(tape_.expr(rows), routes_.batch_type(type_of(ops[0]), ops.size()))
                .handle()
                .index,
            true};
  }

  /// The stored values of output k.
  NodeId gather_stored(std::span<const EntryId> ops, EntryId k, bool batched) {
    Route route{.whole = !batched};
    for (const EntryId id : batched ? ops : ops.first(1)) {
      route.links.push_back({Link::Kind::binding, entries_[id + k].binding, whole_value,
                             static_cast<std::uint32_t>(route.links.size())});
    }
    const TypeId type = type_of(ops[0] + k);
    return routes_.add(batched ? routes_.batch_type(type, ops.size()) : type, std::move(route));
  }

  void record(std::span<EntryId> ops, std::span<const Loop::Level> levels) {
    const Entry& first = entries_[ops[0]];
    const Op& op = *tape_.catalog().signature(first.signature).op;
    const auto outputs =
        static_cast<EntryId>(tape_.catalog().signature(first.signature).outputs.size());
    const auto rows = static_cast<std::uint32_t>(ops.size());
    Feedback* feedback = levels.empty() ? nullptr : &routes_.add_feedback(levels);
    if (rows > 1 && !feedback) follow_source(ops);
    if (feedback) set_places(ops, std::vector(outputs, BatchValue{no_node, true}));

    bool batched = rows > 1 && op.has(Op::stacks);
    operands_.clear();
    for (std::size_t i = 0; i < first.arity && !op.has(Op::stacks); ++i) {
      batched |= operands_.emplace_back(gather(ops, i, feedback)).batched;
    }
    std::vector<NodeId> stored;
    const bool is_stored = entries_.is_stored(ops[0]);
    for (EntryId k = 0; k < outputs && is_stored; ++k) {
      stored.push_back(gather_stored(ops, k, batched));
      if (feedback) stored.back() = record_dense_rows(tape_, stored.back());
    }

    results_.clear();
    if (op.has(Op::is_cell)) {
      const NodeId head =
          expand(static_cast<const Trace&>(op), tape_, &routes_, operands_, rows, feedback);
      for (NodeId k = 0; k < outputs; ++k) results_.push_back({head + k, batched});
    } else {
      const Tape::Site site(tape_, graph_.location(request_.nodes[ops[0]]));
      if (op.has(Op::stacks)) {
        results_.push_back(record_stack(ops));
      } else {
        Batching::apply(tape_, &routes_, first.signature, operands_, rows, results_);
      }
    }
    set_places(ops, results_);
    program_.facts.resize(tape_.size());
    for (EntryId k = 0; k < outputs; ++k) {
      Program::NodeFacts& facts = program_.facts[results_[k].node];
      facts.cell_output = op.has(Op::is_cell);
      if (!stored.empty() && stored[k] < results_[k].node) facts.stored_as = stored[k];
    }
  }

  void set_places(std::span<const EntryId> ops, std::span<const BatchValue> values) {
    for (std::size_t row = 0; row < ops.size(); ++row) {
      for (std::size_t k = 0; k < values.size(); ++k) {
        places_[ops[row] + k] = {values[k].node,
                                 values[k].batched ? static_cast<std::int32_t>(row) : whole_value};
      }
    }
  }

  const Tape& graph_;
  const Request& request_;
  Program& program_;
  const Entries& entries_;
  Tape& tape_;
  Routes& routes_;
  std::pmr::vector<Place>& places_;
  std::pmr::vector<NodeId> wholes_;  ///< by entry
  std::vector<BatchValue> operands_, results_;
  std::vector<std::pair<std::uint64_t, EntryId>> order_;
};

}  // namespace

void record_batches(const Tape& graph, const Request& request, Batches& batches, Program& program) {
  Recorder(graph, request, program).run(batches);
}

}  // namespace ebb::detail
