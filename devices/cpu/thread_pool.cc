// Each thread gets the same part of every job, whose data is likely to be in its cache. The caller
// then takes any part that is still waiting, so a worker that is slow to wake delays nothing.
#include "devices/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>

#include "devices/base/blocked_signals.h"
#include "devices/cpu/float_mode.h"

namespace ebb::detail {
namespace {

/// Long enough to bridge the serial work between two kernels of one step.
constexpr std::chrono::microseconds spin_time{200};

/// An idle worker yields its core to whoever wants it. A caller does not, since on a busy machine
/// it would lose a whole time slice.
template <class Condition>
void spin_then_sleep(std::mutex& mutex, std::condition_variable& signal, bool yields,
                     const Condition& ready) {
  if (ready()) return;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (std::chrono::steady_clock::now() < deadline) {
    if (ready()) return;
    if (yields) std::this_thread::yield();
  }
  std::unique_lock lock(mutex);
  signal.wait(lock, ready);
}

/// Passing through the mutex keeps the signal from falling between a sleeper's test and its sleep.
void wake(std::mutex& mutex, std::condition_variable& signal) {
  { const std::lock_guard lock(mutex); }
  signal.notify_all();
}

}  // namespace

int count_parts(int threads, std::int64_t pieces, double work) {
  if (work < threads * least_thread_work) threads = static_cast<int>(work / least_thread_work);
  return static_cast<int>(std::clamp<std::int64_t>(pieces, 1, std::max(threads, 1)));
}

ThreadPool::ThreadPool(int threads) : threads_(std::max(threads, 1)), seats_(threads_) {}

ThreadPool::~ThreadPool() {
  if (origin_.is_inherited()) forget_parents_workers();
  stopping_ = true;
  wake(sleep_, job_posted_);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(const Job& job) {
  const std::uint32_t process = process_generation();
  if (job.parts <= 1 || threads_ == 1 || busy_in_.exchange(process) == process) {
    for (int part = 0; part < job.parts; ++part) job.task(job.work, part);
    return;
  }
  if (origin_.is_inherited()) forget_parents_workers();
  if (!started_) start_workers();
  job_ = job;
  const int seats = std::min(job.parts, threads_);
  unfinished_ = seats;
  for (int seat = 0; seat < seats; ++seat) seats_[seat].offered = true;
  wake(sleep_, job_posted_);
  for (int seat = 0; seat < seats; ++seat) take_parts(seat);
  spin_then_sleep(sleep_, job_finished_, /*yields=*/false, [this] { return unfinished_ == 0; });
  busy_in_ = 0;
}

void ThreadPool::start_workers() {
  started_ = true;
  const BlockedSignals blocked;
  try {
    for (int i = 1; i < threads_; ++i) workers_.emplace_back([this, i] { serve(i); });
  } catch (const std::exception&) {
    // The caller takes the parts of those that did not start, with the same results.
    return;
  }
}

void ThreadPool::forget_parents_workers() {
  abandon(origin_, workers_, sleep_, job_posted_, job_finished_);
  for (Seat& seat : seats_) seat.offered = false;
  started_ = false;
}

void ThreadPool::serve(int seat) {
  enter_compute_mode();
  while (!stopping_) {
    take_parts(seat);
    spin_then_sleep(sleep_, job_posted_, /*yields=*/true,
                    [&] { return seats_[seat].offered || stopping_; });
  }
}

void ThreadPool::take_parts(int seat) {
  if (!seats_[seat].offered.exchange(false)) return;
  // The job cannot be replaced while a seat is unfinished.
  for (int part = seat; part < job_.parts; part += threads_) job_.task(job_.work, part);
  if (--unfinished_ == 0) wake(sleep_, job_finished_);
}

}  // namespace ebb::detail
