// Reads and writes the processor's floating-point control register.
#include "devices/cpu/float_mode.h"

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace ebb::detail {
namespace {

#if defined(__SSE2__)
constexpr std::uint64_t status_flags = 0x3F;
constexpr std::uint64_t compute_mode = 0x9FC0;  // flush to zero, all masks, denormals are zero
std::uint64_t read_mode() { return _mm_getcsr(); }
void write_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t status_flags = 0;
constexpr std::uint64_t compute_mode = 1 << 24;  // flush to zero
std::uint64_t read_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr std::uint64_t status_flags = 0;
constexpr std::uint64_t compute_mode = 0;
std::uint64_t read_mode() { return 0; }
void write_mode(std::uint64_t /*mode*/) {}
#endif

}  // namespace

std::uint64_t enter_compute_mode() noexcept {
  const std::uint64_t saved = read_mode();
  write_mode(compute_mode | (saved & status_flags));
  return saved;
}

void restore_float_mode(std::uint64_t saved) noexcept { write_mode(saved); }

}  // namespace ebb::detail
