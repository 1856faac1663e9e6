// Gaussian elimination, one matrix to a thread.
#include <algorithm>
#include <cmath>
#include <utility>

#include "devices/cpu/routines.h"
#include "devices/cpu/shares.h"

namespace ebb::detail {
namespace {

template <class T>
void subtract_multiple(T* __restrict row, T factor, const T* __restrict other, std::int64_t first,
                       std::int64_t end) {
  for (std::int64_t j = first; j < end; ++j) row[j] -= factor * other[j];
}

template <class T>
void eliminate_in_place(T* matrix, std::int64_t size, std::int64_t width) {
  const auto row = [&](std::int64_t i) { return matrix + i * width; };
  for (std::int64_t k = 0; k < size; ++k) {
    std::int64_t best = k;
    for (std::int64_t i = k + 1; i < size; ++i) {
      if (std::abs(row(i)[k]) > std::abs(row(best)[k]) || std::isnan(row(i)[k])) best = i;
    }
    // Negating one of the swapped rows keeps the determinant.
    for (std::int64_t j = k; best != k && j < width; ++j) {
      row(best)[j] = -std::exchange(row(k)[j], row(best)[j]);
    }
    for (std::int64_t i = k + 1; row(k)[k] != 0 && i < size; ++i) {
      subtract_multiple(row(i), row(i)[k] / row(k)[k], row(k), k + 1, width);
    }
  }
  for (std::int64_t i = size - 1; i >= 0; --i) {
    for (std::int64_t k = size - 1; k > i; --k) {
      subtract_multiple(row(i), row(i)[k], row(k), size, width);
    }
    for (std::int64_t j = size; j < width; ++j) row(i)[j] /= row(i)[i];
  }
}

template <class T>
void run_elimination(const Elimination& shape, const Call& call) {
  const std::int64_t width = shape.size + shape.columns, elements = shape.size * width;
  const double work = static_cast<double>(elements) * static_cast<double>(shape.size);
  for_each_item(call.pool, shape.batch, work, [&](std::int64_t item, int /*part*/) {
    T* matrix = static_cast<T*>(call.operands[1]) + item * elements;
    std::copy_n(static_cast<const T*>(call.operands[0]) + item * elements, elements, matrix);
    eliminate_in_place(matrix, shape.size, width);
  });
}

}  // namespace

Routine<Elimination> Routines::find(const Elimination& primitive) {
  return {primitive.dtype == DType::f64 ? run_elimination<double> : run_elimination<float>};
}

}  // namespace ebb::detail
