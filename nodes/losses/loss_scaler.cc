// Loss scaling, which keeps small gradients from vanishing in f16.
#include <ebb/checkpoint.h>
#include <ebb/loss_scaler.h>

#include <algorithm>
#include <cmath>

#include "framework/graph/recorder.h"
#include "nodes/rules/elementwise_op.h"

namespace ebb {

LossScaler::LossScaler(const LossScalerOptions& options)
    : options_(options), scale_(options.initial_scale) {
  const bool valid = std::isfinite(options.initial_scale * options.growth_factor) &&
                     options.initial_scale > 0 && options.growth_factor >= 1 &&
                     options.backoff_factor > 0 && options.backoff_factor <= 1 &&
                     options.growth_interval >= 1;
  if (!valid) {
    detail::fail(
        "LossScaler: needs a positive initial_scale, a growth_factor and a growth_interval of at "
        "least 1, and a backoff_factor in (0, 1]");
  }
}

Expr LossScaler::scaled(Operand loss) const {
  if (!options_.enabled) return loss;
  const detail::Tape::Site site(loss, "LossScaler");
  detail::recorder_of(loss, "LossScaler").keep(detail::handle_of(loss).index, loss.where);
  return detail::widened(loss) * scale_;
}

bool LossScaler::minimize(Optimizer& optimizer, Operand loss, StepOptions options) {
  return adapt(optimizer.minimize({scaled(loss), loss.where}, unscaling(options)));
}

bool LossScaler::step(Optimizer& optimizer, StepOptions options) {
  return adapt(optimizer.step(unscaling(options)));
}

void LossScaler::add_to(Checkpoint& checkpoint, const std::string& name) {
  checkpoint.add(name + ".scale", scale_);
  checkpoint.add(name + ".good_steps", good_steps_);
}

StepOptions LossScaler::unscaling(StepOptions options) const {
  options.gradient_factor /= scale();
  options.refuse_non_finite |= options_.enabled;
  return options;
}

bool LossScaler::adapt(bool stepped) {
  if (!options_.enabled) return stepped;
  good_steps_ = stepped ? good_steps_ + 1 : 0;
  // Within these bounds the scale and its reciprocal are ordinary f32 numbers, and a long run of
  // bad batches cannot take it to 0.
  if (!stepped) scale_ = std::max(scale_ * options_.backoff_factor, 0x1p-24);
  if (good_steps_ >= options_.growth_interval) {
    scale_ = std::min(scale_ * options_.growth_factor, 0x1p64);
    good_steps_ = 0;
  }
  return stepped;
}

}  // namespace ebb
