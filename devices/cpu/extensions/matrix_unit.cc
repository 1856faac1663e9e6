// Products in bf16 on Intel's AMX.
//
// The unit multiplies faster than memory can feed it. So a block of the smaller factor is *held* in
// L2, and the other is *streamed* past that: a band of its lines is packed into L1 and used up,
// while the next is fetched. A factor's lines are A's rows or B's columns.
#include <sys/syscall.h>
#include <unistd.h>

#include "devices/cpu/extensions/bf16_result.h"
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/matrix_registers.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/transpose.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// The lines of a band, and the terms of a step. A band has two squares for each step.
constexpr Index band = 2 * square_side, step_words = 2 * square_words;
/// A streamed band fills L1. The held block and the partial sums of deep products fill most of L2.
constexpr Index deepest_band = 768, most_held_words = 160 << 10, most_partial_sums = 192 << 10;

/// What each step asks for: `count` cache lines that are `pitch` bytes apart. Unlike a Prefetch it
/// stays in registers, since loading a square waits for earlier stores.
struct Ahead {
  std::uintptr_t start = 0;
  Index count = 0, pitch = 0, advance = 0;

  template <int lines>
  EBB_INLINE void step() {
    std::uintptr_t at = start;
    for (Index i = count; i > 0; --i, at += pitch) {
      EBB_UNROLL for (int j = 0; j < lines; ++j)
          __builtin_prefetch(reinterpret_cast<const void*>(at + 64 * j), 0, 2);
    }
    start += advance;
  }
};

/// A or B.
struct Factor {
  const std::uint16_t* data;
  Index pitch;
  bool is_along_k, is_left;

  const std::uint16_t* at(Index line, Index term) const {
    return data + (is_along_k ? line * pitch + term : term * pitch + line);
  }

  /// Fills whole bands and steps, with zeros where the factor has ended.
  void pack(Span lines, Span terms, float* to) const {
    for (Index line = lines.begin; line < lines.end; line += band) {
      for (Index term = terms.begin; term < terms.end; term += band) {
        for (Index first = line; first < line + band; first += square_side, to += square_words) {
          const Index line_count = lines.end - first, term_count = terms.end - term;
          if (line_count >= square_side && term_count >= band) {
            pack_square(at(first, term), std::integral_constant<Index, square_side>{},
                        std::integral_constant<Index, band>{}, to);
          } else {
            pack_square(at(lesser(first, lines.end - 1), term), greater(line_count, 0),
                        lesser(term_count, band), to);
          }
        }
      }
    }
  }

  /// Each step of a band lies in `band` runs of 64 bytes, of which this takes `runs`. Where a run
  /// starts, the one before it has ended, so its last element will do.
  Ahead fetch(Index line, Index term, Span runs) const {
    const Index bytes = 2 * pitch;
    return {reinterpret_cast<std::uintptr_t>(at(line, term)) + runs.begin * bytes + 62, runs.size(),
            bytes, is_along_k ? 64 : band * bytes};
  }

 private:
  /// A square of A has a line in each row, and one of B a pair of terms.
  EBB_INLINE void pack_square(const std::uint16_t* from, auto lines, auto terms, float* to) const {
    Vector<float> rows[square_side] = {};
    if (is_along_k) {
      const auto present = static_cast<__mmask32>((std::uint64_t{1} << terms) - 1);
      EBB_UNROLL for (Index i = 0; i < square_side; ++i) {
        if (i < lines) rows[i] = Vector<float>(_mm512_maskz_loadu_epi16(present, from + i * pitch));
      }
    } else {
      const auto term = [&](Index i) EBB_INLINE_LAMBDA {
        return i < terms ? load_halves(from + i * pitch, lines) : Vector<std::uint32_t>{};
      };
      EBB_UNROLL for (Index i = 0; i < square_side; ++i) rows[i] =
          Vector<float>(term(2 * i) | term(2 * i + 1) << 16);
    }
    if (is_along_k != is_left) transpose<float>(rows);
    EBB_UNROLL for (Index i = 0; i < square_side; ++i) store(to + i * square_side, rows[i]);
  }
};

