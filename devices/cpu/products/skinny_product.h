// Products with a short side, which read each operand where it lies.
#pragma once

#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {

/// c[m, n] = a[m, k] b[k, n].
template <class T>
struct Matrices {
  View<const T> a, b;
  View<T> c;
  Index m, n, k;
  bool accumulate;

  /// The same product, as cᵀ = bᵀ aᵀ.
  Matrices transposed() const {
    return {b.transposed(), a.transposed(), c.transposed(), n, m, k, accumulate};
  }
  Matrices part(Span rows, Span columns) const {
    return {a.from(rows.begin, 0),
            b.from(0, columns.begin),
            c.from(rows.begin, columns.begin),
            rows.size(),
            columns.size(),
            k,
            accumulate};
  }
};

/// Takes dot products of a's rows and b's columns, which are contiguous. b is read once.
template <class T>
void multiply_by_dots(const Matrices<T>& product);

/// Makes each row of c a weighted sum of b's rows. The rows of both are contiguous.
template <class T>
void multiply_by_rows(const Matrices<T>& product);

}  // namespace ebb::detail::EBB_ISA
