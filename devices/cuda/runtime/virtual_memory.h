// Address space on a GPU, with memory mapped into it as pools grow.
#pragma once

#include <map>
#include <mutex>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// The methods are Backend's. Only release() takes the stream's lock, so a pool can grow while
/// another thread computes.
class VirtualMemory {
 public:
  explicit VirtualMemory(Stream& stream);
  ~VirtualMemory();

  std::size_t page_size() const { return page_size_; }
  void* reserve(std::size_t bytes);
  bool commit(void* start, std::size_t bytes);
  void release(void* start, std::size_t bytes) noexcept;

 private:
  Stream& stream_;
  CUmemAllocationProp properties_{};
  std::size_t page_size_ = 0;
  std::mutex mutex_;
  std::map<CUdeviceptr, std::size_t> reservations_, mappings_;  ///< sizes by address
};

}  // namespace ebb::detail::gpu
