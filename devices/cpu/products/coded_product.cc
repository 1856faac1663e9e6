// Products with weights in 16, 8 or 4 bits, which are decoded in registers or in the cache.
#include "devices/base/convert.h"
#include "devices/cpu/products/coded_dots.h"
#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Up to this many rows of A, each group of them decodes the weights anew.
constexpr Index most_dotted_rows = 24;
/// With more, so many rows of weights are decoded at a time.
constexpr Index decoded_strip = panel_cache_bytes / (deepest_panel<float> * sizeof(float)) /
                                panel_width<float> * panel_width<float>;

/// Turns the weights into floats, for elements of A in the order of Chunk::across().
template <Coding coding>
struct FloatTerms {
  using Own = Chunk<coding>;
  /// With scales, the last has what the codes' middle takes from each word's sum.
  static constexpr int vectors = Own::per_word + has_scales(coding);

  EBB_INLINE static void arrange(const Vector<float>* places, Vector<float>* to) {
    Vector<float> sum{};
    Own::for_each_place([&](auto place) EBB_INLINE_LAMBDA {
      to[place] = places[place] * (1 / Own::factor(place));
      sum += places[place];
    });
    if constexpr (has_scales(coding)) to[Own::per_word] = sum * -Own::middle;
  }

  template <int rows, int together>
  EBB_INLINE static void add(const Own* chunks, const Vector<float>* x, Index pitch,
                             Vector<float> (&totals)[rows][together]) {
    Vector<float> sums[rows][together];
    EBB_UNROLL for (int at = 0; at < rows * together; ++at) {
      const int i = at / together, j = at % together;
      sums[i][j] = has_scales(coding) ? x[i * pitch + Own::per_word] : totals[i][j];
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
      totals[i][j] = has_scales(coding) ? multiply_add(sums[i][j], chunks[j].scales, totals[i][j])
                                        : sums[i][j];
    }
  }
};

template <Coding coding>
using FloatDots = CodedDots<coding, FloatTerms<coding>>;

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
                [&](auto coding) { bytes = FloatDots<coding>(product).workspace_bytes(); });
  }
  return bytes;
}

void run_coded_product(const CodedProduct& product, const Call& call) {
  if (product.m > most_dotted_rows) return multiply_by_strips(product, call);
  with_coding(product.row.coding, [&](auto coding) { FloatDots<coding>(product).run(call); });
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
