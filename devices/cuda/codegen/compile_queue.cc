// Compiling generated kernels on background threads, into a bounded cache.
#include "devices/cuda/codegen/compile_queue.h"

#include "devices/base/blocked_signals.h"

namespace ebb::detail::gpu {

CompileQueue::CompileQueue(Compile compile, unsigned threads, std::size_t capacity)
    : compile_(std::move(compile)), jobs_(capacity) {
  waiting_.reserve(max_waiting);
  const BlockedSignals blocked;
  try {
    while (workers_.size() < threads) workers_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

CompileQueue::~CompileQueue() { stop(); }

void CompileQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

std::shared_ptr<CompileJob> CompileQueue::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<CompileJob>* known = jobs_.find(key);
  return known != nullptr ? *known : nullptr;
}

std::shared_ptr<CompileJob> CompileQueue::remember(const std::string& key,
                                                   std::shared_ptr<CompileJob> job) {
  // It dies outside the lock, since that may wait for the device.
  std::optional<std::shared_ptr<CompileJob>> oldest;
  const std::lock_guard lock(mutex_);
  jobs_.insert(key, std::move(job));
  oldest = jobs_.evict();
  return *jobs_.find(key);
}

void CompileQueue::finish(CompileJob& job) {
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

void CompileQueue::submit(const std::shared_ptr<CompileJob>& job) {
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

void CompileQueue::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !waiting_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<CompileJob> job = waiting_.front().lock();
    waiting_.erase(waiting_.begin());
    lock.unlock();
    if (job) finish(*job);
  }
}

}  // namespace ebb::detail::gpu
