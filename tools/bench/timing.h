// Timing a step that is run again and again.
#pragma once

#include <ebb/device.h>

#include <array>
#include <functional>

namespace bench {

class StepTimer {
 public:
  StepTimer(const ebb::Device& device, std::function<void()> step)
      : device_(device), step_(std::move(step)) {}

  /// Milliseconds for each of `count` steps, with the device drained at both ends.
  double time(int count) const;
  /// Runs until clocks have risen and, on a GPU, no kernel has been compiled in the background for
  /// long enough to record and choose a replay. Returns the last step's time.
  double warm_up(double duration = 200) const;
  /// Milliseconds a step, in rising order, from warm runs of about `duration` milliseconds.
  std::array<double, 5> five_runs(double duration = 200) const;

 private:
  ebb::Device device_;
  std::function<void()> step_;
};

}  // namespace bench
