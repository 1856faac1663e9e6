// Exact products of 8-bit integers.
//
// Both factors are packed into words of neighbouring terms, and shifted by 128 where their signs
// are not those that the instruction takes. Zero points are shifted alike, and come in at the end:
// the sum of (a - x) (b - y) is that of a b, less x times that of b, less y times that of (a - x).
#include "devices/cpu/products/register_tile.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/integer_dots.h"
#include "devices/cpu/simd/partition.h"
#if defined(EBB_MATRIX_UNIT)
#include "devices/cpu/simd/matrix_registers.h"
#endif

namespace ebb::detail::EBB_ISA {
namespace {

using Word = std::uint32_t;

constexpr Index word_columns = panel_width<Word>;
constexpr int term_bits = 32 / terms_per_word;
constexpr Word one_of_each = terms_per_word == 4 ? 0x01010101 : 0x00010001;
constexpr bool is_left_signed = is_arm && terms_per_word == 4;

#if defined(EBB_MATRIX_UNIT)
constexpr Index word_rows = square_side;
using WordRegisters = MatrixRegisters;

/// Sums `depth` words of up to word_rows rows of A with a panel of B. Each word's turn asks for
/// the memory `stride` bytes further `ahead`.
void sum_words(const Word* left, Index /*rows*/, const Word* panel, Index depth, Word* sums,
               std::uintptr_t ahead, Index stride) {
  clear_square<0>(), clear_square<1>(), clear_square<2>(), clear_square<3>();
  for (Index word = 0; word < depth; word += square_side, panel += square_side * word_columns) {
    load_square<4>(left + word, depth);
    load_square<5>(panel, word_columns), add_byte_squares<0, 4, 5>();
    load_square<6>(panel + square_side, word_columns), add_byte_squares<1, 4, 6>();
    load_square<7>(panel + 2 * square_side, word_columns), add_byte_squares<2, 4, 7>();
    load_square<5>(panel + 3 * square_side, word_columns), add_byte_squares<3, 4, 5>();
    for (const std::uintptr_t end = ahead + square_side * stride; ahead < end; ahead += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
  }
  store_square<0>(sums, word_columns), store_square<1>(sums + square_side, word_columns);
  store_square<2>(sums + 2 * square_side, word_columns);
  store_square<3>(sums + 3 * square_side, word_columns);
}
#else
constexpr Index word_rows = tile_rows;
struct WordRegisters {};

template <int rows>
[[gnu::noinline]] void sum_rows(const Word* left, const Word* panel, Index depth, Word* to,
                                std::uintptr_t ahead, Index stride) {
  WordVector sums[rows][tile_vectors] = {};
  const Word* starts[rows];
  EBB_UNROLL for (int i = 0; i < rows; ++i) starts[i] = left + i * depth;
  for (Index word = 0; word < depth; ++word, panel += word_columns, ahead += stride) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    if (word_columns > 32) __builtin_prefetch(reinterpret_cast<const void*>(ahead + 64), 0, 2);
    WordVector line[tile_vectors];
    EBB_UNROLL for (int j = 0; j < tile_vectors; ++j) line[j] = load(panel + j * lanes<Word>);
    EBB_UNROLL for (int i = 0; i < rows; ++i) {
      const WordVector factor = broadcast(starts[i][word]);
      EBB_UNROLL for (int j = 0; j < tile_vectors; ++j) sums[i][j] =
          rounded(add_dots(sums[i][j], factor, line[j]));
    }
  }
  EBB_UNROLL for (int at = 0; at < rows * tile_vectors; ++at)
      store(to + at * lanes<Word>, sums[at / tile_vectors][at % tile_vectors]);
}

void sum_words(const Word* left, Index rows, const Word* panel, Index depth, Word* sums,
               std::uintptr_t ahead, Index stride) {
  with_constant<tile_rows>(
      rows, [&](auto height) { sum_rows<height>(left, panel, depth, sums, ahead, stride); });
}
#endif

/// The sizes of the packed factors, in words.
struct WordLayout {
  explicit WordLayout(const ByteProduct& product)
      : depth(round_up(divide_up(product.k, terms_per_word), lanes<Word>)),
        rows(round_up(product.m, word_rows)),
        panels(divide_up(product.n, word_columns)) {}

