// Fetching the data of the next stage of a kernel while the present one computes.
#pragma once

#include "devices/cpu/routines.h"
#include "devices/cpu/simd/simd.h"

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

/// Prefetches a list of stretches, a few cache lines in each round of a compute-bound loop.
class Trickle {
 public:
  Trickle() = default;
  /// Spreads them evenly over `rounds` calls of step(). The list ends with one of no bytes.
  Trickle(const Stretch* list, Index rounds) : next_(list) {
    Index lines = 0;
    for (; list != nullptr && list->bytes > 0; ++list) {
      lines += static_cast<Index>(list->rows * ((list->bytes + line - 1) / line));
    }
    lines_ = lesser(most_lines, divide_up(lines, rounds));
  }

  bool done() const { return lines_ == 0; }

  EBB_INLINE void step() {
    for (Index count = lines_; count > 0; --count, address_ += line) {
      if (address_ >= end_ && !start_row()) return;
      __builtin_prefetch(reinterpret_cast<const void*>(address_), 0, 2);
    }
  }

 private:
  static constexpr Index line = 64, most_lines = 16;

  EBB_INLINE bool start_row() {
    if (row_ == next_->rows) {
      ++next_;
      row_ = 0;
    }
    if (next_->bytes == 0) {
      lines_ = 0;
      return false;
    }
    address_ = reinterpret_cast<std::uintptr_t>(next_->start) + row_++ * next_->pitch;
    end_ = address_ + next_->bytes;
    return true;
  }

  const Stretch* next_ = nullptr;
  std::size_t row_ = 0;  ///< the next of that stretch
  std::uintptr_t address_ = 0, end_ = 0;
  Index lines_ = 0;  ///< for each step
};

/// For a row that will be needed a few rows from now.
template <class T>
EBB_INLINE void fetch_row(const T* row, Index size) {
  // The processor's own prefetcher takes over on a long one.
  const Index end = lesser(size, 1024 / sizeof(T));
  for (Index i = 0; i < end; i += 64 / sizeof(T)) __builtin_prefetch(row + i);
}

}  // namespace ebb::detail::EBB_ISA
