// Chooses a method for a matrix product, blocks it for the caches and shares it among threads.
#include "devices/cpu/products/register_tile.h"
#include "devices/cpu/products/skinny_product.h"
#include "devices/cpu/simd/entry_points.h"

namespace ebb::detail::EBB_ISA {
namespace {

enum class Method : std::uint8_t { dots, rows, unpacked_tiles, tiles };

/// The rows of a that are copied at once when they are not contiguous.
constexpr Index band_rows = 8 * tile_rows;
/// The rows of c that are summed in the workspace when they are not contiguous.
constexpr Index staged_rows = 22 * band_rows;

/// Threads get rows in multiples of this.
constexpr Index row_unit = 16;

struct Plan {
  Method method = Method::tiles;
  bool transposed = false;  ///< computes cᵀ = bᵀ aᵀ
  int parts = 1;
  Index cuts_m = 1, cuts_n = 1, cuts_k = 1;  ///< of each matrix, after any transposing
  Index block_k = 0, block_n = 0;
  Index panels_size = 0, band_size = 0, stage_size = 0;  ///< each thread's elements of workspace

  Index partial_size = 0;  ///< for each cut of k

  Index workspace_size() const { return panels_size + band_size + stage_size; }
};

template <class T>
View<T> view(T* data, const Product::Matrix& matrix, Index rows, Index columns) {
  const Index row_stride = matrix.transposed ? 1 : matrix.pitch;
  const Index column_stride = matrix.transposed ? matrix.pitch : 1;
  return {data, rows == 1 ? 1 : row_stride, columns == 1 ? 1 : column_stride};
}

template <class T>
Matrices<T> describe(const Product& product, const T* a, const T* b, T* c) {
  return {view(a, product.a, product.m, product.k),
          view(b, product.b, product.k, product.n),
          view(c, product.c, product.m, product.n),
          product.m,
          product.n,
          product.k,
          product.accumulate};
}

template <class T>
void choose_blocks(const Matrices<T>& product, Plan& plan) {
  constexpr Index capacity = panel_cache_bytes / sizeof(T);
  // A band of a that is fetched across many lines, often a power of two apart, must fit in L2.
  const Index deepest = product.a.column_stride == 1 ? deepest_panel<T> : deepest_panel<T> / 2;
  plan.block_k = divide_up(product.k, divide_up(product.k, deepest));
  const Index widest = lesser(capacity / plan.block_k, 1024) / panel_width<T> * panel_width<T>;
  plan.block_n = round_up(divide_up(product.n, divide_up(product.n, widest)), panel_width<T>);
  plan.panels_size = whole_lines<T>(plan.block_k * plan.block_n);
  if (product.a.column_stride != 1) plan.band_size = band_rows * whole_lines<T>(plan.block_k);
  if (product.c.column_stride != 1) {
    plan.stage_size = whole_lines<T>(lesser(product.m, staged_rows) * plan.block_n);
  }
}

/// Roughly the cycles that the tiled method takes.
template <class T>
double tiled_cost(const Matrices<T>& product) {
  const double m = product.m, n = round_up(product.n, lanes<T>), k = product.k;
  Plan plan;
  choose_blocks(product, plan);
  const double strips = divide_up(product.n, plan.block_n);
  const double copy = 2.0 / lanes<T>, transpose = 5.0 / lanes<T>;
  return m * n * k / (2 * lanes<T>)+k * n * (product.b.column_stride == 1 ? copy : transpose) +
         (product.a.column_stride == 1 ? 0 : m * k * transpose * strips) +
         (product.c.column_stride == 1 ? 0 : m * n * (copy + transpose));
}

template <class T>
bool suits_rows(const Matrices<T>& product) {
  return product.b.column_stride == 1 && product.c.column_stride == 1 && product.n >= lanes<T> &&
         (product.m == 1 || product.k == 1);
}

/// Whether b is used too few times to repay packing it, and copying a if that is transposed.
template <class T>
bool suits_unpacked(const Matrices<T>& product) {
  const bool is_narrow =
      product.a.column_stride > 1 && greater(product.a.column_stride, product.b.row_stride) <= 128;
  return product.b.column_stride == 1 && product.c.column_stride == 1 &&
         product.n % lanes<T> == 0 && (product.m <= 8 * tile_rows || is_narrow);
}

/// Finds the grid of `parts` cells whose largest takes least time. Cutting k costs a sum at the
/// end, but is all that serves a small c, such as a narrow layer's gradient.
template <class T>
void choose_cuts(const Matrices<T>& product, bool may_cut_k, Plan& plan) {
  double least = std::numeric_limits<double>::infinity();
  for (Index along_k = 1; along_k <= (may_cut_k ? plan.parts : 1); ++along_k) {
    for (Index along_m = 1; along_m * along_k <= plan.parts; ++along_m) {
      const Index along_n = plan.parts / (along_m * along_k);
      Matrices<T> cell = product;
      cell.m = share(product.m, along_m, 0, row_unit).size();
      cell.n = share(product.n, along_n, 0, panel_width<T>).size();
      cell.k = divide_up(product.k, along_k);
      // What another thread has just written comes from far away.
      const double fetched = static_cast<double>(cell.k * (cell.m + cell.n));
      const double summed = along_k > 1 ? 8.0 * along_k * product.m * product.n : 0;
      const double cost = tiled_cost(cell) + (4 * fetched + summed) / lanes<T>;
      if (cost >= least) continue;
      least = cost;
      plan.cuts_m = along_m;
      plan.cuts_n = along_n;
      plan.cuts_k = along_k;
    }
  }
  if (plan.cuts_k > 1) plan.partial_size = whole_lines<T>(product.m * product.n);
}

template <class T>
Plan make_plan(const Product& description, int threads) {
  const auto product = describe<T>(description, nullptr, nullptr, nullptr);
  const Index m = product.m, n = product.n, k = product.k;
  Plan plan;
  // A matrix-vector product counts as a whole pass over the matrix, so that it gets as many threads
  // as the optimizer's update of that matrix. Otherwise the matrix would move between their caches.
  const double passes = lesser(lesser(m, n), k) == 1 ? 1 : 0.5;
  const double work = multiply_add_cost * m * n * k + passes * (m * k + k * n + m * n);
  const bool may_cut_k = description.batch == 1 && k >= 8 * deepest_panel<T>;
  const Index pieces =
      description.batch * divide_up(greater(greater(m, n), may_cut_k ? k : 1), panel_width<T>);
  plan.parts = count_parts(threads, pieces, description.batch * work);

  const bool contiguous_sums = product.a.column_stride == 1 && product.b.row_stride == 1;
  if (contiguous_sums && k >= 2 * lanes<T> && lesser(m, n) < 2 * lanes<T>) {
    plan.method = Method::dots;
    plan.transposed = m > n;
  } else if (suits_rows(product) || suits_rows(product.transposed())) {
    plan.method = Method::rows;
    plan.transposed = !suits_rows(product);
  } else if (suits_unpacked(product) || suits_unpacked(product.transposed())) {
    plan.method = Method::unpacked_tiles;
    plan.transposed = !suits_unpacked(product);
  } else {
    plan.transposed = tiled_cost(product.transposed()) < tiled_cost(product);
  }
  Matrices<T> turned = plan.transposed ? product.transposed() : product;
  if (description.batch % plan.parts != 0 && description.batch <= 8 * plan.parts) {
    // A c that takes more time to write than to compute is cut into whole rows, as the kernels that
    // read it next will cut it.
    if (k < 16 && turned.m >= row_unit * plan.parts) {
      plan.cuts_m = plan.parts;
    } else {
      choose_cuts(turned, may_cut_k, plan);
    }
  }
  turned.n = share(turned.n, plan.cuts_n, 0, panel_width<T>).size();
  if (plan.method == Method::tiles) choose_blocks(turned, plan);
  return plan;
}

/// Reads b where it lies, a band of rows at a time.
template <class T>
void multiply_unpacked(const Matrices<T>& product) {
  const bool cached = product.k * product.n * Index{sizeof(T)} <= 4 * panel_cache_bytes;
  const Index depth = divide_up(product.k, divide_up(product.k, cached            ? 128
                                                                : product.n <= 64 ? 64
                                                                                  : 32));
  RegisterTile<T> tile;
  for (Index start = 0; start < product.k; start += depth) {
    const Index count = lesser(depth, product.k - start), next = start + count;
    tile.inner = {count, product.a.column_stride, product.b.row_stride};
    tile.accumulate = product.accumulate || start > 0;
    Prefetch of_a;
    if (next < product.k && !cached) {
      const Index panels = divide_up(product.m, tile_rows) * divide_up(product.n, panel_width<T>);
      tile.ahead = {product.b.at(next, 0), lesser(depth, product.k - next), product.n,
                    product.b.row_stride, panels};
      if (product.a.column_stride > 1) {
        of_a = {product.a.at(0, next), lesser(depth, product.k - next), product.m,
                product.a.column_stride, divide_up(product.m, tile_rows)};
      }
    }
    tile.for_each_height(product.m, [&](Index row) {
      of_a.step();
      tile.point_at(product.a.at(row, start), product.a.row_stride, product.c.at(row, 0),
                    product.c.row_stride);
      tile.multiply(product.b.at(start, 0), panel_width<T>, 0, product.n);
    });
  }
}

/// `rows` × `columns` of a matrix, along whichever axis it is contiguous.
template <class T>
Stretch stretch_of(View<T> matrix, Index rows, Index columns) {
  if (matrix.column_stride != 1) {
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  const auto bytes = [](Index count) { return static_cast<std::size_t>(count) * sizeof(T); };
  const auto* start = reinterpret_cast<const std::byte*>(matrix.data);
  if (matrix.row_stride == columns) return {start, bytes(rows * columns)};
  return {start, bytes(columns), static_cast<std::size_t>(rows), bytes(matrix.row_stride)};
}

/// Runs every row of a, which is contiguous, against packed panels of b. Calls start(next row)
/// before each tile.
template <class T, class Start>
void multiply_panels(const Matrices<T>& block, const T* panels, RegisterTile<T>& tile,
                     const Start& start) {
  tile.for_each_height(block.m, [&](Index row) {
    start(row + tile.rows);
    tile.point_at(block.a.at(row, 0), block.a.row_stride, block.c.at(row, 0), block.c.row_stride);
    tile.multiply(panels, block.k * tile.inner.right_step, 0, block.n);
  });
}

/// Lists up to `most` rows of a and c, from `first`, for the tile to fetch while it does as many.
template <class T>
Trickle fetch_rows(const Matrices<T>& block, Index first, Index most, Stretch (&list)[3]) {
  const Index rows = lesser(most, block.m - first);
  // With few terms, asking for cached rows would cost up to a sixth of the time.
  const bool deep = block.k >= 96;
  if (rows <= 0 || (!deep && block.a.column_stride == 1)) return {};
  list[0] = stretch_of(block.a.from(first, 0), rows, block.k);
  list[1] = deep ? stretch_of(block.c.from(first, 0), rows, block.n) : Stretch{};
  return {list, count_rounds<T>(most, block.n, block.k)};
}

/// For a product of at most block_n columns, in which c's rows are contiguous.
template <class T>
void multiply_strip(const Matrices<T>& strip, const Plan& plan, T* workspace) {
  const Index pitch = panel_pitch<T>(strip.n);
  Matrices<T> block = strip;
  RegisterTile<T> tile;
  Stretch next_rows[3] = {}, next_lines[2] = {};
  for (Index start = 0; start < strip.k; start += block.k) {
    block.k = lesser(plan.block_k, strip.k - start);
    block.a = strip.a.from(0, start);
    pack_panels(strip.b.from(start, 0), block.k, block.n, workspace, pitch, block.k * pitch);
    tile.inner = {block.k, 1, pitch};
    tile.accumulate = strip.accumulate || start > 0;
    tile.later = {};
    if (const Index next = start + block.k; next < strip.k) {
      next_lines[0] = stretch_of(strip.b.from(next, 0), lesser(block.k, strip.k - next), block.n);
      tile.later = {next_lines, count_rounds<T>(block.m, block.n, block.k)};
    }
    if (block.a.column_stride == 1) {
      multiply_panels(block, workspace, tile, [&](Index next) {
        tile.soon = fetch_rows(block, next, tile_rows, next_rows);
      });
      continue;
    }
    const View<T> copy{workspace + plan.panels_size, whole_lines<T>(block.k), 1};
    for (Index row = 0; row < block.m; row += band_rows) {
      Matrices<T> band = block.part({row, lesser(row + band_rows, block.m)}, {0, block.n});
      copy_block(band.a, copy, band.m, band.k);
      band.a = {copy.data, copy.row_stride, 1};
      tile.soon = fetch_rows(block, row + band_rows, band_rows, next_rows);
      multiply_panels(band, workspace, tile, [](Index /*next*/) {});
    }
  }
}

template <class T>
void multiply_by_tiles(const Matrices<T>& product, const Plan& plan, T* workspace) {
  for (Index column = 0; column < product.n; column += plan.block_n) {
    const Span columns{column, lesser(column + plan.block_n, product.n)};
    if (product.c.column_stride == 1) {
      multiply_strip(product.part({0, product.m}, columns), plan, workspace);
      continue;
    }
    const View<T> stage{workspace + plan.panels_size + plan.band_size, plan.block_n, 1};
    for (Index row = 0; row < product.m; row += staged_rows) {
      Matrices<T> strip = product.part({row, lesser(row + staged_rows, product.m)}, columns);
      const View<T> c = strip.c;
      if (strip.accumulate) {
        copy_block<T>({c.data, c.row_stride, c.column_stride}, stage, strip.m, strip.n);
      }
      strip.c = stage;
      multiply_strip(strip, plan, workspace);
      copy_block<T>({stage.data, stage.row_stride, 1}, c, strip.m, strip.n);
    }
  }
}

/// Cell `cell` of the plan's grid. Those after the first along k write to `partial` instead of c.
template <class T>
Matrices<T> cell_of(Matrices<T> product, const Plan& plan, Index cell, T* partial) {
  const Index along_k = cell / (plan.cuts_m * plan.cuts_n);
  const Span terms = share(product.k, plan.cuts_k, along_k);
  product.a = product.a.from(0, terms.begin);
  product.b = product.b.from(terms.begin, 0);
  product.k = terms.size();
  if (along_k > 0) {
    const bool is_by_rows = product.c.column_stride == 1;
    product.c = {partial, is_by_rows ? product.n : 1, is_by_rows ? 1 : product.m};
    product.accumulate = false;
  }
  return product.part(share(product.m, plan.cuts_m, cell / plan.cuts_n % plan.cuts_m, row_unit),
                      share(product.n, plan.cuts_n, cell % plan.cuts_n, panel_width<T>));
}

template <class T>
void multiply_as_planned(const Matrices<T>& product, const Plan& plan, T* workspace) {
  switch (plan.method) {
    case Method::dots: return multiply_by_dots(product);
    case Method::rows: return multiply_by_rows(product);
    case Method::unpacked_tiles: return multiply_unpacked(product);
    case Method::tiles: return multiply_by_tiles(product, plan, workspace);
  }
}

Product::Matrix stored_as(const RaggedProduct::Matrix& matrix, Index columns) {
  const bool transposed = columns > 1 && matrix.column_stride != 1;
  return {transposed, transposed ? matrix.column_stride : matrix.row_stride};
}

}  // namespace

template <class T>
std::size_t any_product_workspace(Index longest) {
  const Index depth = whole_lines<T>(lesser(longest, deepest_panel<T>));
  const Index width = round_up(lesser(longest, 1024), panel_width<T>);
  return whole_lines<T>((depth + lesser(longest, staged_rows)) * width) + band_rows * depth + 64;
}

template <class T>
void multiply_member(const RaggedProduct::Member& member, const T* a, const T* b, T* c,
                     bool accumulate, T* workspace) {
  const Product product{.m = member.m,
                        .n = member.n,
                        .k = member.k,
                        .a = stored_as(member.a, member.k),
                        .b = stored_as(member.b, member.n),
                        .c = stored_as(member.c, member.n),
                        .accumulate = accumulate};
  const Plan plan = make_plan<T>(product, 1);
  const Matrices<T> whole =
      describe(product, a + member.a.offset, b + member.b.offset, c + member.c.offset);
  multiply_as_planned(plan.transposed ? whole.transposed() : whole, plan, workspace);
}

template <class T>
std::size_t product_workspace(const Product& product, int threads) {
  const Plan plan = make_plan<T>(product, threads);
  return (plan.parts * plan.workspace_size() + plan.cuts_k * plan.partial_size) * sizeof(T);
}

template <class T>
void run_product(const Product& product, const Call& call) {
  // One short row takes less time than a plan for it would.
  if (product.batch == 1 && product.m == 1 && product.n * product.k <= 1 << 10) {
    const Matrices<T> row =
        describe(product, static_cast<const T*>(call.operands[0]),
                 static_cast<const T*>(call.operands[1]), static_cast<T*>(call.operands[2]));
    if (suits_rows(row)) return multiply_by_rows(row);
    if (row.a.column_stride == 1 && row.b.row_stride == 1) return multiply_by_dots(row);
  }
  const Plan plan = make_plan<T>(product, call.pool.threads());
  const Index cuts = plan.cuts_m * plan.cuts_n * plan.cuts_k;
  T* const partials = static_cast<T*>(call.workspace) + plan.parts * plan.workspace_size();
  call.pool.run(plan.parts, [&](int part) {
    const Span pieces = share(product.batch * cuts, plan.parts, part);
    for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
      const Index item = piece / cuts;
      const Matrices<T> whole =
          describe(product, static_cast<const T*>(call.operands[0]) + item * product.a.batch_stride,
                   static_cast<const T*>(call.operands[1]) + item * product.b.batch_stride,
                   static_cast<T*>(call.operands[2]) + item * product.c.batch_stride);
      const Matrices<T> own =
          cell_of(plan.transposed ? whole.transposed() : whole, plan, piece % cuts,
                  partials + piece / (plan.cuts_m * plan.cuts_n) * plan.partial_size);
      if (own.m == 0 || own.n == 0) continue;
      multiply_as_planned(own, plan,
                          static_cast<T*>(call.workspace) + part * plan.workspace_size());
    }
  });
  for (Index cut = 1; cut < plan.cuts_k; ++cut) {
    for (Index row = 0; row < product.m; ++row) {
      add_row(partials + cut * plan.partial_size + row * product.n,
              static_cast<T*>(call.operands[2]) + row * product.c.pitch, product.n);
    }
  }
}

template std::size_t any_product_workspace<float>(Index);
template std::size_t any_product_workspace<double>(Index);
template void multiply_member(const RaggedProduct::Member&, const float*, const float*, float*,
                              bool, float*);
template void multiply_member(const RaggedProduct::Member&, const double*, const double*, double*,
                              bool, double*);
template std::size_t product_workspace<float>(const Product&, int);
template std::size_t product_workspace<double>(const Product&, int);
template void run_product<float>(const Product&, const Call&);
template void run_product<double>(const Product&, const Call&);

}  // namespace ebb::detail::EBB_ISA
