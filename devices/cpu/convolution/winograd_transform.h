// The transforms of Winograd's minimal filtering (Lavin and Gray, 2016), for 4 × 4 outputs.
//
// With a patch of input d and a filter g, the outputs are Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A. The matrices
// have one row for each point of interpolation: 0, then pairs p and -p, then infinity.
#pragma once

#include "devices/cpu/simd/simd.h"

namespace ebb::detail::EBB_ISA {

inline constexpr int winograd_outputs = 4;

template <int point_count, int term_count>
struct PointMatrix {
  static constexpr int points = point_count, terms = term_count;
  double at[points][terms] = {};
};

template <int window>
struct WinogradMatrices {
  static constexpr int points = winograd_outputs + window - 1;

  /// Chosen for the least rounding error.
  static constexpr double point(int i) {
    constexpr double magnitudes[2][3] = {{0.625, 1.5}, {1, 0.5, 2}};
    return i == 0 ? 0 : (i % 2 == 1 ? 1 : -1) * magnitudes[window == 3 ? 0 : 1][(i - 1) / 2];
  }

  /// Row i has the coefficients of the product of (x - p) over the finite points but the i-th.
  static constexpr auto make_input() {
    PointMatrix<points, points> matrix;
    for (int i = 0; i < points; ++i) {
      double* row = matrix.at[i];
      row[0] = 1;
      for (int k = 0; k < points - 1; ++k) {
        if (k == i) continue;
        for (int j = points - 1; j >= 0; --j) row[j] = (j > 0 ? row[j - 1] : 0) - point(k) * row[j];
      }
    }
    return matrix;
  }

  /// Row i has the powers of the i-th point, if `scaled` over its distances to the others.
  template <int terms>
  static constexpr auto make_powers(bool scaled) {
    PointMatrix<points, terms> matrix;
    for (int i = 0; i < points - 1; ++i) {
      double power = 1;
      for (int k = 0; k < points - 1; ++k) power /= scaled && k != i ? point(i) - point(k) : 1;
      for (int j = 0; j < terms; ++j, power *= point(i)) matrix.at[i][j] = power;
    }
    matrix.at[points - 1][terms - 1] = 1;
    return matrix;
  }

  static constexpr auto input = make_input();                           ///< Bᵀ
  static constexpr auto filter = make_powers<window>(true);             ///< G
  static constexpr auto output = make_powers<winograd_outputs>(false);  ///< A
};

/// A sum whose weights are known when compiling, so that zeros and ones cost nothing.
class WeightedSum {
 public:
  EBB_INLINE void add(double weight, Vector<float> term) {
    if (weight == 0) return;
    const Vector<float> factor = broadcast(static_cast<float>(weight));
    if (empty_) {
      value_ = weight == 1 ? term : factor * term;
    } else {
      value_ = weight == 1 ? value_ + term : multiply_add(factor, term, value_);
    }
    empty_ = false;
  }
  EBB_INLINE Vector<float> value() const { return value_; }

 private:
  Vector<float> value_{};
  bool empty_ = true;
};

/// Multiplies by a matrix. The rows of p and -p differ only in the signs of their odd terms.
template <const auto& matrix>
struct ToPoints {
  static constexpr int inputs = matrix.terms, outputs = matrix.points;

  EBB_INLINE static void apply(const Vector<float>* from, Vector<float>* to) {
    EBB_UNROLL for (int i = 0; i < outputs; ++i) {
      const bool paired = i > 0 && i < outputs - 1;
      if (paired && i % 2 == 0) continue;
      WeightedSum even, odd;
      EBB_UNROLL for (int j = 0; j < inputs; ++j) {
        if (paired && j % 2 == 1) odd.add(matrix.at[i][j], from[j]);
        if (!paired || j % 2 == 0) even.add(matrix.at[i][j], from[j]);
      }
      to[i] = paired ? even.value() + odd.value() : even.value();
      if (paired) to[i + 1] = even.value() - odd.value();
    }
  }
};

/// Multiplies by a matrix's transpose.
template <const auto& matrix>
struct FromPoints {
  static constexpr int inputs = matrix.points, outputs = matrix.terms;

  EBB_INLINE static void apply(const Vector<float>* from, Vector<float>* to) {
    EBB_UNROLL for (int j = 0; j < outputs; ++j) {
      WeightedSum sum;
      EBB_UNROLL for (int i = 1; i < inputs - 1; i += 2) {
        sum.add(matrix.at[i][j], j % 2 == 0 ? from[i] + from[i + 1] : from[i] - from[i + 1]);
      }
      sum.add(matrix.at[0][j], from[0]);
      sum.add(matrix.at[inputs - 1][j], from[inputs - 1]);
      to[j] = sum.value();
    }
  }
};

/// Applies a transform along both axes of a square: read(i, j) gives it, write(i, j, value) takes
/// the result.
template <class Transform, class Read, class Write>
EBB_INLINE void transform_square(const Read& read, const Write& write) {
  constexpr int inputs = Transform::inputs, outputs = Transform::outputs;
  Vector<float> half[outputs][inputs], from[inputs], to[outputs];
  for (int row = 0; row < inputs; ++row) {
    EBB_UNROLL for (int j = 0; j < inputs; ++j) from[j] = read(row, j);
    Transform::apply(from, to);
    EBB_UNROLL for (int j = 0; j < outputs; ++j) half[j][row] = to[j];
  }
  for (int column = 0; column < outputs; ++column) {
    Transform::apply(half[column], to);
    EBB_UNROLL for (int i = 0; i < outputs; ++i) write(i, column, to[i]);
  }
}

}  // namespace ebb::detail::EBB_ISA
