// Copying, transposing and filling two-dimensional blocks.
#pragma once

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

/// A matrix in memory. `T` is const for one that is only read.
template <class T>
struct View {
  T* data;
  Index row_stride, column_stride;

  T* at(Index row, Index column) const { return data + row * row_stride + column * column_stride; }
  View from(Index row, Index column) const { return {at(row, column), row_stride, column_stride}; }
  View transposed() const { return {data, column_stride, row_stride}; }
};

template <class T>
EBB_INLINE void fill(T* to, Index size, T value) {
  const Vector<T> values = broadcast(value);
  for_each_vector<T>(size, [=](Index i, auto count) { store(to + i, values, count); });
}

template <class T>
EBB_INLINE void copy_row(const T* from, T* to, Index size) {
  for_each_vector<T>(size,
                     [=](Index i, auto count) { store(to + i, load(from + i, count), count); });
}

template <class T>
EBB_INLINE void add_row(const T* from, T* to, Index size) {
  for_each_vector<T>(size, [=](Index i, auto count) {
    store(to + i, load(to + i, count) + load(from + i, count), count);
  });
}

/// Takes any strides, and is fast where each side has one of 1 (or the source has one of 0).
template <class T>
void copy_block(View<const T> from, View<T> to, Index rows, Index columns);

}  // namespace ebb::detail::EBB_ISA
