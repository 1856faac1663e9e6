// Products with weights in 16, 8 or 4 bits, which are decoded in registers or in the cache.
#include "devices/base/convert.h"
#include "devices/cpu/products/coded_rows.h"
#include "devices/cpu/products/register_tile.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Up to this many rows of A, each group of them decodes the weights anew.
constexpr Index most_dotted_rows = 24;
constexpr int dotted_group = 4;
/// With more, so many rows of weights are decoded at a time.
constexpr Index decoded_strip = panel_cache_bytes / (deepest_panel<float> * sizeof(float)) /
                                panel_width<float> * panel_width<float>;

/// Dot products of coded rows with A, whose elements are first put in the order of Chunk::across().
template <Coding coding>
class CodedDots {
 public:
  explicit CodedDots(const CodedProduct& product)
      : product_(product),
        code_bytes_(product.row.code_bytes()),
        row_bytes_(product.row.bytes()),
        pitch_(divide_up(code_bytes_, vector_bytes) * vectors) {}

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
  /// For each chunk. With scales, the last has what the codes' middle takes from each word's sum.
  static constexpr int vectors = Own::per_word + has_scales(coding);

  void arrange(const float* x, Vector<float>* to) const {
    const Index k = product_.row.columns;
    for (Index first = 0; first < pitch_ / vectors * Own::size; first += Own::size, to += vectors) {
      float padded[Own::size];
      const float* own = x + first;
      if (first + Own::size > k) {
        for (Index i = 0; i < Own::size; ++i) padded[i] = first + i < k ? own[i] : 0;
        own = padded;
      }
      Vector<float> sum{};
      Own::for_each_place([&](auto place) EBB_INLINE_LAMBDA {
        const auto terms =
            generate<float>([&](int lane) { return own[lane * Own::per_word + place]; });
        to[place] = terms * (1 / Own::factor(place));
        sum += terms;
      });
      if constexpr (has_scales(coding)) to[Own::per_word] = sum * -Own::middle;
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
        Vector<float> sums[rows][together];
        EBB_UNROLL for (int j = 0; j < together; ++j) {
          __builtin_prefetch(ahead);
          ahead += vector_bytes + (has_scales(coding) ? Own::size / coded_block * 2 : 0);
          chunks[j] = Own::at(lines[j], code_bytes, word, count);
          EBB_UNROLL for (int i = 0; i < rows; ++i) sums[i][j] =
              has_scales(coding) ? x[i * pitch + Own::per_word] : totals[i][j];
        }
        Own::for_each_place([&](auto place) EBB_INLINE_LAMBDA {
          EBB_UNROLL for (int j = 0; j < together; ++j) {
            const Vector<float> terms = chunks[j].template across<place>();
            EBB_UNROLL for (int i = 0; i < rows; ++i) sums[i][j] =
                multiply_add(terms, x[i * pitch + place], sums[i][j]);
          }
        });
        EBB_UNROLL for (int at = 0; at < rows * together; ++at) {
          const int i = at / together, j = at % together;
          totals[i][j] = has_scales(coding)
                             ? multiply_add(sums[i][j], chunks[j].scales, totals[i][j])
                             : sums[i][j];
        }
        x += vectors;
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

/// Each thread's elements of workspace for a strip, and then for its product.
Span strip_workspace(const CodedProduct& product) {
  const Index decoded = whole_lines<float>(decoded_strip * product.row.columns);
  const Index longest = greater(greater(product.m, product.row.columns), decoded_strip);
  return {decoded, decoded + whole_lines<float>(any_product_workspace<float>(longest))};
}

void multiply_by_strips(const CodedProduct& product, const Call& call) {
  const Index m = product.m, n = product.n, k = product.row.columns;
  const int parts = count_parts(call.pool.threads(), divide_up(n, panel_width<float>),
                                multiply_add_cost * m * n * k);
  const Span room = strip_workspace(product);
  call.pool.run(parts, [&](int part) {
    float* const strip = static_cast<float*>(call.workspace) + part * room.end;
    const Span own = share(n, parts, part, panel_width<float>);
    for (Index first = own.begin; first < own.end; first += decoded_strip) {
      const Index count = lesser(decoded_strip, own.end - first);
      decode_rows(product.row,
                  static_cast<const std::uint8_t*>(call.operands[1]) + first * product.row.bytes(),
                  count, strip);
      multiply_member<float>({m, count, k, {0, 0, k, 1}, {0, 0, 1, k}, {first, 0, n, 1}},
                             static_cast<const float*>(call.operands[0]), strip,
                             static_cast<float*>(call.operands[2]), false, strip + room.begin);
    }
  });
}

}  // namespace

void decode_rows(const CodedRow& row, const std::uint8_t* from, Index count, float* to) {
  const Index k = row.columns;
  with_coding(row.coding, [&](auto coding) {
    for (; count > 0; --count, from += row.bytes(), to += k) {
      if (row.bytes() % 4 != 0) {
        for (Index column = 0; column < k; ++column) to[column] = row.weight(from, column);
        continue;
      }
      using Own = Chunk<coding>;
      for_each_vector<float>(row.code_bytes() / 4, [&](Index word, auto words) EBB_INLINE_LAMBDA {
        const Own chunk = Own::at(from, row.code_bytes(), word, words);
        Own::for_each_place([&](auto part) EBB_INLINE_LAMBDA {
          const Index column = word * Own::per_word + part * lanes<float>;
          if (column < k) store(to + column, chunk.template along<part>(), k - column);
        });
      });
    }
  });
}

std::size_t coded_product_workspace(const CodedProduct& product, int threads) {
  std::size_t bytes = threads * strip_workspace(product).end * sizeof(float);
  if (product.m <= most_dotted_rows) {
    with_coding(product.row.coding,
                [&](auto coding) { bytes = CodedDots<coding>(product).workspace_bytes(); });
  }
  return bytes;
}

void run_coded_product(const CodedProduct& product, const Call& call) {
  if (product.m > most_dotted_rows) return multiply_by_strips(product, call);
  with_coding(product.row.coding, [&](auto coding) { CodedDots<coding>(product).run(call); });
}

std::size_t decoding_workspace(const Decoding& decoding, int threads) {
  return threads * whole_lines<float>(decoding.row.columns) * sizeof(float);
}

void run_decoding(const Decoding& decoding, const Call& call) {
  const Index k = decoding.row.columns;
  for_each_item(call.pool, decoding.count, 1.0 * k, [&](Index pick, int part) {
    const Index row =
        decoding.is_indexed ? static_cast<const Index*>(call.operands[1])[pick] : pick;
    void* const to = static_cast<std::byte*>(call.operands[decoding.is_indexed ? 2 : 1]) +
                     pick * k * size_of(decoding.dtype);
    float* const wide = decoding.dtype == DType::f32
                            ? static_cast<float*>(to)
                            : static_cast<float*>(call.workspace) + part * whole_lines<float>(k);
    if (row < 0 || row >= decoding.rows) {
      fill(wide, k, 0.0F);
    } else {
      decode_rows(decoding.row,
                  static_cast<const std::uint8_t*>(call.operands[0]) + row * decoding.row.bytes(),
                  1, wide);
    }
    if (wide != to) convert(wide, DType::f32, to, decoding.dtype, k);
  });
}

}  // namespace ebb::detail::EBB_ISA
