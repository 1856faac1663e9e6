// Timing work in a stream with CUDA events.
#pragma once

#include <utility>
#include <vector>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

class EventStopwatch final : public Stopwatch {
 public:
  explicit EventStopwatch(Stream& stream) : stream_(stream) {}
  ~EventStopwatch() override {
    stream_.retire([this] { events_.clear(); });
  }

  void stamp() override {
    // Events are made in bulk, so that making them seldom falls between a kernel's two stamps.
    if (used_ == events_.size()) {
      const int more = used_ == 0 ? 16 : 256;
      for (int i = 0; i < more; ++i) events_.emplace_back(cudaEventDefault);
    }
    events_[used_].record(stream_.get());
    ++used_;
  }

  /// Adds up the gaps between neighbours, since a float of milliseconds is too coarse for long
  /// spans.
  std::vector<double> take_ages() override {
    const std::size_t count = std::exchange(used_, 0);
    std::vector<double> gaps(count);
    for (std::size_t i = 0; i + 1 < count; ++i) gaps[i] = events_[i + 1].seconds_since(events_[i]);
    // The present is stamped last, so that the time spent in the loop above is counted.
    Event present(cudaEventDefault);
    present.record(stream_.get());
    if (count > 0) gaps.back() = present.seconds_since(events_[count - 1]);
    for (std::size_t i = count; i > 1; --i) gaps[i - 2] += gaps[i - 1];
    return gaps;
  }

 private:
  Stream& stream_;
  std::vector<Event> events_;
  std::size_t used_ = 0;
};

}  // namespace ebb::detail::gpu
