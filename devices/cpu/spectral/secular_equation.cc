// Finds the roots by Li's "middle way", within a bracket.
#include "devices/cpu/spectral/secular_equation.h"

namespace ebb::detail::EBB_ISA {

/// The sums, and their slopes, of the terms whose poles are below a point and above it.
struct SecularEquation::Terms {
  double below, above, slope_below, slope_above;
};

SecularEquation::SecularEquation(Carver& memory, Index most, bool is_squared, double precision)
    : poles(memory.array<double>(most)),
      z(memory.array<double>(most)),
      is_squared_(is_squared),
      precision_(precision),
      origins_(memory.array<double>(most)),
      shifts_(memory.array<double>(most)),
      gaps_(memory.array<double>(most)),
      products_(memory.array<double>(most)) {}

void SecularEquation::measure_from(double origin) const {
  for (Index i = 0; i < room_; i += lanes<double>) store(gaps_ + i, gap(load(poles + i), origin));
}

SecularEquation::Terms SecularEquation::terms_at(double shift) const {
  Vector<double> sums[4]{};
  for (Index i = 0; i < room_; i += lanes<double>) {
    const Vector<double> distance = load(gaps_ + i) - shift, ratio = load(z + i) / distance;
    const Vector<double> lower = distance < 0 ? ratio : Vector<double>{}, upper = ratio - lower;
    sums[0] = multiply_add(lower, load(z + i), sums[0]);
    sums[1] = multiply_add(upper, load(z + i), sums[1]);
    sums[2] = multiply_add(lower, lower, sums[2]);
    sums[3] = multiply_add(upper, upper, sums[3]);
  }
  return {fold(sums[0], Sum{}), fold(sums[1], Sum{}), fold(sums[2], Sum{}), fold(sums[3], Sum{})};
}

/// The last root has no pole above it, and is within `squares` of that below.
bool SecularEquation::find_root(Index j, double below, const double* above, double squares) {
  double other = above ? gap(*above, below) : 2 * squares, &shift = shifts_[j] = other / 2;
  measure_from(origins_[j] = below);
  Terms terms = terms_at(shift);
  if (above && 1 + terms.below + terms.above < 0) {
    measure_from(origins_[j] = *above);
    other = -other;
    shift = -shift;
  }
  double low = other < 0 ? other : 0, high = other < 0 ? 0 : other;
  for (int step = 0; step < 400; ++step, terms = terms_at(shift)) {
    const double value = 1 + terms.below + terms.above;
    if (std::abs(value) <= precision_ * (1 - terms.below + terms.above)) return true;
    (value < 0 ? low : high) = shift;
    // The next guess is the root of level - near / x + far / (other - x), whose two terms stand for
    // those on either side and have their slopes.
    const double near_slope = other > 0 ? terms.slope_below : terms.slope_above;
    const double far_slope = other > 0 ? terms.slope_above : terms.slope_below;
    const double rest = other - shift, level = value + shift * near_slope - rest * far_slope;
    const double near = shift * shift * near_slope, far = rest * rest * far_slope;
    const double span = level * other, sum = span + near + far, skew = span - near + far;
    const double radical = std::sqrt(skew * skew + 4 * near * far);
    double next = sum > 0 ? 2 * near * other / (sum + radical) : (sum - radical) / (2 * level);
    if (std::abs(next - shift) <= 0x1p-52 * std::abs(shift)) return true;
    if (!(next > low && next < high)) next = (low + high) / 2;
    if (next == low || next == high) return true;
    shift = next;
  }
  return false;
}

bool SecularEquation::solve(const Index* rising, Index count) {
  room_ = round_up(count, lanes<double>);
  for (Index i = count; i < room_; ++i) {
    poles[i] = 0x1p60;
    z[i] = 0;
  }
  const double squares = dot(z, z, room_);
  fill(products_, room_, 1.0);
  for (Index j = 0; j < count; ++j) {
    const double pole = poles[rising[j]];
    if (!find_root(j, pole, j + 1 < count ? &poles[rising[j + 1]] : nullptr, squares)) return false;
    // Loewner's formula for the squares of z.
    for (Index i = 0; i < room_; i += lanes<double>) {
      const Vector<double> apart = gap(load(poles + i), pole);
      const Vector<double> ratio =
          (load(gaps_ + i) - shifts_[j]) / (apart == 0 ? broadcast(-1.0) : apart);
      store(products_ + i, load(products_ + i) * ratio);
    }
  }
  for (Index i = 0; i < count; ++i) z[i] = std::copysign(std::sqrt(products_[i]), z[i]);
  return true;
}

double SecularEquation::root(Index j) const {
  const double origin = origins_[j];
  return is_squared_ ? std::sqrt(origin * origin + shifts_[j]) : origin + shifts_[j];
}

double* SecularEquation::eigenvector(Index j) const {
  measure_from(origins_[j]);
  for (Index i = 0; i < room_; i += lanes<double>)
    store(gaps_ + i, load(z + i) / (load(gaps_ + i) - shifts_[j]));
  return gaps_;
}

}  // namespace ebb::detail::EBB_ISA
