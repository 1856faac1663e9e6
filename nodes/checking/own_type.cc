// A fault is told from rounding by nudging the parameters: rounding errors and flipped kinks then
// come out differently, while a fault stays.
#include "nodes/checking/own_type.h"

#include <algorithm>
#include <cmath>

#include "nodes/checking/checked_graph.h"
#include "nodes/checking/differences.h"

namespace ebb::detail {
namespace {

using Gradients = std::vector<std::vector<double>>;  ///< by entry

/// The Euclidean one. With no `b`, from 0.
double distance_between(std::span<const double> a, std::span<const double> b = {}) {
  double distance = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double other = b.empty() ? 0 : b[i];
    if (a[i] != other) distance = std::hypot(distance, a[i] - other);
  }
  return distance;
}

class OwnTypeComparison {
 public:
  OwnTypeComparison(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                    const GradientCheckOptions& options, std::span<const ExactGradient> exact)
      : scope_(scope),
        loss_(loss),
        options_(options),
        exact_(exact),
        dtype_(options.precision.value_or(state_of(scope).dtype())),
        rounding_(std::max(traits_of(dtype_).rounding_unit, 0x1p-24)),
        tolerance_(std::max(2 * std::sqrt(rounding_), 0.01)) {}

  DType dtype() const { return dtype_; }

  GradientReport::OwnType run(double loss) const {
    const Gradients own = gradients(0);
    double largest = 0;
    for (const ExactGradient& exact : exact_) {
      if (const double norm = distance_between(exact.values); std::isfinite(norm))
        largest = std::max(largest, norm);
    }
    // A gradient that cancels out is left with the rounding errors of its terms.
    const double floor =
        16 * rounding_ * (largest > options_.absolute_tolerance ? largest : 1 + std::abs(loss));
    GradientReport::OwnType result{dtype_};
    std::vector<Gradients> nudged;
    for (std::size_t i = 0; i < exact_.size(); ++i) {
      const double norm = distance_between(exact_[i].values);
      const double gap = distance_between(own[i], exact_[i].values);
      // An input's gradient may be infinite.
      bool passed = gap <= tolerance_ * norm + floor || !std::isfinite(norm);
      if (!passed && nudged.empty()) {
        require_same_loss(loss);
        nudged = {gradients(1), gradients(-1)};
      }
      for (const Gradients& other : nudged) {
        passed |= std::isfinite(gap) && distance_between(own[i], other[i]) > gap / 4;
      }
      result.entries.push_back({exact_[i].name, gap / std::max(norm, floor), passed});
    }
    return result;
  }

 private:
  void require_same_loss(double loss) const {
    CheckedGraph checked(scope_, DType::f64, DType::f64, options_.seed);
    if (std::abs(loss_(checked.graph).item() - loss) > 1e-9 * std::abs(loss)) {
      fail("the loss function gives another loss each time");
    }
  }

  /// With each element of the parameters moved a little in a random direction, or against it.
  Gradients gradients(double direction) const {
    CheckedGraph checked(scope_, state_of(scope_).dtype(), options_.precision, options_.seed);
    const std::vector<Parameter> copies = checked.copies.parameters();
    const double nudge = direction * std::max(2 * rounding_, 1e-5);
    for (std::size_t i = 0; i < copies.size() && nudge != 0; ++i) {
      std::vector<double> values = copies[i].value().to_vector<double>();
      for (std::size_t at = 0; at < values.size(); ++at) {
        values[at] *= check_draw(options_.seed, i, at) < 0.5 ? 1 + nudge : 1 - nudge;
      }
      copies[i].set(values);
    }
    const Expr loss = loss_(checked.graph);
    const std::vector<Expr> inputs = checked_inputs(recorder_of(checked.graph).tape());
    checked.graph.backward(loss, {.only = checked.copies});
    const std::vector<Expr> slopes = inputs.empty() ? inputs : grad(loss, inputs);

    Gradients all;
    for (const Parameter& copy : copies) all.push_back(copy.gradient().to_vector<double>());
    auto slope = slopes.begin();
    for (const ExactGradient& exact : exact_.subspan(copies.size())) {
      std::vector<double>& values = all.emplace_back();
      for (std::size_t k = 0; k < exact.inputs.size(); ++k) append_elements(values, *slope++);
      if (values.size() != exact.values.size()) fail("the loss function made other inputs");
    }
    return all;
  }

  std::vector<Expr> checked_inputs(Tape& tape) const {
    std::vector<NodeId> all;
    for (NodeId id = 0; id < tape.size(); ++id) {
      if (is_floating_input(tape, id)) all.push_back(id);
    }
    std::vector<Expr> inputs;
    for (const ExactGradient& exact : exact_) {
      for (const std::size_t place : exact.inputs) {
        if (place >= all.size()) fail("the loss function made other inputs");
        inputs.push_back(tape.expr(all[place]));
      }
    }
    return inputs;
  }

  const Scope& scope_;
  const std::function<Expr(Graph&)>& loss_;
  const GradientCheckOptions& options_;
  std::span<const ExactGradient> exact_;
  DType dtype_;
  double rounding_, tolerance_;
};

}  // namespace

void compare_own_type(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                      const GradientCheckOptions& options, double exact_loss,
                      std::span<const ExactGradient> exact, GradientReport& report) {
  const OwnTypeComparison comparison(scope, loss, options, exact);
  if (comparison.dtype() == DType::f64) return;
  try {
    report.own_type = comparison.run(exact_loss);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    report.notes.push_back(
        fmt::format("the gradient in {} is not checked: {}", comparison.dtype(), error.what()));
  }
}

}  // namespace ebb::detail
