// One unrolled loop for each height and width of tile.
#include "devices/cpu/products/register_tile.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class T, int rows, int vectors>
EBB_INLINE void sum_line(const T* const* left, Index offset, const T* right,
                         Vector<T> (&sums)[rows][vectors]) {
  Vector<T> line[vectors];
  EBB_UNROLL for (int j = 0; j < vectors; ++j) line[j] = load(right + j * lanes<T>);
  EBB_UNROLL for (int i = 0; i < rows; ++i) {
    const Vector<T> factor = broadcast(left[i][offset]);
    EBB_UNROLL for (int j = 0; j < vectors; ++j) {
      sums[i][j] = add_products(factor, line[j], sums[i][j]);
    }
  }
}

template <class T, int rows, int vectors>
EBB_INLINE void start_sums(T* const* result, Index first, Vector<T> (&sums)[rows][vectors]) {
  EBB_UNROLL for (int i = 0; i < rows; ++i) {
    EBB_UNROLL for (int j = 0; j < vectors; ++j) sums[i][j] = Vector<T>{};
    EBB_UNROLL for (int j = 0; j < vectors * vector_bytes; j += 64) {
      __builtin_prefetch(result[i] + first + j / sizeof(T), 1);
    }
  }
}

template <class T, int rows, int vectors>
EBB_INLINE void store_sums(const Vector<T> (&sums)[rows][vectors], T* const* result, Index first,
                           bool accumulate) {
  EBB_UNROLL for (int i = 0; i < rows; ++i) {
    T* to = result[i] + first;
    EBB_UNROLL for (int j = 0; j < vectors; ++j, to += lanes<T>) {
      store(to, accumulate ? load(to) + sums[i][j] : sums[i][j]);
    }
  }
}

/// As multiply_panel() below, for a whole packed panel, while prefetching `soon` and `later`.
template <class T, int rows>
[[gnu::noinline, gnu::flatten]] void multiply_packed_panel(RegisterTile<T>& tile, const T* right,
                                                           Index first) {
  const Index count = tile.inner.count;
  const T* left[rows];
  EBB_UNROLL for (int i = 0; i < rows; ++i) left[i] = tile.left[i];
  Vector<T> sums[rows][tile_vectors];
  start_sums(tile.result, first, sums);
  // Unrolled, this loses a tenth: compilers start to move the sums between registers.
  for (Index offset = 0; offset < count;) {
    tile.soon.step();
    tile.later.step();
    for (const Index end = lesser(offset + round_terms, count); offset < end;
         ++offset, right += panel_width<T>) {
      sum_line<T>(left, offset, right, sums);
    }
  }
  store_sums(sums, tile.result, first, tile.accumulate);
}

/// Fills `vectors` whole vectors of each result row, from column `first`.
template <class T, int rows, int vectors>
[[gnu::noinline, gnu::flatten]] void multiply_panel(const RegisterTile<T>& tile, const T* right,
                                                    T* const* result, Index first,
                                                    bool accumulate) {
  const T* left[rows];
  EBB_UNROLL for (int i = 0; i < rows; ++i) left[i] = tile.left[i];
  Vector<T> sums[rows][vectors];
  start_sums(result, first, sums);
  const Index left_step = tile.inner.left_step, right_step = tile.inner.right_step;
  const auto sum_run = [&](Index offset, const T* line) {
    for (Index count = tile.inner.count; count > 0;
         --count, offset += left_step, line += right_step) {
      sum_line<T>(left, offset, line, sums);
    }
  };
  if (tile.outer.count == 1 && tile.middle.count == 1) {
    sum_run(0, right);
  } else {
    const SumLoop &outer = tile.outer, &middle = tile.middle;
    for (Index p = 0; p < outer.count; ++p) {
      Index offset = p * outer.left_step, line = p * outer.right_step;
      for (Index q = middle.count; q > 0;
           --q, offset += middle.left_step, line += middle.right_step) {
        sum_run(offset, right + line);
      }
    }
  }
  store_sums(sums, result, first, accumulate);
}

/// For a panel narrower than the rest.
template <class T, int rows>
[[gnu::noinline]] void multiply_edge(const RegisterTile<T>& tile, const T* right, Index first,
                                     Index columns) {
  with_constant<tile_vectors>(divide_up(columns, lanes<T>), [&](auto vectors) {
    if (columns % lanes<T> == 0) {
      return multiply_panel<T, rows, vectors>(tile, right, tile.result, first, tile.accumulate);
    }
    alignas(64) T spare[rows][panel_width<T>];
    T* spare_rows[rows];
    for (int i = 0; i < rows; ++i) spare_rows[i] = spare[i];
    multiply_panel<T, rows, vectors>(tile, right, spare_rows, 0, false);
    for (int i = 0; i < rows; ++i) {
      if (tile.accumulate) add_row(spare[i], tile.result[i] + first, columns);
      if (!tile.accumulate) copy_row(spare[i], tile.result[i] + first, columns);
    }
  });
}

}  // namespace

template <class T>
void RegisterTile<T>::multiply(const T* right, Index panel_stride, Index first, Index columns) {
  const bool packed = !(soon.done() && later.done()) && outer.count == 1 && middle.count == 1 &&
                      inner.left_step == 1 && inner.right_step == panel_width<T>;
  with_constant<tile_rows>(rows, [&](auto height) {
    Index done = 0, panel = 0;
    for (; done + panel_width<T> <= columns; done += panel_width<T>, panel += panel_stride) {
      ahead.step();
      if (packed) {
        multiply_packed_panel<T, height>(*this, right + panel, first + done);
        continue;
      }
      multiply_panel<T, height, tile_vectors>(*this, right + panel, result, first + done,
                                              accumulate);
    }
    if (done < columns)
      multiply_edge<T, height>(*this, right + panel, first + done, columns - done);
  });
}

template <class T>
void pack_panels(View<const T> from, Index lines, Index columns, T* to, Index pitch,
                 Index panel_stride) {
  // A few source lines at a time are read from end to end, which the prefetcher follows.
  constexpr Index band = 4;
  const Index whole = from.column_stride == 1 ? columns / panel_width<T> : 0;
  for (Index first = 0; first < lines && whole > 0; first += band) {
    for (Index panel = 0; panel < whole; ++panel) {
      for (Index line = first; line < lesser(first + band, lines); ++line) {
        const T* source = from.data + line * from.row_stride + panel * panel_width<T>;
        T* target = to + panel * panel_stride + line * pitch;
        EBB_UNROLL for (Index j = 0; j < panel_width<T>; j += lanes<T>) {
          store(target + j, load(source + j));
        }
      }
    }
  }
  for (Index panel = whole; panel * panel_width<T> < columns; ++panel) {
    copy_block<T>(from.from(0, panel * panel_width<T>), {to + panel * panel_stride, pitch, 1},
                  lines, lesser(panel_width<T>, columns - panel * panel_width<T>));
  }
}

template struct RegisterTile<float>;
template struct RegisterTile<double>;
template void pack_panels(View<const float>, Index, Index, float*, Index, Index);
template void pack_panels(View<const double>, Index, Index, double*, Index, Index);

}  // namespace ebb::detail::EBB_ISA
