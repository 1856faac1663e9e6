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
  if (!layout || (value.wanted && layout != Layout::row_major)) return false;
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

/// By entry: whether an op that has not been computed before reads it.
List<bool> KeptValues::find_newly_read() const {
  List<bool> is_read(entries_.size());
  for (const EntryId head : entries_.heads) {
    const Entry& op = entries_[head];
    if (op.has(Entry::again)) continue;
    for (const EntryId id : request_.edges.subspan(op.first_operand, op.arity)) is_read[id] = true;
  }
  return is_read;
}

void KeptValues::keep_needed() {
  // A value that is computed a second time is usually kept. A read that is to spare memory keeps
  // only those that new ops read.
  const bool is_sparing = !request_.keeps_all && !request_.is_backward();
  const List<bool> is_newly_read = is_sparing ? find_newly_read() : List<bool>();
  for (const EntryId id : request_.notable) {
    Value& value = values_[batched_graph_.places[id].source];
    value.wanted |= entries_[id].has(Entry::wanted);
    value.again |= entries_[id].has(Entry::again) && (!is_sparing || is_newly_read[id]);
  }
  for (NodeId id = 0; id < values_.size(); ++id) {
    Value& value = values_[id];
    const View& view = lowering_.view(id);
    if (value.wanted && !keep(id, view)) keep_copy(id);
    const std::span<const NodeId> operands = batched_graph_.tape->operands(id);
    if (value.computed && operands.size() == 1 && !value.wanted &&
        lowering_.view(operands[0]).buffer == view.buffer) {
      value.views = values_[operands[0]].views + 1;
    }
    // Keeping what is needed again makes reading a sequence step by step linear in time, and lets
    // several continuations share what precedes a mark. A cell's outputs are kept too, since they
    // are the state that its next call will need.
    const bool likely =
        value.again || (batched_graph_.facts[id].cell_output && !request_.is_backward());
    if (!likely || !value.computed || value.wanted || keep(id, view)) continue;
    // Reading one output of an op such as split puts all its outputs in the request. Where they are
    // many, a stored copy of each is cheaper than listing them all in every later request.
    constexpr std::size_t few_outputs = 16;
    const bool is_one_of_many =
        !request_.is_backward() && batched_graph_.tape->signature(id).outputs.size() > few_outputs;
    // An op's own result is copied too, if it is padded or in an order that cannot be stored.
    const bool is_own = !view.is_constant() && std::ranges::none_of(operands, [&](NodeId operand) {
      return lowering_.view(operand).buffer == view.buffer;
    }) && lowered_.buffers[view.buffer].kind == Storage::Kind::temporary;
    if (value.again && (is_one_of_many || is_own)) {
      keep_copy(id);
    } else if (value.again) {
      shorten_chain(id, view);
    }
  }
}

void KeptValues::keep_written() {
  // Fusion may have dropped the stores of some pieces of a concatenation, so this counts bytes.
  List<std::size_t> written(lowered_.buffers.size());
  for (const Step& step : lowered_.steps) {
    for (const StepOperand& output : lowered_.outputs(step)) {
      written[output.view.buffer] += distinct_bytes(output.view);
    }
  }
  for (NodeId id = 0; id < values_.size(); ++id) {
    Value& value = values_[id];
    const View& view = lowering_.view(id);
    if (batched_graph_.facts[id].placed && value.computed && value.buffer == View::no_buffer &&
        !view.is_constant() && written[view.buffer] == lowered_.buffers[view.buffer].bytes) {
      keep(id, view);
    }
  }
}

void KeptValues::list(const Placement& placement, Plan& plan) const {
  const Catalog& catalog = batched_graph_.tape->catalog();
  plan.computed.resize(entries_.size());
  std::uint32_t* computed = plan.computed.data();
  const std::span<const Entry> entries = request_.entries;
  const std::span<const Place> places = batched_graph_.places;
  const std::span<const Value> values = values_;
  for (EntryId id = 0; id < entries.size(); ++id) {
    const Place& place = places[id];
    if (place.kind != Link::Kind::node) continue;
    const Entry& entry = entries[id];
    const Value& value = values[place.source];
    if (value.computed && !entry.has(Entry::stored)) *computed++ = id;
    if (value.buffer == View::no_buffer) continue;
    if (entry.has(Entry::stored) && !entry.has(Entry::wanted)) continue;
    const auto row = static_cast<std::size_t>(std::max(place.row, 0));
    const Row start{value.buffer, value.byte_offset + row * catalog.bytes(entry.type)};
    plan.results.push_back({id, address_of(lowered_, placement, start), value.layout});
  }
  plan.computed.resize(static_cast<std::size_t>(computed - plan.computed.data()));
}

}  // namespace ebb::detail
