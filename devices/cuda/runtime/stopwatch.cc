// Timing work in a stream with CUDA events.
#include "devices/cuda/runtime/stopwatch.h"

#include <utility>

namespace ebb::detail::gpu {
namespace {

class EventStopwatch final : public Stopwatch {
 public:
  explicit EventStopwatch(Stream& stream) : stream_(stream) {}
  ~EventStopwatch() override {
    stream_.retire([this] { events_.clear(); });
  }

  void stamp() override {
    // In bulk, so that making events seldom falls between a kernel's two stamps.
    if (used_ == events_.size()) {
      const int more = used_ == 0 ? 16 : 256;
      for (int i = 0; i < more; ++i) events_.push_back(make_event(cudaEventDefault));
    }
    check(cudaEventRecord(events_[used_].get(), stream_.get()), "cudaEventRecord");
    ++used_;
  }

  /// From neighbour to neighbour, since a float of milliseconds is too coarse for long spans.
  std::vector<double> take_ages() override {
    const std::size_t count = std::exchange(used_, 0);
    std::vector<double> gaps(count);
    for (std::size_t i = 0; i + 1 < count; ++i) gaps[i] = seconds(events_[i], events_[i + 1]);
    // The present is stamped last, so that the reading above does not age it.
    const Event present = make_event(cudaEventDefault);
    check(cudaEventRecord(present.get(), stream_.get()), "cudaEventRecord");
    if (count > 0) gaps.back() = seconds(events_[count - 1], present);
    for (std::size_t i = count; i > 1; --i) gaps[i - 2] += gaps[i - 1];
    return gaps;
  }

 private:
  static double seconds(const Event& from, const Event& to) {
    float milliseconds = 0;
    check(cudaEventSynchronize(to.get()), "cudaEventSynchronize");
    check(cudaEventElapsedTime(&milliseconds, from.get(), to.get()), "cudaEventElapsedTime");
    return 1e-3 * milliseconds;
  }

  Stream& stream_;
  std::vector<Event> events_;
  std::size_t used_ = 0;
};

}  // namespace

std::unique_ptr<Stopwatch> make_event_stopwatch(Stream& stream) {
  return std::make_unique<EventStopwatch>(stream);
}

}  // namespace ebb::detail::gpu
