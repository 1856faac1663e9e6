// Runs a plan, and on a device that can, replays it as one recording.
#pragma once

#include "framework/planner/plan.h"

namespace ebb::detail {

class Executor {
 public:
  explicit Executor(Plan plan);

  const Plan& plan() const { return plan_; }
  /// `bases` are as Address describes. Allocates nothing, except to make a recording.
  /// Returns whether it ran as a replay.
  bool run(std::span<const Device> devices, std::span<void* const> bases, bool may_replay);

  static void* resolve(std::span<void* const> bases, const Address& address) {
    return static_cast<std::byte*>(bases[address.base]) + address.offset;
  }

 private:
  void bind(std::span<void* const> bases);
  void launch_all(std::span<const Device> devices);
  void launch_timed(std::span<const Device> devices);
  void launch_one(std::span<const Device> devices, const Launch& launch);
  void try_capture(std::span<const Device> devices);

  Plan plan_;
  std::vector<void*> bases_, pointers_;
  std::vector<std::uintptr_t> starts_;  ///< of the buffers, and then 0 for rows that hold numbers
  std::vector<std::vector<std::uintptr_t>> tables_;  ///< by device
  bool capturable_;
  std::unique_ptr<Replay> replay_;  ///< for `bases_`; declared last, so it dies before the kernels
};

}  // namespace ebb::detail
