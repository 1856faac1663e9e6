// Uploads that do not wait for the GPU, staged in a ring of pinned memory.
#pragma once

#include <array>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// Use it under the stream's lock. It waits only when the GPU is a whole ring behind.
class UploadRing {
 public:
  explicit UploadRing(Stream& stream);
  void upload(void* to, const void* from, std::size_t bytes);

 private:
  static constexpr std::size_t segment_bytes = 2 << 20;

  Stream& stream_;
  Owned<std::byte*, cudaFreeHost> memory_;
  std::array<Event, 8> drained_;  ///< for each segment, follows the last copy out of it
  std::size_t segment_ = 0, used_ = 0;
};

}  // namespace ebb::detail::gpu
