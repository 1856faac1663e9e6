// Decides which values outlast a run.
#include "framework/planner/kept_values.h"

#include "framework/planner/launches.h"

namespace ebb::detail {

/// Makes the view's buffer a result. False if the view is not all of a buffer of the plan's own,
/// or is in a layout that will not do.
bool KeptValues::keep(NodeId id, const View& view) {
  Value& value = values_[id];
  if (!lowered_.is_whole(view) || lowered_.buffers[view.buffer].kind == Storage::Kind::external)
    return false;
  const std::optional<Layout> layout =
      layout_of(batched_graph_.facts[id].batched ? row_of(view, 0) : view);
  if (!layout || (batched_graph_.facts[id].wanted && layout != Layout::row_major)) return false;
  lowered_.buffers[view.buffer].kind = Storage::Kind::result;
  value.buffer = view.buffer;
  value.layout = *layout;
  return true;
}

void KeptValues::keep_copy(NodeId id) {
  const View& view = lowering_.view(id);
  lowering_.visit(id);
  const View copy = lowering_.allocate(view.shape, view.dtype);
  lowering_.copy(copy, view);
  keep(id, copy);
}

/// Every later request would walk a long chain of views again, so the chain's end is kept: in place
/// if its buffer outlasts the run unchanged, or else as a copy, once the walk costs about as much.
void KeptValues::shorten_chain(NodeId id, const View& view) {
  constexpr std::uint32_t few_views = 16, elements_for_a_view = 1024;
  Value& value = values_[id];
  if (value.views < few_views) return;
  const auto is_lasting = [&](BufferId buffer) {
    return lowered_.buffers[buffer].kind == Storage::Kind::result ||
           (buffer < request_.bindings.size() && !lowering_.is_borrowed(buffer));
  };
  if (is_dense(view) && is_lasting(view.buffer)) {
    value.buffer = view.buffer;
    value.byte_offset = view.byte_offset();
  } else if (value.views >= view.shape.size() / elements_for_a_view) {
    keep_copy(id);
  }
  if (value.buffer != View::no_buffer) value.views = 0;
}

/// The earlier store is a stored one, or one of this run's, unless it is all zeros.
void KeptValues::share_store(const View& store, const View& earlier) {
  if (!earlier.is_constant() && lowered_.is_whole(earlier) &&
      lowered_.buffers[earlier.buffer].kind != Storage::Kind::temporary) {
    const BufferId host = lowered_.buffers[earlier.buffer].host;
    lowered_.buffers[store.buffer].host = host == View::no_buffer ? earlier.buffer : host;
  }
}

void KeptValues::keep_needed() {
  for (NodeId id = 0; id < values_.size(); ++id) {
    Value& value = values_[id];
    const View& view = lowering_.view(id);
    const BatchedGraph::NodeFacts& facts = batched_graph_.facts[id];
    if (facts.wanted && !keep(id, view)) keep_copy(id);
    const std::span<const NodeId> operands = batched_graph_.tape->operands(id);
    if (value.computed && operands.size() == 1 && !facts.wanted &&
        lowering_.view(operands[0]).buffer == view.buffer) {
      value.views = values_[operands[0]].views + 1;
    }
    // Keeping what is needed again makes reading a sequence step by step linear in time, and lets
    // several continuations share what precedes a mark. A cell's outputs are kept too, since they
    // are the state that its next call will need.
    const bool likely =
        facts.again || facts.store || (facts.cell_output && !request_.is_backward());
    if (facts.store && value.computed) share_store(view, lowering_.view(operands[0]));
    if (!likely || !value.computed || facts.wanted || keep(id, view)) continue;
    // Reading one output of an op such as split puts all its outputs in the request. Where they are
    // many, a stored copy of each is cheaper than listing them all in every later request.
    constexpr std::size_t few_outputs = 16;
    const bool is_one_of_many =
        !request_.is_backward() && batched_graph_.tape->signature(id).outputs.size() > few_outputs;
    // An op's own result is copied too, if it is padded or in an order that cannot be stored.
    const bool is_own = !view.is_constant() && std::ranges::none_of(operands, [&](NodeId operand) {
      return lowering_.view(operand).buffer == view.buffer;
    }) && lowered_.buffers[view.buffer].kind == Storage::Kind::temporary;
    if (facts.again && (is_one_of_many || is_own)) {
      keep_copy(id);
    } else if (facts.again) {
      shorten_chain(id, view);
    }
  }
}

void KeptValues::keep_written(bool all) {
  // Fusion may have dropped the stores of some pieces of a concatenation, so this counts bytes.
  List<std::size_t> written(lowered_.buffers.size());
  for (const Step& step : lowered_.steps) {
    for (const StepOperand& output : lowered_.outputs(step)) {
      written[output.view.buffer] += distinct_bytes(output.view);
    }
  }
  for (auto id = static_cast<NodeId>(values_.size()); id-- > 0;) {
    const Value& value = values_[id];
    const View& view = lowering_.view(id);
    const BatchedGraph::NodeFacts& facts = batched_graph_.facts[id];
    if (!(all || facts.live || value.feeds_live) || !value.computed ||
        value.buffer != View::no_buffer)
      continue;
    if (facts.placed && !view.is_constant() &&
        written[view.buffer] == lowered_.buffers[view.buffer].bytes && keep(id, view))
      continue;
    for (const NodeId operand : batched_graph_.tape->operands(id))
      values_[operand].feeds_live = true;
  }
}

List<Plan::Outcome> KeptValues::outcomes(const Placement& placement) const {
  List<Plan::Outcome> all;
  all.reserve(values_.size());
  for (const Value& value : values_) {
    const bool kept = value.buffer != View::no_buffer;
    all.push_back(
        {value.computed, kept, value.layout,
         kept ? address_of(lowered_, placement, {value.buffer, value.byte_offset}) : Address{}});
  }
  return all;
}

void list_results(const Request& request, const BatchedGraph& batched_graph, Plan& plan) {
  const Catalog& catalog = batched_graph.tape->catalog();
  const std::span<const Entry> entries = request.entries;
  const std::span<const Place> places = batched_graph.places;
  const std::span<const Plan::Outcome> outcomes = plan.refitting.outcomes;
  plan.results.clear();
  plan.computed.resize(entries.size());
  std::uint32_t* computed = plan.computed.data();
  for (EntryId id = 0; id < entries.size(); ++id) {
    const Place& place = places[id];
    if (place.kind != Link::Kind::node) continue;
    const Entry& entry = entries[id];
    const Plan::Outcome& outcome = outcomes[place.source];
    if (outcome.computed && !entry.has(Entry::stored)) *computed++ = id;
    if (!outcome.kept || (entry.has(Entry::stored) && !entry.has(Entry::wanted))) continue;
    const Shape& shape = catalog.type(entry.type).shape;
    if (place.axes != 0 &&
        (outcome.layout != Layout::row_major || !lies_in_order(shape, place.axes)))
      continue;
    Address start = outcome.address;
    if (place.row > 0)
      start.offset += place.row * (catalog.bytes(entry.type) / rows_in(shape, place.axes));
    plan.results.push_back({id, start, outcome.layout});
  }
  plan.computed.resize(static_cast<std::size_t>(computed - plan.computed.data()));
}

}  // namespace ebb::detail
