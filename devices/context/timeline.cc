// Timing kernels, by the host's clock or by a device's stopwatch.
#include "devices/context/timeline.h"

#include <algorithm>
#include <thread>

#include "devices/base/fail.h"
#include "devices/base/named_range.h"
#include "devices/primitives/update_rule.h"

namespace ebb::detail {
namespace {

/// Reading a stopwatch stalls its device, so that happens seldom.
constexpr std::size_t max_pending_kernels = 4096;

std::string range_name(const Work& work) {
  if (work.op.empty()) return work.kernel;
  return fmt::format("{}: {}{}{}{}", work.kernel, work.op, work.backward ? " backward" : "",
                     work.where.empty() ? "" : " ", work.where);
}

Work describe_update(const Update& update) {
  Work work{"update", rule_name(update.rule)};
  std::int64_t elements = 0;
  for (const Update::Range& range : update.ranges) {
    const std::int64_t count = range.updated_count();
    // The gradient is read; the values and each moment are read and written.
    const int passes = 3 + (range.first ? 2 : 0) + (range.second ? 2 : 0) + (range.third ? 2 : 0);
    elements += count;
    work.bytes += static_cast<double>(count * passes) * static_cast<double>(size_of(update.dtype));
    work.flops += static_cast<double>(count * (range.second ? 14 : range.first ? 6 : 4));
  }
  work.shapes = fmt::format("[{}]", elements);
  return work;
}

}  // namespace

Timeline::Timeline(const std::vector<Device>& devices) {
  for (const Device& device : devices) {
    std::unique_ptr<Stopwatch> stopwatch = state_of(device).backend().make_stopwatch();
    if (stopwatch) queues_.push_back({device, std::move(stopwatch)});
  }
}

double Timeline::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Timeline::time(DeviceState* device, const Work& work, const std::function<void()>& run) {
  std::optional<Backend::Use> use;
  if (device) use.emplace(device->backend());
  const auto queue =
      std::ranges::find(queues_, device, [](Queue& q) { return &state_of(q.device); });
  if (queue != queues_.end() && queue->pending.size() == max_pending_kernels) drain(*queue);
  const NamedRange range(range_name(work));
  if (queue == queues_.end()) {
    const double start = now();
    run();
    const double seconds = now() - start;
    return add(device ? device->name() : "host", work, {0, thread_number(), start, seconds});
  }
  // If `run` throws, its first stamp is simply never used.
  queue->stopwatch->stamp();
  const std::size_t first = queue->stamps++;
  run();
  queue->stopwatch->stamp();
  ++queue->stamps;
  queue->pending.emplace_back(work, first);
}

void Timeline::drain(Queue& queue) {
  const auto pending = std::exchange(queue.pending, {});
  queue.stamps = 0;
  const std::vector<double> ages = queue.stopwatch->take_ages();
  const double end = now();
  for (const auto& [work, first] : pending) {
    add(queue.device.name(), work, {0, 0, end - ages[first], ages[first] - ages[first + 1]});
  }
}

std::size_t Timeline::thread_number() {
  const std::lock_guard lock(mutex_);
  return threads_.try_emplace(std::this_thread::get_id(), threads_.size()).first->second;
}

void Timeline::add(const std::string& device, const Work& work, Run run) {
  const std::string key = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", device, work.kernel, work.op,
                                      work.where, work.parameter, work.backward);
  const std::lock_guard lock(mutex_);
  const auto known = totals_.find(key);
  run.total = known == totals_.end() ? record_.totals.size() : known->second;
  if (known == totals_.end()) {
    record_.totals.push_back({device, work});
    totals_.emplace(key, run.total);
  } else {
    record_.totals[run.total].work.bytes += work.bytes;
    record_.totals[run.total].work.flops += work.flops;
  }
  Total& total = record_.totals[run.total];
  ++total.calls;
  total.seconds += run.seconds;
  if (run.seconds > total.slowest) {
    total.slowest = run.seconds;
    total.work.shapes = work.shapes;
  }
  run.bytes = work.bytes;
  run.flops = work.flops;
  if (record_.runs.size() < max_runs) record_.runs.push_back(run);
}

Timeline::Record Timeline::record() {
  for (Queue& queue : queues_) {
    const Backend::Use use(state_of(queue.device).backend());
    drain(queue);
  }
  const std::lock_guard lock(mutex_);
  return record_;
}

void run_update(DeviceState& device, const Update& update) {
  if (!device.timeline) return device.backend().update(update);
  device.timeline->time(&device, describe_update(update), [&] { device.backend().update(update); });
}

}  // namespace ebb::detail
