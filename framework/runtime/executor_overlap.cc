// Records launches in only the order that their memory demands, so that a device can overlap them.
#include <algorithm>
#include <bitset>

#include "framework/runtime/executor.h"
#include "framework/runtime/faster_replay.h"

namespace ebb::detail {
namespace {

/// Finding the order takes quadratic time, so launches overlap only within groups of this many.
constexpr std::size_t overlap_group = 2048;

struct Region {
  std::uintptr_t start, end;
  bool written;
};

/// What a launch reads and writes. Empty if that could be anything.
std::vector<Region> regions_of(const Plan& plan, std::size_t index, std::span<void* const> bases) {
  const Launch& launch = plan.launches[index];
  std::vector<Region> regions;
  if (launch.uses == 0) return regions;
  const auto add = [&](const Address& address, std::size_t bytes, bool written) {
    const std::uintptr_t start =
        reinterpret_cast<std::uintptr_t>(bases[address.base]) + address.offset;
    if (bytes > 0) regions.push_back({start, start + bytes, written});
  };
  for (const Plan::Use& use : std::span(plan.uses).subspan(launch.first_use, launch.uses)) {
    add(use.start, use.bytes, use.written);
  }
  add({Address::base_of(launch.device, Address::workspace), launch.workspace_offset},
      launch.kernel->workspace_bytes(), true);
  return regions;
}

bool must_keep_order(std::span<const Region> first, std::span<const Region> second) {
  if (first.empty() || second.empty()) return true;
  return std::ranges::any_of(first, [&](const Region& a) {
    return std::ranges::any_of(second, [&](const Region& b) {
      return (a.written || b.written) && a.start < b.end && b.start < a.end;
    });
  });
}

/// For each launch, those that it must directly follow, counted from `first`.
std::vector<std::vector<std::size_t>> find_orders(const Plan& plan, std::size_t first,
                                                  std::size_t last, std::span<void* const> bases) {
  std::vector<std::vector<std::size_t>> orders(last - first);
  std::vector<std::vector<Region>> regions(last - first);
  std::vector<std::bitset<overlap_group>> ancestors(std::min(last - first, overlap_group));
  for (std::size_t i = 0; i < orders.size(); ++i) {
    // A group's first launch is a barrier: it follows the previous group, and precedes its own.
    const bool divides = i > 0 && i % overlap_group == 0;
    if (!divides) regions[i] = regions_of(plan, first + i, bases);
    const std::size_t start = (divides ? i - 1 : i) / overlap_group * overlap_group;
    std::bitset<overlap_group> earlier;
    for (std::size_t j = i; j-- > start;) {
      if (earlier[j - start] || !must_keep_order(regions[j], regions[i])) continue;
      orders[i].push_back(j);
      earlier |= ancestors[j - start];
    }
    ancestors[i % overlap_group] = divides ? std::bitset<overlap_group>() : earlier;
    ancestors[i % overlap_group].set(i % overlap_group);
  }
  return orders;
}

}  // namespace

std::unique_ptr<Replay> Executor::record(std::span<const Device> devices, std::size_t first,
                                         std::size_t last) {
  const std::vector<std::vector<std::size_t>> orders = find_orders(plan_, first, last, bases_);
  Backend& backend = state_of(devices[plan_.launches[0].device]).backend();
  std::unique_ptr<Replay> branched = backend.capture([&] {
    for (std::size_t i = 0; i < orders.size(); ++i) {
      backend.record_after(orders[i]);
      launch_one(devices, plan_.launches[first + i]);
    }
  });
  bool is_chain = true;
  for (std::size_t i = 1; i < orders.size(); ++i) {
    is_chain &= !orders[i].empty() && orders[i][0] == i - 1;
  }
  std::unique_ptr<Stopwatch> stopwatch = is_chain ? nullptr : backend.make_stopwatch();
  if (!branched || !stopwatch) return branched;
  std::unique_ptr<Replay> straight = backend.capture([&] { launch_range(devices, first, last); });
  if (!straight) return branched;
  return faster_of({std::move(branched), std::move(straight)}, std::move(stopwatch), last - first);
}

}  // namespace ebb::detail
