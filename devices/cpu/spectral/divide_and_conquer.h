// The eigensystem of a symmetric tridiagonal matrix, and the SVD of an upper bidiagonal one. Given
// those of its halves, either is that of a diagonal matrix plus one of rank 1 (Cuppen; Gu and
// Eisenstat), and its vectors are a matrix product away.
#pragma once

#include <algorithm>
#include <bit>
#include <limits>

#include "devices/cpu/spectral/secular_equation.h"

namespace ebb::detail::EBB_ISA {

template <class T>
class DivideAndConquer {
  static constexpr double epsilon = std::numeric_limits<T>::epsilon();

 public:
  DivideAndConquer(Carver& memory, Index size, bool is_svd)
      : diagonal(memory.array<double>(size)),
        beside(memory.array<double>(size)),
        size_(size),
        is_svd_(is_svd),
        right_(memory.matrix<T>(size, size)),
        left_(memory.matrix<T>(size, is_svd ? size : 0)),
        gathered_(memory.matrix<T>(size, size)),
        mixes_(memory.matrix<T>(size, size)),
        left_mixes_(memory.matrix<T>(size, is_svd ? size : 0)),
        columns_(memory.array<Column>(size)),
        rising_(memory.array<Index>(size)),
        equation_(memory, size, is_svd, sizeof(T) == 4 ? epsilon / 8 : 2 * epsilon) {}

  /// The matrix, for the caller to fill.
  double *const diagonal, *const beside;

  /// Gives rising eigenvalues and their vectors in `right`, or falling singular values and both
  /// sets of vectors. False if it fails.
  bool run(const Multiplier& products, T* values, View<T> right, View<T> left = {}) {
    products_ = &products;
    set_identity(right_, size_, size_);
    if (is_svd_) set_identity(left_, size_, size_);
    if (!(is_svd_ ? solve_bidiagonal({0, size_}) : solve_tridiagonal({0, size_}))) return false;
    for (Index j = 0; j < size_; ++j) columns_[j] = {diagonal[j], 0, j, 0, settled};
    sort_columns(size_);
    for (Index j = 0; j < size_; ++j) {
      const Column& column = columns_[is_svd_ ? size_ - 1 - j : j];
      values[j] = static_cast<T>(column.value);
      copy_row<T>(right_.at(0, column.place), right.at(0, j), size_);
      if (is_svd_) copy_row<T>(left_.at(0, column.place), left.at(0, j), size_);
    }
    return true;
  }

 private:
  /// The half in which a vector is not 0, or that it is final already. Vectors are gathered in this
  /// order, so that products can leave out the zeros.
  enum Kind : std::uint8_t { top, both, bottom, settled, kinds };
  struct Column {
    double value, z;
    Index place, slot;  ///< in the matrix, and among the gathered vectors
    Kind kind;
  };
  /// Solved halves, with their values in `diagonal`. Those of an SVD lie on either side of the row
  /// before `cut`, whose value counts as 0.
  struct Halves {
    Span all;
    Index cut;
    Index right_end;  ///< of the rows of the right vectors
  };

  [[gnu::noinline]] bool solve_tridiagonal(Span all) {
    if (all.size() < 2) return true;
    const Index cut = (all.begin + all.end) / 2;
    const double link = beside[cut - 1];
    diagonal[cut - 1] -= std::abs(link);
    diagonal[cut] -= std::abs(link);
    if (!solve_tridiagonal({all.begin, cut}) || !solve_tridiagonal({cut, all.end})) return false;
    return merge({all, cut, all.end}, link, std::abs(link));
  }

  /// For some rows, which but for the last ones reach one more column. Its vector becomes one that
  /// they take to 0.
  [[gnu::noinline]] bool solve_bidiagonal(Span all) {
    if (all.size() == 0) return true;
    const Index row = (all.begin + all.end) / 2;
    if (!solve_bidiagonal({all.begin, row}) || !solve_bidiagonal({row + 1, all.end})) return false;
    const double own = std::exchange(diagonal[row], 0);
    return merge({all, row + 1, lesser(all.end + 1, size_)}, row + 1 < size_ ? beside[row] : 0,
                 own);
  }

  void sort_columns(Index count) const {
    std::sort(columns_, columns_ + count, [](const Column& a, const Column& b) {
      return a.value != b.value ? a.value < b.value : a.place < b.place;
    });
  }

  /// `upper` and `lower` weigh the rows of the right vectors on either side of the cut.
  [[gnu::noinline]] bool merge(const Halves& halves, double lower, double upper) {
    const auto [all, cut, right_end] = halves;
    const Index count = all.size();
    double largest = std::fmax(std::abs(upper), std::abs(lower));
    for (Index j = all.begin; j < all.end; ++j) largest = std::fmax(largest, std::abs(diagonal[j]));
    if (largest < std::numeric_limits<double>::min()) return true;
    // A power of two, which rounds nothing.
    const auto unit = std::bit_cast<double>(std::bit_cast<std::uint64_t>(largest) & 0x7FFULL << 52);
    upper /= unit;
    lower /= unit;
    if (!is_svd_) lower = std::copysign(upper = std::sqrt(upper), lower);
    const auto z_of = [&](Index j) {
      return j < halves.cut ? upper * *right_.at(halves.cut - 1, j)
                            : lower * *right_.at(halves.cut, j);
    };
    for (Index j = all.begin; j < all.end; ++j)
      columns_[j - all.begin] = {diagonal[j] / unit, z_of(j), j, 0, j < cut ? top : bottom};
    // The row between the halves must come first, even among other zeros.
    if (is_svd_) columns_[cut - 1 - all.begin].value = -1;
    sort_columns(count);
    if (is_svd_) start_with_middle_row(halves, right_end > all.end ? z_of(all.end) : 0);
    deflate(halves, is_svd_ ? 1 : upper);
    return solve_the_rest(halves, unit);
  }

