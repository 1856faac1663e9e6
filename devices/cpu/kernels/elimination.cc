// Gaussian elimination, Cholesky's decomposition and triangular solves. Each halves its matrix
// again and again, so that nearly all of its work is in matrix products.
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/thread_pool.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// Blocks up to this size are not halved.
constexpr Index smallest_block = 16;

/// About half, in whole blocks.
constexpr Index first_half(Index size) { return round_up(size / 2, smallest_block); }

template <class T>
Index elimination_room(Index size, Index columns) {
  if (size <= smallest_block) return 0;
  const Index of_products = any_product_workspace<T>(greater(size, columns));
  return whole_lines<T>(greater(of_products, size * smallest_block));
}

template <class T>
struct Triangle {
  View<const T> elements;
  bool upper, unit;

  Triangle from(Index start) const { return {elements.from(start, start), upper, unit}; }
};

/// Works on one matrix in place. The rows of what it changes are contiguous. Inlined, its
/// recursions would be several times as large, for each type and instruction set.
template <class T>
class Eliminator {
 public:
  /// The workspace has `room` for each of the pool's threads. With no pool it works alone.
  Eliminator(ThreadPool* pool, T* workspace, Index room)
      : pool_(pool), workspace_(workspace), room_(room) {}

  /// Replaces b with minus the solution, since products can add but not subtract.
  [[gnu::noinline]] void solve_negated(const Triangle<T>& a, Index size, View<T> b,
                                       Index columns) const {
    if (size <= smallest_block) return substitute(a, size, b, columns);
    if (const int parts = parts_for(columns, size * size / 2); parts > 1) {
      return pool_->run(parts, [&](int part) {
        const Span own = share(columns, parts, part, smallest_block);
        alone(part).solve_negated(a, size, b.from(0, own.begin), own.size());
      });
    }
    const Span top{0, first_half(size)}, bottom{top.end, size};
    const Span first = a.upper ? bottom : top, second = a.upper ? top : bottom;
    solve_negated(a.from(first.begin), first.size(), b.from(first.begin, 0), columns);
    add_product(a.elements.from(second.begin, first.begin), read(b.from(first.begin, 0)),
                b.from(second.begin, 0), second.size(), columns, first.size());
    solve_negated(a.from(second.begin), second.size(), b.from(second.begin, 0), columns);
  }

  /// Turns some columns of a matrix into those of L and U. It swaps rows, and the same elements of
  /// `order`, and gives how many.
  [[gnu::noinline]] Index factor_lu(View<T> a, Index* order, Index size, Span columns) const {
    if (size <= smallest_block) return eliminate_columns(a, a, order, size, size);
    const Index first = columns.begin, height = size - first;
    if (columns.size() <= smallest_block) {
      // In place, rows that are a power of two apart would evict each other from the caches.
      const View<T> panel{workspace_, smallest_block, 1};
      copy_block(read(a.from(first, first)), panel, height, columns.size());
      const Index swaps =
          eliminate_columns(a.from(first, 0), panel, order + first, height, columns.size());
      copy_block(read(panel), a.from(first, first), height, columns.size());
      return swaps;
    }
    const Index half = first_half(columns.size()), middle = first + half;
    const Index rest = columns.end - middle, swaps = factor_lu(a, order, size, {first, middle});
    const View<T> right = a.from(first, middle);
    solve_negated({read(a.from(first, first)), false, true}, half, right, rest);
    add_product(read(a.from(middle, first)), read(right), a.from(middle, middle), size - middle,
                rest, half);
    negate(right, half, rest);
    return swaps + factor_lu(a, order, size, {middle, columns.end});
  }

  /// Turns the upper triangle into U, with A = transpose(U) U, and uses the lower one for its own.
  /// False unless A is positive definite.
  [[gnu::noinline]] bool factor_cholesky(View<T> a, Index size) const {
    if (size <= smallest_block) return factor_small(a, size);
    const Index half = first_half(size), rest = size - half;
    if (!factor_cholesky(a, half)) return false;
    const View<T> right = a.from(0, half), below = a.from(half, 0);
    solve_negated({read(a).transposed(), false, false}, half, right, rest);
    copy_block(read(right).transposed(), below, rest, half);
    negate(right, half, rest);
    add_upper_product(read(below), read(right), a.from(half, half), rest, half);
    return factor_cholesky(a.from(half, half), rest);
  }

  static View<const T> read(View<T> x) { return {x.data, x.row_stride, x.column_stride}; }

  [[gnu::noinline]] static void negate(View<T> x, Index rows, Index columns) {
    for (Index i = 0; i < rows; ++i) {
      T* const row = x.at(i, 0);
      for_each_vector<T>(
          columns, [=](Index j, auto count) { store(row + j, -load(row + j, count), count); });
    }
  }

 private:
  Eliminator alone(int part) const { return {nullptr, workspace_ + part * room_, room_}; }

