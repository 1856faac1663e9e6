// Fetching the data of the next stage of a kernel while the present one computes.
#pragma once

#include "devices/cpu/kernels/simd.h"

namespace ebb::detail::EBB_ISA {

/// Asks for a block of memory in instalments, since a long burst would stall like the loads do.
class Prefetch {
 public:
  Prefetch() = default;
  /// `rows` runs of `columns` elements, `pitch` apart, over `steps` calls of step().
  template <class T>
  Prefetch(const T* start, Index rows, Index columns, Index pitch, Index steps)
      : row_(reinterpret_cast<std::uintptr_t>(start)),
        rows_(columns > 0 ? rows : 0),
        row_bytes_(columns * sizeof(T)),
        pitch_bytes_(pitch * sizeof(T)),
        lines_(lesser(most_lines, divide_up(rows * divide_up(row_bytes_, line), steps))) {}

  EBB_INLINE void step() {
    for (Index budget = lines_; budget > 0 && rows_ > 0;) {
      const Index end = lesser(row_bytes_, done_ + budget * line);
      for (; done_ < end; done_ += line, --budget) {
        __builtin_prefetch(reinterpret_cast<const void*>(row_ + done_), 0, 2);
      }
      if (done_ < row_bytes_) return;
      row_ += pitch_bytes_;
      done_ = 0;
      --rows_;
    }
  }

 private:
  static constexpr Index line = 64, most_lines = 48;

  std::uintptr_t row_ = 0;
  Index rows_ = 0, row_bytes_ = 0, pitch_bytes_ = 0;
  Index lines_ = 0;  ///< for each step
  Index done_ = 0;   ///< bytes of the present row
};

}  // namespace ebb::detail::EBB_ISA
