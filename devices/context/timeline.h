// What ran on a context's devices while a profiler watched, and for how long.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <thread>

#include "devices/base/forks.h"
#include "devices/memory/device_state.h"

namespace ebb::detail {

/// One kernel, as a person would want it described.
struct Work {
  std::string kernel;
  std::string op = {}, where = {}, parameter = {}, shapes = {};
  bool backward = false;
  double bytes = 0;  ///< the least that it must read and write
  double flops = 0;  ///< 0 if unknown
};

/// Any thread may call any method.
class Timeline {
 public:
  /// All runs of kernels that are described alike, their sizes aside.
  struct Total {
    std::string device;
    Work work;  ///< with the sums of bytes and flops, and the shapes of the slowest run
    std::uint64_t calls = 0;
    double seconds = 0, slowest = 0;
  };
  struct Run {
    std::size_t total = 0;
    std::size_t thread = 0;  ///< numbered from 0; always 0 on a device with a queue
    double start = 0, seconds = 0, bytes = 0, flops = 0;
  };
  struct Record {
    std::vector<Total> totals;
    std::vector<Run> runs;  ///< the first `max_runs`
  };
  static constexpr std::size_t max_runs = 1'000'000;

  explicit Timeline(const std::vector<Device>& devices);

  /// Calls `run` under a Backend::Use of the device. With no device, it counts as host work.
  void time(DeviceState* device, const Work& work, const std::function<void()>& run);
  /// Waits for the devices.
  Record record();

 private:
  /// A device that works asynchronously, and so is timed by a stopwatch. Its Backend::Use guards
  /// this.
  struct Queue {
    Device device;
    std::unique_ptr<Stopwatch> stopwatch;
    std::size_t stamps = 0;
    std::vector<std::pair<Work, std::size_t>> pending = {};  ///< each with its first stamp
  };

  double now() const;
  void drain(Queue& queue);
  void add(const std::string& device, const Work& work, Run run);
  std::size_t thread_number();

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<Queue> queues_;
  ForkSafeMutex mutex_;  ///< guards the members below
  Record record_;
  std::map<std::string, std::size_t> totals_;       ///< indices in record_.totals, by description
  std::map<std::thread::id, std::size_t> threads_;  ///< the number of each
};

/// Returns `make()`, timed as work of the host unless `timeline` is null.
template <class Make>
auto timed_on_host(Timeline* timeline, const char* name, const Make& make) {
  if (!timeline) return make();
  std::optional<decltype(make())> result;
  timeline->time(nullptr, {name}, [&] { result.emplace(make()); });
  return std::move(*result);
}

/// Backend::update, timed if a profiler watches the device.
void run_update(DeviceState& device, const Update& update);

}  // namespace ebb::detail
