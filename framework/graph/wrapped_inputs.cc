// Keeps what has been computed from the host program's memory independent of later refills.
#include "framework/graph/wrapped_inputs.h"

#include <algorithm>

#include "framework/ir/core_ops.h"

namespace ebb::detail {

void WrappedInputs::add(NodeId input, NodeId shown) {
  inputs_.push_back({input, shown, tape_[input].value});
  tape_[input].set(Node::wrapped);
}

void WrappedInputs::truncate(NodeId nodes) noexcept {
  while (!inputs_.empty() && inputs_.back().node >= nodes) inputs_.pop_back();
}

WrappedInputs::Input& WrappedInputs::input_of(NodeId id) {
  return *std::ranges::lower_bound(inputs_, id, {}, &Input::node);
}

NodeId WrappedInputs::redirect(NodeId sealed, Location where) {
  if (is_differentiating) {
    if (!tape_[sealed].has(Node::wrapped)) return sealed;
    fail_at(where,
            "grad: this op has read a large wrapped input, which may have been refilled since; "
            "call grad before reading the op's result, or use graph.input");
  }
  if (is_cast(tape_, sealed)) {
    const Expr memory = tape_.expr(redirect(tape_.operands(sealed)[0], where));
    return handle_of(cast_exactly({memory, where}, tape_.type(sealed).dtype)).index;
  }
  // A revert may have given the successor's number to another node.
  const NodeId known = input_of(sealed).successor;
  if (known < tape_.size() && tape_[known].has(Node::wrapped) && !tape_[known].has(Node::sealed) &&
      std::ranges::equal(tape_.operands(known), std::array{sealed})) {
    return known;
  }
  // It is a view of the sealed node, so that gradients reach that, but has a value of its own.
  const NodeId id = handle_of(reshape_to({tape_.expr(sealed), where}, tape_[sealed].type)).index;
  tape_[id].value = input_of(sealed).memory;
  add(id, id);
  return input_of(sealed).successor = id;
}

/// Calls `visit(input, reader, is_kept)` for each output of each op that reads a wrapped input.
template <class Visit>
void WrappedInputs::for_each_reader(const Request& request, const Visit& visit) {
  for (const EntryId head : request.heads) {
    const NodeId reader = request.nodes[head];
    for (const NodeId operand : tape_.operands(reader)) {
      if (!tape_[operand].has(Node::wrapped)) continue;
      for (NodeId k = 0; k < tape_.signature(reader).outputs.size(); ++k) {
        visit(input_of(operand), reader + k,
              request.entries[head + k].has(Entry::wanted | Entry::stored));
      }
    }
  }
}

bool WrappedInputs::seal(const Request& request, StoredValues& values,
                         const std::function<void(NodeId)>& keep) {
  constexpr std::size_t always_copied = 256 << 10;
  const auto bytes_of = [&](NodeId id) { return tape_.catalog().bytes(tape_[id].type); };
  for_each_reader(request, [](Input& input, NodeId, bool) { input.cost_of_keeping = 0; });
  for_each_reader(request, [&](Input& input, NodeId reader, bool is_kept) {
    // A gradient may need the input itself.
    if (tape_[reader].has(Node::trainable)) input.cost_of_keeping += bytes_of(input.node);
    if (!is_kept) input.cost_of_keeping += bytes_of(reader);
  });
  bool changed = false;
  for_each_reader(request, [&](const Input& input, NodeId reader, bool is_kept) {
    Node& node = tape_[input.node];
    const std::size_t bytes = bytes_of(input.node);
    if (node.has(Node::wrapped) && bytes <= std::max(always_copied, input.cost_of_keeping)) {
      void* const copy = values.allocate_for(input.node);
      const Device& device = tape_.catalog().devices()[tape_.type(input.node).device];
      state_of(device).backend().copy(copy, input.memory, bytes);
      node.value = copy;
      node.set(Node::wrapped, false);
    } else if (node.has(Node::wrapped) && !is_kept) {
      keep(reader);
      changed = true;
    }
    node.set(Node::sealed);
    tape_[input.shown].set(Node::sealed);
  });
  return changed;
}

}  // namespace ebb::detail
