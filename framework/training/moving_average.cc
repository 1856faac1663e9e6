// An exponential moving average of parameters.
#include <ebb/optimizer.h>

#include <algorithm>

#include "devices/base/fail.h"
#include "framework/checkpoints/part.h"
#include "framework/model/model_state.h"

namespace ebb {

struct MovingAverage::State {
  struct Entry {
    detail::ParameterState* parameter;
    detail::Block average;
  };

  void blend_all() {
    for (std::size_t i = 0; i < entries.size();) {
      const detail::ParameterState& leader = *entries[i].parameter;
      ranges.clear();
      for (; i < entries.size() && entries[i].parameter->device() == leader.device(); ++i) {
        const detail::ParameterState& parameter = *entries[i].parameter;
        ranges.push_back({entries[i].average.data(), parameter.values(),
                          static_cast<std::int64_t>(parameter.count)});
      }
      detail::state_of(leader.device())
          .backend()
          .sweep({.dtype = leader.dtype, .ranges = ranges, .keep = decay, .weight = 1 - decay});
    }
  }

  std::string name_of(const detail::ParameterState& parameter, const std::string& name) const {
    return fmt::format("{}/averages/{}", name, parameter.name.substr(scope.prefix().size()));
  }

  void save(detail::Saving& saving, const std::string& name) const {
    saving.add_number(name + "/swapped", swapped);
    for (const auto& [parameter, average] : entries) {
      saving.add_on_device({name_of(*parameter, name), parameter->dtype, parameter->shape},
                           parameter->device(), average.data());
    }
  }

  /// A parameter with no average in the file starts anew.
  void load(detail::Loading& loading, const std::string& name) {
    const std::optional<std::int64_t> was_swapped = loading.count(name + "/swapped");
    if (!was_swapped) return;
    loading.pass_over_untrained(name + "/averages/", scope);
    auto& parameters = detail::state_of(scope).parameters();
    std::vector<detail::Block*> blocks(parameters.size());
    for (Entry& entry : entries) blocks[entry.parameter->index] = &entry.average;
    const auto fresh = std::make_shared<std::vector<Entry>>();
    std::vector<bool> loaded(parameters.size());
    for (detail::ParameterState& parameter : parameters) {
      if (!covers(parameter) || !loading.has(name_of(parameter, name))) continue;
      const auto index = loading.find(name_of(parameter, name), parameter.shape, parameter.dtype);
      if (!index) continue;
      const detail::Block* block = blocks[parameter.index];
      fresh->push_back({&parameter, block ? detail::Block()
                                          : detail::Block(parameter.device(), parameter.bytes())});
      loading.copy(*index, parameter.device(), parameter.dtype,
                   (block ? *block : fresh->back().average).data(), 0, parameter.count);
      loaded[parameter.index] = true;
    }
    loading.then([this, fresh, blocks, loaded, was = *was_swapped != 0]() mutable {
      for (Entry& entry : *fresh) {
        if (detail::Block* old = blocks[entry.parameter->index]) entry.average = std::move(*old);
      }
      entries.swap(*fresh);
      has_entry.swap(loaded);
      known = 0;
      swapped = was;
    });
  }

  bool covers(const detail::ParameterState& parameter) const {
    return contains(scope, parameter) && !parameter.is_buffer();
  }

  Scope scope;
  double decay;
  std::vector<Entry> entries = {};
  std::vector<bool> has_entry = {};  ///< for each of the model's parameters
  std::size_t known = 0;             ///< how many the model had when the scope's were last listed
  bool swapped = false;
  std::vector<detail::FlatSweep::Range> ranges = {};
};

MovingAverage::MovingAverage(const Scope& scope, double decay)
    : state_(std::make_shared<State>(State{scope, decay})) {
  if (decay >= 0 && decay <= 1) return;
  detail::fail("MovingAverage: decay must be in [0, 1], not {}", decay);
}

MovingAverage::MovingAverage(MovingAverage&&) noexcept = default;
MovingAverage& MovingAverage::operator=(MovingAverage&&) noexcept = default;
MovingAverage::~MovingAverage() = default;

MovingAverage::State& MovingAverage::state() const {
  if (!state_) detail::fail("this MovingAverage has been moved from");
  return *state_;
}

void MovingAverage::update() {
  State& self = state();
  if (self.swapped) {
    detail::fail("MovingAverage: the model holds the averages; call swap() again before update()");
  }
  if (self.entries.empty()) detail::require_parameters(self.scope, "MovingAverage");
  detail::ModelState& model = detail::state_of(self.scope);
  std::vector<State::Entry> added;
  std::vector<detail::ParameterState*> members;
  if (self.known != model.parameters().size()) members = model.members(self.scope.prefix());
  self.has_entry.resize(model.parameters().size());
  for (detail::ParameterState* member : members) {
    detail::ParameterState& parameter = *member;
    if (self.has_entry[parameter.index] || parameter.is_buffer()) continue;
    added.push_back({&parameter, detail::Block(parameter.device(), parameter.bytes())});
    detail::state_of(parameter.device())
        .backend()
        .copy(added.back().average.data(), parameter.values(), parameter.bytes());
  }
  self.entries.reserve(self.entries.size() + added.size());
  self.ranges.reserve(self.entries.size());
  self.blend_all();
  for (State::Entry& entry : added)
    self.has_entry[self.entries.emplace_back(std::move(entry)).parameter->index] = true;
  self.known = model.parameters().size();
}

void MovingAverage::swap() {
  State& self = state();
  // A spare block on each device, taken first so that a failure changes nothing.
  std::vector<std::pair<Device, detail::Block>> spares;
  const auto spare_for = [&](const detail::ParameterState& parameter) {
    auto spare =
        std::ranges::find(spares, parameter.device(), &decltype(spares)::value_type::first);
    if (spare == spares.end()) spare = spares.emplace(spare, parameter.device(), detail::Block());
    if (spare->second.size() < parameter.bytes())
      spare->second = detail::Block(parameter.device(), parameter.bytes());
    return spare->second.data();
  };
  for (const State::Entry& entry : self.entries) spare_for(*entry.parameter);
  detail::state_of(self.scope).begin_update();
  for (const auto& [parameter, average] : self.entries) {
    detail::Backend& backend = detail::state_of(parameter->device()).backend();
    std::byte* spare = spare_for(*parameter);
    backend.copy(spare, parameter->values(), parameter->bytes());
    backend.copy(parameter->values(), average.data(), parameter->bytes());
    backend.copy(average.data(), spare, parameter->bytes());
    parameter->model->updated(*parameter);
  }
  self.swapped = !self.swapped;
}

void Checkpoint::add(const std::string& name, MovingAverage& average) {
  using State = MovingAverage::State;
  add_part(name, detail::watching_part(average.state_, &State::save, &State::load));
}

}  // namespace ebb
