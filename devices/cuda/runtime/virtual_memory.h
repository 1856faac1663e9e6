// Address space on a GPU, with memory mapped into it as pools grow.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// The methods are Backend's. Only release() takes the stream's lock, so a pool can grow while
/// another thread computes.
class VirtualMemory {
 public:
  explicit VirtualMemory(Stream& stream) : stream_(stream) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = stream.device();
    const ContextScope scope(stream.context());
    check(driver().granularity(&page_size_, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
          "cuMemGetAllocationGranularity");
  }

  ~VirtualMemory() {
    for (const auto& [start, bytes] : std::exchange(reservations_, {})) {
      release(reinterpret_cast<void*>(start), bytes);
    }
  }

  std::size_t page_size() const { return page_size_; }

  void* reserve(std::size_t bytes) {
    const ContextScope scope(stream_.context());
    auto entry = spare_entry();
    CUdeviceptr start = 0;
    if (driver().reserve_addresses(&start, bytes, page_size_, 0, 0) != CUDA_SUCCESS) return nullptr;
    const std::lock_guard lock(mutex_);
    entry.key() = start;
    entry.mapped() = bytes;
    reservations_.insert(std::move(entry));
    return reinterpret_cast<void*>(start);
  }

  bool commit(void* start, std::size_t bytes) {
    if (bytes == 0) return true;
    const ContextScope scope(stream_.context());
    const auto succeeded = [](CUresult status, const char* call) {
      if (status != CUDA_ERROR_OUT_OF_MEMORY) check(status, call);
      return status == CUDA_SUCCESS;
    };
    const auto address = reinterpret_cast<CUdeviceptr>(start);
    auto entry = spare_entry();
    CUmemGenericAllocationHandle memory = 0;
    if (!succeeded(driver().create_memory(&memory, bytes, &properties_, 0), "cuMemCreate")) {
      return false;
    }
    const CUresult mapped = driver().map(address, bytes, 0, memory, 0);
    driver().release_memory(memory);  // The mapping alone keeps it alive.
    if (!succeeded(mapped, "cuMemMap")) return false;

    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult opened = driver().set_access(address, bytes, &access, 1);
    if (opened != CUDA_SUCCESS) driver().unmap(address, bytes);
    if (!succeeded(opened, "cuMemSetAccess")) return false;
    const std::lock_guard lock(mutex_);
    entry.key() = address;
    entry.mapped() = bytes;
    mappings_.insert(std::move(entry));
    return true;
  }

  void release(void* start, std::size_t bytes) noexcept {
    const auto unmap_and_free = [&] {
      const auto address = reinterpret_cast<CUdeviceptr>(start);
      const std::lock_guard lock(mutex_);
      auto mapping = mappings_.lower_bound(address);
      while (mapping != mappings_.end() && mapping->first < address + bytes) {
        driver().unmap(mapping->first, mapping->second);
        mapping = mappings_.erase(mapping);
      }
      driver().free_addresses(address, bytes);
      reservations_.erase(address);
    };
    stream_.retire(std::cref(unmap_and_free));  // std::function allocates nothing for a reference.
  }

 private:
  using Ranges = std::map<CUdeviceptr, std::size_t>;  ///< sizes by address

  /// An entry is allocated before a call to the driver, so that noting its result cannot fail.
  static Ranges::node_type spare_entry() { return Ranges{{0, 0}}.extract(0); }

  Stream& stream_;
  CUmemAllocationProp properties_{};
  std::size_t page_size_ = 0;
  std::mutex mutex_;
  Ranges reservations_, mappings_;
};

}  // namespace ebb::detail::gpu
