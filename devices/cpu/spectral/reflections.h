// Householder's reflections I - scale v transpose(v), and the QR decomposition.
#pragma once

#include <limits>

#include "devices/cpu/spectral/columns.h"

namespace ebb::detail::EBB_ISA {

/// A product of reflections. The vector of number k is column k: zeros, a 1 in row k + `offset`,
/// and the rest. The columns start as the matrix that they reduce.
template <class T>
class Reflections {
 public:
  /// Any other matrix gets whole granules of columns, as a BandReducer needs.
  static bool is_tall(Index rows, Index columns) { return rows > 16 && 2 * rows > 3 * columns; }

  Reflections(Carver& memory, Index rows, Index count, Index offset = 0)
      : room_(is_tall(rows, count) ? count : round_up(count, granule<T>)),
        vectors_(memory.matrix<T>(rows, room_)),
        rows_(rows),
        count_(count - offset),
        offset_(offset),
        block_(lesser(count, count >= 256 ? 64 : 32)),
        scales_(memory.array<T>(count)),
        gram_(memory.matrix<T>(block_, block_)),
        triangle_(memory.matrix<T>(block_, block_)),
        mixed_(memory.matrix<T>(rows, block_)),
        shares_(memory.matrix<T>(block_, count)) {}

  /// With zeros beyond it, up to whole granules.
  void set_matrix(View<T> a) const {
    fill(vectors_.data, vectors_.column_stride * room_, T{});
    for (Index j = 0; j < count_ + offset_; ++j) copy_row<T>(a.at(0, j), vectors_.at(0, j), rows_);
  }

  View<T> vectors() const { return vectors_; }
  T scale(Index k) const { return scales_[k]; }

  /// Turns column k into the reflection that takes it, from row k + `offset` on, to one number.
  /// Gives that, with LAPACK's sign.
  T make(Index k) const {
    constexpr T least_exact = std::numeric_limits<T>::min() * 0x1p60;
    const Index top = k + offset_, rest = rows_ - top - 1;
    T* const x = vectors_.at(top, k);
    fill(vectors_.at(0, k), top, T{});
    T squares = dot(x + 1, x + 1, rest), unit = 1;
    if (squares < least_exact) {
      T largest = 0;
      for (Index i = 1; i <= rest; ++i) largest = std::fmax(largest, std::abs(x[i]));
      scales_[k] = 0;
      if (largest == 0) return std::exchange(x[0], 1);
      unit = std::fmax(largest, std::abs(x[0]));
      for (Index i = 0; i <= rest; ++i) x[i] /= unit;
      squares = dot(x + 1, x + 1, rest);
    }
    const T first = x[0], length = -std::copysign(std::sqrt(first * first + squares), first);
    set_multiple(1 / (first - length), x + 1, x + 1, rest);
    x[0] = 1;
    scales_[k] = (length - first) / length;
    return length * unit;
  }

  /// Makes all the reflections, and gives what they leave of the matrix: the triangle R.
  void factor(const Multiplier& products, View<T> r) const { factor(products, r, {0, count_}); }

  /// Multiplies c, which has as many columns as the matrix, by the product. If c starts as an
  /// identity, much of it can be left alone.
  void apply(const Multiplier& products, View<T> c, bool is_identity = false) const {
    for (Index first = (count_ - 1) / block_ * block_; count_ > 0 && first >= 0; first -= block_) {
      reflect(products, {first, lesser(first + block_, count_)}, c,
              {is_identity ? first : 0, count_ + offset_}, false);
    }
  }

 private:
  /// So few reflections are applied one by one.
  static constexpr Index few = 12;

  [[gnu::noinline]] void factor(const Multiplier& products, View<T> r, Span part) const {
    if (part.size() == 1) {
      const Index k = part.begin;
      copy_row<T>(vectors_.at(0, k), r.at(0, k), k);
      fill(r.at(k, k), count_ - k, T{});
      *r.at(k, k) = make(k);
      return;
    }
    const Index middle = part.begin + lesser(part.size() / 2, block_);
    factor(products, r, {part.begin, middle});
    reflect(products, {part.begin, middle}, vectors_, {middle, part.end}, true);
    factor(products, r, {middle, part.end});
  }

  /// Applies some reflections to some columns, from the last or else from the first. Many act as
  /// one I - V T transpose(V), with a triangular T, so that the work is in matrix products.
  [[gnu::noinline]] void reflect(const Multiplier& products, Span some, View<T> c, Span columns,
                                 bool from_first) const {
    const Index count = some.size();
    for (Index step = 0; count <= few && step < count; ++step) {
      const Index k = from_first ? some.begin + step : some.end - 1 - step, top = k + offset_;
      const T* const v = vectors_.at(top, k);
      for (Index j = columns.begin; j < columns.end && scales_[k] != 0; ++j) {
        T* const x = c.at(top, j);
        add_multiple(-scales_[k] * dot(v, x, rows_ - top), v, x, rows_ - top);
      }
    }
    if (count <= few) return;
    const Index top = some.begin + offset_, height = rows_ - top;
    const View<T> v = vectors_.from(top, some.begin), part = c.from(top, columns.begin);
    multiply(products, v.transposed(), v, gram_, count, count, height);
    // This is -T, since products can add but not subtract.
    for (Index j = 0; j < count; ++j) {
      const T scale = scales_[some.begin + j];
      T* const column = triangle_.at(0, j);
      fill(column, round_up(count, lanes<T>), T{});
      for (Index i = 0; i < j; ++i)
        add_multiple(-scale * *gram_.at(i, j), triangle_.at(0, i), column,
                     round_up(i + 1, lanes<T>));
      column[j] = -scale;
    }
    multiply(products, v, from_first ? triangle_.transposed() : triangle_, mixed_, height, count,
             count);
    multiply(products, v.transposed(), part, shares_, count, columns.size(), height);
    multiply(products, mixed_, shares_, part, height, columns.size(), count, true);
  }

  Index room_;  ///< of columns
  View<T> vectors_;
  Index rows_, count_, offset_, block_;
  T* scales_;
  View<T> gram_, triangle_, mixed_, shares_;
};

}  // namespace ebb::detail::EBB_ISA
