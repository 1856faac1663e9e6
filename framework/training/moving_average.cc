// An exponential moving average of parameters.
#include <ebb/optimizer.h>

#include <algorithm>
#include <map>
#include <set>

#include "devices/base/fail.h"
#include "framework/checkpoints/part.h"
#include "framework/model/model_state.h"

namespace ebb {

struct MovingAverage::State {
  struct Entry {
    detail::ParameterState* parameter;
    detail::Block average;
  };
  using Entries = std::map<std::size_t, Entry>;  ///< by the parameters' indices

  /// A quantized parameter has no average any more.
  void drop_coded() {
    std::erase_if(entries, [](const auto& entry) { return entry.second.parameter->is_coded(); });
  }

  /// One sweep for each run of parameters on one device.
  void blend_all() {
    for (auto next = entries.begin(); next != entries.end();) {
      const detail::ParameterState& leader = *next->second.parameter;
      ranges.clear();
      for (; next != entries.end() && next->second.parameter->device() == leader.device(); ++next) {
        const auto& [parameter, average] = next->second;
        ranges.push_back(
            {average.data(), parameter->values(), static_cast<std::int64_t>(parameter->count)});
      }
      leader.backend().sweep(
          {.dtype = leader.dtype, .ranges = ranges, .keep = decay, .weight = 1 - decay});
    }
  }

  void save(detail::Saving& saving, const std::string& name) const {
    saving.add_number(name + "/swapped", swapped);
    for (const auto& [index, entry] : entries) {
      if (entry.parameter->is_coded()) continue;
      saving.add_like(name + "/averages/" + entry.parameter->name_within(scope), *entry.parameter,
                      entry.average.data());
    }
  }

  /// A parameter with no average in the file starts anew. The others keep their memory.
  void load(detail::Loading& loading, const std::string& name) {
    const std::optional<std::int64_t> was_swapped = loading.count(name + "/swapped");
    if (!was_swapped) return;
    loading.pass_over_untrained(name + "/averages/", scope);
    const auto added = std::make_shared<Entries>();
    std::set<std::size_t> loaded;
    for (detail::ParameterState* parameter : detail::state_of(scope).members(scope.prefix())) {
      const std::string own = name + "/averages/" + parameter->name_within(scope);
      if (!parameter->can_train() || !loading.has(own)) continue;
      const detail::FileTensor* tensor = loading.find(own, parameter->shape, parameter->dtype);
      if (!tensor) continue;
      const Entry& entry = entries.contains(parameter->index) ? entries.at(parameter->index)
                                                              : add(*added, parameter);
      loading.copy(*tensor, parameter->device(), parameter->dtype, entry.average.data(), 0,
                   parameter->count);
      loaded.insert(parameter->index);
    }
    loading.then([this, added, loaded, was = *was_swapped != 0] {
      std::erase_if(entries, [&](const auto& entry) { return !loaded.contains(entry.first); });
      entries.merge(*added);
      known = 0;
      swapped = was;
    });
  }

  /// Callers add to a map of their own and merge it last, which cannot fail.
  static Entry& add(Entries& to, detail::ParameterState* parameter) {
    return to[parameter->index] = {parameter,
                                   detail::Block(parameter->device(), parameter->bytes())};
  }

  Scope scope;
  double decay;
  Entries entries = {};
  std::size_t known = 0;  ///< how many parameters the model had at the last update
  bool swapped = false;
  std::vector<detail::FlatSweep::Range> ranges = {};
};

MovingAverage::MovingAverage(const Scope& scope, double decay)
    : state_(std::make_shared<State>(State{scope, decay})) {
  if (decay >= 0 && decay <= 1) return;
  detail::fail("MovingAverage: decay must be in [0, 1], not {}", decay);
}

void MovingAverage::update() {
  State& self = state();
  if (self.swapped) {
    detail::fail("MovingAverage: the model holds the averages; call swap() again before update()");
  }
  self.drop_coded();
  if (self.entries.empty()) detail::require_parameters(self.scope, "MovingAverage");
  detail::ModelState& model = detail::state_of(self.scope);
  State::Entries added;
  if (self.known != model.parameters().size()) {
    for (detail::ParameterState* parameter : model.members(self.scope.prefix())) {
      if (self.entries.contains(parameter->index) || !parameter->can_train()) continue;
      std::byte* average = State::add(added, parameter).average.data();
      parameter->backend().copy(average, parameter->values(), parameter->bytes());
    }
  }
  self.ranges.reserve(self.entries.size());
  self.blend_all();
  self.entries.merge(added);
  self.known = model.parameters().size();
}

void MovingAverage::swap() {
  State& self = state();
  self.drop_coded();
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
  for (const auto& [index, entry] : self.entries) spare_for(*entry.parameter);
  detail::state_of(self.scope).begin_update();
  for (const auto& [index, entry] : self.entries) {
    const auto& [parameter, average] = entry;
    detail::Backend& backend = parameter->backend();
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