  int parts_for(Index lines, Index terms_of_each) const {
    const double work = multiply_add_cost * static_cast<double>(lines * terms_of_each);
    return pool_ ? count_parts(pool_->threads(), lines / (2 * smallest_block), work) : 1;
  }

  /// c[m, n] += a[m, k] b[k, n]
  [[gnu::noinline]] void add_product(View<const T> a, View<const T> b, View<T> c, Index m, Index n,
                                     Index k) const {
    if (const int parts = parts_for(m, n * k); parts > 1) {
      return pool_->run(parts, [&](int part) {
        const Span own = share(m, parts, part, smallest_block);
        alone(part).add_product(a.from(own.begin, 0), b, c.from(own.begin, 0), own.size(), n, k);
      });
    }
    const auto strides = [](auto x) {
      return RaggedProduct::Matrix{0, 0, x.row_stride, x.column_stride};
    };
    multiply_member<T>({m, n, k, strides(a), strides(b), strides(c)}, a.data, b.data, c.data, true,
                       workspace_);
  }

  /// The same for a square c, of which it may leave out what is below the diagonal.
  [[gnu::noinline]] void add_upper_product(View<const T> a, View<const T> b, View<T> c, Index size,
                                           Index k) const {
    if (size <= 8 * smallest_block) return add_product(a, b, c, size, size, k);
    const Index half = first_half(size);
    add_upper_product(a, b, c, half, k);
    add_product(a, b.from(0, half), c.from(0, half), half, size - half, k);
    add_upper_product(a.from(half, 0), b.from(0, half), c.from(half, half), size - half, k);
  }

  static void substitute(const Triangle<T>& a, Index size, View<T> b, Index columns) {
    for (Index step = 0; step < size; ++step) {
      const Index i = a.upper ? size - 1 - step : step, first = a.upper ? i + 1 : 0;
      const Vector<T> divisor = broadcast<T>(a.unit ? -1 : -*a.elements.at(i, i));
      const T *const factors = a.elements.at(i, first), *const solved = b.at(first, 0);
      const Index factor_stride = a.elements.column_stride, pitch = b.row_stride;
      T* const row = b.at(i, 0);
      for_each_vector<T>(columns, [=](Index column, auto count) {
        Vector<T> sum = load(row + column, count);
        for (Index j = 0; j < step; ++j) {
          sum = multiply_add(broadcast(factors[j * factor_stride]),
                             load(solved + j * pitch + column, count), sum);
        }
        store(row + column, sum / divisor, count);
      });
    }
  }

  /// The row from k on with the largest element in column k. NaN counts as the largest.
  static Index pivot_row(View<T> a, Index size, Index k) {
    Index best = k;
    T largest = 0;
    for (Index i = k; i < size; ++i) {
      const T magnitude = std::abs(*a.at(i, k));
      if (magnitude <= largest) continue;
      if (std::isnan(magnitude)) return i;
      largest = magnitude;
      best = i;
    }
    return best;
  }

  /// `panel` shows the columns from their diagonal down, in the matrix or in a copy.
  [[gnu::noinline]] static Index eliminate_columns(View<T> a, View<T> panel, Index* order,
                                                   Index height, Index width) {
    Index swaps = 0;
    for (Index k = 0; k < width; ++k) {
      if (const Index best = pivot_row(panel, height, k); best != k) {
        swap_rows(a, k, best);
        if (panel.data != a.data) swap_rows(panel, k, best);
        std::swap(order[k], order[best]);
        ++swaps;
      }
      if (*panel.at(k, k) != 0) cancel_column(panel, height, width, k);
    }
    return swaps;
  }

  /// Takes from each row below k the multiple of row k that cancels its column k, and leaves the
  /// factor there. Whole vectors are stored, so that the next column's loads need not wait.
  static void cancel_column(View<T> panel, Index height, Index width, Index k) {
    const T pivot = *panel.at(k, k);
    // From the right, since all need column k as it was.
    for (Index j = (width - 1) / lanes<T> * lanes<T>; j + lanes < T >> k; j -= lanes<T>) {
      const Vector<T> top = load(panel.at(k, j), width - j);
      const auto before = first_lanes<T>(k - j), up_to = first_lanes<T>(k + 1 - j);
      for (Index i = k + 1; i < height; ++i) {
        const Vector<T> factor = broadcast(*panel.at(i, k) / pivot);
        const Vector<T> row = load(panel.at(i, j), width - j);
        store(panel.at(i, j), before ? row : up_to ? factor : row - factor * top, width - j);
      }
    }
  }

  [[gnu::noinline]] static void swap_rows(View<T> x, Index i, Index j) {
    T *const first = x.at(i, 0), *const second = x.at(j, 0);
    for_each_vector<T>(x.row_stride, [=](Index k, auto count) {
      const Vector<T> held = load(first + k, count);
      store(first + k, load(second + k, count), count);
      store(second + k, held, count);
    });
  }

