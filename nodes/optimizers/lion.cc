// Lion, as a formula.
#include <ebb/update_rules.h>

#include "devices/base/fail.h"
#include "framework/training/optimizer_state.h"

namespace ebb {
namespace {

ElementwiseRule lion_rule(const LionOptions& options) {
  const double beta1 = options.beta1, beta2 = options.beta2;
  detail::require_range("beta1", beta1, 1);
  detail::require_range("beta2", beta2, 1);
  return {.name = fmt::format("Lion({}, {})", beta1, beta2),
          .learning_rate = options.learning_rate,
          .weight_decay = options.weight_decay,
          .state = {"exp_avg"},
          .update = [=](ElementUpdate& p) {
            Real& average = p.state[0];
            const Real gap = p.gradient - average, direction = sign(average + (1 - beta1) * gap);
            average += (1 - beta2) * gap;
            p.value =
                (1 - p.learning_rate * p.weight_decay) * p.value - p.learning_rate * direction;
          }};
}

}  // namespace

Lion::Lion(const Scope& scope, const LionOptions& options)
    : Optimizer(elementwise_optimizer(scope, lion_rule(options), {})) {}

}  // namespace ebb
