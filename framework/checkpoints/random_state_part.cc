// The random state of a context's devices, which every checkpoint has.
#include <algorithm>

#include "framework/checkpoints/part.h"
#include "framework/model/model_state.h"
#include "framework/replicas/replica_state.h"

namespace ebb::detail {
namespace {

constexpr std::int64_t random_state_width = sizeof(RandomState) / sizeof(std::int64_t);

std::vector<Device> with_host(const Context& context) {
  std::vector<Device> devices = context.devices();
  const Device& host = context.device("cpu");
  if (std::ranges::find(devices, host) == devices.end()) devices.push_back(host);
  return devices;
}

void save_random_state(const Context& context, Saving& saving, const std::string& name) {
  std::vector<RandomState> states;
  for (const Device& device : with_host(context)) states.push_back(state_of(device).random_state());
  if (ReplicaState* replica = saving.replica()) {
    replica->exchange({Announcement::Kind::checkpoint, states.size()},
                      [&] { replica->gather<RandomState>(std::vector(states), states); });
  }
  saving.add_copy({name, DType::i64, {states.size(), random_state_width}}, states.data());
}

void load_random_state(const Context& context, Loading& loading, const std::string& name) {
  const FileTensor* entry = loading.find(name);
  if (!entry) return;
  if (entry->dtype != DType::i64 || entry->shape.rank() != 2 || entry->shape[0] == 0 ||
      entry->shape[1] != random_state_width) {
    return loading.refuse(name, fmt::format("is {} {}", entry->dtype, entry->shape));
  }
  std::vector<RandomState> states(entry->shape[0]);
  loading.read(*entry, DType::i64, states.data());
  for (const Device& device : with_host(context)) {
    // A device that the saved run did not have takes the first one's seed and counters, from which
    // its own ordinal makes other numbers.
    const auto own =
        std::ranges::find(states, state_of(device).random_state().ordinal, &RandomState::ordinal);
    loading.then([device, state = own == states.end() ? states[0] : *own] {
      state_of(device).resume_random(state);
    });
  }
}

}  // namespace

CheckpointPart random_state_part(const Context& context) {
  return {std::bind_front(save_random_state, context), std::bind_front(load_random_state, context)};
}

}  // namespace ebb::detail
