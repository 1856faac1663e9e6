// Counting requests for heap memory, by standing between the process and glibc's malloc.
#include "heap_count.h"

#include <atomic>
#include <cerrno>

namespace {

// Outside a count, a request pays for one load, so timings are not disturbed.
std::atomic<bool> counting_requests = false;
std::atomic<std::size_t> heap_requests = 0;

void* noted(void* memory) {
  if (counting_requests.load(std::memory_order_relaxed)) ++heap_requests;
  return memory;
}

}  // namespace

// NOLINTBEGIN: these names and signatures are the C library's.
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t bytes) noexcept { return noted(__libc_malloc(bytes)); }
void* calloc(std::size_t count, std::size_t bytes) noexcept {
  return noted(__libc_calloc(count, bytes));
}
void* realloc(void* old, std::size_t bytes) noexcept { return noted(__libc_realloc(old, bytes)); }
void* aligned_alloc(std::size_t to, std::size_t bytes) noexcept {
  return noted(__libc_memalign(to, bytes));
}
int posix_memalign(void** memory, std::size_t to, std::size_t bytes) noexcept {
  *memory = noted(__libc_memalign(to, bytes));
  return *memory != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND

std::optional<std::size_t> bench::count_allocations(const std::function<void()>& work) {
  heap_requests = 0;
  counting_requests = true;
  work();
  counting_requests = false;
  return heap_requests.load();
}
