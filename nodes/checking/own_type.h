// Compares the gradient that training would get, in the model's own type, with the one in f64.
#pragma once

#include <ebb/check_gradients.h>

namespace ebb::detail {

/// What the check in f64 has found for one of the report's entries.
struct ExactGradient {
  std::string name;
  /// Empty for a parameter. For inputs, their places among all the floating inputs of the graph.
  std::vector<std::size_t> inputs;
  std::vector<double> values;
};

/// `exact` has all the trainable parameters, or else inputs. Fills in `report.own_type`, or else
/// adds a note.
void compare_own_type(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                      const GradientCheckOptions& options, double exact_loss,
                      std::span<const ExactGradient> exact, GradientReport& report);

}  // namespace ebb::detail
