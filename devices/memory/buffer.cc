// The part of Buffer that does not depend on the element type.
#include <ebb/buffer.h>

#include "devices/base/fail.h"
#include "devices/memory/device_state.h"

namespace ebb {

void* PoolAllocator::allocate(std::size_t bytes) const {
  return detail::state_of(device_).pool(pool_).blocks().allocate(bytes);
}

void PoolAllocator::deallocate(void* data, std::size_t bytes) const noexcept {
  detail::state_of(device_).pool(pool_).blocks().free(static_cast<std::byte*>(data), bytes);
}

namespace detail {

std::size_t array_bytes(std::size_t count, std::size_t element_bytes) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, element_bytes, &bytes)) {
    fail("Buffer: {} elements of {} bytes are more than memory can hold", count, element_bytes);
  }
  return bytes;
}

void* check_allocation(const Device& device, void* data, std::size_t bytes) {
  if (data == nullptr) {
    fail("Buffer: the allocator gave null for {} on {}", format_bytes(bytes), device.name());
  }
  return data;
}

void upload_bytes(const Device& device, void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) state_of(device).backend().upload(to, from, bytes);
}

void download_bytes(const Device& device, void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) state_of(device).backend().download(to, from, bytes);
}

void copy_bytes(const Device& target, void* to, const Device& source, const void* from,
                std::size_t bytes) {
  transfer(state_of(target), to, state_of(source), from, bytes);
}

void zero_bytes(const Device& device, void* to, std::size_t bytes) {
  if (bytes > 0) state_of(device).backend().zero(to, bytes);
}

}  // namespace detail
}  // namespace ebb
