// Compares the gradient that training would get, in the model's own type, with the one in f64.
//
// A fault is told from rounding by nudging the parameters: rounding errors and flipped kinks then
// come out differently, while a fault stays.
#include <algorithm>
#include <cmath>

#include "nodes/checking/checked_graph.h"
#include "nodes/checking/differences.h"

namespace ebb::detail {
namespace {

using Gradients = std::vector<std::vector<double>>;  ///< by entry

/// The Euclidean distance. With no `b`, the norm of `a`.
double distance_between(std::span<const double> a, std::span<const double> b = {}) {
  double distance = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double other = b.empty() ? 0 : b[i];
    if (a[i] != other) distance = std::hypot(distance, a[i] - other);
  }
  return distance;
}

struct OwnTypeComparison {
  const Scope& scope;
  const std::function<Expr(Graph&)>& function;
  const GradientCheckOptions& options;
  std::span<const GradientSource> exact;
  DType dtype = options.precision.value_or(state_of(scope).dtype());
  double rounding = std::max(traits_of(dtype).rounding_unit, 0x1p-24);

  GradientReport::OwnType run(double loss) const {
    const Gradients own = gradients(0);
    double largest = 0;
    for (const GradientSource& source : exact) {
      if (const double norm = distance_between(source.gradient); std::isfinite(norm))
        largest = std::max(largest, norm);
    }
    // A gradient that cancels out is left with the rounding errors of its terms.
    const double floor =
        16 * rounding * (largest > options.absolute_tolerance ? largest : 1 + std::abs(loss));
    const double tolerance = std::max(2 * std::sqrt(rounding), 0.01);
    GradientReport::OwnType result{dtype};
    std::vector<Gradients> nudged;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const double norm = distance_between(exact[i].gradient);
      const double gap = distance_between(own[i], exact[i].gradient);
      // An input's gradient may be infinite.
      bool passed = gap <= tolerance * norm + floor || !std::isfinite(norm);
      if (!passed && nudged.empty()) {
        require_same_loss(loss);
        nudged = {gradients(1), gradients(-1)};
      }
      for (const Gradients& other : nudged) {
        passed |= std::isfinite(gap) && distance_between(own[i], other[i]) > gap / 4;
      }
      result.entries.push_back({exact[i].name, gap / std::max(norm, floor), passed});
    }
    return result;
  }

  void require_same_loss(double loss) const {
    CheckedGraph checked(scope, DType::f64, DType::f64, options.seed);
    if (std::abs(function(checked.graph).item() - loss) > 1e-9 * std::abs(loss)) {
      fail("the loss function gives another loss each time");
    }
  }

  /// The gradients with the parameters as they are (direction 0), or with each element nudged a
  /// random way (1) or the opposite way (-1).
  Gradients gradients(double direction) const {
    CheckedGraph checked(scope, state_of(scope).dtype(), options.precision, options.seed);
    const std::vector<Parameter> copies = checked.copies.parameters();
    const double nudge = direction * std::max(2 * rounding, 1e-5);
    for (std::size_t i = 0; i < copies.size() && nudge != 0; ++i) {
      std::vector<double> values = copies[i].value().to_vector<double>();
      for (std::size_t at = 0; at < values.size(); ++at) {
        values[at] *= check_draw(options.seed, i, at) < 0.5 ? 1 + nudge : 1 - nudge;
      }
      copies[i].set(values);
    }
    const Expr loss = function(checked.graph);
    const std::vector<Expr> inputs = checked_inputs(recorder_of(checked.graph).tape());
    checked.graph.backward(loss, {.only = checked.copies});
    const std::vector<Expr> slopes = inputs.empty() ? inputs : grad(loss, inputs);

    Gradients all;
    for (const Parameter& copy : copies) all.push_back(copy.gradient().to_vector<double>());
    auto slope = slopes.begin();
    for (const GradientSource& source : exact.subspan(copies.size())) {
      std::vector<double>& values = all.emplace_back();
      for (std::size_t k = 0; k < source.inputs.size(); ++k) append_elements(values, *slope++);
      if (values.size() != source.gradient.size()) fail("the loss function made other inputs");
    }
    return all;
  }

  std::vector<Expr> checked_inputs(Tape& tape) const {
    const std::vector<NodeId> all = floating_inputs(tape);
    std::vector<Expr> inputs;
    for (const GradientSource& source : exact) {
      for (const std::size_t place : source.inputs) {
        if (place >= all.size()) fail("the loss function made other inputs");
        inputs.push_back(tape.expr(all[place]));
      }
    }
    return inputs;
  }
};

}  // namespace

void compare_own_type(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                      const GradientCheckOptions& options, double exact_loss,
                      std::span<const GradientSource> exact, GradientReport& report) {
  const OwnTypeComparison comparison{scope, loss, options, exact};
  if (comparison.dtype == DType::f64) return;
  try {
    report.own_type = comparison.run(exact_loss);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    report.notes.push_back(
        fmt::format("the gradient in {} is not checked: {}", comparison.dtype, error.what()));
  }
}

}  // namespace ebb::detail
