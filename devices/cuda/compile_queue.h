// Compiling fused programs on a background thread, into a bounded cache.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "devices/cuda/kernel_source.h"
#include "devices/cuda/recent_cache.h"

namespace ebb::detail::gpu {

/// Whatever a compiler makes of a source.
struct Binary {
  virtual ~Binary() = default;
};

/// The wish for one form of a program.
struct CompileJob {
  std::shared_ptr<const Elementwise> program;
  bool aligned = true;
  /// Whether to compile it even if its owner has let go, for the sake of later programs.
  bool lasting = false;

  /// Once `done`, the two below belong to the owner.
  std::atomic<bool> done = false;
  KernelSource source;
  std::shared_ptr<Binary> binary;  ///< null if compiling failed
};

/// Any thread may call it. The cache lets go of binaries in trim(), never on the background thread.
class CompileQueue {
 public:
  /// May throw, which counts as a failure.
  using Compile = std::function<std::shared_ptr<Binary>(const std::string& source)>;

  explicit CompileQueue(Compile compile, std::size_t capacity = 1024);
  /// Waits for the job in hand and drops the rest.
  ~CompileQueue();

  /// Finishes a job that has not been submitted, if its source has been compiled before.
  bool recall(CompileJob& job);
  /// Does not allocate. False if the queue is full.
  bool submit(const std::shared_ptr<CompileJob>& job);
  /// Brings the cache within its capacity.
  void trim();

 private:
  static constexpr std::size_t max_waiting = 256;

  void work();
  void finish(CompileJob& job);

  Compile compile_;
  std::mutex mutex_;
  std::condition_variable wake_;
  RecentCache<std::string, std::shared_ptr<Binary>> binaries_;
  std::vector<std::shared_ptr<CompileJob>> waiting_;
  bool stopping_ = false;
  std::thread worker_;
};

}  // namespace ebb::detail::gpu
