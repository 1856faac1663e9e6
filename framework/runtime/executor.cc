// Runs a plan.
#include "framework/runtime/executor.h"

#include <algorithm>

namespace ebb::detail {

Executor::Executor(Plan plan)
    : plan_(std::move(plan)), pointers_(plan_.addresses.size()), workspaces_(plan_.devices.size()) {
  for (const Plan::Needs& needs : plan_.devices)
    tables_.emplace_back().reserve(needs.tables / sizeof(void*));
  // A transfer waits for the host, and one or two kernels launch as quickly as a recording.
  capturable_ = plan_.notes.empty() && plan_.launches.size() > 2 &&
                std::ranges::all_of(plan_.launches, [&](const Launch& launch) {
                  return launch.kernel && launch.kernel->is_replayable() &&
                         launch.device == plan_.launches[0].device;
                });
}

std::span<const std::uint32_t> Executor::note_moves(std::span<void* const> bases) {
  for (std::uint32_t base = 0; base < noted_bases_.size(); ++base) {
    if (noted_bases_[base] == bases[base]) continue;
    const auto place = std::ranges::lower_bound(moving_, base);
    if (place == moving_.end() || *place != base) moving_.insert(place, base);
  }
  noted_bases_.assign(bases.begin(), bases.end());
  return moving_;
}

void Executor::forget_replays() {
  for (Sections* sections : {&whole_, &observed_}) {
    sections->replays.clear();
    sections->ends.clear();
  }
}

void Executor::bind(std::span<void* const> bases) {
  starts_.assign(plan_.buffers.size() + 1, 0);
  bases_.assign(bases.begin(), bases.end());
  // A replay holds addresses, but not what the tables hold.
  bool has_moved = false;
  const auto set = [&](void*& pointer, const Address& address) {
    void* const now = resolve(bases, address);
    has_moved |= std::exchange(pointer, now) != now;
  };
  for (std::size_t i = 0; i < pointers_.size(); ++i) set(pointers_[i], plan_.addresses[i]);
  for (std::size_t i = 0; i < workspaces_.size(); ++i)
    set(workspaces_[i], {Address::base_of(i, Address::workspace)});
  if (has_moved) forget_replays();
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
  Sections& sections = observer ? observed_ : whole_;
  const std::size_t all = plan_.launches.size();
  const std::span ends = observer ? observer->sections(plan_, bases_) : std::span(&all, 1);
  if (!std::ranges::equal(ends, sections.ends)) {
    sections.replays.clear();
    sections.ends.assign(ends.begin(), ends.end());
  } else if (may_replay && capturable_ && sections.replays.empty()) {
    try_capture(devices, sections);
  }
  auto stretch = sections.replays.begin();
  for (std::size_t section = 0, first = 0; section < ends.size(); first = ends[section++]) {
    if (sections.replays.empty()) launch_range(devices, first, ends[section]);
    for (; !sections.replays.empty() && first < ends[section]; first = stretch++->end) {
      if (!stretch->replay) {
        launch_range(devices, first, stretch->end);
        continue;
      }
      const Backend::Use use(state_of(devices[plan_.launches[0].device]).backend());
      stretch->replay->launch();
    }
    if (observer) observer->section_done(section);
  }
  return !sections.replays.empty();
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

void Executor::try_capture(std::span<const Device> devices, Sections& sections) {
  Backend& backend = state_of(devices[plan_.launches[0].device]).backend();
  capturable_ = backend.can_capture();
  if (!capturable_) return;
  const Backend::Use use(backend);
  // A refit gives loops other levels, so they run between the replays.
  List<bool> is_loop(plan_.launches.size());
  for (const Plan::LoopLaunch& loop : plan_.refitting.loops) is_loop[loop.launch] = true;
  // Every kernel is asked, since asking also starts to compile its faster form.
  bool is_settled = true;
  for (std::size_t i = 0; i < is_loop.size(); ++i)
    is_settled &= is_loop[i] || plan_.launches[i].kernel->settled();
  if (!is_settled) return;
  List<Stretch> replays;
  std::size_t first = 0;
  for (const std::size_t last : sections.ends) {
    for (; first < last; first = replays.back().end) {
      Stretch& stretch = replays.emplace_back(Stretch{first + 1, nullptr});
      if (is_loop[first]) continue;
      while (stretch.end < last && !is_loop[stretch.end]) ++stretch.end;
      stretch.replay = record(devices, first, stretch.end);
      capturable_ = stretch.replay != nullptr;
      if (!capturable_) return;
    }
  }
  sections.replays = std::move(replays);
}

}  // namespace ebb::detail
