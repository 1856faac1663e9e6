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
  replay_.reset();
  stage_replays_.clear();
  stage_ends_.clear();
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
  if (!std::ranges::equal(bases, bases_)) {
    bind(bases);
  } else if (may_replay && capturable_ && !replay_ && !observer) {
    try_capture(devices);
  }
  for (std::size_t device = 0; device < tables_.size(); ++device) {
    if (plan_.devices[device].tables == 0) continue;
    state_of(devices[device])
        .backend()
        .upload(bases[Address::base_of(device, Address::frame)], tables_[device].data(),
                plan_.devices[device].tables);
  }
  if (observer) return run_stages(devices, *observer, may_replay);
  if (!replay_) {
    launch_range(devices, 0, plan_.launches.size());
    return false;
  }
  const Backend::Use use(state_of(devices[plan_.launches[0].device]).backend());
  replay_->launch();
  return true;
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

/// Asks every kernel, since asking also starts to compile its faster form.
bool Executor::is_settled() const {
  bool settled = true;
  for (const Launch& launch : plan_.launches) settled &= launch.kernel->settled();
  return settled;
}

void Executor::try_capture(std::span<const Device> devices) {
  Backend& backend = state_of(devices[plan_.launches[0].device]).backend();
  if (backend.can_capture()) {
    const Backend::Use use(backend);
    if (!is_settled()) return;
    replay_ = record(devices, 0, plan_.launches.size());
  }
  capturable_ = replay_ != nullptr;
}

}  // namespace ebb::detail
