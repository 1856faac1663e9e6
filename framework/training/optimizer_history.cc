// Copying out and replacing what an optimizer's steps have left, in a form that shows no sharding.
#include "devices/base/fail.h"
#include "framework/model/tensor_state.h"
#include "framework/training/optimizer_state.h"

namespace ebb {
namespace detail {
namespace {

/// A history's entries, each of which must be asked for.
class HistoryReader {
 public:
  HistoryReader(TensorMap history, const Device& host)
      : host_(host), entries_(std::move(history)) {}

  bool has(const std::string& name) const { return entries_.contains(name); }

  Tensor take(const std::string& name, const Shape& shape, DType dtype) {
    const auto entry = entries_.extract(name);
    if (!entry) fail("set_history: \"{}\" is missing", name);
    const Tensor& tensor = entry.mapped();
    if (tensor.shape() != shape || tensor.dtype() != dtype) {
      fail("set_history: \"{}\" is {} {}, not {} {}", name, tensor.dtype(), tensor.shape(), dtype,
           shape);
    }
    return tensor.device().is_gpu() ? tensor.to(host_) : tensor;
  }

  std::int64_t take_count(const std::string& name) {
    const std::int64_t count = take(name, {}, DType::i64).to_vector<std::int64_t>()[0];
    if (count < 0) fail("set_history: \"{}\" is negative: {}", name, count);
    return count;
  }

  void require_end() const {
    if (entries_.empty()) return;
    fail("set_history: this optimizer has no place for \"{}\"", entries_.begin()->first);
  }

 private:
  Device host_;
  TensorMap entries_;
};

struct SlotHistory {
  std::int64_t steps = 0;
  std::array<std::optional<Tensor>, moment_count> moments;
};

}  // namespace

void OptimizerState::write_moment(std::size_t slot, std::size_t moment, const std::byte* from) {
  const ParameterState& parameter = *slots[slot].parameter;
  const MomentShare own = stepper->own_share(slot, moment);
  if (own.count == 0) return;
  Backend& backend = state_of(parameter.device()).backend();
  const std::size_t element = size_of(parameter.dtype);
  if (!from) return backend.zero(own.data, own.count * element);
  backend.upload(own.data, from + own.first * element, own.count * element);
}

}  // namespace detail

TensorMap Optimizer::history() const {
  detail::OptimizerState& optimizer = state();
  const Device& host = detail::state_of(optimizer.scope).context().device("cpu");
  const auto count = [&](std::int64_t steps) { return Tensor(host, {}, std::array{steps}); };
  TensorMap history{{"steps", count(optimizer.steps)}};
  for (std::size_t i = 0; i < optimizer.slots.size(); ++i) {
    if (optimizer.slots[i].steps == 0) continue;
    const detail::ParameterState& parameter = *optimizer.slots[i].parameter;
    history.emplace(parameter.name + ".step", count(optimizer.slots[i].steps));
    for (std::size_t moment = 0; moment < detail::moment_count; ++moment) {
      const char* name = optimizer.moment_name(moment);
      if (!name) continue;
      auto copy = std::make_shared<detail::TensorState>(host, parameter.shape, parameter.dtype);
      optimizer.stepper->read_moment(i, moment, 0, {copy->block.data(), copy->bytes});
      history.emplace(parameter.name + '.' + name,
                      detail::PrivateAccess::make<Tensor>(std::move(copy)));
    }
  }
  return history;
}

void Optimizer::set_history(const TensorMap& history) {
  detail::OptimizerState& optimizer = state();
  detail::HistoryReader reader(history, detail::state_of(optimizer.scope).context().device("cpu"));
  const std::int64_t steps = reader.take_count("steps");
  std::vector<detail::SlotHistory> slots(optimizer.current_slots().size());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const detail::ParameterState& parameter = *optimizer.slots[i].parameter;
    if (!reader.has(parameter.name + ".step")) continue;
    slots[i].steps = reader.take_count(parameter.name + ".step");
    if (slots[i].steps == 0) continue;
    for (std::size_t moment = 0; moment < detail::moment_count; ++moment) {
      const char* name = optimizer.moment_name(moment);
      if (!name) continue;
      slots[i].moments[moment] =
          reader.take(parameter.name + '.' + name, parameter.shape, parameter.dtype);
    }
    optimizer.stepper->reserve_moments(i);
  }
  reader.require_end();

  optimizer.steps = steps;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (std::exchange(optimizer.slots[i].steps, slots[i].steps) + slots[i].steps == 0) continue;
    for (std::size_t moment = 0; moment < detail::moment_count; ++moment) {
      if (!optimizer.moment_name(moment)) continue;
      const std::optional<Tensor>& values = slots[i].moments[moment];
      optimizer.write_moment(i, moment, values ? detail::state_of(*values).block.data() : nullptr);
    }
  }
}

}  // namespace ebb
