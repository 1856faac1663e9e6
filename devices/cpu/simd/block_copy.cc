// Copies a block by rows, or by squares transposed in registers.
#include "devices/cpu/simd/block_copy.h"

#include "devices/cpu/simd/transpose.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Fills up to lanes × lanes elements of `to` from the columns that lie along `from`'s lines.
template <class T, class Count>
EBB_INLINE void transpose_square(const T* from, Index from_pitch, T* to, Index to_pitch, Count rows,
                                 Count columns) {
  Vector<T> square[lanes<T>];
  EBB_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    square[i] = i < columns ? load(from + i * from_pitch, rows) : Vector<T>{};
  }
  transpose<T>(square);
  EBB_UNROLL for (int i = 0; i < lanes<T>; ++i) {
    if (i < rows) store(to + i * to_pitch, square[i], columns);
  }
}

template <class T>
void transpose_block(View<const T> from, View<T> to, Index rows, Index columns) {
  constexpr std::integral_constant<Index, lanes<T>> whole;
  for (Index column = 0; column < columns; column += whole) {
    for (Index row = 0; row < rows; row += whole) {
      const T* source = from.data + row + column * from.column_stride;
      T* target = to.data + row * to.row_stride + column;
      if (row + whole <= rows && column + whole <= columns) {
        transpose_square(source, from.column_stride, target, to.row_stride, whole, whole);
      } else {
        transpose_square(source, from.column_stride, target, to.row_stride, rows - row,
                         columns - column);
      }
    }
  }
}

#if defined(__AVX512F__)
/// Repeats each of `count` neighbours `times` times, which is less than two vectors.
template <class T>
void spread(const T* from, T* to, Index count, Index times) {
  using Lanes = Vector<std::int32_t>;
  const Lanes lane = generate<std::int32_t>([](int i) { return i; });
  const auto inverse = static_cast<std::int32_t>(divide_up(1 << 16, times));
  const Index passed = lanes<T> / times, extra = lanes<T> % times;
  Index first = 0, phase = 0;
  for_each_vector<T>(count * times, [&](Index i, auto size) {
    const auto sources =
        Vector<long long>((lane + static_cast<std::int32_t>(phase)) * inverse >> 16);
    store(to + i, _mm512_permutexvar_ps(sources, load(from + first, count - first)), size);
    const bool carries = (phase += extra) >= times;
    first += passed + (carries ? 1 : 0);
    phase -= carries ? times : 0;
  });
}
#endif

}  // namespace

template <class T>
void copy_block(View<const T> from, View<T> to, Index rows, Index columns) {
  if (to.column_stride != 1 && to.row_stride == 1) {
    return copy_block(from.transposed(), to.transposed(), columns, rows);
  }
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    if (from.column_stride == 0 && from.row_stride == 1 && to.column_stride == 1 &&
        to.row_stride == columns && columns < 2 * lanes<T> && rows > 4) {
      return spread(from.data, to.data, rows, columns);
    }
  }
#endif
  const bool dense_rows = to.column_stride == 1;
  if (dense_rows && from.column_stride == 1) {
    for (Index row = 0; row < rows; ++row) copy_row(from.at(row, 0), to.at(row, 0), columns);
  } else if (dense_rows && from.column_stride == 0) {
    for (Index row = 0; row < rows; ++row) fill(to.at(row, 0), columns, *from.at(row, 0));
  } else if (dense_rows && from.row_stride == 1 && 4 * lesser(rows, columns) > lanes<T>) {
    transpose_block(from, to, rows, columns);
  } else {
    if (rows > columns) {
      from = from.transposed();
      to = to.transposed();
      std::swap(rows, columns);
    }
    for (Index row = 0; row < rows; ++row) {
      const T* source = from.at(row, 0);
      T* target = to.at(row, 0);

#pragma GCC unroll 4
      for (Index column = 0; column < columns; ++column) {
        target[column * to.column_stride] = source[column * from.column_stride];
      }
    }
  }
}

template void copy_block(View<const float>, View<float>, Index, Index);
template void copy_block(View<const double>, View<double>, Index, Index);
template void copy_block(View<const Index>, View<Index>, Index, Index);

}  // namespace ebb::detail::EBB_ISA
