// Keeps packed copies of parameters for as long as they are right.
#include "framework/graph/packed_weights.h"

#include <algorithm>

namespace ebb::detail {
namespace {

bool lies_in(const ParameterState& parameter, const void* weight) {
  if (parameter.sharded) return false;
  const auto start = reinterpret_cast<std::uintptr_t>(parameter.values());
  return reinterpret_cast<std::uintptr_t>(weight) - start < parameter.bytes();
}

}  // namespace

WeightCache::Copy PackedWeights::find(const void* weight, const Form& form, std::size_t bytes) {
  for (auto slot = std::ranges::lower_bound(slots_, weight, {}, &Slot::weight);
       slot != slots_.end() && slot->weight == weight; ++slot) {
    if (slot->form != form || slot->memory.size() != bytes || slot->model.expired() ||
        !lies_in(*slot->parameter, weight))
      continue;
    if (slot->parameter->shared) return {};
    const std::uint64_t version = slot->parameter->version;
    return {slot->memory.data(), std::exchange(slot->version, version) == version};
  }
  return add(weight, form, bytes);
}

void PackedWeights::hand_over(const ModelState& before, ModelState& now) {
  for (Slot& slot : slots_) {
    if (slot.model.expired() || slot.parameter->model != &before) continue;
    const ParameterState& next = now.parameters()[slot.parameter->index];
    slot.weight =
        next.values() + (static_cast<const std::byte*>(slot.weight) - slot.parameter->values());
    slot.model = now.weak_from_this();
    slot.parameter = &next;
    slot.version = next.version - 1;
  }
  std::ranges::sort(slots_, {}, &Slot::weight);
}

WeightCache::Copy PackedWeights::add(const void* weight, const Form& form, std::size_t bytes) {
  // Filters cost several times as much to prepare as a matrix does.
  const std::size_t max_bytes = form.is_filter ? 512 << 20 : 64 << 20, max_copies = 512;
  std::erase_if(slots_, [](const Slot& slot) { return slot.model.expired(); });
  std::size_t total = bytes;
  for (const Slot& slot : slots_) total += slot.memory.size();
  if (total > max_bytes || slots_.size() == max_copies) return {};
  const auto bound = std::ranges::find_if(bindings_.all(), [&](const ParameterBinding& binding) {
    return lies_in(*binding.parameter, weight);
  });
  if (bound == bindings_.all().end()) return {};
  const ParameterState& parameter = *bound->parameter;
  if (parameter.shared) return {};
  // Under a limit, a copy could take the memory of something that the program cannot do without.
  if (state_of(parameter.device()).pool(Pool::scratch).is_limited()) return {};
  try {
    Slot slot{weight,
              form,
              parameter.model->weak_from_this(),
              &parameter,
              parameter.version,
              Block(parameter.device(), bytes, Pool::scratch)};
    const auto place =
        slots_.insert(std::ranges::lower_bound(slots_, weight, {}, &Slot::weight), std::move(slot));
    return {place->memory.data(), false};
  } catch (const std::exception&) {
    return {};  // The product then reads the weight where it lies.
  }
}

}  // namespace ebb::detail
