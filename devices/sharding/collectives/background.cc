// The thread on which a CPU's collectives run while the replica computes.
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "devices/base/blocked_signals.h"
#include "devices/base/fail.h"
#include "devices/sharding/collectives/transport.h"

namespace ebb::detail {
namespace {

class BackgroundTransport final : public Transport {
 public:
  explicit BackgroundTransport(Transport& blocking) : blocking_(blocking) {
    try {
      const BlockedSignals blocked;
      thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
    } catch (const std::system_error& error) {
      fail("a replica cannot start a thread: {}", error.what());
    }
  }

  const char* name() const override { return blocking_.name(); }
  void reduce_scatter(const Collective& collective, std::optional<double> weight) override {
    add(collective, true, weight);
  }
  void all_gather(const Collective& collective) override { add(collective, false, {}); }

  void join(std::size_t latest) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return given_ - done_ <= latest || error_; });
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct Job {
    Collective collective;
    std::vector<std::size_t> offsets;
    bool reduces = false;
    std::optional<double> weight;
  };

  void add(const Collective& collective, bool reduces, std::optional<double> weight) {
    const std::lock_guard lock(mutex_);
    if (done_ == given_) done_ = given_ = 0;
    Job& job = given_ < jobs_.size() ? jobs_[given_] : jobs_.emplace_back();
    job.offsets.assign(collective.offsets.begin(), collective.offsets.end());
    job.collective = {collective.data, collective.dtype, job.offsets, collective.time_limit};
    job.reduces = reduces;
    job.weight = weight;
    ++given_;
    changed_.notify_all();
  }

  /// Once stopped, it finishes the collective that it is in, and drops the rest.
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return done_ < given_; }) && !stop.stop_requested()) {
      const Job& job = jobs_[done_];
      lock.unlock();
      std::exception_ptr error;
      try {
        job.reduces ? blocking_.reduce_scatter(job.collective, job.weight)
                    : blocking_.all_gather(job.collective);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      error_ = error;
      changed_.notify_all();
      if (error) return;
      ++done_;
    }
  }

  Transport& blocking_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;  ///< kept, so that a warm step does not allocate
  std::size_t given_ = 0, done_ = 0;
  std::exception_ptr error_;
  std::jthread thread_;  ///< last, so that it ends first
};

}  // namespace

std::unique_ptr<Transport> make_background_transport(Transport& blocking) {
  return std::make_unique<BackgroundTransport>(blocking);
}

}  // namespace ebb::detail
