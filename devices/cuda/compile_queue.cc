// Compiling fused programs on a background thread, into a bounded cache.
#include "devices/cuda/compile_queue.h"

namespace ebb::detail::gpu {

CompileQueue::CompileQueue(Compile compile, std::size_t capacity)
    : compile_(std::move(compile)), binaries_(capacity) {
  waiting_.reserve(max_waiting);
  worker_ = std::thread([this] { work(); });
}

CompileQueue::~CompileQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  worker_.join();
}

bool CompileQueue::recall(CompileJob& job) {
  if (job.source.text.empty()) job.source = generate_source(*job.program, job.aligned);
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Binary>* known = binaries_.find(job.source.text);
  if (known == nullptr) return false;
  job.binary = *known;
  job.done = true;
  return true;
}

bool CompileQueue::submit(const std::shared_ptr<CompileJob>& job) {
  const std::lock_guard lock(mutex_);
  if (waiting_.size() == max_waiting) return false;
  waiting_.push_back(job);
  wake_.notify_one();
  return true;
}

void CompileQueue::trim() {
  const auto evict = [this] {
    const std::lock_guard lock(mutex_);
    return binaries_.evict();
  };
  // Each binary dies outside the lock, since that may wait for the device.
  while (evict()) continue;
}

void CompileQueue::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<CompileJob> job = std::move(waiting_.front());
    waiting_.erase(waiting_.begin());
    lock.unlock();
    if (job->lasting || job.use_count() > 1) finish(*job);
  }
}

void CompileQueue::finish(CompileJob& job) {
  try {
    if (recall(job)) return;
    job.binary = compile_(job.source.text);
  } catch (const std::exception&) {
    job.binary = nullptr;  // The interpreter goes on serving this program.
  }
  const std::lock_guard lock(mutex_);
  binaries_.insert(job.source.text, job.binary);
  job.done = true;
}

}  // namespace ebb::detail::gpu
