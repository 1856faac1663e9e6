// The thread that sends gradients while the backward pass goes on.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "devices/base/blocked_signals.h"
#include "devices/base/fail.h"
#include "devices/base/forks.h"

namespace ebb::detail {

class GradientSender {
 public:
  /// Calls `job` on its own thread once for each start().
  explicit GradientSender(std::function<void()> job) : job_(std::move(job)) {
    try {
      const BlockedSignals blocked;
      thread_ = std::thread([this] { serve(); });
    } catch (const std::system_error& error) {
      fail("minimize: cannot start a thread: {}; call backward and step instead", error.what());
    }
  }

  ~GradientSender() {
    if (origin_.is_inherited()) {
      abandon(thread_, mutex_, changed_);
      return;
    }
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  void start() {
    const std::lock_guard lock(mutex_);
    sections_ = 0;
    running_ = true;
    given_up_ = false;
    changed_.notify_all();
  }

  /// Says that the backward pass has finished this many sections.
  void advance(std::size_t sections) {
    const std::lock_guard lock(mutex_);
    sections_ = sections;
    changed_.notify_all();
  }

  /// Lets the job wait until that many sections have finished. Throws if the pass has been given
  /// up.
  void await(std::size_t sections) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return sections_ >= sections || given_up_; });
    if (given_up_) fail("the backward pass was given up");
  }

  /// Waits for a job that has been started, and throws what it threw.
  void finish() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !running_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  /// In place of finish(), after the backward pass has thrown. Drops the job's own error.
  void give_up() {
    std::unique_lock lock(mutex_);
    given_up_ = true;
    changed_.notify_all();
    changed_.wait(lock, [this] { return !running_; });
    error_ = nullptr;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return running_ || stopping_; });
      if (stopping_) return;
      lock.unlock();
      try {
        job_();
      } catch (...) {
        error_ = std::current_exception();
      }
      lock.lock();
      running_ = false;
      changed_.notify_all();
    }
  }

  std::function<void()> job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t sections_ = 0;
  bool running_ = false, given_up_ = false, stopping_ = false;
  std::exception_ptr error_;
  std::thread thread_;
  Origin origin_;
};

}  // namespace ebb::detail
