// What the decompositions are made of: matrices that are stored by columns, and their products.
#pragma once

#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/row_reduction.h"
#include "devices/cpu/spectral_module.h"

namespace ebb::detail::EBB_ISA {

/// Whole vectors, and whole groups of four columns.
template <class T>
inline constexpr Index granule = greater(lanes<T>, 4);

/// Deals out a workspace. Without one, it only counts the bytes.
class Carver {
 public:
  explicit Carver(void* workspace) : start_(static_cast<std::byte*>(workspace)) {}
  std::size_t bytes() const { return bytes_; }

  template <class T>
  T* array(Index count) {
    const std::size_t offset = std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), 64));
    return start_ ? reinterpret_cast<T*>(start_ + offset) : nullptr;
  }
  /// With room for whole granules of rows.
  template <class T>
  View<T> matrix(Index rows, Index columns) {
    Index pitch = round_up(rows, granule<T>);
    // Columns that are a power of two apart would evict each other from the caches.
    if (pitch % 128 == 0) pitch += 16;
    return {array<T>(pitch * columns), 1, pitch};
  }

 private:
  std::byte* start_;
  std::size_t bytes_ = 0;
};

/// A long one is halved, which keeps it accurate.
template <class T>
T dot(const T* x, const T* y, Index size) {
  if (const Index half = round_up(size / 2, lanes<T>); size > 64 * lanes<T>)
    return dot(x, y, half) + dot(x + half, y + half, size - half);
  Vector<T> sums[2]{};
  for_each_vector<T>(size, [&](Index i, auto count) {
    sums[0] = multiply_add(load(x + i, count), load(y + i, count), sums[0]);
    std::swap(sums[0], sums[1]);
  });
  return fold(sums[0] + sums[1], Sum{});
}

/// y += factor x
template <class T>
void add_multiple(T factor, const T* x, T* y, Index size) {
  for_each_vector<T>(size, [=](Index i, auto count) {
    store(y + i, multiply_add(broadcast(factor), load(x + i, count), load(y + i, count)), count);
  });
}

/// y = factor x. They may be the same.
template <class T>
void set_multiple(T factor, const T* x, T* y, Index size) {
  for_each_vector<T>(
      size, [=](Index i, auto count) { store(y + i, factor * load(x + i, count), count); });
}

template <class T>
void set_identity(View<T> a, Index rows, Index columns) {
  for (Index j = 0; j < columns; ++j) {
    fill(a.at(0, j), rows, T{});
    *a.at(j, j) = 1;
  }
}

/// c[m, n] = a[m, k] b[k, n], or with `adds` that much more. Either factor may be transposed.
template <class T>
[[gnu::noinline]] void multiply(const Multiplier& products, View<T> a, View<T> b, View<T> c,
                                Index m, Index n, Index k, bool adds = false) {
  if (m * n * k > 256) {
    const auto turned = [](View<T> x) {
      return RaggedProduct::Matrix{0, 0, x.column_stride, x.row_stride};
    };
    return products.multiply({n, m, k, turned(b), turned(a), turned(c)}, b.data, a.data, c.data,
                             adds);
  }
  for (Index j = 0; j < n; ++j) {
    for (Index i = 0; i < m; ++i) {
      T sum = adds ? *c.at(i, j) : 0;
      for (Index term = 0; term < k; ++term) sum += *a.at(i, term) * *b.at(term, j);
      *c.at(i, j) = sum;
    }
  }
}

/// One pass over a block of whole granules of rows, and whole groups of four columns. With
/// `gives_y`, y += a factors. With `gives_dots`, dots += transpose(a) x. Vectors are indexed as `a`
/// is.
template <bool gives_y, bool gives_dots, class T>
void sweep_columns(View<T> a, Span rows, Span columns, const T* factors, T* y, const T* x,
                   T* dots) {
  for (Index j = columns.begin; j < columns.end; j += 4) {
    const T* const first = a.at(0, j);
    Vector<T> each[4]{}, sums[4]{};
    EBB_UNROLL for (int k = 0; k < (gives_y ? 4 : 0); ++k) each[k] = broadcast(factors[j + k]);
    for (Index i = rows.begin; i < rows.end; i += lanes<T>) {
      Vector<T> total = gives_y ? load(y + i) : Vector<T>{};
      const Vector<T> across = gives_dots ? load(x + i) : Vector<T>{};
      EBB_UNROLL for (int k = 0; k < 4; ++k) {
        const Vector<T> column = load(first + k * a.column_stride + i);
        if (gives_y) total = multiply_add(column, each[k], total);
        if (gives_dots) sums[k] = multiply_add(column, across, sums[k]);
      }
      if (gives_y) store(y + i, total);
    }
    EBB_UNROLL for (int k = 0; k < (gives_dots ? 4 : 0); ++k) dots[j + k] += fold(sums[k], Sum{});
  }
}

template <class T>
void add_columns(View<T> a, Span rows, Span columns, const T* factors, T* y) {
  sweep_columns<true, false, T>(a, rows, columns, factors, y, nullptr, nullptr);
}
template <class T>
void add_dots(View<T> a, Span rows, Span columns, const T* x, T* dots) {
  sweep_columns<false, true, T>(a, rows, columns, nullptr, nullptr, x, dots);
}

}  // namespace ebb::detail::EBB_ISA
