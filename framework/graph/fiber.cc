// Fibers on the C library's contexts.
#include "framework/graph/fiber.h"

#include <cxxabi.h>
#include <ebb/error.h>

#include <cstring>

#include "devices/base/host_memory.h"
#include "devices/base/poison.h"

// Null unless the program has that sanitizer, which it may though Ebb was built without.
// NOLINTBEGIN(*-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-*)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* stack,
                                                  std::size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** stack,
                                                   std::size_t* bytes);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND(*-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-*)

namespace ebb::detail {
namespace {

/// Below the stack, so that an overflow is a fault.
constexpr std::size_t guard_bytes = 1 << 16;

}  // namespace

Fiber::Fiber(void (*body)(void*), void* argument)
    : body_(body),
      argument_(argument),
      memory_(mmap(nullptr, guard_bytes + stack_bytes, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)) {
  if (memory_ == MAP_FAILED) throw OutOfMemory("for_each_sample");
  void* const stack = static_cast<std::byte*>(memory_) + guard_bytes;
  if (!commit_host_memory(stack, stack_bytes)) {
    release_host_memory(memory_, guard_bytes + stack_bytes);
    throw OutOfMemory("for_each_sample");
  }
  madvise(stack, stack_bytes, MADV_NOHUGEPAGE);
  own_.stack = stack;
  own_.bytes = stack_bytes;
  if (__tsan_create_fiber) own_.fiber = __tsan_create_fiber(0);
  getcontext(&own_.context);
  own_.context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = stack_bytes};
  // The arguments must be ints.
  const auto self = reinterpret_cast<std::uintptr_t>(this);
  makecontext(&own_.context, reinterpret_cast<void (*)()>(start), 2, unsigned(self >> 32),
              unsigned(self));
  // AddressSanitizer would clear its marks on the whole stack at each switch.
  own_.context.uc_stack = {};
}

Fiber::~Fiber() {
  if (__tsan_destroy_fiber) __tsan_destroy_fiber(own_.fiber);
  set_poisoned(own_.stack, stack_bytes, false);
  release_host_memory(memory_, guard_bytes + stack_bytes);
}

void Fiber::start(unsigned high, unsigned low) {
  auto* self =
      reinterpret_cast<Fiber*>(std::uintptr_t{high} << 32 | low);  // NOLINT(*-no-int-to-ptr)
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &self->caller_.stack, &self->caller_.bytes);
  for (;; self->yield()) self->body_(self->argument_);
}

void Fiber::switch_sides(Side& from, Side& to) {
  void* const exceptions = abi::__cxa_get_globals();
  std::memcpy(&from.exceptions, exceptions, sizeof(Exceptions));
  std::memcpy(exceptions, &to.exceptions, sizeof(Exceptions));
  void* saved = nullptr;
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&saved, to.stack, to.bytes);
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to.fiber, 0);
  swapcontext(&from.context, &to.context);
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(saved, &to.stack, &to.bytes);
}

void Fiber::resume() {
  if (__tsan_get_current_fiber) caller_.fiber = __tsan_get_current_fiber();
  switch_sides(caller_, own_);
}

void Fiber::yield() { switch_sides(own_, caller_); }

}  // namespace ebb::detail
