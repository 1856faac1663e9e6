// Fetching the data of the next stage of a kernel while the present one computes.
#pragma once

#include "devices/cpu/kernels/simd.h"
#include "devices/cpu/routines.h"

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
      const Index end = lesser(row_bytes_, taken_ + budget * line);
      for (; taken_ < end; taken_ += line, --budget) {
        __builtin_prefetch(reinterpret_cast<const void*>(row_ + taken_), 0, 2);
      }
      if (taken_ < row_bytes_) return;
      row_ += pitch_bytes_;
      taken_ = 0;
      --rows_;
    }
  }

 private:
  static constexpr Index line = 64, most_lines = 48;

  std::uintptr_t row_ = 0;
  Index rows_ = 0, row_bytes_ = 0, pitch_bytes_ = 0;
  Index lines_ = 0;  ///< for each step
  Index taken_ = 0;  ///< bytes of the present row
};

/// Hands out a list of stretches to loops that ask for one address in each of their rounds, which
/// is slow enough never to stall them.
class Trickle {
 public:
  struct Run {
    std::uintptr_t address, step;
  };

  Trickle() = default;
  explicit Trickle(const Stretch* stretches) : next_(stretches) {}

  bool done() const { return next_ == nullptr || next_->bytes == 0; }

  /// When nothing is left, the run stays on `cached`.
  EBB_INLINE Run take(std::size_t rounds, const void* cached) {
    if (done()) {
      return {reinterpret_cast<std::uintptr_t>(cached), 0};
    }
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(next_->start) + taken_;
    const std::size_t rest = next_->bytes - taken_;
    if (rest > rounds * 64) {
      taken_ += rounds * 64;
      return {address, 64};
    }
    ++next_;
    taken_ = 0;
    return {address, rest / rounds};
  }

 private:
  const Stretch* next_ = nullptr;
  std::size_t taken_ = 0;
};

/// For a row that will be needed a few rows from now.
template <class T>
EBB_INLINE void fetch_row(const T* row, Index size) {
  // The processor's own prefetcher takes over on a long one.
  const Index end = lesser(size, 1024 / sizeof(T));
  for (Index i = 0; i < end; i += 64 / sizeof(T)) __builtin_prefetch(row + i);
}

}  // namespace ebb::detail::EBB_ISA
