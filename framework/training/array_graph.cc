// A graph that computes with ops on arrays that lie outside any graph.
#include "framework/training/array_graph.h"

#include <ebb/buffer.h>

#include "framework/graph/graph_state.h"
#include "framework/model/tensor_state.h"

namespace ebb::detail {

void ArrayGraph::clear() {
  values_.clear();
  places_.clear();
  graph_.clear();
}

Expr ArrayGraph::input(const Device& device, const Shape& shape, DType dtype, const void* data) {
  GraphState& graph = state_of(graph_);
  const TypeId type = graph.catalog.intern(Type{shape, dtype, graph.catalog.id_of(device)});
  return graph.recorder.stored_input(type, const_cast<void*>(data), no_index_bound, {});
}

void ArrayGraph::assign(void* to, const Expr& value, const char* action) {
  Tape& tape = *state_of(graph_).tape;
  const NodeId id = tape.id_of(handle_of(value), action, {});
  if (tape[id].value == to) return;
  // The run then copies such an array, which an earlier assignment may overwrite.
  if (tape[id].has(Node::input)) tape[id].set(Node::borrowed);
  values_.push_back(id);
  places_.push_back(to);
}

void ArrayGraph::run(const Expr& numbers, std::span<double> to) {
  GraphState& graph = state_of(graph_);
  if (!to.empty()) values_.push_back(handle_of(numbers).index);
  graph.runner.compute(values_);
  if (!to.empty()) numbers.evaluate_into(to);
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Type& type = graph.tape->type(values_[i]);
    const Device& device = graph.catalog.devices()[type.device];
    copy_bytes(device, places_[i], device, (*graph.tape)[values_[i]].value, type.bytes());
  }
  clear();
}

}  // namespace ebb::detail
