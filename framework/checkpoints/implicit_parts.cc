// The parts that every checkpoint has: random state and gradients.
#include <algorithm>

#include "framework/checkpoints/part.h"
#include "framework/model_state.h"
#include "framework/parallel/replica_state.h"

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
    replica->announce({Announcement::Kind::checkpoint, states.size()});
    replica->gather<RandomState>(std::vector(states), states);
    replica->end_exchange();
  }
  saving.add_copy({name, DType::i64, {states.size(), random_state_width}}, states.data());
}

void load_random_state(const Context& context, Loading& loading, const std::string& name) {
  const std::optional<std::size_t> index = loading.find(name);
  if (!index) return;
  const TensorEntry& entry = loading.entry(*index);
  if (entry.dtype != DType::i64 || entry.shape.rank() != 2 || entry.shape[0] == 0 ||
      entry.shape[1] != random_state_width) {
    return loading.refuse(name, fmt::format("is {} {}", entry.dtype, entry.shape));
  }
  std::vector<RandomState> states(entry.shape[0]);
  loading.read(*index, DType::i64, states.data());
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

void save_gradients(const Scope& model, Saving& saving, const std::string& name) {
  // Each replica has gradients of its own, which mean nothing to another number of replicas.
  if (saving.replica()) return;
  for (const Parameter& handle : model.parameters()) {
    const ParameterState& parameter = state_of(handle);
    if (!parameter.has_gradient) continue;
    const std::string own = parameter.name.substr(model.prefix().size());
    saving.add_on_device({name + "/values/" + own, parameter.dtype, parameter.shape},
                         parameter.device(), parameter.gradient());
    if (parameter.touched.all) continue;
    const std::span<const std::int64_t> rows = parameter.touched.rows();
    saving.add_copy({name + "/rows/" + own, DType::i64, {rows.size()}}, rows.data());
  }
}

TouchedRows read_touched_rows(const Shape& shape, Loading& loading, const std::string& name) {
  TouchedRows touched;
  touched.all = !loading.has(name);
  const auto index = touched.all ? std::nullopt : loading.find_list(name, DType::i64);
  if (!index) return touched;
  std::vector<std::int64_t> rows(loading.entry(*index).shape.size());
  loading.read(*index, DType::i64, rows.data());
  for (const std::int64_t row : rows) {
    if (shape.rank() == 0 || row < 0 || row >= shape[0]) {
      loading.refuse(name, fmt::format("names row {} of {}", row, shape));
      break;
    }
    touched.add(row, shape[0]);
  }
  return touched;
}

void load_gradients(const Scope& model, Loading& loading, const std::string& name) {
  for (const char* kind : {"/values/", "/rows/"}) loading.pass_over_untrained(name + kind, model);
  for (const Parameter& handle : model.parameters()) {
    ParameterState& parameter = state_of(handle);
    loading.then([&parameter] { parameter.drop_gradient(); });
    const std::string own = parameter.name.substr(model.prefix().size());
    const std::string values = name + "/values/" + own;
    const auto index =
        loading.has(values) ? loading.find(values, parameter.shape, parameter.dtype) : std::nullopt;
    if (!index) continue;
    loading.then([&parameter, touched = read_touched_rows(parameter.shape, loading,
                                                          name + "/rows/" + own)]() mutable {
      parameter.has_gradient = true;
      parameter.gradient_is_clear = false;
      parameter.touched = std::move(touched);
    });
    loading.copy(*index, parameter.device(), parameter.dtype, parameter.gradient(), 0,
                 parameter.count);
  }
}

}  // namespace

CheckpointPart random_state_part(const Context& context) {
  return {std::bind_front(save_random_state, context), std::bind_front(load_random_state, context)};
}

CheckpointPart gradients_part(const Scope& model) {
  return {std::bind_front(save_gradients, model), std::bind_front(load_gradients, model)};
}

}  // namespace ebb::detail
