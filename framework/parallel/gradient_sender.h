// The thread that sends gradients while the backward pass goes on.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "devices/base/forks.h"

namespace ebb::detail {

class GradientSender {
 public:
  /// Calls `job` on its own thread once for each start().
  explicit GradientSender(std::function<void()> job);
  ~GradientSender();
  GradientSender(const GradientSender&) = delete;
  GradientSender& operator=(const GradientSender&) = delete;

  void start();
  /// Says that the pass has finished this many stages.
  void advance(std::size_t stages);
  /// For the job. Throws if the pass has been given up.
  void await(std::size_t stages);
  /// Waits for a job that has been started, and throws what it threw.
  void finish();
  /// The same, for a pass that has thrown. Throws nothing.
  void give_up();

 private:
  void serve();

  std::function<void()> job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t stages_ = 0;
  bool running_ = false, given_up_ = false, stopping_ = false;
  std::exception_ptr error_;
  std::thread thread_;
  Origin origin_;
};

}  // namespace ebb::detail
