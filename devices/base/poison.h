// Tells AddressSanitizer which memory of a pool is not in use.
#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define EBB_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define EBB_ADDRESS_SANITIZER
#endif
#endif

#ifdef EBB_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace ebb::detail {

/// Under AddressSanitizer, makes any access to a range of host memory an error, or legal again.
inline void set_poisoned([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t bytes,
                         [[maybe_unused]] bool poisoned) noexcept {
#ifdef EBB_ADDRESS_SANITIZER
  (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(start, bytes);
#endif
}

}  // namespace ebb::detail
