// The eigenvalues and eigenvectors of D + z transpose(z), for a diagonal D. The eigenvalues are the
// roots of 1 + the sum of z[i]^2 / (D[i] - x), of which one follows each pole D[i].
#pragma once

#include "devices/cpu/spectral/columns.h"

namespace ebb::detail::EBB_ISA {

/// A root is held as its distance from the nearer pole, so its distances from all are accurate.
class SecularEquation {
 public:
  /// With `is_squared`, D holds the squares of the poles, and the roots are given as square roots.
  /// They are exact for a z that is off by about `precision`.
  SecularEquation(Carver& memory, Index most, bool is_squared, double precision);

  /// For the caller to fill, in any order. Poles are distinct, no z is 0, and all are near 1 at
  /// most.
  double *const poles, *const z;

  /// `rising` lists the positions of the poles. False if a root is not found. It replaces z with
  /// that for which the roots are exact, which makes the vectors orthogonal (Gu and Eisenstat).
  bool solve(const Index* rising, Index count);
  double root(Index j) const;
  /// Of any length, with zeros up to whole vectors. It lasts until the next call.
  double* eigenvector(Index j) const;

 private:
  struct Terms;

  template <class V>
  V gap(V pole, double origin) const {
    return is_squared_ ? (pole - origin) * (pole + origin) : pole - origin;
  }
  void measure_from(double origin) const;
  Terms terms_at(double shift) const;
  bool find_root(Index j, double below, const double* above, double squares);

  bool is_squared_;
  double precision_;
  Index room_ = 0;  ///< the count, in whole vectors
  double *origins_, *shifts_, *gaps_, *products_;
};

}  // namespace ebb::detail::EBB_ISA
