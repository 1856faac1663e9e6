// Combining the elements of a contiguous row, pairwise so that long sums stay accurate.
#pragma once

#include <limits>

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

struct Sum {
  static constexpr double identity = 0;
  template <class V>
  V operator()(V a, V b) const {
    return a + b;
  }
};
struct Maximum {
  static constexpr double identity = -std::numeric_limits<double>::infinity();
  template <class V>
  V operator()(V a, V b) const {
    return maximum(a, b);
  }
};
struct Minimum {
  static constexpr double identity = std::numeric_limits<double>::infinity();
  template <class V>
  V operator()(V a, V b) const {
    return minimum(a, b);
  }
};

/// Leaves one partial result in each lane.
template <class Combine, class T>
Vector<T> reduce_to_lanes(const T* row, Index length) {
  constexpr Combine combine;
  constexpr Index ways = 4, stride = ways * lanes<T>;
  if (length > 16 * stride) {
    const Index half = round_up(length / 2, stride);
    const Vector<T> front = reduce_to_lanes<Combine>(row, half);
    return combine(front, reduce_to_lanes<Combine>(row + half, length - half));
  }
  const Vector<T> identity = broadcast(static_cast<T>(Combine::identity));
  Vector<T> partial[ways] = {identity, identity, identity, identity};
  Index i = 0;
  for (; i + stride <= length; i += stride) {
    EBB_UNROLL for (int way = 0; way < ways; ++way) {
      partial[way] = combine(partial[way], load(row + i + way * lanes<T>));
    }
  }
  for (; i + lanes<T> <= length; i += lanes<T>) partial[0] = combine(partial[0], load(row + i));
  if (i < length) {
    const Vector<T> rest = load(row + i, length - i);
    partial[1] = combine(partial[1], first_lanes<T>(length - i) ? rest : identity);
  }
  return combine(combine(partial[0], partial[1]), combine(partial[2], partial[3]));
}

template <class Combine, class T>
T reduce_row(const T* row, Index length) {
  return fold(reduce_to_lanes<Combine>(row, length), Combine{});
}

/// Lane i has what reduce_row() gives for row i, of at most a vector. They share their shuffles.
template <class Combine, class T, int run = 1>
EBB_INLINE Vector<T> reduce_short_rows(const T* rows, Index length) {
  if constexpr (run == lanes<T>) {
    const Vector<T> identity = broadcast(static_cast<T>(Combine::identity));
    return first_lanes<T>(length) ? Combine{}(identity, load(rows)) : identity;
  } else {
    const Vector<T> a = reduce_short_rows<Combine, T, 2 * run>(rows, length);
    const Vector<T> b = reduce_short_rows<Combine, T, 2 * run>(rows + run * length, length);
    return Combine{}(alternate<run, 0>(a, b), alternate<run, 1>(a, b));
  }
}

/// For `count` rows that lie end to end.
template <class Combine, class T>
void reduce_each_row(const T* rows, Index count, Index length, T* to) {
  Index row = 0;
  // The last rows are left, since whole vectors are read.
  for (; length <= lanes<T> && (count - row - lanes<T>)*length >= lanes<T>; row += lanes<T>)
    store(to + row, reduce_short_rows<Combine>(rows + row * length, length));
  for (; row < count; ++row) to[row] = reduce_row<Combine>(rows + row * length, length);
}

}  // namespace ebb::detail::EBB_ISA
