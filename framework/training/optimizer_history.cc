// Copying out and replacing what an optimizer's steps have left, in a form that shows no sharding.
#include <ebb/buffer.h>

#include "devices/base/fail.h"
#include "framework/model/tensor_state.h"
#include "framework/training/optimizer_state.h"

namespace ebb {
namespace detail {
namespace {

/// Removes an entry from a history, so that what is left at the end is known to be unused.
Tensor take_entry(TensorMap& history, const std::string& name, const Shape& shape, DType dtype) {
  const auto entry = history.extract(name);
  if (!entry) fail("set_history: \"{}\" is missing", name);
  const Tensor& tensor = entry.mapped();
  if (tensor.shape() == shape && tensor.dtype() == dtype) return tensor;
  fail("set_history: \"{}\" is {} {}, not {} {}", name, tensor.dtype(), tensor.shape(), dtype,
       shape);
}

std::int64_t take_count(TensorMap& history, const std::string& name) {
  const std::int64_t count = take_entry(history, name, {}, DType::i64).to_vector<std::int64_t>()[0];
  if (count < 0) fail("set_history: \"{}\" is negative: {}", name, count);
  return count;
}

struct SlotHistory {
  std::int64_t steps = 0;
  std::array<Tensor, moment_count> moments;  ///< on the host, unless `steps` is 0
};

}  // namespace

void OptimizerState::write_moment(std::size_t slot, std::size_t moment, const std::byte* from) {
  const ParameterState& parameter = *slots[slot].parameter;
  const Share own = stepper->own_share(slot, moment);
  const std::size_t element = size_of(parameter.dtype);
  if (!from) return zero_bytes(parameter.device(), own.data, own.count * element);
  upload_bytes(parameter.device(), own.data, from + own.first * element, own.count * element);
}

}  // namespace detail

TensorMap Optimizer::history() const {
  detail::OptimizerState& optimizer = state();
  const Device& host = detail::state_of(optimizer.scope).context().device("cpu");
  const auto count = [&](std::int64_t steps) { return Tensor(host, {}, std::array{steps}); };
  TensorMap history{{"steps", count(optimizer.steps)}};
  for (std::size_t i = 0; i < optimizer.slots.size(); ++i) {
    if (optimizer.slots[i].steps == 0 || optimizer.slots[i].parameter->is_buffer()) continue;
    const detail::ParameterState& parameter = *optimizer.slots[i].parameter;
    history.emplace(parameter.name + ".step", count(optimizer.slots[i].steps));
    for (const auto& [moment, name] : optimizer.moments_of(i)) {
      auto copy = std::make_shared<detail::TensorState>(host, parameter.shape, parameter.dtype);
      optimizer.stepper->read_moment(i, moment, 0, {copy->block.data(), copy->bytes});
      history[parameter.name + '.' + name] = detail::PrivateAccess::make<Tensor>(std::move(copy));
    }
  }
  return history;
}

void Optimizer::set_history(const TensorMap& history) {
  using namespace detail;
  OptimizerState& optimizer = state();
  const Device& host = state_of(optimizer.scope).context().device("cpu");
  TensorMap rest = history;
  const std::int64_t steps = take_count(rest, "steps");
  std::vector<SlotHistory> slots(optimizer.current_slots().size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const ParameterState& parameter = *optimizer.slots[i].parameter;
    if (parameter.is_buffer() || !rest.contains(parameter.name + ".step")) continue;
    slots[i].steps = take_count(rest, parameter.name + ".step");
    if (slots[i].steps == 0) continue;
    for (const auto& [moment, name] : optimizer.moments_of(i)) {
      const Tensor values =
          take_entry(rest, parameter.name + '.' + name, parameter.shape, parameter.dtype);
      slots[i].moments[moment] = values.device().is_gpu() ? values.to(host) : values;
    }
    optimizer.stepper->reserve_moments(i);
  }
  if (!rest.empty())
    fail("set_history: this optimizer has no place for \"{}\"", rest.begin()->first);

  optimizer.steps = steps;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (std::exchange(optimizer.slots[i].steps, slots[i].steps) + slots[i].steps == 0) continue;
    for (const auto& [moment, name] : optimizer.moments_of(i)) {
      const Tensor& values = slots[i].moments[moment];
      optimizer.write_moment(i, moment,
                             slots[i].steps > 0 ? state_of(values).block.data() : nullptr);
    }
  }
}

}  // namespace ebb
