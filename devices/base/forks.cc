// The handlers that run around fork(). The C library drops them when Ebb is unloaded.
#include "devices/base/forks.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace ebb::detail {
namespace {

constexpr int fork_under_way = -1;

constinit std::atomic<std::uint32_t> own_generation = 1;
/// How many ForkSafeMutexes are held or waited for. During a fork it is fork_under_way.
constinit std::atomic<int> fork_blockers = 0;
constinit std::atomic<int> waiting_forks = 0;

void pause_around_fork() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

void before_fork() {
  ++waiting_forks;
  for (int none = 0; !fork_blockers.compare_exchange_strong(none, fork_under_way); none = 0) {
    pause_around_fork();
  }
  --waiting_forks;
}

void after_fork_in_parent() { fork_blockers = 0; }

void after_fork_in_child() {
  ++own_generation;
  fork_blockers = 0;
  waiting_forks = 0;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

std::uint32_t process_generation() noexcept {
  return own_generation.load(std::memory_order_relaxed);
}

void ForkSafeMutex::lock() {
  // Let a waiting fork go first, but only once: a thread that holds up the fork may need this one.
  if (waiting_forks > 0) pause_around_fork();
  for (int count = fork_blockers;
       count == fork_under_way || !fork_blockers.compare_exchange_weak(count, count + 1);
       count = fork_blockers) {
    if (count == fork_under_way) pause_around_fork();
  }
  mutex_.lock();
}

void ForkSafeMutex::unlock() noexcept {
  mutex_.unlock();
  --fork_blockers;
}

}  // namespace ebb::detail
