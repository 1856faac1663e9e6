// Runs a plan.
#include "framework/runtime/executor.h"

#include <algorithm>

namespace ebb::detail {

Executor::Executor(Plan plan) : plan_(std::move(plan)), pointers_(plan_.addresses.size()) {
  for (const Plan::Needs& needs : plan_.devices)
    tables_.emplace_back().reserve(needs.tables / sizeof(void*));
  starts_.resize(plan_.buffers.size() + 1);
  // A transfer waits for the host, and one or two kernels launch as quickly as a recording.
  capturable_ = plan_.notes.empty() && plan_.launches.size() > 2 &&
                std::ranges::all_of(plan_.launches, [&](const Launch& launch) {
                  return launch.kernel && launch.device == plan_.launches[0].device;
                });
}

void Executor::bind(std::span<void* const> bases) {
  for (Stages* stages : {&whole_, &observed_}) {
    stages->replays.clear();
    stages->ends.clear();
  }
  bases_.assign(bases.begin(), bases.end());
  const auto to_pointer = [&](const Address& address) { return resolve(bases, address); };
  std::ranges::transform(plan_.addresses, pointers_.begin(), to_pointer);
  std::ranges::transform(plan_.buffers, starts_.begin(), [&](const Address& address) {
    return reinterpret_cast<std::uintptr_t>(bases[address.base]) + address.offset;
  });
  const auto no_buffer = static_cast<BufferId>(plan_.buffers.size());
  for (const Plan::Table& table : plan_.tables) {
    std::ranges::transform(std::span(plan_.rows).subspan(table.first, table.count),
                           tables_[table.device].data() + table.slot, [&](const Row& row) {
                             return starts_[std::min(row.buffer, no_buffer)] + row.byte_offset;
                           });
  }
}

bool Executor::run(std::span<const Device> devices, std::span<void* const> bases, bool may_replay,
                   RunObserver* observer) {
  // Pools revert, so in a steady loop each run gets the addresses that the last one had.
  if (!std::ranges::equal(bases, bases_)) bind(bases);
  for (std::size_t device = 0; device < tables_.size(); ++device) {
    if (plan_.devices[device].tables == 0) continue;
    state_of(devices[device])
        .backend()
        .upload(bases[Address::base_of(device, Address::frame)], tables_[device].data(),
                plan_.devices[device].tables);
  }
  Stages& stages = observer ? observed_ : whole_;
  const std::size_t all = plan_.launches.size();
  const std::span ends = observer ? observer->stages(plan_, bases_) : std::span(&all, 1);
  if (!std::ranges::equal(ends, stages.ends)) {
    stages.replays.clear();
    stages.ends.assign(ends.begin(), ends.end());
  } else if (may_replay && capturable_ && stages.replays.empty()) {
    try_capture(devices, stages);
  }
  for (std::size_t stage = 0, first = 0; stage < ends.size(); first = ends[stage++]) {
    if (stages.replays.empty()) {
      launch_range(devices, first, ends[stage]);
    } else if (stages.replays[stage]) {
      const Backend::Use use(state_of(devices[plan_.launches[0].device]).backend());
      stages.replays[stage]->launch();
    }
    if (observer) observer->stage_done(stage);
  }
  return !stages.replays.empty();
}

void Executor::launch_range(std::span<const Device> devices, std::size_t first, std::size_t last) {
  if (!plan_.notes.empty()) return launch_timed(devices, first, last);
  const Launch* end = plan_.launches.data() + last;
  for (const Launch* launch = plan_.launches.data() + first; launch != end;) {
    const DeviceId device = launch->device;
    if (!launch->kernel) {
      launch_one(devices, *launch++);
      continue;
    }
    const Backend::Use use(state_of(devices[device]).backend());
    for (; launch != end && launch->kernel && launch->device == device; ++launch) {
      launch_one(devices, *launch);
    }
  }
}

/// A kernel needs a Backend::Use, and a transfer must have none.
void Executor::launch_one(std::span<const Device> devices, const Launch& launch) {
  void* const* operands = &pointers_[launch.first_address];
  if (launch.kernel) {
    const Address workspace{Address::base_of(launch.device, Address::workspace),
                            launch.workspace_offset};
    launch.kernel->run(operands, resolve(bases_, workspace));
  } else {
    transfer(state_of(devices[launch.device]), operands[1], state_of(devices[launch.source]),
             operands[0], launch.bytes);
  }
}

void Executor::launch_timed(std::span<const Device> devices, std::size_t first, std::size_t last) {
  for (std::size_t i = first; i < last; ++i) {
    const Launch& launch = plan_.launches[i];
    DeviceState& device = state_of(devices[launch.device]);
    device.timeline->time(launch.kernel ? &device : nullptr, plan_.notes[i].work,
                          [&] { launch_one(devices, launch); });
  }
}

void Executor::try_capture(std::span<const Device> devices, Stages& stages) {
  Backend& backend = state_of(devices[plan_.launches[0].device]).backend();
  capturable_ = backend.can_capture();
  if (!capturable_) return;
  const Backend::Use use(backend);
  // Every kernel is asked, since asking also starts to compile its faster form.
  bool is_settled = true;
  for (const Launch& launch : plan_.launches) is_settled &= launch.kernel->settled();
  if (!is_settled) return;
  List<std::unique_ptr<Replay>> replays(stages.ends.size());
  for (std::size_t stage = 0, first = 0; stage < replays.size(); first = stages.ends[stage++]) {
    if (first == stages.ends[stage]) continue;
    replays[stage] = record(devices, first, stages.ends[stage]);
    capturable_ = replays[stage] != nullptr;
    if (!capturable_) return;
  }
  stages.replays = std::move(replays);
}

}  // namespace ebb::detail
