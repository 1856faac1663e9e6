// Copying the small values that move between a plan's runs to where they do not.
#include "framework/runtime/staging.h"

#include <algorithm>

#include "devices/base/rounding.h"

namespace ebb::detail {
namespace {

constexpr std::size_t most_staged_bytes = 1 << 20;
/// A copy takes the host as long as this many launches that a replay spares it.
constexpr std::size_t launches_for_a_copy = 4;

}  // namespace

std::span<void* const> Staging::enter(Executor& executor, std::span<void* const> bases,
                                      Stack& scratch, const Device& device) {
  results_ = {};
  Backend& backend = state_of(device).backend();
  const Plan& plan = executor.plan();
  if (plan.copyable.empty() || !executor.may_capture() || plan.launches[0].device != 0 ||
      plan.devices[0].results > most_staged_bytes) {
    return bases;
  }
  // A refitted plan reads its inputs through tables, but its results lie after them.
  const bool is_refittable = !plan.refitting.outcomes.empty();
  const auto moving = is_refittable ? std::span<const std::uint32_t>() : executor.note_moves(bases);
  if (!is_refittable &&
      (moving.empty() || moving.size() * launches_for_a_copy > plan.launches.size())) {
    return bases;
  }

  const std::size_t first = Address::base_of(plan.devices.size(), Address::frame);
  const auto bytes_of = [&](std::uint32_t base) {
    const std::size_t bytes = base < first ? 0 : plan.copyable[base - first];
    return bytes > most_staged_bytes ? 0 : bytes;
  };
  std::size_t total = round_up(plan.devices[0].results, 256);
  for (const std::uint32_t base : moving) total += round_up(bytes_of(base), 16);
  if (total == 0) return bases;

  bases_.assign(bases.begin(), bases.end());
  auto* next = static_cast<std::byte*>(scratch.allocate(total));
  results_ = {next, std::exchange(bases_[Address::results], next), plan.devices[0].results};
  next += round_up(results_.bytes, 256);
  for (const std::uint32_t base : moving) {
    if (bytes_of(base) == 0) continue;
    backend.copy(next, std::exchange(bases_[base], next), bytes_of(base));
    next += round_up(bytes_of(base), 16);
  }
  return bases_;
}

void Staging::leave(const Device& device) {
  if (results_.bytes > 0)
    state_of(device).backend().copy(results_.to, results_.from, results_.bytes);
}

}  // namespace ebb::detail
