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

  CompileQueue(Compile compile, unsigned threads, std::size_t capacity = 1024);
  /// Waits for the jobs in hand and drops the rest.
  ~CompileQueue();

  /// The job for `key`, or a new one that `write_source` serves. It may forget an old job.
  template <class Write>
  std::shared_ptr<CompileJob> job_for(const std::string& key, Write&& write_source,
                                      bool urgent = false) {
    if (std::shared_ptr<CompileJob> known = find(key)) return known;
    auto job = std::make_shared<CompileJob>();
    job->write_source = std::forward<Write>(write_source);
    job->urgent = urgent;
    return remember(key, std::move(job));
  }

  /// Does nothing if the job has been submitted or the queue is full. Allocates only to compile.
  void submit(const std::shared_ptr<CompileJob>& job);
  /// Returns once the job is done, and compiles it unless another thread is at it.
  void finish(CompileJob& job);
  /// Submits the job unless this is its first run, so that work done once is not compiled.
  void note_run(const std::shared_ptr<CompileJob>& job) {
    if (!job->submitted && job->has_run.exchange(true)) submit(job);
  }

 private:
  static constexpr std::size_t max_waiting = 256;

  std::shared_ptr<CompileJob> find(const std::string& key);
  std::shared_ptr<CompileJob> remember(const std::string& key, std::shared_ptr<CompileJob> job);
  void work();
  void stop();

  Compile compile_;
  std::mutex mutex_;
  std::condition_variable wake_;
  RecentCache<std::string, std::shared_ptr<CompileJob>> jobs_;
  std::vector<std::weak_ptr<CompileJob>> waiting_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace ebb::detail::gpu
