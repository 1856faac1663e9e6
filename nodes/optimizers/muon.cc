// Muon, written with ops.
#include <ebb/arithmetic.h>
#include <ebb/logic.h>
#include <ebb/products.h>
#include <ebb/shaping.h>
#include <ebb/statistics.h>
#include <ebb/update_rules.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "devices/base/fail.h"
#include "framework/training/optimizer_state.h"

namespace ebb {
namespace {

/// Brings a matrix's singular values near 1, by Keller Jordan's polynomial.
Expr orthogonalized(const Expr& matrix, const MuonOptions& options) {
  const bool is_tall = matrix.shape()[0] > matrix.shape()[1];
  Expr x = cast(matrix, options.precision);
  x = x / clamp(norm(x), options.epsilon, {});
  for (int step = 0; step < options.newton_schulz_steps; ++step) {
    const Expr gram = is_tall ? matmul(transpose(x), x) : matmul(x, transpose(x));
    const Expr factor = -4.7750 * gram + 2.0315 * matmul(gram, gram);
    x = 3.4445 * x + (is_tall ? matmul(x, factor) : matmul(factor, x));
  }
  return cast(x, matrix.dtype());
}

Expr muon_direction(ParameterUpdate& p, const MuonOptions& options) {
  const double momentum = options.momentum;
  Expr& average = p.state[0];
  average = momentum * average + (1 - momentum) * p.gradient;
  const Expr matrix =
      flatten(options.nesterov ? momentum * average + (1 - momentum) * p.gradient : average, 1);
  const auto rows = static_cast<double>(matrix.shape()[0]);
  const auto columns = static_cast<double>(matrix.shape()[1]);
  const double scale = options.match_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                           : std::sqrt(std::max(1.0, rows / columns));
  return scale * reshape(orthogonalized(matrix, options), p.value.shape());
}

Expr adamw_direction(ParameterUpdate& p, const MuonOptions& options) {
  const double beta1 = options.adamw_beta1, beta2 = options.adamw_beta2;
  const auto step = static_cast<double>(p.step);
  Expr &average = p.state[0], &squares = p.state[1];
  average = beta1 * average + (1 - beta1) * p.gradient;
  squares = beta2 * squares + (1 - beta2) * square(p.gradient);
  return average / (1 - std::pow(beta1, step)) /
         (sqrt(squares / (1 - std::pow(beta2, step))) + options.adamw_epsilon);
}

ComposedRule muon_rule(const Scope& scope, const MuonOptions& options) {
  using namespace detail;
  require_range("momentum", options.momentum, 1);
  require_range("newton_schulz_steps", options.newton_schulz_steps, 100);
  require_range("epsilon", options.epsilon);
  require_range("adamw_beta1", options.adamw_beta1, 1);
  require_range("adamw_beta2", options.adamw_beta2, 1);
  require_range("adamw_epsilon", options.adamw_epsilon);
  if (!is_floating(options.precision))
    fail("Muon: the precision must be a floating type, not {}", options.precision);
  std::set<std::size_t> listed;
  for (const Parameter& parameter : options.adamw_parameters) {
    if (!contains(scope, state_of(parameter)))
      fail("Muon: \"{}\" is not one of this optimizer's parameters", parameter.name());
    listed.insert(state_of(parameter).index);
  }
  return {.name = fmt::format("Muon({}, {}, {}, {})", options.momentum, options.nesterov,
                              options.newton_schulz_steps, options.match_adamw),
          .learning_rate = options.learning_rate,
          .weight_decay = options.weight_decay,
          .state = {"momentum_buffer", "exp_avg_sq"},
          .update =
              [options](ParameterUpdate& p) {
                const Expr direction =
                    p.state.size() == 1 ? muon_direction(p, options) : adamw_direction(p, options);
                p.value =
                    (1 - p.learning_rate * p.weight_decay) * p.value - p.learning_rate * direction;
              },
          .state_count =
              [listed](const Parameter& parameter) {
                const ParameterState& own = state_of(parameter);
                return own.shape.rank() < 2 || own.is_table || listed.contains(own.index) ? 2 : 1;
              }};
}

}  // namespace

Muon::Muon(const Scope& scope, const MuonOptions& options)
    : Optimizer(composed_optimizer(scope, muon_rule(scope, options), {})) {}

}  // namespace ebb