  /// A's rows, and then two words for each: its zero point x, and the sum of a - x.
  Index left_size() const { return whole_lines<Word>(rows * (depth + 2)); }
  /// A panel ends with the sums of its columns.
  Index panel_size() const { return (depth + 1) * word_columns; }

  Index depth, rows, panels;
};

/// The bytes as signed numbers, after `flip` has turned their highest bit or not.
EBB_INLINE WordVector as_signed(WordVector bytes, Word flip) {
  return (bytes ^ flip ^ 0x80) - 0x80;
}

class ByteMultiplier {
 public:
  ByteMultiplier(const ByteProduct& product, const Call& call)
      : product_(product),
        call_(call),
        layout_(product),
        left_flip_(product.a.is_signed == is_left_signed ? 0 : 0x80),
        right_flip_(product.b.is_signed ? 0 : 0x80),
        left_(static_cast<Word*>(call.workspace)),
        row_terms_(left_ + layout_.rows * layout_.depth) {}

  void run() const {
    const Index m = product_.m, n = product_.n, k = product_.k;
    parallel_for(call_.pool, m, word_rows, 0.25 * m * k, [&](Span rows) {
      for (Index row = rows.begin; row < rows.end; ++row) pack_row(row);
    });
    const int parts = count_parts(call_.pool.threads(), layout_.panels * layout_.rows / word_rows,
                                  multiply_add_cost / terms_per_word * greater(m, 8) * n * k);
    // Threads share a panel only if there are few. They then pack it first, if it is to be kept.
    const Index cuts_m = divide_up(parts, layout_.panels);
    Word* const kept = static_cast<Word*>(call_.kept_weights);
    if (kept && !call_.are_weights_kept) {
      for_each_item(call_.pool, layout_.panels, 1.0 * k * word_columns, [&](Index panel, int) {
        pack_panel(panel * word_columns, kept + panel * layout_.panel_size());
      });
    }
    call_.pool.run(parts, [&](int part) {
      [[maybe_unused]] const WordRegisters registers;
      Word* const own = left_ + layout_.left_size() + part * layout_.panel_size();
      const Span pieces = share(layout_.panels * cuts_m, parts, part);
      for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
        const Index panel = piece / cuts_m;
        if (!kept) pack_panel(panel * word_columns, own);
        multiply(share(m, cuts_m, piece % cuts_m, word_rows), panel * word_columns,
                 kept ? kept + panel * layout_.panel_size() : own, kept != nullptr);
      }
    });
  }

 private:
  const std::uint8_t* operand(int i) const {
    return static_cast<const std::uint8_t*>(call_.operands[i]);
  }

  void pack_row(Index row) const {
    using Bytes [[gnu::vector_size(lanes<Word> * terms_per_word)]] = std::uint8_t;
    using Terms = Vector<std::conditional_t<terms_per_word == 4, std::uint8_t, std::uint16_t>>;
    constexpr Index size = sizeof(Bytes);
    const Index k = product_.k;
    const std::uint8_t* const from = operand(0) + row * k;
    const Bytes flips = Bytes{} + static_cast<std::uint8_t>(left_flip_);
    WordVector sums{};
    for (Index term = 0; term < k; term += size) {
      Bytes bytes = flips;
      term + size <= k ? std::memcpy(&bytes, from + term, size)
                       : std::memcpy(&bytes, from + term, k - term);
      const auto words = WordVector(__builtin_convertvector(bytes ^ flips, Terms));
      store(left_ + row * layout_.depth + term / terms_per_word, words);
      sums = add_dots(sums, words, broadcast(one_of_each));
    }
    const Word given = operand(2)[product_.a.has_one_zero ? 0 : row] ^ left_flip_;
    const Word zero = is_left_signed ? (given ^ 0x80) - 0x80 : given;
    row_terms_[2 * row] = zero;
    row_terms_[2 * row + 1] =
        fold(sums, [](WordVector a, WordVector b) { return a + b; }) - static_cast<Word>(k) * zero;
  }

