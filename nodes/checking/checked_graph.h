// A graph for a gradient check: it has copies of the parameters and draws of its own, so that
// nothing of the model changes.
#pragma once

#include <ebb/graph.h>

#include "framework/graph/graph_state.h"

namespace ebb::detail {

struct CheckedGraph {
  /// The copies are of the trainable parameters that have elements, and of the type `dtype`.
  CheckedGraph(const Scope& scope, DType dtype, std::optional<DType> precision, std::uint64_t seed)
      : copies(state_of(scope).context(), {.dtype = dtype}),
        graph(state_of(scope).context(), {.precision = precision}) {
    state_of(graph).private_random = RandomStream{seed};
    for (const Parameter& original : scope.parameters()) {
      if (!original.trainable() || original.shape().size() == 0) continue;
      const Parameter copy = copies.add(original.name(), original.shape(), init::constant(0),
                                        {.device = original.device()});
      copy.set(original.value().to_vector<double>());
      state_of(graph).substitutes[&state_of(original)] = &state_of(copy);
    }
  }

  Model copies;
  Graph graph;
};

/// Whether the node holds floats that the user gave.
inline bool is_floating_input(const Tape& tape, NodeId id) {
  return tape[id].has(Node::input) && !tape[id].has(Node::constant) &&
         is_floating(tape.type(id).dtype) && tape.type(id).shape.size() > 0;
}

}  // namespace ebb::detail
