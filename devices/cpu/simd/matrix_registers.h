// The eight registers of Intel's AMX, each of which holds a square of 16 × 16 words.
//
// g++ 12's intrinsics do not say which memory they touch, so the instructions are written out.
#pragma once

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

inline constexpr Index square_side = 16, square_words = square_side * square_side;

/// The registers may be used while one lives. No state outlasts it, so the host program, fibers and
/// signal handlers between kernels meet none.
class MatrixRegisters {
 public:
  MatrixRegisters() {
    alignas(64) static constexpr struct {
      std::uint8_t palette = 1, reserved[15] = {};
      std::uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      std::uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  ~MatrixRegisters() { asm volatile("tilerelease"); }
  MatrixRegisters(const MatrixRegisters&) = delete;
  MatrixRegisters& operator=(const MatrixRegisters&) = delete;
};

template <int to>
EBB_INLINE void clear_square() {
  asm volatile("tilezero %%tmm%c0" : : "i"(to));
}

/// Rows are `pitch` words apart. What is not used again soon should not displace what is, in L1.
template <int to, bool is_reused = true>
EBB_INLINE void load_square(const void* from, Index pitch) {
  if constexpr (is_reused) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(to) : "memory");
  } else {
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(to) : "memory");
  }
}

template <int from>
EBB_INLINE void store_square(void* to, Index pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(pitch), "i"(from) : "memory");
}

/// Adds the product of two squares, in which each word holds two terms in bf16, to one of floats.
template <int sums, int left, int right>
EBB_INLINE void add_pair_squares() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(left), "i"(right));
}

/// The same for four bytes, unsigned on the left and signed on the right, and sums in i32.
template <int sums, int left, int right>
EBB_INLINE void add_byte_squares() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(left), "i"(right));
}

}  // namespace ebb::detail::EBB_ISA
