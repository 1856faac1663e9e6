// Optimizers: their state, and the gathering of parameters into one update for each device.
#include <ebb/optimizer.h>

#include <cmath>
#include <limits>

#include "devices/fail.h"
#include "devices/timeline.h"
#include "framework/model_state.h"

namespace ebb {
namespace detail {

struct OptimizerState {
  struct Slot {
    ParameterState* parameter;
    Block first, second;  ///< allocated by the parameter's first update
    Block rows = {};      ///< on the device, for a sparse update
    std::int64_t steps = 0;
  };

  /// Takes in the parameters that have been added since the last call.
  std::vector<Slot>& current_slots() {
    for (auto& parameters = scope.state().parameters(); seen < parameters.size(); ++seen) {
      if (contains(scope, parameters[seen])) slots.push_back({&parameters[seen], {}, {}});
    }
    return slots;
  }

  Scope scope;
  Update settings;
  std::vector<Slot> slots = {};
  std::size_t seen = 0;
  std::vector<Update::Range> ranges = {};
};

}  // namespace detail

namespace {

using detail::OptimizerState;
using detail::Update;
using Slot = OptimizerState::Slot;

void require_range(const char* name, double value,
                   double limit = std::numeric_limits<double>::infinity()) {
  if (std::isnan(value) || value < 0 || value >= limit) {
    detail::fail("optimizer: {} must be in [0, {}), not {}", name, limit, value);
  }
}

template <class Options>
Update adam_settings(Update::Rule rule, const Options& options) {
  require_range("beta1", options.beta1, 1);
  require_range("beta2", options.beta2, 1);
  require_range("epsilon", options.epsilon);
  return {rule,          DType::f32,    options.learning_rate, options.weight_decay,
          options.beta1, options.beta2, options.epsilon,       {}};
}

Update sgd_settings(const SGDOptions& options) {
  require_range("momentum", options.momentum);
  return {Update::Rule::sgd,
          DType::f32,
          options.learning_rate,
          options.weight_decay,
          options.momentum,
          0,
          0,
          {}};
}

bool is_due(const Slot& slot) {
  const detail::ParameterState& parameter = *slot.parameter;
  return parameter.has_gradient && parameter.count > 0;
}

void allocate_zeros(detail::Block& block, const detail::ParameterState& parameter) {
  if (block.data()) return;
  block = detail::Block(parameter.device(), parameter.bytes());
  parameter.device().state().backend().zero(block.data(), parameter.bytes());
}

bool is_sparse(const detail::ParameterState& parameter) {
  return parameter.sparse && !parameter.touched.all;
}

void upload_rows(Slot& slot) {
  const detail::ParameterState& parameter = *slot.parameter;
  const std::span<const std::int64_t> rows = parameter.touched.rows();
  if (!slot.rows.data() || slot.rows.size() < rows.size_bytes()) {
    slot.rows = detail::Block(parameter.device(), 2 * rows.size_bytes());
  }
  if (!rows.empty())
    parameter.device().state().backend().upload(slot.rows.data(), rows.data(), rows.size_bytes());
}

/// Updates the due parameters that share a device with the first of `slots`.
void update_device(OptimizerState& optimizer, std::span<Slot> slots) {
  const detail::ParameterState& leader = *slots[0].parameter;
  optimizer.ranges.clear();
  for (Slot& slot : slots) {
    detail::ParameterState& parameter = *slot.parameter;
    if (!is_due(slot) || parameter.device() != leader.device()) continue;
    optimizer.ranges.push_back({parameter.values(), parameter.gradient(), slot.first.data(),
                                slot.second.data(), static_cast<std::int64_t>(parameter.count),
                                ++slot.steps});
    if (is_sparse(parameter)) {
      Update::Range& range = optimizer.ranges.back();
      range.rows = reinterpret_cast<const std::int64_t*>(slot.rows.data());
      range.row_count = std::ssize(parameter.touched.rows());
      range.width = range.count / parameter.shape[0];
      if (range.row_count == 0) optimizer.ranges.pop_back();
      parameter.gradient_is_clear = true;
    }
    parameter.drop_gradient();
    parameter.model->updated(parameter);
  }
  optimizer.settings.dtype = leader.dtype;
  optimizer.settings.ranges = optimizer.ranges;
  detail::run_update(leader.device().state(), optimizer.settings);
}

}  // namespace

Optimizer::Optimizer(const Scope& scope, const Update& settings)
    : state_(std::make_unique<OptimizerState>(OptimizerState{scope, settings})) {
  require_range("learning_rate", settings.learning_rate);
  require_range("weight_decay", settings.weight_decay);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

OptimizerState& Optimizer::state() const {
  if (!state_) detail::fail("this optimizer has been moved from");
  return *state_;
}

void Optimizer::step() {
  OptimizerState& optimizer = state();
  std::vector<Slot>& slots = optimizer.current_slots();
  if (slots.empty()) detail::require_parameters(optimizer.scope, "step");
  // All that can fail comes first, so that a step is whole or does not happen.
  const bool is_adam = optimizer.settings.rule != Update::Rule::sgd;
  for (Slot& slot : slots) {
    if (!is_due(slot)) continue;
    if (is_adam || optimizer.settings.beta1 != 0) allocate_zeros(slot.first, *slot.parameter);
    if (is_adam) allocate_zeros(slot.second, *slot.parameter);
    if (is_sparse(*slot.parameter)) upload_rows(slot);
  }
  optimizer.ranges.reserve(slots.size());
  optimizer.scope.state().begin_update();
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (is_due(slots[i])) update_device(optimizer, std::span(slots).subspan(i));
  }
}

void Optimizer::zero_grad() {
  for (Slot& slot : state().current_slots()) slot.parameter->drop_gradient();
}

double Optimizer::learning_rate() const { return state().settings.learning_rate; }

void Optimizer::set_learning_rate(double rate) {
  require_range("learning_rate", rate);
  state().settings.learning_rate = rate;
}

SGD::SGD(const Scope& scope, const SGDOptions& options) : Optimizer(scope, sgd_settings(options)) {}

Adam::Adam(const Scope& scope, const AdamOptions& options)
    : Optimizer(scope, adam_settings(Update::Rule::adam, options)) {}

AdamW::AdamW(const Scope& scope, const AdamWOptions& options)
    : Optimizer(scope, adam_settings(Update::Rule::adamw, options)) {}

}  // namespace ebb
