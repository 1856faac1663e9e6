// A back end's one queue of work on its GPU, and the lock that guards it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "devices/cuda/runtime/driver.h"
#include "devices/primitives/backend.h"

namespace ebb::detail::gpu {

/// A point in a stream's work, to wait for or to measure time from.
class Event {
 public:
  explicit Event(unsigned flags = cudaEventDisableTiming) {
    check(cudaEventCreateWithFlags(OutPointer(event_), flags), "cudaEventCreateWithFlags");
  }
  void record(cudaStream_t stream) {
    check(cudaEventRecord(event_.get(), stream), "cudaEventRecord");
  }
  void hold(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_.get()), "cudaStreamWaitEvent");
  }
  void wait() const { check(cudaEventSynchronize(event_.get()), "cudaEventSynchronize"); }
  /// Waits for this event. Both must have been made with cudaEventDefault.
  double seconds_since(const Event& start) const {
    wait();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.event_.get(), event_.get()),
          "cudaEventElapsedTime");
    return 1e-3 * milliseconds;
  }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class Stream {
 public:
  /// Sole use of the stream, with its GPU current. Locks may nest.
  class Lock {
   public:
    explicit Lock(Stream& stream) : stream_(stream), saved_(stream.enter()) {}
    ~Lock() { stream_.leave(saved_); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

   private:
    Stream& stream_;
    CUcontext saved_;
  };

  /// Work goes to the host program's stream, if there is one.
  Stream(int device, cudaStream_t host_stream);
  ~Stream();

  int device() const { return device_; }
  CUcontext context() const { return context_; }
  int processors() const { return processors_; }
  /// 90 for compute capability 9.0.
  int architecture() const { return architecture_; }
  /// The most shared memory that a block can have.
  int shared_bytes() const { return shared_bytes_; }
  /// Whether a kernel's blocks can be made to run all at once.
  bool cooperative() const { return cooperative_; }

  /// What a Lock does. enter() throws while the host program is capturing its stream.
  CUcontext enter();
  void leave(CUcontext saved) noexcept;

  /// Waits for the queued work and then calls `dispose`, under a Lock. For destructors, so it
  /// swallows errors: they come from a broken GPU, which every later call reports.
  void retire(const std::function<void()>& dispose) noexcept;

  std::unique_ptr<Fence> make_fence();
  /// As Backend::spoil.
  void spoil(const std::string& reason) {
    if (is_being_spoilt_.exchange(true)) return;
    why_spoilt_ = reason;
    is_spoilt_ = true;
  }

  // The rest need a Lock.
  /// A capture is always of our own stream, so that it never takes in the host program's work.
  cudaStream_t get() const {
    return host_stream_ != nullptr && !capturing_ ? host_stream_ : stream_.get();
  }
  bool capturing() const { return capturing_; }
  /// Whether a kernel that begins with await_earlier_kernels() should start before they end.
  bool launches_early() const { return capturing_ && architecture_ >= 90; }
  void synchronize() const;
  /// As Backend::capture. What `work` throws is passed on.
  std::unique_ptr<Replay> capture(const std::function<void()>& work);
  /// As Backend::record_after.
  void record_after(std::span<const std::size_t> parts);

 private:
  bool host_is_capturing() const;

  int device_;
  cudaStream_t host_stream_;
  CUcontext context_ = nullptr;
  int processors_ = 0, architecture_ = 0, shared_bytes_ = 0;
  bool cooperative_ = false;
  std::recursive_mutex mutex_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  bool capturing_ = false;
  std::atomic<bool> is_being_spoilt_ = false, is_spoilt_ = false;
  std::string why_spoilt_;
  std::vector<std::vector<cudaGraphNode_t>> part_ends_;  ///< the last nodes of each recorded part
};

}  // namespace ebb::detail::gpu
