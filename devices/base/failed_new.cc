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

namespace {

[[noreturn, gnu::cold]] void refuse_new(std::size_t bytes) {
  std::array<char, 48> action{};
  std::snprintf(action.data(), action.size(), "allocating %zu bytes", bytes);
  throw OutOfMemory(action.data());
}

}  // namespace

void* wrapped_new(std::size_t bytes) try { return real_new(bytes); } catch (const std::bad_alloc&) {
  refuse_new(bytes);
}

void* wrapped_array_new(std::size_t bytes) try {
  return real_array_new(bytes);
} catch (const std::bad_alloc&) {
  refuse_new(bytes);
}

void* wrapped_aligned_new(std::size_t bytes, std::align_val_t to) try {
  return real_aligned_new(bytes, to);
} catch (const std::bad_alloc&) {
  refuse_new(bytes);
}

}  // namespace ebb::detail
