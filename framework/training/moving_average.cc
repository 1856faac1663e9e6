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
    detail::Block average;  ///< of the elements that this replica holds
    std::uint32_t moves;    ///< the parameter's, if it was fully sharded then, and else 0

    /// An error unless the replica still holds the same elements.
    detail::Share share() const {
      if (moves != (parameter->sharded ? parameter->moves : 0)) {
        detail::fail("MovingAverage: \"{}\" has been sharded anew since its average was begun",
                     parameter->name);
      }
      const detail::Share own = parameter->own_memory();
      return {average.data(), own.first, own.count};
    }
    detail::Share values() const {
      share();
      return parameter->own_values();
    }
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
        const detail::Share own = next->second.values();
        ranges.push_back(
            {next->second.average.data(), own.data, static_cast<std::int64_t>(own.count)});
      }
      leader.backend().sweep(
          {.dtype = leader.dtype, .ranges = ranges, .keep = decay, .weight = 1 - decay});
    }
  }

  void save(detail::Saving& saving, const std::string& name) const {
    saving.add_number(name + "/swapped", swapped);
    for (const auto& [index, entry] : entries) {
      if (entry.parameter->is_coded()) continue;
      const detail::ParameterState& parameter = *entry.parameter;
      const std::string own = name + "/averages/" + parameter.name_within(scope);
      parameter.sharded ? saving.add_share(own, parameter, entry.share())
                        : saving.add_like(own, parameter, entry.share().data);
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
      const detail::Share to = entry.share();
      loading.copy(*tensor, parameter->device(), parameter->dtype, to.data, to.first, to.count);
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
    const std::size_t bytes = parameter->own_memory().count * size_of(parameter->dtype);
    return to[parameter->index] = {parameter, detail::Block(parameter->device(), bytes),
                                   parameter->sharded ? parameter->moves : 0};
  }

  /// Of any of its parameters that is fully sharded, or null.
  detail::ShardedParameter* any_sharded() const {
    for (const auto& [index, entry] : entries) {
      if (entry.parameter->sharded) return entry.parameter->sharded.get();
    }
    return nullptr;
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
      const State::Entry& entry = State::add(added, parameter);
      parameter->backend().copy(entry.average.data(), entry.values().data, entry.average.size());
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
  for (const auto& [index, entry] : self.entries) {
    entry.values();
    spare_for(*entry.parameter);
  }
  detail::state_of(self.scope).begin_update();
  if (detail::ShardedParameter* sharded = self.any_sharded()) sharded->begin_change(1);
  for (const auto& [index, entry] : self.entries) {
    const auto& [parameter, average, moves] = entry;
    detail::Backend& backend = parameter->backend();
    std::byte *spare = spare_for(*parameter), *values = entry.values().data;
    backend.copy(spare, values, average.size());
    backend.copy(values, average.data(), average.size());
    backend.copy(average.data(), spare, average.size());
    parameter->model->updated(*parameter);
  }
  self.swapped = !self.swapped;
}

void Checkpoint::add(const std::string& name, MovingAverage& average) {
  using State = MovingAverage::State;
  detail::CheckpointPart part = detail::watching_part(average.state_, &State::save, &State::load);
  part.replica = [watched = std::weak_ptr<State>(average.state_)] {
    const auto alive = watched.lock();
    detail::ShardedParameter* sharded = alive ? alive->any_sharded() : nullptr;
    return sharded ? &sharded->replica() : nullptr;
  };
  add_part(name, std::move(part));
}

}  // namespace ebb
