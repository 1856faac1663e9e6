// Runs a plan, and on a device that can, replays it as one recording.
#pragma once

#include "framework/planner/plan.h"

namespace ebb::detail {

/// Follows a run as it goes.
class RunObserver {
 public:
  /// Called before the first launch. Returns, for each section, the number of launches up to its
  /// end. The last section ends with the plan.
  virtual std::span<const std::size_t> sections(const Plan& plan, std::span<void* const> bases) = 0;
  /// The device has been given all launches of that section.
  virtual void section_done(std::size_t section) = 0;

 protected:
  ~RunObserver() = default;
};

/// Brings a run the fully sharded parameters that it uses, and takes their gradients away.
class ShardGatherer : public RunObserver {
 public:
  /// Replaces the parameters' stand-ins among the bases with memory from `scratch`. False if no
  /// launch uses any. Otherwise it must observe the run.
  virtual bool arrange(const Plan& plan, std::span<ParameterState* const> parameters,
                       std::span<void*> bases, Stack& scratch) = 0;
  /// Call it from the handler if that run throws, before its memory is freed.
  virtual void interrupt() = 0;

 protected:
  ~ShardGatherer() = default;
};

class Executor {
 public:
  explicit Executor(Plan plan);

  const Plan& plan() const { return plan_; }
  /// Has `change` refit the plan.
  template <class Change>
  void refit(const Change& change) {
    bases_.clear();
    change(plan_);
  }
  bool may_capture() const { return capturable_; }
  /// The bases that have ever differed from one call to the next.
  std::span<const std::uint32_t> note_moves(std::span<void* const> bases);
  /// `bases` are as Address describes. Allocates nothing, except to make a recording.
  /// Returns whether it ran as a replay.
  bool run(std::span<const Device> devices, std::span<void* const> bases, bool may_replay,
           RunObserver* observer = nullptr);

  static void* resolve(std::span<void* const> bases, const Address& address) {
    return static_cast<std::byte*>(bases[address.base]) + address.offset;
  }

 private:
  /// Launches that follow each other.
  struct Stretch {
    std::size_t end = 0;
    std::unique_ptr<Replay> replay;  ///< null if they run one by one
  };
  /// The launches in parts, so that an observer can act on the results of each while the next runs.
  struct Sections {
    List<std::size_t> ends;
    List<Stretch> replays;  ///< for `pointers_`, or none
  };

  void forget_replays();
  void bind(std::span<void* const> bases);
  void launch_timed(std::span<const Device> devices, std::size_t first, std::size_t last);
  void launch_one(std::span<const Device> devices, const Launch& launch);
  void try_capture(std::span<const Device> devices, Sections& sections);
  std::unique_ptr<Replay> record(std::span<const Device> devices, std::size_t first,
                                 std::size_t last);
  void launch_range(std::span<const Device> devices, std::size_t first, std::size_t last);

  Plan plan_;
  List<void*> bases_, pointers_, workspaces_;
  List<void*> noted_bases_;
  List<std::uint32_t> moving_;
  List<std::uintptr_t> starts_;  ///< of the buffers, and then 0 for rows that hold numbers
  List<RawArray<std::uintptr_t>> tables_;  ///< by device
  bool capturable_;
  /// For runs without an observer, and with one. Declared last, so they die before the kernels.
  Sections whole_, observed_;
};

}  // namespace ebb::detail
