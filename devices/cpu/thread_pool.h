// The threads that share a kernel's work.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "devices/base/forks.h"

namespace ebb::detail {

/// Work is counted in simple passes over one element. A multiply-add in a register tile is cheaper.
inline constexpr double multiply_add_cost = 1.0 / 8;
inline constexpr double least_thread_work = 1 << 16;  ///< some ten microseconds

/// How many of `threads` are worth using for `work` that comes in `pieces` indivisible pieces.
int count_parts(int threads, std::int64_t pieces, double work);

/// Workers start with the first job that has several parts, and sleep when idle. A forked child
/// starts its own.
class ThreadPool {
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }
  /// From here on, callers in this process do every part themselves.
  void work_alone() { busy_in_ = process_generation(); }

  /// Calls work(part), which must not throw, for each part in [0, parts), and waits for them all.
  /// Any thread may call it; while the pool has another job, the caller does every part itself.
  template <class Work>
  void run(int parts, const Work& work) {
    const Task task = [](const void* erased, int part) {
      (*static_cast<const Work*>(erased))(part);
    };
    run_job({task, &work, parts});
  }

 private:
  using Task = void (*)(const void* work, int part);
  struct Job {
    Task task = nullptr;
    const void* work = nullptr;
    int parts = 0;
  };

  /// One thread's share of a job: seat i has parts i, i + threads, and so on.
  struct alignas(64) Seat {
    std::atomic<bool> offered = false;
  };

  void run_job(const Job& job);
  void start_workers();
  void forget_parents_workers();
  void serve(int seat);
  void take_parts(int seat);

  int threads_;
  /// The process_generation() of the caller whose job is running, or 0. A flag would not do, since
  /// a forked child must find the pool free. Only that caller writes the next four members.
  std::atomic<std::uint32_t> busy_in_ = 0;
  Origin origin_;
  bool started_ = false;
  std::vector<std::thread> workers_;

  Job job_;
  std::vector<Seat> seats_;          ///< one for each thread, the caller's first
  std::atomic<int> unfinished_ = 0;  ///< seats
  std::atomic<bool> stopping_ = false;

  std::mutex sleep_;
  std::condition_variable job_posted_, job_finished_;
};

/// Calls body(item, part) for each item in [0, count). `part` is less than the pool's threads, and
/// no two calls at once have the same.
template <class Body>
void for_each_item(ThreadPool& pool, std::int64_t count, double work_of_each, const Body& body) {
  const int parts = count_parts(pool.threads(), count, static_cast<double>(count) * work_of_each);
  pool.run(parts, [&](int part) {
    for (std::int64_t item = count * part / parts; item < count * (part + 1) / parts; ++item) {
      body(item, part);
    }
  });
}

}  // namespace ebb::detail