  /// Its z must not be 0, so that is made too small to matter, and the root that follows is
  /// dropped.
  static constexpr double least_z = 0x1p-200;

  void start_with_middle_row(const Halves& halves, double last_z) const {
    Column& middle = columns_[0];
    Column last{0, last_z, halves.all.end, 0, bottom};
    middle.value = 0;
    if (std::abs(middle.z) < least_z) middle.z = std::copysign(least_z, middle.z);
    if (last_z != 0) absorb(halves, middle, last, false);
  }

  /// Rotates two vectors so that `kept` has all their z, and gives the cosine.
  double absorb(const Halves& halves, Column& kept, Column& other, bool turns_left) const {
    const double z = std::copysign(std::sqrt(kept.z * kept.z + other.z * other.z), kept.z);
    const auto cosine = static_cast<T>(kept.z / z), sine = static_cast<T>(other.z / z);
    const auto rotate = [&](View<T> vectors, Index end) {
      T *const x = vectors.at(halves.all.begin, kept.place), *const y = vectors.at(halves.all.begin,
                                                                                   other.place);
      for_each_vector<T>(end - halves.all.begin, [=](Index i, auto count) {
        const Vector<T> a = load(x + i, count), b = load(y + i, count);
        store(x + i, cosine * a + sine * b, count);
        store(y + i, cosine * b - sine * a, count);
      });
    };
    rotate(right_, halves.right_end);
    if (turns_left) rotate(left_, halves.all.end);
    kept.z = z;
    if (kept.kind != other.kind) kept.kind = both;
    other.kind = settled;
    return cosine;
  }

  /// Settles the vectors whose z is lost in rounding, and one of any two whose values are as close.
  /// `reach` is what a change of z is multiplied by in the matrix.
  void deflate(const Halves& halves, double reach) const {
    Column* previous = is_svd_ ? columns_ : nullptr;
    for (Index j = is_svd_ ? 1 : 0; j < halves.all.size(); ++j) {
      Column& column = columns_[j];
      const bool is_close = previous && column.value - previous->value <= epsilon;
      if (std::abs(column.z) * reach <= epsilon) {
        column.kind = settled;
      } else if (is_close && is_svd_ && previous == columns_) {
        column.value *= absorb(halves, *previous, column, false);
      } else {
        if (is_close) absorb(halves, column, *previous, is_svd_);
        previous = &column;
      }
    }
  }

  /// The new vectors take the first places, and the settled ones follow.
  bool solve_the_rest(const Halves& halves, double unit) {
    const Index count = halves.all.size();
    Index ends[kinds]{}, open = 0;
    for (Index j = 0; j < count; ++j) ++ends[columns_[j].kind];
    for (Index start = 0; Index & end : ends) start += std::exchange(end, start);
    double* const values = diagonal + halves.all.begin;
    for (Index j = 0; j < count; ++j) {
      Column& column = columns_[j];
      column.slot = ends[column.kind]++;
      values[column.slot] = column.value * unit;
      equation_.poles[column.slot] = column.value;
      equation_.z[column.slot] = column.z;
      if (column.kind != settled) rising_[open++] = column.slot;
    }
    if (!equation_.solve(rising_, open)) return false;
    for (Index j = 0; j < open; ++j) {
      const double root = equation_.root(j);
      values[j] = is_svd_ && root <= 2 * least_z ? 0 : root * unit;
      double* const x = equation_.eigenvector(j);
      normalize(x, mixes_.at(0, j), open);
      if (!is_svd_) continue;
      for (Index i = 0; i < open; i += lanes<double>)
        store(x + i, load(x + i) * load(equation_.poles + i));
      x[rising_[0]] = -1;
      normalize(x, left_mixes_.at(0, j), open);
    }
    combine(halves, ends, right_, halves.right_end, mixes_);
    if (is_svd_) combine(halves, ends, left_, halves.all.end, left_mixes_);
    return true;
  }

  static void normalize(const double* __restrict x, T* __restrict to, Index count) {
    count = round_up(count, lanes<double>);
    const double factor = 1 / std::sqrt(dot(x, x, count));
    for (Index i = 0; i < count; i += lanes<double>) {
      for (int lane = 0; lane < lanes<double>; ++lane)
        to[i + lane] = static_cast<T>(x[i + lane] * factor);
    }
  }

  /// `ends` has where the slots of each kind end.
  void combine(const Halves& halves, const Index* ends, View<T> vectors, Index end,
               View<T> mixes) const {
    const Index first = halves.all.begin, count = halves.all.size(), open = ends[bottom];
    const Index height = end - first, upper = halves.cut - first;
    for (Index j = 0; j < count; ++j)
      copy_row<T>(vectors.at(first, columns_[j].place), gathered_.at(0, columns_[j].slot), height);
    const View<T> result = vectors.from(first, first);
    multiply(*products_, gathered_, mixes, result, upper, open, ends[both]);
    multiply(*products_, gathered_.from(upper, ends[top]), mixes.from(ends[top], 0),
             result.from(upper, 0), height - upper, open, open - ends[top]);
    for (Index j = open; j < count; ++j) copy_row<T>(gathered_.at(0, j), result.at(0, j), height);
  }

  Index size_;
  bool is_svd_;
  View<T> right_, left_, gathered_, mixes_, left_mixes_;
  Column* columns_;
  Index* rising_;
  SecularEquation equation_;
  const Multiplier* products_ = nullptr;
};

}  // namespace ebb::detail::EBB_ISA
