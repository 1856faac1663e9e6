// Compiling generated kernels on background threads, into a bounded cache.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "devices/base/blocked_signals.h"
#include "devices/cuda/runtime/recent_cache.h"

namespace ebb::detail::gpu {

/// Whatever a compiler makes of a source.
struct Binary {
  virtual ~Binary() = default;
};

/// One source, shared by all the kernels that differ only in their sizes.
struct CompileJob {
  std::function<std::string()> write_source;
  bool urgent = false;  ///< goes to the front of the queue

  std::atomic<bool> has_run = false, submitted = false, done = false;
  std::atomic<int> requests = 0;  ///< counted only by a queue with no threads
  std::once_flag compiling;
  std::shared_ptr<Binary> binary;  ///< once `done`; null if compiling failed
};

/// Any thread may call it.
class CompileQueue {
 public:
  /// May throw, which counts as a failure.
  using Compile = std::function<std::shared_ptr<Binary>(const std::string& source)>;

  /// With no threads, the caller compiles a job that it has submitted this often.
  static constexpr int patience = 16;

  CompileQueue(Compile compile, unsigned threads, std::size_t capacity = 1024)
      : compile_(std::move(compile)), jobs_(capacity) {
    waiting_.reserve(max_waiting);
    const BlockedSignals blocked;
    while (workers_.size() < threads) {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    }
  }
  /// Waits for the jobs that are being compiled, and drops the rest.
  ~CompileQueue() {
    for (std::jthread& worker : workers_) worker.request_stop();
  }

  /// The job for `key`, or a new one whose source comes from `write_source`. It may forget an old
  /// job.
  template <class Write>
  std::shared_ptr<CompileJob> job_for(const std::string& key, Write&& write_source,
                                      bool urgent = false) {
    // Declared before the lock so that it dies after it, since unloading may wait for the GPU.
    std::optional<std::shared_ptr<CompileJob>> oldest;
    const std::lock_guard lock(mutex_);
    if (const std::shared_ptr<CompileJob>* known = jobs_.find(key)) return *known;
    auto job = std::make_shared<CompileJob>();
    job->write_source = std::forward<Write>(write_source);
    job->urgent = urgent;
    jobs_.insert(key, job);
    oldest = jobs_.evict();
    return job;
  }

  /// Does nothing if the job has been submitted or the queue is full. Allocates only to compile.
  void submit(const std::shared_ptr<CompileJob>& job) {
    if (workers_.empty()) {
      if (!job->submitted && ++job->requests >= patience) finish(*job);
      return;
    }
    const std::lock_guard lock(mutex_);
    if (job->submitted || waiting_.size() == max_waiting) return;
    waiting_.insert(job->urgent ? waiting_.begin() : waiting_.end(), job);
    job->submitted = true;
    wake_.notify_one();
  }

  /// Returns once the job is done, and compiles it unless another thread is at it.
  void finish(CompileJob& job) {
    job.submitted = true;
    std::call_once(job.compiling, [&] {
      try {
        job.binary = compile_(job.write_source());
      } catch (const std::exception&) {
        job.binary = nullptr;  // The slower form goes on serving.
      }
      job.done = true;
    });
  }

  /// Submits the job unless this is its first run, so that work done once is not compiled.
  void note_run(const std::shared_ptr<CompileJob>& job) {
    if (!job->submitted && job->has_run.exchange(true)) submit(job);
  }

 private:
  static constexpr std::size_t max_waiting = 256;

  void work(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, stop, [this] { return !waiting_.empty(); });
      if (stop.stop_requested()) return;
      const std::shared_ptr<CompileJob> job = waiting_.front().lock();
      waiting_.erase(waiting_.begin());
      lock.unlock();
      if (job) finish(*job);
    }
  }

  Compile compile_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  RecentCache<std::string, std::shared_ptr<CompileJob>> jobs_;
  std::vector<std::weak_ptr<CompileJob>> waiting_;
  std::vector<std::jthread> workers_;  ///< last, so that they end before the rest is destroyed
};

}  // namespace ebb::detail::gpu
