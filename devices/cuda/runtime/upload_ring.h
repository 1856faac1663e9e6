// Uploads that do not wait for the GPU, staged in a ring of pinned memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "devices/base/rounding.h"
#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// Use it under the stream's lock. It waits only when the GPU is a whole ring behind.
class UploadRing {
 public:
  explicit UploadRing(Stream& stream) : stream_(stream) {
    check(cudaMallocHost(OutPointer(memory_), drained_.size() * segment_bytes), "cudaMallocHost");
  }

  void upload(void* to, const void* from, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
      if (used_ == segment_bytes) {
        const std::size_t next = (segment_ + 1) % drained_.size();
        drained_[segment_].record(stream_.get());
        drained_[next].wait();
        segment_ = next;
        used_ = 0;
      }
      const std::size_t piece = std::min(bytes - done, segment_bytes - used_);
      void* staged = static_cast<std::byte*>(memory_.get()) + segment_ * segment_bytes + used_;
      std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
      check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, piece,
                            cudaMemcpyHostToDevice, stream_.get()),
            "cudaMemcpyAsync");
      used_ += round_up(piece, 256);
      done += piece;
    }
  }

 private:
  static constexpr std::size_t segment_bytes = 2 << 20;

  Stream& stream_;
  Owned<void*, cudaFreeHost> memory_;
  std::array<Event, 8> drained_;  ///< for each segment, follows the last copy out of it
  std::size_t segment_ = 0, used_ = 0;
};

}  // namespace ebb::detail::gpu
