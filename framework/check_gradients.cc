// Checking gradients against central differences, in f64.
#include <ebb/check_gradients.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>

#include "framework/graph_state.h"
#include "framework/tensor_state.h"

namespace ebb {
namespace {

class Checker {
 public:
  Checker(const Scope& scope, const std::function<Expr(Graph&)>& loss,
          const GradientCheckOptions& options)
      : loss_(loss),
        options_(options),
        copies_(scope.state().context(), {.dtype = DType::f64}),
        graph_(scope.state().context(), {.precision = DType::f64}) {
    for (const Parameter& original : scope.parameters()) {
      if (!original.trainable() || original.shape().size() == 0) continue;
      const Parameter copy = copies_.add(original.name(), original.shape(), init::constant(0),
                                         {.device = original.device()});
      copy.set(original.value().to_vector<double>());
      graph_.state().substitutes[&original.state()] = &copy.state();
    }
    if (copies_.parameters().empty()) {
      detail::fail("check_gradients: there is no trainable parameter to check");
    }
  }

  GradientReport run() {
    graph_.backward(record(), {.only = copies_});
    GradientReport report;
    for (const Parameter& parameter : copies_.parameters())
      report.entries.push_back(check(parameter));
    return report;
  }

 private:
  Expr record() {
    graph_.clear();
    graph_.state().private_random.emplace();
    return loss_(graph_);
  }

  void set(const Parameter& parameter, std::size_t element, double value) {
    graph_.clear();
    detail::write_elements(parameter.device(), parameter.state().values() + element * sizeof value,
                           DType::f64, {value});
    parameter.state().model->updated(parameter.state());
  }

  GradientReport::Entry check(const Parameter& parameter) {
    const std::vector<double> values = parameter.value().to_vector<double>();
    const std::vector<double> gradient = parameter.gradient().to_vector<double>();
    const std::size_t count =
        std::min(values.size(), static_cast<std::size_t>(options_.max_elements));
    GradientReport::Entry worst;
    double worst_ratio = -1;
    for (std::size_t i = 0; i < count; ++i) {
      // One element at random from each of `count` stretches: a fixed stride could follow a column.
      const std::size_t first = i * values.size() / count;
      const std::size_t stretch = (i + 1) * values.size() / count - first;
      const std::size_t element = first + detail::philox({}, i)[0] % stretch;

      const double step = options_.step * std::max(1.0, std::abs(values[element]));
      set(parameter, element, values[element] + step);
      const double above = record().item();
      set(parameter, element, values[element] - step);
      const double below = record().item();
      set(parameter, element, values[element]);

      const double numeric = (above - below) / (2 * step);
      const double rounding = 4 * std::numeric_limits<double>::epsilon() * std::abs(above) / step;
      const double allowed =
          options_.absolute_tolerance + options_.relative_tolerance * std::abs(numeric) + rounding;
      double ratio =
          numeric == gradient[element] ? 0 : std::abs(numeric - gradient[element]) / allowed;
      if (!std::isfinite(numeric + gradient[element]))
        ratio = std::numeric_limits<double>::infinity();
      if (ratio <= worst_ratio) continue;
      worst_ratio = ratio;
      worst = {parameter.name(), static_cast<std::int64_t>(element), gradient[element], numeric,
               ratio <= 1};
    }
    return worst;
  }

  const std::function<Expr(Graph&)>& loss_;
  const GradientCheckOptions& options_;
  Model copies_;
  Graph graph_;
};

}  // namespace

bool GradientReport::passed() const { return std::ranges::all_of(entries, &Entry::passed); }

std::ostream& operator<<(std::ostream& out, const GradientReport& report) {
  for (const GradientReport::Entry& entry : report.entries) {
    out << fmt::format("{} {}[{}]: analytic {:.9g}, numeric {:.9g}\n",
                       entry.passed ? "ok    " : "FAILED", entry.parameter, entry.element,
                       entry.analytic, entry.numeric);
  }
  return out;
}

GradientReport check_gradients(const Scope& scope, const std::function<Expr(Graph&)>& loss,
                               const GradientCheckOptions& options) {
  const bool valid = loss && options.max_elements > 0 && options.step > 0 &&
                     options.relative_tolerance >= 0 && options.absolute_tolerance >= 0;
  if (!valid) {
    detail::fail(
        "check_gradients: needs a loss function, a positive max_elements and step, and "
        "tolerances of at least 0");
  }
  return Checker(scope, loss, options).run();
}

}  // namespace ebb
