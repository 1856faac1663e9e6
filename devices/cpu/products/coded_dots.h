// Dot products of a few rows of A with coded weights, which are read once from memory.
#pragma once

#include "devices/cpu/products/coded_rows.h"
#include "devices/cpu/products/register_tile.h"
#include "devices/cpu/routines.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {

/// So many rows of A share one decoding of the weights.
inline constexpr int dotted_group = 4;

/// `Terms` says how a Chunk is multiplied: arrange() turns the elements of A that meet one into
/// `vectors` vectors, and add() sums several chunks' products with several rows of those.
template <Coding coding, class Terms>
class CodedDots {
 public:
  explicit CodedDots(const CodedProduct& product)
      : product_(product),
        code_bytes_(product.row.code_bytes()),
        row_bytes_(product.row.bytes()),
        pitch_(divide_up(code_bytes_, vector_bytes) * Terms::vectors) {}

  std::size_t workspace_bytes() const { return product_.m * pitch_ * vector_bytes; }

  void run(const Call& call) const {
    auto* const arranged = static_cast<Vector<float>*>(call.workspace);
    const Index m = product_.m, n = product_.n, k = product_.row.columns;
    for (Index i = 0; i < m; ++i)
      arrange(static_cast<const float*>(call.operands[0]) + i * k, arranged + i * pitch_);
    // The weights of a band stay in the cache for all groups.
    const Index band = m <= dotted_group ? n : greater(1, panel_cache_bytes / 2 / row_bytes_);
    parallel_for(call.pool, n, 16, (0.25 + multiply_add_cost * m) * n * k, [&](Span own) {
      for (Index first = own.begin; first < own.end; first += band) {
        for (Index i = 0; i < m; i += dotted_group) {
          with_constant<dotted_group>(m - i, [&](auto rows) {
            multiply<rows>(arranged + i * pitch_,
                           static_cast<const std::uint8_t*>(call.operands[1]),
                           {first, lesser(first + band, own.end)},
                           static_cast<float*>(call.operands[2]) + i * n);
          });
        }
      }
    });
  }

 private:
  using Own = Chunk<coding>;

  void arrange(const float* x, Vector<float>* to) const {
    const Index k = product_.row.columns;
    for (Index first = 0; first < pitch_ / Terms::vectors * Own::size;
         first += Own::size, to += Terms::vectors) {
      float padded[Own::size];
      const float* own = x + first;
      if (first + Own::size > k) {
        for (Index i = 0; i < Own::size; ++i) padded[i] = first + i < k ? own[i] : 0;
        own = padded;
      }
      Vector<float> places[Own::per_word];
      EBB_UNROLL for (int place = 0; place < Own::per_word; ++place) places[place] =
          generate<float>([&](int lane) { return own[lane * Own::per_word + place]; });
      Terms::arrange(places, to);
    }
  }

  template <int rows>
  [[gnu::noinline, gnu::flatten]] void multiply(const Vector<float>* arranged,
                                                const std::uint8_t* weights, Span columns,
                                                float* c) const {
    // Several sums at a time hide the latency of each.
    constexpr int together = rows == 1 ? 3 : rows == 2 ? 2 : 1;
    const Index pitch = pitch_, code_bytes = code_bytes_;
    for (Index column = columns.begin; column < columns.end; column += together) {
      const std::uint8_t* lines[together];
      EBB_UNROLL for (int j = 0; j < together; ++j) lines[j] =
          weights + lesser(column + j, columns.end - 1) * row_bytes_;
      const Vector<float>* x = arranged;
      const std::uint8_t* ahead = lines[0] + together * row_bytes_ + 1024;
      Vector<float> totals[rows][together] = {};
      for_each_vector<float>(code_bytes / 4, [&](Index word, auto count) EBB_INLINE_LAMBDA {
        Own chunks[together];
        EBB_UNROLL for (int j = 0; j < together; ++j) {
          __builtin_prefetch(ahead);
          ahead += vector_bytes + (has_scales(coding) ? Own::size / coded_block * 2 : 0);
          chunks[j] = Own::at(lines[j], code_bytes, word, count);
        }
        Terms::add(chunks, x, pitch, totals);
        x += Terms::vectors;
      });
      EBB_UNROLL for (int at = 0; at < rows * together; ++at) {
        const int i = at / together, j = at % together;
        if (column + j < columns.end)
          c[i * product_.n + column + j] = fold(totals[i][j], [](auto a, auto b) { return a + b; });
      }
    }
  }

  const CodedProduct& product_;
  Index code_bytes_, row_bytes_;
  Index pitch_;  ///< the vectors for one row of A
};

}  // namespace ebb::detail::EBB_ISA
