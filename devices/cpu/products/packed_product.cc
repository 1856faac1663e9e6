// Products of a few rows at a time with a B that is packed once for them all.
#include "devices/cpu/products/register_tile.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Panels lie in the order of their use: strip by strip, and in a strip by blocks of depth.
template <class T>
struct PackedLayout {
  explicit PackedLayout(const Product& product)
      : k(product.k), depth(divide_up(k, divide_up(k, deepest_panel<T>))) {}

  /// Calls visit(first line, lines, first column, columns, offset) for the blocks in `columns`.
  template <class Visit>
  void for_each_block(Span columns, const Visit& visit) const {
    for (Index column = columns.begin; column < columns.end; column += strip) {
      const Index width = lesser(strip, columns.end - column);
      for (Index line = 0; line < k; line += depth) {
        visit(line, lesser(depth, k - line), column, width,
              column * k + line * round_up(width, panel_width<T>));
      }
    }
  }

  static constexpr Index strip = 64;
  Index k, depth;
};

/// If B `is_cold`, each block of it is fetched while the one before is used.
template <class T>
void multiply_packed(const Product& product, const Call& call, bool is_cold) {
  const View<const T> a{static_cast<const T*>(call.operands[0]), product.a.pitch, 1};
  const View<T> c{static_cast<T*>(call.operands[2]), product.c.pitch, 1};
  const PackedLayout<T> layout(product);
  const double work = multiply_add_cost * greater(product.m, 4) * product.n * product.k;
  parallel_for(call.pool, product.n, layout.strip, work, [&](Span own) {
    RegisterTile<T> tile;
    Stretch next[2] = {};
    if (own.begin == 0)
      tile.later = Trickle(call.upcoming, count_rounds<T>(product.m, own.size(), product.k));
    layout.for_each_block(own, [&](Index line, Index lines, Index column, Index width, Index at) {
      const T* const panels = static_cast<const T*>(call.workspace) + at;
      if (is_cold && (line + lines < product.k || column + width < own.end)) {
        next[0] = {reinterpret_cast<const std::byte*>(panels + lines * layout.strip),
                   static_cast<std::size_t>(lines * layout.strip) * sizeof(T)};
        tile.later = Trickle(next, count_rounds<T>(product.m, width, lines));
      }
      tile.inner = {lines, 1, panel_width<T>};
      tile.accumulate = product.accumulate || line > 0;
      tile.for_each_height(product.m, [&](Index row) {
        tile.point_at(a.at(row, line), a.row_stride, c.at(row, column), c.row_stride);
        tile.multiply(panels, lines * panel_width<T>, 0, width);
      });
    });
  });
}

}  // namespace

template <class T>
std::size_t packed_right_bytes(const Product& product, int /*threads*/) {
  const bool repaid = product.m > tile_rows && product.n >= 2 * lanes<T>;
  if (!repaid || product.batch > 1 || product.a.transposed) return 0;
  return product.k * round_up(product.n, panel_width<T>) * sizeof(T);
}

template <class T>
void pack_right(const Product& product, const Call& call) {
  const View<const T> stored{static_cast<const T*>(call.operands[1]), product.b.pitch, 1};
  const View<const T> b = product.b.transposed ? stored.transposed() : stored;
  const PackedLayout<T> layout(product);
  parallel_for(call.pool, product.n, layout.strip, 1.0 * product.k * product.n, [&](Span own) {
    layout.for_each_block(own, [&](Index line, Index lines, Index column, Index width, Index at) {
      pack_panels(b.from(line, column), lines, width, static_cast<T*>(call.workspace) + at,
                  panel_width<T>, lines * panel_width<T>);
    });
  });
}

template <class T>
void run_packed_product(const Product& product, const Call& call) {
  multiply_packed<T>(product, call, false);
}

template <class T>
std::size_t kept_right_bytes(const Product& product, int threads) {
  // A short dot product spends most of its time on adding up its lanes.
  const Index fewest_rows = product.k <= 32 && product.b.transposed ? 1 : 3;
  // Threads share only the columns of a packed product.
  const Index most_rows = threads == 1 || product.n >= 256 * threads ? 256 : 96;
  if (product.m < fewest_rows || product.m > most_rows) return 0;
  Product all_uses = product;
  all_uses.m = most_rows;
  return packed_right_bytes<T>(all_uses, threads);
}

template <class T>
void run_kept_product(const Product& product, const Call& call) {
  if (!call.kept_weights) return run_product<T>(product, call);
  const Call packed{call.operands, call.kept_weights, call.pool};
  if (!call.are_weights_kept) pack_right<T>(product, packed);
  multiply_packed<T>(product, packed, true);
}

template std::size_t kept_right_bytes<float>(const Product&, int);
template std::size_t kept_right_bytes<double>(const Product&, int);
template void run_kept_product<float>(const Product&, const Call&);
template void run_kept_product<double>(const Product&, const Call&);
template std::size_t packed_right_bytes<float>(const Product&, int);
template std::size_t packed_right_bytes<double>(const Product&, int);
template void pack_right<float>(const Product&, const Call&);
template void pack_right<double>(const Product&, const Call&);
template void run_packed_product<float>(const Product&, const Call&);
template void run_packed_product<double>(const Product&, const Call&);

}  // namespace ebb::detail::EBB_ISA
