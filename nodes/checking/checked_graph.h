// What the two passes of a gradient check share: the one in f64, and the one in the model's own
// type. Each has a graph with copies of the parameters, so that nothing of the model changes.
#pragma once

#include <ebb/check_gradients.h>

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

/// The nodes that hold floats that the user gave.
inline std::vector<NodeId> floating_inputs(const Tape& tape) {
  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (!tape[id].has(Node::input) || tape[id].has(Node::constant)) continue;
    if (is_floating(tape.type(id).dtype) && tape.type(id).shape.size() > 0) inputs.push_back(id);
  }
  return inputs;
}

/// What one entry of the report is about: a parameter, or the inputs that one line makes.
struct GradientSource {
  std::string name;
  std::vector<NodeId> nodes = {};
  std::vector<std::size_t> inputs = {};  ///< their positions in floating_inputs()
  std::vector<double> gradient = {};     ///< of the loss, in f64

  bool is_input() const { return !inputs.empty(); }
};

/// Compares the gradient that training would get with that of `exact`, which is all the trainable
/// parameters or else inputs. Fills in `report.own_type`, or else adds a note.
void compare_own_type(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                      const GradientCheckOptions& options, double exact_loss,
                      std::span<const GradientSource> exact, GradientReport& report);

}  // namespace ebb::detail
