// Stores that grow by rows, and the attention of a few queries to those that they have so far.
#include "devices/base/convert.h"
#include "devices/cpu/products/coded_rows.h"
#include "devices/cpu/products/skinny_product.h"
#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Keys and values are taken so many at a time, so that those in 16 bits widen within the cache.
constexpr Index stored_band = 64;

Index position_in(const Call& call) {
  return static_cast<Index>(*static_cast<const double*>(call.operands[0]));
}

/// Each thread's elements of workspace: queries, results, a band and scores.
template <class T>
Index stored_attention_room(const StoredAttention& shape) {
  const Index rows = shape.group * shape.queries;
  return whole_lines<T>((2 * rows + stored_band) * shape.width + rows * shape.capacity);
}

template <class T>
void attend_in(const StoredAttention& shape, const Call& call) {
  const Index rows = shape.group * shape.queries, width = shape.width;
  const Index position = position_in(call),
              length = lesser(position + shape.queries, shape.capacity);
  const auto row_of = [&](int operand, Index row) {
    return static_cast<std::uint8_t*>(call.operands[operand]) + row * width * size_of(shape.dtype);
  };
  const auto widened = [&](const std::uint8_t* from, Index count, T* spare) -> const T* {
    if (!is_low_precision(shape.dtype)) return reinterpret_cast<const T*>(from);
    decode_rows({coding_of(shape.dtype), width}, from, count, reinterpret_cast<float*>(spare));
    return spare;
  };
  for_each_item(call.pool, shape.lines, 1.0 * rows * length * width, [&](Index line, int part) {
    T* const queries = static_cast<T*>(call.workspace) + part * stored_attention_room<T>(shape);
    T *const y = queries + rows * width, *const band = y + rows * width;
    T* const scores = band + stored_band * width;
    const T* const q = widened(row_of(1, line * rows), rows, queries);
    for (Index i = 0; i < rows * width; ++i) queries[i] = q[i] * static_cast<T>(shape.scale);

    for (Index first = 0; first < length; first += stored_band) {
      const Index count = lesser(stored_band, length - first);
      const T* const keys = widened(row_of(2, line * shape.capacity + first), count, band);
      multiply_by_dots<T>({{queries, width, 1},
                           {keys, 1, width},
                           {scores + first, length, 1},
                           rows,
                           count,
                           width,
                           false});
    }
    for (Index row = 0; row < rows; ++row) {
      T* const own = scores + row * length;
      const Index seen = shape.causal ? lesser(position + row % shape.queries + 1, length) : length;
      softmax_row(own, own, seen, false);
      fill(own + seen, length - seen, T{});
    }
    for (Index first = 0; first < length; first += stored_band) {
      const Index count = lesser(stored_band, length - first);
      const T* const values = widened(row_of(3, line * shape.capacity + first), count, band);
      multiply_by_rows<T>({{scores + first, length, 1},
                           {values, width, 1},
                           {y, width, 1},
                           rows,
                           width,
                           count,
                           first > 0});
    }
    convert(y, compute_type(shape.dtype), row_of(4, line * rows), shape.dtype, rows * width);
  });
}

}  // namespace

void run_append(const Append& append, const Call& call) {
  const Index row_bytes = append.width * size_of(append.dtype),
              line_bytes = append.capacity * row_bytes;
  auto* const to = static_cast<std::byte*>(call.operands[append.starts ? 2 : 3]);
  if (append.starts) {
    std::memset(to, 0, append.outer * line_bytes);
  } else if (to != call.operands[2]) {
    std::memcpy(to, call.operands[2], append.outer * line_bytes);
  }
  const Index position = lesser(position_in(call), append.capacity - append.count);
  for (Index line = 0; line < append.outer; ++line) {
    std::memcpy(to + line * line_bytes + position * row_bytes,
                static_cast<const std::byte*>(call.operands[1]) + line * append.count * row_bytes,
                append.count * row_bytes);
  }
}

std::size_t stored_attention_workspace(const StoredAttention& shape, int threads) {
  return lesser(threads, shape.lines) * stored_attention_room<float>(shape) *
         size_of(compute_type(shape.dtype));
}

void run_stored_attention(const StoredAttention& shape, const Call& call) {
  (shape.dtype == DType::f64 ? attend_in<double> : attend_in<float>)(shape, call);
}

}  // namespace ebb::detail::EBB_ISA
