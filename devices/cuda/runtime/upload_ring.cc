// Uploads that do not wait for the GPU, staged in a ring of pinned memory.
#include "devices/cuda/runtime/upload_ring.h"

#include <algorithm>
#include <cstring>

#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {

UploadRing::UploadRing(Stream& stream) : stream_(stream) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, drained_.size() * segment_bytes), "cudaMallocHost");
  memory_.reset(static_cast<std::byte*>(memory));
  for (Event& event : drained_) event = make_event(cudaEventDisableTiming);
}

void UploadRing::upload(void* to, const void* from, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    if (used_ == segment_bytes) {
      const std::size_t next = (segment_ + 1) % drained_.size();
      check(cudaEventRecord(drained_[segment_].get(), stream_.get()), "cudaEventRecord");
      check(cudaEventSynchronize(drained_[next].get()), "cudaEventSynchronize");
      segment_ = next;
      used_ = 0;
    }
    const std::size_t piece = std::min(bytes - done, segment_bytes - used_);
    std::byte* staged = memory_.get() + segment_ * segment_bytes + used_;
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, piece, cudaMemcpyHostToDevice,
                          stream_.get()),
          "cudaMemcpyAsync");
    used_ += round_up(piece, 256);
    done += piece;
  }
}

}  // namespace ebb::detail::gpu
