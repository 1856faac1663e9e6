// An optimizer's entries in a checkpoint, which are the same whether or not it is sharded.
#include <cmath>

#include "framework/checkpoints/part.h"
#include "framework/training/optimizer_state.h"

namespace ebb {
namespace detail {
namespace {

/// The prefix of the names of a slot's entries.
std::string slot_stem(const OptimizerState& optimizer, std::size_t slot, const std::string& name) {
  return name + '/' + optimizer.slots[slot].parameter->name_within(optimizer.scope) + '.';
}

void save_slot(OptimizerState& optimizer, std::size_t index, Saving& saving,
               const std::string& stem) {
  const OptimizerSlot& slot = optimizer.slots[index];
  const GroupOptions& group = slot.group;
  saving.add_number(stem + "step", slot.steps);
  if (group.learning_rate_factor != 1)
    saving.add_number(stem + "learning_rate_factor", group.learning_rate_factor);
  if (group.weight_decay) saving.add_number(stem + "weight_decay", *group.weight_decay);
  if (slot.steps == 0) return;
  for (const auto& [moment, name] : optimizer.moments_of(index)) {
    TensorEntry entry{stem + name, slot.parameter->dtype, slot.parameter->shape};
    const auto fill =
        std::bind_front(&Stepper::read_moment, optimizer.stepper.get(), index, moment);
    if (optimizer.stepper->replica()) {
      saving.add_sharded(std::move(entry), fill);
    } else {
      saving.add(std::move(entry), fill);
    }
  }
}

void save_optimizer(OptimizerState& optimizer, Saving& saving, const std::string& name) {
  saving.add_number(name + "/steps", optimizer.steps);
  saving.add_number(name + "/learning_rate", optimizer.settings.learning_rate);
  saving.add_number(name + "/gradient_norm", optimizer.gradient_norm);
  for (std::size_t i = 0; i < optimizer.current_slots().size(); ++i) {
    if (optimizer.slots[i].parameter->is_buffer()) continue;
    save_slot(optimizer, i, saving, slot_stem(optimizer, i, name));
  }
}

std::optional<double> read_rate(Loading& loading, const std::string& name) {
  const std::optional<double> rate = loading.number<double>(name);
  if (rate && (!std::isfinite(*rate) || *rate < 0))
    loading.refuse(name, fmt::format("is {}", *rate));
  return rate;
}

GroupOptions read_group(Loading& loading, const std::string& stem) {
  const auto read = [&](const char* setting) {
    return loading.has(stem + setting) ? read_rate(loading, stem + setting) : std::nullopt;
  };
  return {read("learning_rate_factor").value_or(1), read("weight_decay")};
}

/// A slot is loaded whole or not at all.
bool load_slot(OptimizerState& optimizer, std::size_t index, Loading& loading,
               const std::string& stem) {
  const ParameterState& parameter = *optimizer.slots[index].parameter;
  const std::optional<std::int64_t> steps =
      is_imported(parameter) && !loading.has(stem + "step") ? 0 : loading.count(stem + "step");
  if (!steps) return false;
  std::array<const FileTensor*, moment_count> entries{};
  bool whole = true;
  for (const auto& [moment, name] : optimizer.moments_of(index)) {
    if (*steps == 0) break;
    entries[moment] = loading.find(stem + name, parameter.shape, parameter.dtype);
    whole &= entries[moment] != nullptr;
  }
  if (!whole) return false;
  if (*steps == 0 && optimizer.slots[index].steps == 0) return true;

  optimizer.stepper->reserve_moments(index);
  loading.then([&optimizer, index, count = *steps] { optimizer.slots[index].steps = count; });
  for (const Moment& moment : optimizer.moments_of(index)) {
    if (const FileTensor* entry = entries[moment.index]) {
      const Share own = optimizer.stepper->own_share(index, moment.index);
      loading.copy(*entry, parameter.device(), parameter.dtype, own.data, own.first, own.count);
    } else {
      loading.then(
          [&optimizer, index, moment] { optimizer.write_moment(index, moment.index, nullptr); });
    }
  }
  return true;
}

void load_optimizer(OptimizerState& optimizer, Loading& loading, const std::string& name) {
  const std::int64_t steps = loading.count(name + "/steps").value_or(optimizer.steps);
  const double rate =
      read_rate(loading, name + "/learning_rate").value_or(optimizer.settings.learning_rate);
  const double norm =
      loading.number<double>(name + "/gradient_norm").value_or(optimizer.gradient_norm);

  loading.pass_over_untrained(name + '/', optimizer.scope);
  std::vector<GroupOptions> groups;
  for (std::size_t i = 0; i < optimizer.current_slots().size(); ++i) {
    GroupOptions& group = groups.emplace_back(optimizer.slots[i].group);
    if (!optimizer.slots[i].parameter->is_buffer()) {
      const std::string stem = slot_stem(optimizer, i, name);
      const GroupOptions saved = read_group(loading, stem);
      if (load_slot(optimizer, i, loading, stem) && loading.has(stem + "step")) group = saved;
    }
  }
  loading.then([&optimizer, steps, rate, norm, groups] {
    optimizer.steps = steps;
    optimizer.settings.learning_rate = rate;
    optimizer.gradient_norm = norm;
    for (std::size_t i = 0; i < groups.size(); ++i) optimizer.slots[i].group = groups[i];
  });
}

}  // namespace
}  // namespace detail

void Checkpoint::add(const std::string& name, Optimizer& optimizer) {
  detail::CheckpointPart part =
      watching_part(optimizer.state_, detail::save_optimizer, detail::load_optimizer);
  part.replica = [watched = std::weak_ptr<detail::OptimizerState>(optimizer.state_)] {
    const auto alive = watched.lock();
    return alive ? alive->stepper->replica() : nullptr;
  };
  add_part(name, std::move(part));
}

}  // namespace ebb
