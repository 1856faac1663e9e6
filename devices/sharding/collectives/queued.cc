// Launching queued collectives without a deadlock, and watching them for the time limit.
#include "devices/sharding/collectives/queued.h"

#include <thread>

#include "devices/base/blocked_signals.h"
#include "devices/memory/device_state.h"

namespace ebb::detail {
namespace {

class QueuedTransport final : public Transport {
 public:
  QueuedTransport(const char* name, std::unique_ptr<CollectiveQueue> queue,
                  std::vector<Device> devices, Team* team, int rank, double time_limit)
      : name_(name),
        devices_(std::move(devices)),
        team_(team),
        rank_(rank),
        time_limit_(time_limit),
        queue_(std::move(queue)) {
    launch([&] { queue_->connect(); }, false);
    const BlockedSignals blocked;
    watchdog_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  /// What has been launched may still be needed, by this rank or by another.
  ~QueuedTransport() override {
    while (finished_ < launched_ && !has_failed_) std::this_thread::sleep_for(short_nap);
  }

  const char* name() const override { return name_; }
  void reduce_scatter(const Collective& collective, std::optional<double> weight) override {
    run([&] { queue_->reduce_scatter(collective, weight); });
  }
  void all_gather(const Collective& collective) override {
    run([&] { queue_->all_gather(collective); });
  }
  void join(std::size_t latest) override { queue_->join(latest); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::microseconds short_nap{100};

  void check_time(Clock::time_point start) const {
    if (std::chrono::duration<double>(Clock::now() - start).count() <= time_limit_) return;
    fail(
        "{} passed the time limit: another rank is dead or stuck; if it is only slow, raise "
        "ReplicaOptions::time_limit",
        name_);
  }

  void meet_team() {
    if (team_) team_->meet(rank_, this, time_limit_, [](auto /*offers*/) {});
  }

  void run(const auto& start) {
    queue_->follow_device();
    launch(start, true);
    ++launched_;
    queue_->count(finished_);
  }

  /// To load a kernel, the driver waits for those that run, and keeps all the process's threads
  /// from launching meanwhile. A collective that spins for one of theirs would never end. So no
  /// thread launches until all have come, and none goes on until all have launched.
  void launch(const auto& start, bool writes) {
    meet_team();
    std::unique_lock lock(mutex_);
    if (has_failed_) throw Error(failure_);
    try {
      start();
      for (const auto since = Clock::now(); !queue_->is_launched(); std::this_thread::yield()) {
        check_time(since);
        if (Clock::now() - since < 500 * short_nap) continue;
        if (team_) team_->throw_if_failed();
        std::this_thread::sleep_for(short_nap);
      }
      lock.unlock();
      meet_team();
    } catch (const std::exception& error) {
      if (!lock) lock.lock();
      if (writes) spoil(error.what());
      give_up(error.what());
      throw;
    }
  }

  /// An aborted kernel lets its device and its peers go on, with values that nobody must read.
  void spoil(const char* reason) {
    for (const Device& device : devices_) {
      state_of(device).backend().spoil(fmt::format(
          "{} has no valid values, since an exchange failed: {}", device.name(), reason));
    }
  }

  void give_up(const char* reason) {
    if (has_failed_) return;
    failure_ = reason;
    queue_->abort();
    has_failed_ = true;
  }

  /// The replica's own thread may be waiting for the GPU, and so cannot watch it.
  void watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any never;
    auto since = Clock::now();
    for (std::uint64_t seen = 0; !stop.stop_requested() && !has_failed_;) {
      try {
        const std::uint64_t finished = finished_;
        if (std::exchange(seen, finished) != finished || finished >= launched_) {
          since = Clock::now();
        } else if (queue_->is_launched()) {
          check_time(since);
        }
      } catch (const std::exception& error) {
        spoil(error.what());
        // Ranks in other processes are about to reach the limit too, and must do so first.
        const std::chrono::duration<double> waited = Clock::now() - since;
        if (!team_ && waited.count() > time_limit_) std::this_thread::sleep_for(waited / 10);
        give_up(error.what());
      }
      never.wait_for(lock, stop, 200 * short_nap, [] { return false; });
    }
  }

  const char* name_;
  std::vector<Device> devices_;
  Team* team_;
  int rank_;
  double time_limit_;
  std::atomic<std::uint64_t> launched_ = 0, finished_ = 0;
  std::mutex mutex_;  ///< for the queue's calls that the watchdog makes too, and for `failure_`
  std::atomic<bool> has_failed_ = false;
  std::string failure_;
  std::unique_ptr<CollectiveQueue> queue_;  ///< dies before `finished_`
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Transport> make_queued_transport(const char* name,
                                                 std::unique_ptr<CollectiveQueue> queue,
                                                 std::vector<Device> devices, Team* team, int rank,
                                                 double time_limit) {
  return std::make_unique<QueuedTransport>(name, std::move(queue), std::move(devices), team, rank,
                                           time_limit);
}

}  // namespace ebb::detail
