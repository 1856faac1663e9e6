// For builds in which a sanitizer owns malloc, or the C library is not glibc.
#include "heap_count.h"

std::optional<std::size_t> bench::count_allocations(const std::function<void()>& /*work*/) {
  return std::nullopt;
}
