// Keeps what has been computed from the host program's memory independent of later refills.
#include "framework/graph/wrapped_inputs.h"

#include <algorithm>

namespace ebb::detail {

void WrappedInputs::add(Tape& tape, NodeId input) {
  inputs_.push_back({input, tape[input].value});
  listed_.reserve(inputs_.capacity());
  tape[input].set(Node::wrapped);
}

void WrappedInputs::truncate(NodeId nodes) noexcept {
  while (!inputs_.empty() && inputs_.back().node >= nodes) inputs_.pop_back();
}

WrappedInputs::Input& WrappedInputs::input_of(NodeId id) {
  return *std::ranges::lower_bound(inputs_, id, {}, &Input::node);
}

/// Calls `visit(input, reader, entry)` for each output of each op that reads a wrapped input.
template <class Visit>
void WrappedInputs::for_each_reader(const Tape& tape, const Request& request, const Visit& visit) {
  for (const EntryId head : request.heads) {
    const NodeId reader = request.nodes[head];
    for (const NodeId operand : tape.operands(reader)) {
      if (!tape[operand].has(Node::wrapped)) continue;
      for (NodeId k = 0; k < tape.signature(reader).outputs.size(); ++k) {
        visit(input_of(operand), reader + k, request.entries[head + k]);
      }
    }
  }
}

bool WrappedInputs::protect(Tape& tape, const Request& request, StoredValues& values,
                            const std::function<void(NodeId)>& keep) {
  const Catalog& catalog = tape.catalog();
  const auto bytes_of = [&](NodeId id) { return catalog.bytes(tape[id].type); };
  const auto is_kept = [](const Entry& entry) { return entry.has(Entry::wanted | Entry::stored); };
  const std::uint64_t serial = ++requests_;
  listed_.clear();
  for_each_reader(tape, request, [&](Input& input, NodeId reader, const Entry& entry) {
    if (std::exchange(input.request, serial) != serial) {
      input.has_old_reader = false;
      input.cost_of_keeping = 0;
      listed_.push_back(&input);
    }
    input.has_old_reader |= tape[reader].has(Node::has_run);
    // A gradient may need the input itself.
    if (tape[reader].has(Node::trainable)) input.cost_of_keeping += bytes_of(input.node);
    if (!is_kept(entry)) input.cost_of_keeping += bytes_of(reader);
  });

  bool changed = false;
  const auto keeps_readers = [&](const Input& input) {
    return input.cost_of_keeping < bytes_of(input.node);
  };
  for (Input* input : listed_) {
    void* const value = input->copy && input->has_old_reader ? input->copy : input->memory;
    changed |= std::exchange(tape[input->node].value, value) != value;
    if (value == input->copy || keeps_readers(*input)) continue;
    if (!input->copy) input->copy = values.allocate_for(input->node);
    state_of(catalog.devices()[tape.type(input->node).device])
        .backend()
        .copy(input->copy, input->memory, bytes_of(input->node));
  }
  for_each_reader(tape, request, [&](const Input& input, NodeId reader, const Entry& entry) {
    if (!keeps_readers(input) || is_kept(entry)) return;
    keep(reader);
    changed = true;
  });
  return changed;
}

}  // namespace ebb::detail