/// Sums the band × band products of two packed bands, and adds them to `sums` if it `continues`.
template <bool holds_left>
[[gnu::noinline]] void multiply_bands(const float* left, const float* right, Index steps,
                                      float* sums, bool continues, Ahead factor, Ahead result) {
  float* const lower = sums + square_side * band;
  if (continues) {
    load_square<0>(sums, band), load_square<1>(sums + square_side, band);
    load_square<2>(lower, band), load_square<3>(lower + square_side, band);
  } else {
    clear_square<0>(), clear_square<1>(), clear_square<2>(), clear_square<3>();
  }
  for (; steps > 0; --steps, left += step_words, right += step_words) {
    load_square<4, !holds_left>(left, square_side);
    load_square<6, holds_left>(right, square_side);
    add_pair_squares<0, 4, 6>();
    load_square<7, holds_left>(right + square_words, square_side);
    add_pair_squares<1, 4, 7>();
    load_square<5, !holds_left>(left + square_words, square_side);
    add_pair_squares<2, 5, 6>();
    add_pair_squares<3, 5, 7>();
    factor.step<1>();
    result.step<2>();
  }
  store_square<0>(sums, band), store_square<1>(sums + square_side, band);
  store_square<2>(lower, band), store_square<3>(lower + square_side, band);
}

/// How a product is shared among threads and blocked for the caches.
struct Blocking {
  Blocking(const Product& product, int threads) {
    const Index m = divide_up(product.m, band), n = divide_up(product.n, band);
    parts = count_parts(threads, product.batch * m * n,
                        multiply_add_cost / 4 * product.batch * m * n * band * band * product.k);
    // Each thread packs all the lines of its cell, so the squarest is best.
    Index rows = m, columns = n;
    for (Index along_m = 1; along_m <= parts && product.batch < 4 * parts; ++along_m) {
      const Index own_m = divide_up(m, along_m), own_n = divide_up(n, parts / along_m);
      if ((own_m + 4) * (own_n + 4) >= (rows + 4) * (columns + 4)) continue;
      rows = own_m, columns = own_n, cuts_m = along_m, cuts_n = parts / along_m;
    }
    holds_left = rows <= columns;
    const auto evenly = [](Index size, Index most) {
      return round_up(divide_up(size, divide_up(size, most / band * band)), band);
    };
    depth = evenly(product.k, deepest_band);
    held = evenly(lesser(rows, columns) * band, most_held_words / (depth / 2));
    streamed = greater(rows, columns) * band;
    if (depth < product.k) streamed = evenly(streamed, most_partial_sums / held);
    sums_size = depth < product.k ? held * streamed : band * band;
  }

  /// Each thread's, in floats: the held block, a streamed band, and sums.
  Index workspace_size() const { return (held + band) * depth / 2 + sums_size; }

  int parts;
  Index cuts_m = 1, cuts_n = 1;
  bool holds_left;
  Index depth, held, streamed;  ///< the terms and lines of a block
  Index sums_size;
};

/// One thread's work on one matrix of the batch.
class Cell {
 public:
  Cell(const Product& product, const Blocking& blocking, void* const* operands, Index item,
       float* workspace)
      : product_(product),
        blocking_(blocking),
        narrow_(product, operands + 2, product.wide ? 0 : item),
        wide_(product.wide ? static_cast<float*>(operands[2]) + item * product.c.batch_stride
                           : nullptr),
        held_block_(workspace),
        streamed_band_(held_block_ + blocking.held * blocking.depth / 2),
        sums_(streamed_band_ + band * blocking.depth / 2) {
    const auto factor = [&](int i, const Product::Matrix& matrix) {
      return Factor{static_cast<const std::uint16_t*>(operands[i]) + item * matrix.batch_stride,
                    matrix.pitch, matrix.transposed == (i == 1), i == 0};
    };
    held_ = blocking.holds_left ? factor(0, product.a) : factor(1, product.b);
    streamed_ = blocking.holds_left ? factor(1, product.b) : factor(0, product.a);
  }

  void run(Span rows, Span columns) const {
    for_each_piece(held_.is_left ? rows : columns, blocking_.held, [&](Span held) {
      for_each_piece(held_.is_left ? columns : rows, blocking_.streamed, [&](Span streamed) {
        for_each_piece({0, product_.k}, blocking_.depth,
                       [&](Span terms) { multiply_block(held, streamed, terms); });
      });
    });
  }

