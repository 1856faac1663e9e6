// Turns a failure of operator new inside Ebb into an ebb::Error.
//
// The linker's --wrap sends the library's own calls here, and no others: the host program's stay as
// they are. What the C++ library and fmt allocate on Ebb's behalf is beyond the linker's reach, so
// the public functions that use those catch std::bad_alloc themselves.
#include <ebb/error.h>

#include <new>

namespace ebb::detail {

// Where the linker does not wrap, nothing calls this file, and the `__real_` names stay undefined.
[[gnu::weak]] void* real_new(std::size_t bytes) __asm__("__real__Znwm");
[[gnu::weak]] void* real_array_new(std::size_t bytes) __asm__("__real__Znam");
[[gnu::weak]] void* real_aligned_new(std::size_t bytes,
                                     std::align_val_t to) __asm__("__real__ZnwmSt11align_val_t");
[[gnu::visibility("hidden")]] void* wrapped_new(std::size_t bytes) __asm__("__wrap__Znwm");
[[gnu::visibility("hidden")]] void* wrapped_array_new(std::size_t bytes) __asm__("__wrap__Znam");
[[gnu::visibility("hidden")]] void* wrapped_aligned_new(
    std::size_t bytes, std::align_val_t to) __asm__("__wrap__ZnwmSt11align_val_t");

template <class... Rest>
static void* allocate_with(void* (*real)(std::size_t, Rest...), std::size_t bytes,
                           Rest... rest) try {
  return real(bytes, rest...);
} catch (const std::bad_alloc&) {
  std::array<char, 48> action{};
  std::snprintf(action.data(), action.size(), "allocating %zu bytes", bytes);
  throw OutOfMemory(action.data());
}

void* wrapped_new(std::size_t bytes) { return allocate_with(real_new, bytes); }
void* wrapped_array_new(std::size_t bytes) { return allocate_with(real_array_new, bytes); }
void* wrapped_aligned_new(std::size_t bytes, std::align_val_t to) {
  return allocate_with(real_aligned_new, bytes, to);
}

}  // namespace ebb::detail