  static bool factor_small(View<T> a, Index size) {
    for (Index k = 0; k < size; ++k) {
      T* const top = a.at(k, 0);
      if (!(top[k] > 0)) return false;
      const T root = top[k] = sqrt(broadcast(top[k]))[0];
      for (Index j = k + 1; j < size; ++j) top[j] /= root;
      for (Index i = k + 1; i < size; ++i) {
        T* const row = a.at(i, 0);
        const T factor = top[i];
        for (Index j = i; j < size; ++j) row[j] -= factor * top[j];
      }
    }
    return true;
  }

  ThreadPool* pool_;
  T* workspace_;
  Index room_;
};

/// Copies each [size, width] matrix of an operand to the next operand, and calls body(eliminator,
/// copy, item). Threads take whole matrices if there are enough, and otherwise share each.
template <class T, class Body>
void in_each_copy(const Call& call, int operand, Index batch, Index size, Index width,
                  const Body& body) {
  const bool is_shared = size > 8 * smallest_block && 2 * batch <= call.pool.threads();
  const Index room = elimination_room<T>(size, width), count = size * width;
  const auto run = [&](Index item, int part) {
    T* const copy = static_cast<T*>(call.operands[operand + 1]) + item * count;
    std::memcpy(copy, static_cast<const T*>(call.operands[operand]) + item * count,
                count * sizeof(T));
    body(Eliminator<T>(is_shared ? &call.pool : nullptr,
                       static_cast<T*>(call.workspace) + part * room, room),
         View<T>{copy, width, 1}, item);
  };
  for (Index item = 0; is_shared && item < batch; ++item) run(item, 0);
  const double work = static_cast<double>(count) * (16 + multiply_add_cost * size);
  if (!is_shared) for_each_item(call.pool, batch, work, run);
}

}  // namespace

template <class T>
std::size_t elimination_workspace(const Elimination& shape, int threads) {
  return threads * elimination_room<T>(shape.size, shape.size) * sizeof(T);
}

template <class T>
void run_elimination(const Elimination& shape, const Call& call) {
  const Index size = shape.size;
  const auto run = [&](const Eliminator<T>& eliminator, View<T> a, Index item) {
    Index* const order = static_cast<Index*>(call.operands[2]) + item * size;
    for (Index i = 0; i < size; ++i) order[i] = i;
    const Index swaps = eliminator.factor_lu(a, order, size, {0, size});
    static_cast<T*>(call.operands[3])[item] = swaps % 2 != 0 ? -1 : 1;
  };
  in_each_copy<T>(call, 0, shape.batch, size, size, run);
}

template <class T>
std::size_t triangular_solve_workspace(const TriangularSolve& shape, int threads) {
  return threads * elimination_room<T>(shape.size, shape.columns) * sizeof(T);
}

template <class T>
void run_triangular_solve(const TriangularSolve& shape, const Call& call) {
  const Index size = shape.size;
  const auto run = [&](const Eliminator<T>& eliminator, View<T> x, Index item) {
    const View<const T> a{static_cast<const T*>(call.operands[0]) + item * size * size, size, 1};
    Eliminator<T>::negate(x, 1, size * shape.columns);
    eliminator.solve_negated({shape.transposed ? a.transposed() : a, shape.upper, shape.unit}, size,
                             x, shape.columns);
  };
  in_each_copy<T>(call, 1, shape.batch, size, shape.columns, run);
}

template <class T>
std::size_t cholesky_workspace(const Decomposition& shape, int threads) {
  return threads * elimination_room<T>(shape.rows, shape.rows) * sizeof(T);
}

template <class T>
void run_cholesky(const Decomposition& shape, const Call& call) {
  const auto run = [&](const Eliminator<T>& eliminator, View<T> a, Index item) {
    static_cast<std::int32_t*>(call.operands[2])[item] = !eliminator.factor_cholesky(a, shape.rows);
  };
  in_each_copy<T>(call, 0, shape.batch, shape.rows, shape.rows, run);
}

template void run_elimination<float>(const Elimination&, const Call&);
template void run_elimination<double>(const Elimination&, const Call&);
template std::size_t elimination_workspace<float>(const Elimination&, int);
template std::size_t elimination_workspace<double>(const Elimination&, int);
template void run_triangular_solve<float>(const TriangularSolve&, const Call&);
template void run_triangular_solve<double>(const TriangularSolve&, const Call&);
template std::size_t triangular_solve_workspace<float>(const TriangularSolve&, int);
template std::size_t triangular_solve_workspace<double>(const TriangularSolve&, int);
template void run_cholesky<float>(const Decomposition&, const Call&);
template void run_cholesky<double>(const Decomposition&, const Call&);
template std::size_t cholesky_workspace<float>(const Decomposition&, int);
template std::size_t cholesky_workspace<double>(const Decomposition&, int);

}  // namespace ebb::detail::EBB_ISA
