// Dot products and sums of rows, several at a time.
#include "devices/cpu/products/skinny_product.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Long sums are taken in blocks of this many terms to a lane, which keeps them accurate.
constexpr Index block_terms = 256;

constexpr int dot_rows = vector_registers == 32 ? 4 : 3;
constexpr int dot_columns = 4;

/// totals[j] is the sum of the lanes of sums[j].
template <class T>
EBB_INLINE void total_four(const Vector<T> (&sums)[dot_columns], T* totals) {
  const auto pair = []<int run>(Vector<T> a, Vector<T> b) {
    return alternate<run, 0>(a, b) + alternate<run, 1>(a, b);
  };
  const auto add = [](Vector<T> a, Vector<T> b) { return a + b; };
  if constexpr (lanes<T> < 4) {
    EBB_UNROLL for (int j = 0; j < dot_columns; ++j) totals[j] = fold(sums[j], add);
  } else {
    Vector<T> all = pair.template operator()<2>(pair.template operator()<1>(sums[0], sums[1]),
                                                pair.template operator()<1>(sums[2], sums[3]));
    if constexpr (lanes < T >> 8) all += shuffle(all, all, [](int lane) { return lane ^ 8; });
    if constexpr (lanes < T >> 4) all += shuffle(all, all, [](int lane) { return lane ^ 4; });
    std::memcpy(totals, &all, dot_columns * sizeof(T));
  }
}

/// `rows` rows of c, in up to dot_columns columns, for a product whose k is one block at most.
template <class T, int rows>
void dot_tile(const Matrices<T>& product, Index row, Index column) {
  const Index columns = lesser(dot_columns, product.n - column);
  const T *left[rows], *right[dot_columns];
  Vector<T> sums[rows][dot_columns];
  EBB_UNROLL for (int j = 0; j < dot_columns; ++j) {
    right[j] = product.b.at(0, column + lesser(j, columns - 1));
    EBB_UNROLL for (int i = 0; i < rows; ++i) sums[i][j] = Vector<T>{};
  }
  EBB_UNROLL for (int i = 0; i < rows; ++i) left[i] = product.a.at(row + i, 0);
  for_each_vector<T>(product.k, [&](Index p, auto count) {
    Vector<T> factors[rows];
    EBB_UNROLL for (int i = 0; i < rows; ++i) factors[i] = load(left[i] + p, count);
    EBB_UNROLL for (int j = 0; j < dot_columns; ++j) {
      const Vector<T> line = load(right[j] + p, count);
      EBB_UNROLL for (int i = 0; i < rows; ++i) {
        sums[i][j] = add_products(factors[i], line, sums[i][j]);
      }
    }
  });
  EBB_UNROLL for (int i = 0; i < rows; ++i) {
    T totals[dot_columns];
    total_four<T>(sums[i], totals);
    T* to = product.c.at(row + i, column);
    if (columns == dot_columns && product.c.column_stride == 1) {
      if (product.accumulate) {
        EBB_UNROLL for (int j = 0; j < dot_columns; ++j) totals[j] += to[j];
      }
      std::memcpy(to, totals, sizeof totals);
      continue;
    }
    for (Index j = 0; j < columns; ++j, to += product.c.column_stride) {
      *to = product.accumulate ? *to + totals[j] : totals[j];
    }
  }
}

/// Adds `terms` weighted rows of b, from `first`, to a row of c.
template <class T, int terms>
EBB_INLINE void add_terms(const Matrices<T>& product, Index row, Index first, T* to,
                          bool accumulate) {
  Vector<T> weights[terms];
  const T* lines[terms];
  EBB_UNROLL for (int p = 0; p < terms; ++p) {
    weights[p] = broadcast(*product.a.at(row, first + p));
    lines[p] = product.b.at(first + p, 0);
  }
  for_each_vector<T>(product.n, [&](Index j, auto count) {
    Vector<T> sum{};
    EBB_UNROLL for (int p = 0; p < terms; ++p) {
      sum = add_products(weights[p], load(lines[p] + j, count), sum);
    }
    store(to + j, accumulate ? load(to + j, count) + sum : sum, count);
  });
}

}  // namespace

template <class T>
[[gnu::flatten]] void multiply_by_dots(const Matrices<T>& product) {
  Matrices<T> block = product;
  for (Index start = 0; start < product.k; start += block.k) {
    block.a = product.a.from(0, start);
    block.b = product.b.from(start, 0);
    block.k = lesser(block_terms * lanes<T>, product.k - start);
    for (Index column = 0; column < block.n; column += dot_columns) {
      for (Index row = 0; row < block.m;) {
        // Two middling tiles are faster than a full one and a single row.
        const Index left = block.m - row;
        const Index rows = left == dot_rows + 1 ? left / 2 : lesser(left, dot_rows);
        with_constant<dot_rows>(rows,
                                [&](auto height) { dot_tile<T, height>(block, row, column); });
        row += rows;
      }
    }
    block.accumulate = true;
  }
}

template <class T>
[[gnu::flatten]] void multiply_by_rows(const Matrices<T>& product) {
  constexpr int terms = 8;
  for (Index row = 0; row < product.m; ++row) {
    T* to = product.c.at(row, 0);
    Index p = 0;
    for (; p + terms <= product.k; p += terms) {
      add_terms<T, terms>(product, row, p, to, product.accumulate || p > 0);
    }
    for (; p < product.k; ++p) add_terms<T, 1>(product, row, p, to, product.accumulate || p > 0);
  }
}

template void multiply_by_dots(const Matrices<float>&);
template void multiply_by_dots(const Matrices<double>&);
template void multiply_by_rows(const Matrices<float>&);
template void multiply_by_rows(const Matrices<double>&);

}  // namespace ebb::detail::EBB_ISA
