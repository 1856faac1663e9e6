// The thread that sends gradients while the backward pass goes on.
#include "framework/parallel/gradient_sender.h"

#include <utility>

#include "devices/base/blocked_signals.h"
#include "devices/base/fail.h"

namespace ebb::detail {

GradientSender::GradientSender(std::function<void()> job) : job_(std::move(job)) {
  try {
    const BlockedSignals blocked;
    thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error& error) {
    fail("minimize: cannot start a thread: {}; call backward and step instead", error.what());
  }
}

GradientSender::~GradientSender() {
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

void GradientSender::serve() {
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

void GradientSender::start() {
  const std::lock_guard lock(mutex_);
  stages_ = 0;
  running_ = true;
  given_up_ = false;
  changed_.notify_all();
}

void GradientSender::advance(std::size_t stages) {
  const std::lock_guard lock(mutex_);
  stages_ = stages;
  changed_.notify_all();
}

void GradientSender::await(std::size_t stages) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stages_ >= stages || given_up_; });
  if (given_up_) fail("the backward pass was given up");
}

void GradientSender::finish() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !running_; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void GradientSender::give_up() {
  std::unique_lock lock(mutex_);
  given_up_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return !running_; });
  error_ = nullptr;
}

}  // namespace ebb::detail
