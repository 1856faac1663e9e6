// A progress bar for one epoch.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

namespace example {

/// Draws on standard error: in place on a terminal, and otherwise as a line for each tenth.
class Progress {
 public:
  Progress(std::string label, std::size_t samples);

  /// Counts a batch with its mean loss. The last one ends the line.
  void advance(std::size_t samples, double loss);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::size_t total_, done_ = 0;
  double loss_sum_ = 0;
  bool terminal_;
  Clock::time_point start_ = Clock::now(), drawn_;
};

}  // namespace example
