// The calling thread's floating-point control register. It decides what becomes of denormal
// numbers, which are many times slower to compute with.
#pragma once

#include <cstdint>

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace ebb::detail {

#if defined(__SSE2__)
inline constexpr std::uint64_t float_status_flags = 0x3F, flushes_denormals = 0x8040;
inline constexpr std::uint64_t compute_mode =
    0x9FC0;  // flush to zero, all masks, denormals are zero
inline std::uint64_t read_float_mode() { return _mm_getcsr(); }
inline void write_float_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
inline constexpr std::uint64_t float_status_flags = 0, flushes_denormals = 1 << 24;
inline constexpr std::uint64_t compute_mode = flushes_denormals;
inline std::uint64_t read_float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void write_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
inline constexpr std::uint64_t float_status_flags = 0, flushes_denormals = 0;
inline constexpr std::uint64_t compute_mode = 0;
inline std::uint64_t read_float_mode() { return 0; }
inline void write_float_mode(std::uint64_t /*mode*/) {}
#endif

/// Treats denormals as zero, rounds to nearest and masks traps. Returns the mode it replaced.
inline std::uint64_t enter_compute_mode() noexcept {
  const std::uint64_t saved = read_float_mode();
  write_float_mode(compute_mode | (saved & float_status_flags));
  return saved;
}

}  // namespace ebb::detail
