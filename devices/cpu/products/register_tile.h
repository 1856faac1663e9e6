// The inner loop of products and convolutions: a tile of the result, summed in registers.
#pragma once

#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/prefetch.h"

namespace ebb::detail::EBB_ISA {

/// Six rows leave a general register for each row's pointer, so the left operand needs no packing.
/// The sums fill three quarters of the vector registers.
inline constexpr int tile_rows = 6;
inline constexpr int tile_vectors = vector_registers / 8;
template <class T>
inline constexpr Index panel_width = Index{tile_vectors} * lanes<T>;

/// The most terms that are summed in one go.
template <class T>
inline constexpr Index deepest_panel = 1536 / sizeof(T);

/// The bytes of packed panels that stay in L2 while rows stream past them.
inline constexpr Index panel_cache_bytes = vector_bytes == 64 ? 512 << 10 : 256 << 10;

/// The terms between two steps of a trickle, which a whole tile sums in about 200 cycles.
inline constexpr Index round_terms = 64 / tile_vectors;

/// About how many steps trickles take during a product, and at least 1.
template <class T>
constexpr Index count_rounds(Index rows, Index columns, Index terms) {
  return greater(
      1, divide_up(rows, tile_rows) * (columns / panel_width<T>)*divide_up(terms, round_terms));
}

/// One of the nested loops that a tile sums over, with steps in elements.
struct SumLoop {
  Index count = 1, left_step = 0, right_step = 0;
};

/// result[row][j] is the sum, over the loops, of left[row][offset] * right[offset + j].
template <class T>
struct RegisterTile {
  const T* left[tile_rows];
  T* result[tile_rows];
  Index rows = 0;
  SumLoop outer, middle, inner;
  bool accumulate = false;
  Prefetch ahead;  ///< takes a step before each panel
  /// These run during whole packed panels with contiguous rows on the left.
  Trickle soon, later;

  /// Covers `count` rows: sets `rows` and calls visit(first row) for each tile.
  template <class Visit>
  EBB_INLINE void for_each_height(Index count, const Visit& visit) {
    for (Index first = 0; first < count; first += rows) {
      // A tile of under four rows waits on its own sums, so the last few tiles share evenly.
      const Index rest = count - first;
      rows = rest > 4 * tile_rows ? tile_rows : divide_up(rest, divide_up(rest, tile_rows));
      visit(first);
    }
  }

  /// For rows that are evenly spaced.
  EBB_INLINE void point_at(const T* first_left, Index left_pitch, T* first_result,
                           Index result_pitch) {
    for (Index i = 0; i < rows; ++i) {
      left[i] = first_left + i * left_pitch;
      result[i] = first_result + i * result_pitch;
    }
  }

  /// Computes `columns` columns, starting at `first` of each result row. Each panel_width of them
  /// has its own panel of `right`, `panel_stride` after the last, which is read in whole vectors.
  void multiply(const T* right, Index panel_stride, Index first, Index columns);
};

/// The step between the lines of packed panels.
template <class T>
constexpr Index panel_pitch(Index columns) {
  return lesser(panel_width<T>, round_up(columns, lanes<T>));
}

/// Copies a matrix to panels that are `panel_stride` apart, with lines `pitch` apart.
template <class T>
void pack_panels(View<const T> from, Index lines, Index columns, T* to, Index pitch,
                 Index panel_stride);

}  // namespace ebb::detail::EBB_ISA