  [[gnu::noinline]] void pack_panel(Index first, Word* to) const {
    const Index n = product_.n;
    Word* const sums = to + layout_.depth * word_columns;
    fill<Word>(to, layout_.panel_size(), 0);
    for (Index term = 0; term < product_.k; ++term) {
      Word* const line = to + term / terms_per_word * word_columns;
      for_each_vector<Word>(lesser(word_columns, n - first), [&](Index i, auto count) {
        const WordVector terms =
            as_signed(load_bytes(operand(1) + term * n + first + i, count), right_flip_);
        const WordVector bits = terms & ((1U << term_bits) - 1);
        store(line + i, load(line + i) | bits << (term % terms_per_word * term_bits));
        store(sums + i, load(sums + i) + terms);
      });
    }
  }

  /// If the next panel follows this one in memory, it is fetched meanwhile.
  void multiply(Span rows, Index first, const Word* panel, bool is_followed) const {
    const Index depth = layout_.depth, n = product_.n, columns = lesser(word_columns, n - first);
    alignas(64) Word sums[word_rows * word_columns], zeros[word_columns];
    for_each_vector<Word>(columns, [&](Index i, auto count) {
      const WordVector given = product_.b.has_one_zero ? broadcast<Word>(*operand(3))
                                                       : load_bytes(operand(3) + first + i, count);
      store(zeros + i, as_signed(given, right_flip_));
    });
    const Word* const column_sums = panel + depth * word_columns;
    const Index tiles = greater(1, divide_up(rows.size(), word_rows));
    const Index stride = is_followed ? divide_up(word_columns * sizeof(Word), tiles) : 0;
    auto ahead = reinterpret_cast<std::uintptr_t>(column_sums);
    for (Index row = rows.begin; row < rows.end; row += word_rows, ahead += depth * stride) {
      const Index height = lesser(word_rows, rows.end - row);
      sum_words(left_ + row * depth, height, panel, depth, sums, ahead, stride);
      for (Index i = 0; i < height; ++i) {
        const Word zero = row_terms_[2 * (row + i)], row_sum = row_terms_[2 * (row + i) + 1];
        Word* const to = static_cast<Word*>(call_.operands[4]) + (row + i) * n + first;
        const bool is_rounded = product_.dtype == DType::f32;
        for_each_vector<Word>(columns, [&](Index j, auto count) EBB_INLINE_LAMBDA {
          const WordVector total = load(sums + i * word_columns + j) -
                                   zero * load(column_sums + j) - row_sum * load(zeros + j);
          const auto number = __builtin_convertvector(Vector<std::int32_t>(total), Vector<float>);
          store(to + j, is_rounded ? WordVector(number) : total, count);
        });
      }
    }
  }

  const ByteProduct& product_;
  const Call& call_;
  WordLayout layout_;
  Word left_flip_, right_flip_;
  Word *left_, *row_terms_;
};

}  // namespace

void run_byte_product(const ByteProduct& product, const Call& call) {
  ByteMultiplier(product, call).run();
}

std::size_t byte_product_workspace(const ByteProduct& product, int threads) {
  const WordLayout layout(product);
  return (layout.left_size() + threads * layout.panel_size()) * sizeof(Word);
}

std::size_t kept_byte_weights(const ByteProduct& product, int /*threads*/) {
  const WordLayout layout(product);
  return layout.panels * layout.panel_size() * sizeof(Word);
}

}  // namespace ebb::detail::EBB_ISA
