// Reflections from both sides, which make a matrix tridiagonal or bidiagonal.
#pragma once

#include "devices/cpu/spectral/reflections.h"

namespace ebb::detail::EBB_ISA {

/// Holds the matrix as A + P transpose(Q), and only now and then adds that product to A. Its
/// vectors have zeros wherever a step must not reach, so that all loops run over whole, aligned
/// granules.
template <class T>
class BandReducer {
 public:
  BandReducer(Carver& memory, Index rows, Index columns)
      : rows_(rows),
        columns_(columns),
        depth_(lesser(round_up(2 * columns, 4), 48)),
        p_(memory.matrix<T>(rows, depth_)),
        q_(memory.matrix<T>(columns, depth_)),
        terms_(memory.array<T>(depth_)) {}

  /// For a symmetric matrix, of which `both` has the lower triangle, and an offset of 1.
  void make_tridiagonal(const Multiplier& products, const Reflections<T>& both, double* diagonal,
                        double* beside) {
    start(both);
    for (Index j = 0; j < columns_; ++j) {
      for (Index i = j / granule<T> * granule<T>; i < j; ++i) *a_.at(i, j) = *a_.at(j, i);
    }
    for (Index k = 0; k < columns_; ++k) {
      if (used_ == depth_) catch_up(products, k, true);
      add_pending(p_, q_, k, reach(k, rows_), a_.at(0, k));
      diagonal[k] = *a_.at(k, k);
      if (k + 1 == columns_) break;
      beside[k] = both.make(k);
      const Span rest = reach(k + 1, rows_);
      const T* const v = a_.at(0, k);
      T* const w = p_.at(0, used_ + 1);
      // The squares on the diagonal are whole. What is below them counts for what is above too.
      for (Index j = rest.begin; j < rest.end; j += granule<T>) {
        const Span square{j, j + granule<T>};
        add_columns(a_, square, square, v, w);
        sweep_columns<true, true, T>(a_, {square.end, rest.end}, square, v, w, v, w);
      }
      finish_product(p_, q_, rest, rest, k + 1, v, both.scale(k), w);
      const Index top = rest.begin, size = rest.size();
      add_multiple(-both.scale(k) / 2 * dot(v + top, w + top, size), v + top, w + top, size);
      copy_row(v + top, p_.at(top, used_), size);
      set_multiple<T>(-1, w + top, q_.at(top, used_), size);
      set_multiple<T>(-1, v + top, q_.at(top, used_ + 1), size);
      used_ += 2;
    }
  }

  /// `left` has the matrix, and `right` an offset of 1. `beside` is above the diagonal.
  void make_bidiagonal(const Multiplier& products, const Reflections<T>& left,
                       const Reflections<T>& right, double* diagonal, double* beside) {
    start(left);
    for (Index k = 0; k < columns_; ++k) {
      if (used_ == depth_) catch_up(products, k, false);
      const Span down = reach(k, rows_), across = reach(k + 1, columns_);
      T *const v = a_.at(0, k), *const u = right.vectors().at(0, k);
      add_pending(p_, q_, k, down, v);
      diagonal[k] = left.make(k);
      if (k + 1 == columns_) break;
      T* const y = q_.at(0, used_);
      add_dots(a_, down, across, v, y);
      finish_product(q_, p_, across, down, k + 1, v, -left.scale(k), y);
      copy_row<T>(v + down.begin, p_.at(down.begin, used_++), down.size());

      for (Index j = across.begin; j < across.end; ++j) u[j] = *a_.at(k, j);
      add_pending(q_, p_, k, across, u);
      beside[k] = right.make(k);
      T* const x = p_.at(0, used_);
      add_columns(a_, down, across, u, x);
      finish_product(p_, q_, down, across, k + 1, u, -right.scale(k), x);
      copy_row<T>(u + across.begin, q_.at(across.begin, used_++), across.size());
    }
  }

 private:
  static Span reach(Index first, Index end) {
    return {first / granule<T> * granule<T>, round_up(end, granule<T>)};
  }

  void start(const Reflections<T>& holder) {
    a_ = holder.vectors();
    forget();
  }
  void forget() {
    fill(p_.data, p_.column_stride * depth_, T{});
    fill(q_.data, q_.column_stride * depth_, T{});
    used_ = 0;
  }

  /// y += own terms. The columns that are not yet in use may hold anything finite.
  void add_terms(View<T> own, Span span, T* y) const {
    for (Index j = used_; j % 4 != 0; ++j) terms_[j] = 0;
    add_columns(own, span, {0, round_up(used_, 4)}, terms_, y);
  }

  /// Adds line k of own transpose(other) to y.
  void add_pending(View<T> own, View<T> other, Index k, Span span, T* y) const {
    for (Index j = 0; j < used_; ++j) terms_[j] = *other.at(k, j);
    add_terms(own, span, y);
  }

  /// y is A x so far. Adds own transpose(other) x, scales the sum, and zeroes it before `first`.
  void finish_product(View<T> own, View<T> other, Span of_y, Span of_x, Index first, const T* x,
                      T scale, T* y) const {
    fill(terms_, depth_, T{});
    add_dots(other, of_x, {0, round_up(used_, 4)}, x, terms_);
    add_terms(own, of_y, y);
    set_multiple(scale, y + of_y.begin, y + of_y.begin, of_y.size());
    fill(y + of_y.begin, first - of_y.begin, T{});
  }

  /// Adds the product to the rows and columns of A from k on.
  void catch_up(const Multiplier& products, Index k, bool is_lower) {
    const Index width = is_lower ? 96 : columns_;
    for (Index j = k; j < columns_; j += width) {
      const Index top = reach(j, rows_).begin;
      multiply(products, p_.from(top, 0), q_.from(j, 0).transposed(), a_.from(top, j), rows_ - top,
               lesser(width, columns_ - j), used_, true);
    }
    forget();
  }

  Index rows_, columns_, depth_, used_ = 0;
  View<T> a_{}, p_, q_;
  T* terms_;
};

}  // namespace ebb::detail::EBB_ISA
