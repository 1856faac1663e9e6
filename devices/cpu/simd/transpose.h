// Transposing a square of as many vectors as each has lanes, in registers.
#pragma once

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

/// Exchanges the off-diagonal squares of side `run`, and then of each larger side.
template <class T, int run>
EBB_INLINE void exchange_squares(Vector<T>* rows) {
  if constexpr (run < lanes<T>) {
    EBB_UNROLL for (int i = 0; i < lanes<T>; ++i) {
      if ((i & run) != 0) continue;
      const Vector<T> upper = rows[i], lower = rows[i + run];
      rows[i] = alternate<run, 0>(upper, lower);
      rows[i + run] = alternate<run, 1>(upper, lower);
    }
    exchange_squares<T, 2 * run>(rows);
  }
}

template <class T>
EBB_INLINE void transpose(Vector<T>* rows) {
  // Shuffles within 16 bytes are the cheap ones, so squares of that side are transposed first.
  constexpr int side = 16 / sizeof(T);
  EBB_UNROLL for (int round = 0; round < side / 2; ++round) {
    Vector<T> mixed[lanes<T>];
    EBB_UNROLL for (int i = 0; i < lanes<T>; i += 2) {
      const int source = i / side * side + i % side / 2;
      mixed[i] = interleave<side, 0>(rows[source], rows[source + side / 2]);
      mixed[i + 1] = interleave<side, 1>(rows[source], rows[source + side / 2]);
    }
    EBB_UNROLL for (int i = 0; i < lanes<T>; ++i) rows[i] = mixed[i];
  }
  exchange_squares<T, side>(rows);
}

}  // namespace ebb::detail::EBB_ISA
