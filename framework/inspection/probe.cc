// Each op is recorded after a mark, on leaves of its own, read and reverted.
#include "framework/inspection/probe.h"

#include "framework/ir/core_ops.h"
#include "framework/ir/differentiate.h"
#include "framework/model/tensor_state.h"

namespace ebb::detail {

Probe::Probe(GraphState& graph)
    : graph_(graph),
      tape_(*graph.tape),
      history_(graph.runner.history),
      inspector_(graph.runner.inspector),
      marks_(graph.mark_count()),
      mark_(graph.mark()) {
  graph.runner.inspector = nullptr;
  graph.buffer_updates.is_paused = graph.samples.is_paused = true;
}

Probe::~Probe() {
  graph_.revert(mark_);
  graph_.keep_marks(marks_);
  graph_.runner.history = history_;
  graph_.runner.inspector = inspector_;
  graph_.buffer_updates.is_paused = graph_.samples.is_paused = false;
}

NodeId Probe::enter(const Array& array) {
  // No kernel writes to an input.
  void* elements = const_cast<void*>(array.elements);
  if (!elements) return handle_of(fill(tape_, array.type, 0)).index;
  return handle_of(graph_.recorder.stored_input(array.type, elements, no_index_bound, {})).index;
}

std::vector<NodeId> Probe::enter(const Arrays& arrays) {
  graph_.revert(mark_);
  std::vector<NodeId> leaves;
  leaves.reserve(arrays.size());
  for (const Array& array : arrays) leaves.push_back(enter(array));
  return leaves;
}

Probe::Array Probe::compute(NodeId id) {
  const Tensor value = tape_.expr(id).to_tensor();
  return {tape_[id].type, state_of(value).block.data(), value};
}

Probe::Array Probe::stored(NodeId id) {
  if (tape_[id].has(Node::sharded) && tape_[id].has(Node::borrowed)) {
    const Tensor value = graph_.recorder.parameter_at(id).value();
    return {tape_[id].type, state_of(value).block.data(), value};
  }
  Array array{tape_[id].type, tape_[id].value};
  if (!tape_[id].has(Node::channels_last)) return array;
  const NodeId leaf = enter(Arrays{array})[0];
  tape_[leaf].set(Node::channels_last);
  return compute(leaf);
}

Probe::Array Probe::make(TypeId type, const Values& values) {
  const Type& what = tape_.catalog().type(type);
  const Tensor value(tape_.catalog().devices()[what.device], what.shape, values, what.dtype);
  return {type, state_of(value).block.data(), value};
}

Probe::Arrays Probe::apply(SignatureId signature, const Arrays& operands) {
  const NodeId head = tape_.append(signature, enter(operands), {});
  Arrays results;
  for (NodeId id = head, end = tape_.size(); id < end; ++id) results.push_back(compute(id));
  return results;
}

std::vector<std::optional<Probe::Array>> Probe::gradients(
    SignatureId signature, const Arrays& operands, const std::vector<bool>& wanted,
    const std::vector<std::optional<Array>>& of_outputs) {
  const std::vector<NodeId> leaves = enter(operands);
  const NodeId head = tape_.append(signature, leaves, {});
  std::vector<NodeId> sources;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (wanted[i]) sources.push_back(leaves[i]);
  }
  std::vector<Seed> seeds;
  for (NodeId k = 0; k < of_outputs.size(); ++k) {
    if (const std::optional<Array>& dy = of_outputs[k]) seeds.push_back({head + k, enter(*dy)});
  }
  std::vector<NodeId> terms(leaves.size(), no_node);
  const auto take = [&](NodeId source, NodeId term) {
    NodeId& sum = terms[source - leaves[0]];
    sum = sum == no_node ? term : handle_of(add_terms(tape_.expr(sum), tape_.expr(term))).index;
  };
  differentiate(tape_, seeds, sources, take, false);
  std::vector<std::optional<Array>> results(leaves.size());
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (terms[i] != no_node) results[i] = compute(terms[i]);
  }
  return results;
}

Probe::Array Probe::add(const Array& a, const Array& b) {
  const std::vector<NodeId> terms = enter(Arrays{a, b});
  return compute(handle_of(add_terms(tape_.expr(terms[0]), tape_.expr(terms[1]))).index);
}

}  // namespace ebb::detail
