// An optimizer's step: measuring and clipping the gradient, then one update per device and group.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "devices/base/fail.h"
#include "devices/context/timeline.h"
#include "framework/training/custom_rule.h"

namespace ebb {
namespace detail {

void require_range(const char* name, double value, double limit) {
  if (std::isnan(value) || value < 0 || value >= limit) {
    fail("optimizer: {} must be in [0, {}), not {}", name, limit, value);
  }
}

void require_trainable_type(const Scope& scope) {
  if (const DType dtype = state_of(scope).dtype(); is_low_precision(dtype)) {
    fail(
        "optimizer: a model in {} cannot be trained; make it in f32, and set the graph's precision",
        dtype);
  }
}

namespace {

void check_step(const StepOptions& options) {
  require_range("samples", static_cast<double>(std::int64_t{options.samples}));
  require_range("gradient_factor", options.gradient_factor);
  if (options.clip_norm != std::numeric_limits<double>::infinity())
    require_range("clip_norm", options.clip_norm);
  require_range("clip_value", options.clip_value);
}

const Device& device_of(const UpdatePiece& piece) { return piece.slot->parameter->device(); }

/// Calls `visit` with the pieces of each device, in the order of their first members.
template <class Visit>
void for_each_device(std::span<UpdatePiece> pieces, const Visit& visit) {
  while (!pieces.empty()) {
    const Device& device = device_of(pieces[0]);
    const auto end = std::partition(pieces.begin(), pieces.end(), [&](const UpdatePiece& piece) {
      return device_of(piece) == device;
    });
    visit(std::span(pieces.begin(), end));
    pieces = {end, pieces.end()};
  }
}

/// The sum of the squared gradients of pieces that lie on one device. Waits for that device.
double square_sum(OptimizerState& optimizer, std::span<const UpdatePiece> pieces) {
  const Device& device = device_of(pieces[0]);
  std::array<double, FlatSweep::partial_sums> sums{};
  auto& known = optimizer.partial_sums;
  auto entry = std::ranges::find(known, device, &std::pair<Device, Block>::first);
  if (entry == known.end()) entry = known.emplace(entry, device, Block(device, sizeof(sums)));
  auto* on_device = reinterpret_cast<double*>(entry->second.data());

  optimizer.sweeps.clear();
  for (const auto& [slot, range] : pieces)
    optimizer.sweeps.push_back(
        {nullptr, range.gradient, range.updated_count(), range.rows, range.width});
  Backend& backend = state_of(device).backend();
  backend.zero(on_device, sizeof(sums));
  backend.sweep({.kind = FlatSweep::Kind::square_sum,
                 .dtype = pieces[0].slot->parameter->dtype,
                 .ranges = optimizer.sweeps,
                 .sums = on_device});
  backend.download(sums.data(), on_device, sizeof(sums));
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

double gradient_norm(OptimizerState& optimizer) {
  double sum = 0;
  for_each_device(optimizer.pieces, [&](std::span<const UpdatePiece> pieces) {
    sum += square_sum(optimizer, pieces);
  });
  return std::sqrt(optimizer.stepper->total(sum));
}

/// Runs one update for each group of settings among pieces that lie on one device.
void update_pieces(OptimizerState& optimizer, std::span<UpdatePiece> pieces,
                   const Update& settings) {
  const auto group_of = [&](const UpdatePiece& piece) {
    return std::pair(piece.slot->learning_rate(settings), piece.slot->weight_decay(settings));
  };
  const auto order = [&](const UpdatePiece& piece) {
    return std::pair(group_of(piece), piece.slot);
  };
  if (!std::ranges::is_sorted(pieces, {}, group_of)) std::ranges::sort(pieces, {}, order);
  Update update = settings;
  update.dtype = pieces[0].slot->parameter->dtype;
  DeviceState& device = state_of(device_of(pieces[0]));
  for (auto piece = pieces.begin(); piece != pieces.end();) {
    const auto group = group_of(*piece);
    optimizer.ranges.clear();
    for (; piece != pieces.end() && group_of(*piece) == group; ++piece)
      optimizer.ranges.push_back(piece->range);
    update.learning_rate = group.first;
    update.weight_decay = group.second;
    update.ranges = optimizer.ranges;
    run_update(device, update);
  }
}

bool take_step(OptimizerState& optimizer, const StepOptions& options) {
  check_step(options);
  if (optimizer.current_slots().empty()) require_parameters(optimizer.scope, "step");
  Update settings = optimizer.settings;
  settings.learning_rate = optimizer.scheduled_rate();
  settings.gradient_limit = options.clip_value;

  // All that can fail comes first, so that a step is whole or does not happen.
  optimizer.ranges.reserve(optimizer.slots.size());
  state_of(optimizer.scope).begin_update();
  optimizer.pieces.clear();
  settings.gradient_factor =
      options.gradient_factor * optimizer.stepper->collect(options, optimizer.pieces);
  if (options.refuse_non_finite || options.clip_norm != 0) {
    const double norm = settings.gradient_factor * gradient_norm(optimizer);
    optimizer.gradient_norm = norm;
    if (options.refuse_non_finite && !std::isfinite(norm)) {
      state_of(optimizer.scope).journal.refuse(optimizer.scope);
      optimizer.stepper->finish(false);
      return false;
    }
    if (options.clip_norm != 0)
      settings.gradient_factor *= std::min(options.clip_norm / (norm + 1e-6), 1.0);
  }
  if (optimizer.custom_rule) {
    optimizer.custom_rule->step(optimizer.pieces, settings);
  } else {
    for_each_device(optimizer.pieces, [&](std::span<UpdatePiece> pieces) {
      update_pieces(optimizer, pieces, settings);
    });
  }
  state_of(optimizer.scope).journal.accept(&optimizer.scope);
  ++optimizer.steps;
  optimizer.stepper->finish(true);
  return true;
}

/// The settings that the rules have in common.
Update settings_of(Update::Rule rule, const auto& options) {
  Update settings{.rule = rule, .ranges = {}};
  require_range("learning_rate", settings.learning_rate = options.learning_rate);
  require_range("weight_decay", settings.weight_decay = options.weight_decay);
  if constexpr (requires { options.epsilon; })
    require_range("epsilon", settings.epsilon = options.epsilon);
  return settings;
}

Update adam_settings(Update::Rule rule, const auto& options) {
  Update settings = settings_of(rule, options);
  require_range("beta1", settings.beta1 = options.beta1, 1);
  require_range("beta2", settings.beta2 = options.beta2, 1);
  settings.variant = options.amsgrad;
  return settings;
}

Update sgd_settings(const SGDOptions& options) {
  Update settings = settings_of(Update::Rule::sgd, options);
  require_range("momentum", settings.beta1 = options.momentum);
  if (options.nesterov && options.momentum == 0) fail("optimizer: nesterov needs a momentum");
  settings.variant = options.nesterov;
  return settings;
}

Update adagrad_settings(const AdagradOptions& options) {
  Update settings = settings_of(Update::Rule::adagrad, options);
  require_range("learning_rate_decay", settings.rate_decay = options.learning_rate_decay);
  require_range("initial_accumulator", settings.initial_sum = options.initial_accumulator);
  return settings;
}

Update adadelta_settings(const AdadeltaOptions& options) {
  Update settings = settings_of(Update::Rule::adadelta, options);
  require_range("rho", settings.beta2 = options.rho, 1);
  return settings;
}

Update rmsprop_settings(const RMSPropOptions& options) {
  Update settings = settings_of(Update::Rule::rmsprop, options);
  require_range("momentum", settings.beta1 = options.momentum);
  require_range("alpha", settings.beta2 = options.alpha, 1);
  settings.variant = options.centered;
  return settings;
}

std::vector<Moment> moments_of_rule(const Update& settings) {
  using enum Update::Rule;
  if (settings.rule == adagrad) return {{1, "sum"}};
  if (settings.rule == adadelta) return {{0, "acc_delta"}, {1, "square_avg"}};
  const bool is_adam = settings.rule == adam || settings.rule == adamw;
  std::vector<Moment> moments;
  if (is_adam || settings.beta1 != 0)
    moments.push_back({0, is_adam ? "exp_avg" : "momentum_buffer"});
  if (settings.rule == sgd) return moments;
  moments.push_back({1, is_adam ? "exp_avg_sq" : "square_avg"});
  if (settings.variant) moments.push_back({2, is_adam ? "max_exp_avg_sq" : "grad_avg"});
  return moments;
}

}  // namespace

OptimizerState::OptimizerState(const Scope& trained, const Update& rule)
    : scope(trained),
      settings(rule),
      moments(moments_of_rule(rule)),
      stepper(make_whole_stepper(*this)) {
  require_trainable_type(scope);
}

std::vector<OptimizerSlot>& OptimizerState::current_slots() {
  ModelState& model = state_of(scope);
  auto& parameters = model.parameters();
  // Scan the model's new parameters or all the scope's, whichever are fewer, so that many
  // optimizers on one large model do not each scan all of it.
  if (parameters.size() > seen + slots.size()) {
    const std::vector<ParameterState*> members = model.members(scope.prefix());
    for (ParameterState* added : std::span(members).subspan(slots.size())) slots.push_back({added});
    seen = parameters.size();
  }
  for (; seen < parameters.size(); ++seen) {
    if (contains(scope, parameters[seen])) slots.push_back({&parameters[seen]});
  }
  return slots;
}

double OptimizerState::scheduled_rate() const {
  const double factor = schedule ? schedule(steps) : 1;
  require_range("the schedule's factor", factor);
  return factor * settings.learning_rate;
}

std::span<const Moment> OptimizerState::moments_of(std::size_t slot) const {
  if (!custom_rule) return moments;
  return std::span(moments).first(custom_rule->moments_for(*slots[slot].parameter));
}

std::vector<int> OptimizerState::owners(int replicas) const {
  const auto count_of = [](const OptimizerSlot& slot) {
    return slot.parameter->can_train() ? slot.parameter->count : 0;
  };
  std::size_t total = 1, before = 0;
  for (const OptimizerSlot& slot : slots) total += count_of(slot);
  std::vector<int> ranks;
  for (const OptimizerSlot& slot : slots) {
    ranks.push_back(static_cast<int>((before + count_of(slot) / 2) * replicas / total));
    before += count_of(slot);
  }
  return ranks;
}

}  // namespace detail

using detail::OptimizerState;
using detail::Update;

Optimizer::Optimizer(const Scope& scope, const Update& settings)
    : state_(std::make_shared<OptimizerState>(scope, settings)) {}

bool Optimizer::step(const StepOptions& options) try {
  return detail::take_step(state(), options);
} catch (const std::exception& error) {
  state().stepper->interrupt(error.what());
  throw;
}

bool Optimizer::minimize(Operand loss, const StepOptions& options) {
  detail::check_step(options);
  state().stepper->backward(loss, options);
  return step(options);
}

void Optimizer::zero_grad() {
  const std::vector<detail::OptimizerSlot>& slots = state().current_slots();
  // A replica that is ahead would otherwise add to shards that the others have yet to zero.
  const auto sharded = std::ranges::find_if(
      slots, [](const auto& slot) { return slot.parameter->sharded != nullptr; });
  if (sharded != slots.end()) sharded->parameter->sharded->begin_change(0);
  for (const detail::OptimizerSlot& slot : slots) slot.parameter->drop_gradient();
  detail::state_of(state().scope).journal.accept(nullptr);
}

double Optimizer::learning_rate() const { return state().settings.learning_rate; }

void Optimizer::set_learning_rate(double rate) {
  detail::require_range("learning_rate", rate);
  state().settings.learning_rate = rate;
}

void Optimizer::set_schedule(RateSchedule schedule) { state().schedule = std::move(schedule); }

double Optimizer::scheduled_learning_rate() const { return state().scheduled_rate(); }

void Optimizer::set_group(const std::vector<Parameter>& parameters, const GroupOptions& options) {
  OptimizerState& optimizer = state();
  detail::require_range("learning_rate_factor", options.learning_rate_factor);
  detail::require_range("weight_decay", options.weight_decay.value_or(0));
  if (parameters.empty()) detail::fail("set_group: the list of parameters is empty");
  for (const Parameter& parameter : parameters) {
    if (!contains(optimizer.scope, detail::state_of(parameter))) {
      detail::fail("set_group: \"{}\" is not one of this optimizer's parameters", parameter.name());
    }
  }
  std::vector<detail::OptimizerSlot>& slots = optimizer.current_slots();
  const auto index_of = [](const detail::OptimizerSlot& slot) { return slot.parameter->index; };
  for (const Parameter& parameter : parameters) {
    std::ranges::lower_bound(slots, detail::state_of(parameter).index, {}, index_of)->group =
        options;
  }
}

std::int64_t Optimizer::steps() const { return state().steps; }
double Optimizer::gradient_norm() const { return state().gradient_norm; }

SGD::SGD(const Scope& scope, const SGDOptions& options)
    : Optimizer(scope, detail::sgd_settings(options)) {}

Adam::Adam(const Scope& scope, const AdamOptions& options)
    : Optimizer(scope, detail::adam_settings(Update::Rule::adam, options)) {}

AdamW::AdamW(const Scope& scope, const AdamWOptions& options)
    : Optimizer(scope, detail::adam_settings(Update::Rule::adamw, options)) {}

Adagrad::Adagrad(const Scope& scope, const AdagradOptions& options)
    : Optimizer(scope, detail::adagrad_settings(options)) {}

Adadelta::Adadelta(const Scope& scope, const AdadeltaOptions& options)
    : Optimizer(scope, detail::adadelta_settings(options)) {}

RMSProp::RMSProp(const Scope& scope, const RMSPropOptions& options)
    : Optimizer(scope, detail::rmsprop_settings(options)) {}

}  // namespace ebb
