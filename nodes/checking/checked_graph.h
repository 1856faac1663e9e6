// A graph for a gradient check: it has copies of the parameters and draws of its own, so that
// nothing of the model changes.
#pragma once

#include <ebb/graph.h>

#include "framework/graph/recorder.h"

namespace ebb::detail {

/// Gives a graph copies of a scope's trainable parameters, and keeps it from all live state.
class CheckOverlay final : public Overlay {
 public:
  CheckOverlay(const Scope& scope, const Model& copies, bool is_exact, std::uint64_t seed)
      : copies_(state_of(copies)), is_exact_(is_exact), stream_{seed} {
    for (const Parameter& original : scope.parameters()) {
      if (!original.trainable() || original.shape().size() == 0) continue;
      const Parameter copy = copies.add(original.name(), original.shape(), init::constant(0),
                                        {.device = original.device()});
      copy.set(original.value().to_vector<double>());
      stand_ins_[&state_of(original)] = &state_of(copy);
    }
  }

  ParameterState* stand_in(const ParameterState& parameter) override {
    const auto found = stand_ins_.find(&parameter);
    return found == stand_ins_.end() ? nullptr : found->second;
  }
  bool allows_update(const ParameterState&, Location) const override { return false; }
  std::optional<RandomStream> next_stream() override {
    ++stream_.sequence;
    return stream_;
  }
  DType cast_type(DType asked) const override {
    return is_exact_ && is_floating(asked) ? DType::f64 : asked;
  }
  /// The check's own pass is limited to its copies. Any other could reach real gradients.
  void check_backward(const Scope* only, Location where) const override {
    if (only && &state_of(*only) == &copies_) return;
    fail_at(where,
            "backward: the loss function of check_gradients must only return the loss; "
            "use grad() for a gradient that the loss depends on");
  }

 private:
  const ModelState& copies_;
  bool is_exact_;
  RandomStream stream_;
  std::map<const ParameterState*, ParameterState*> stand_ins_;
};

struct CheckedGraph {
  /// The copies have the type `dtype`.
  CheckedGraph(const Scope& scope, DType dtype, std::optional<DType> precision, std::uint64_t seed)
      : copies(state_of(scope).context(), {.dtype = dtype}),
        graph(state_of(scope).context(), {.precision = precision}) {
    recorder_of(graph).add_overlay(
        std::make_unique<CheckOverlay>(scope, copies, precision == DType::f64, seed));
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