 private:
  static void for_each_piece(Span all, Index size, const auto& visit) {
    for (Index first = all.begin; first < all.end; first += size)
      visit(Span{first, lesser(first + size, all.end)});
  }

  void multiply_block(Span held, Span streamed, Span terms) const {
    const Index steps = divide_up(terms.size(), band);
    const Index runs = divide_up(band, divide_up(held.size(), band));
    const bool is_first = terms.begin == 0, is_last = terms.end == product_.k;
    held_.pack(held, terms, held_block_);
    float* sums = sums_;
    for_each_piece(streamed, band, [&](Span lines) {
      streamed_.pack(lines, terms, streamed_band_);
      const bool is_followed = lines.end < streamed.end;
      for_each_piece(held, band, [&](Span own) {
        const Index number = (own.begin - held.begin) / band;
        const float* const held_band = held_block_ + number * steps * step_words;
        Ahead ahead, result;
        if (is_followed) {
          ahead = streamed_.fetch(lines.end, terms.begin,
                                  {lesser(number * runs, band), lesser((number + 1) * runs, band)});
        }
        if (is_last && own.end < held.end) {
          result = fetch_result(own.end, lines.begin, steps);
        } else if (is_last && is_followed) {
          result = fetch_result(held.begin, lines.end, steps);
        }
        if (held_.is_left) {
          multiply_bands<true>(held_band, streamed_band_, steps, sums, !is_first, ahead, result);
        } else {
          multiply_bands<false>(streamed_band_, held_band, steps, sums, !is_first, ahead, result);
        }
        if (is_last) finish(sums, held_.is_left ? own : lines, held_.is_left ? lines : own);
        if (!is_first || !is_last) sums += band * band;
      });
    });
  }

  /// The part of C for the bands that start at those lines.
  Ahead fetch_result(Index held, Index streamed, Index steps) const {
    const Index row = held_.is_left ? held : streamed, column = held_.is_left ? streamed : held;
    const Index size = wide_ ? 4 : 2, bytes = product_.c.pitch * size,
                rows = divide_up(band, steps);
    const void* const c = wide_ ? static_cast<const void*>(wide_) : narrow_.data();
    return {reinterpret_cast<std::uintptr_t>(c) + row * bytes + column * size, rows, bytes,
            rows * bytes};
  }

  void finish(const float* sums, Span rows, Span columns) const {
    for (Index row = rows.begin; row < rows.end; ++row, sums += band) {
      if (!wide_) {
        narrow_.finish(sums, row, columns.begin, columns.size());
      } else if (float* const to = wide_ + row * product_.c.pitch + columns.begin;
                 product_.accumulate) {
        add_row(sums, to, columns.size());
      } else {
        copy_row(sums, to, columns.size());
      }
    }
  }

  const Product& product_;
  const Blocking& blocking_;
  Factor held_, streamed_;
  Bf16Result narrow_;
  float* wide_;  ///< C, if that is f32
  float *held_block_, *streamed_band_, *sums_;
};

void run_pairs(const Product& product, const Call& call) {
  const Blocking blocking(product, call.pool.threads());
  const Index cuts = blocking.cuts_m * blocking.cuts_n;
  call.pool.run(blocking.parts, [&](int part) {
    const MatrixRegisters registers;
    const Span pieces = share(product.batch * cuts, blocking.parts, part);
    for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
      Cell(product, blocking, call.operands, piece / cuts,
           static_cast<float*>(call.workspace) + part * blocking.workspace_size())
          .run(share(product.m, blocking.cuts_m, piece % cuts / blocking.cuts_n, band),
               share(product.n, blocking.cuts_n, piece % blocking.cuts_n, band));
    }
  });
}

std::size_t pairs_workspace(const Product& product, int threads) {
  const Blocking blocking(product, threads);
  return blocking.parts * blocking.workspace_size() * sizeof(float);
}

/// Linux refuses if it is older than 5.16, or if a thread's signal stack lacks room for the
/// registers.
bool enable() {
  constexpr int request_permission = 0x1023, tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

}  // namespace

extern constinit const MatrixUnit routines{
    enable,
    {run_pairs, pairs_workspace},
    {run_byte_product, byte_product_workspace, kept_byte_weights}};

}  // namespace ebb::detail::EBB_ISA
