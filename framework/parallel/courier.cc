// The thread that sends gradients while the backward pass goes on.
#include "framework/parallel/courier.h"

#include <utility>

#include "devices/blocked_signals.h"
#include "devices/fail.h"

namespace ebb::detail {

Courier::Courier(std::function<void()> errand) : errand_(std::move(errand)) {
  try {
    const BlockedSignals blocked;
    thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error& error) {
    fail("minimize: cannot start a thread: {}; call backward and step instead", error.what());
  }
}

Courier::~Courier() {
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

void Courier::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return running_ || stopping_; });
    if (stopping_) return;
    lock.unlock();
    try {
      errand_();
    } catch (...) {
      error_ = std::current_exception();
    }
    lock.lock();
    running_ = false;
    changed_.notify_all();
  }
}

void Courier::start() {
  const std::lock_guard lock(mutex_);
  stages_ = 0;
  running_ = true;
  given_up_ = false;
  changed_.notify_all();
}

void Courier::advance(std::size_t stages) {
  const std::lock_guard lock(mutex_);
  stages_ = stages;
  changed_.notify_all();
}

void Courier::await(std::size_t stages) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stages_ >= stages || given_up_; });
  if (given_up_) fail("the backward pass was given up");
}

void Courier::finish() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !running_; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Courier::give_up() {
  std::unique_lock lock(mutex_);
  given_up_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return !running_; });
  error_ = nullptr;
}

}  // namespace ebb::detail
