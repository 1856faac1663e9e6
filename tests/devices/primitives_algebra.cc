// Conformance of triangular solves, decompositions and Fourier transforms.
#include <cmath>
#include <numbers>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

/// Lower triangles of small whole numbers, with a dominant diagonal.
Values lower_triangles(Random& random, std::int64_t batch, std::int64_t size, double diagonal) {
  Values l(batch * size * size);
  for (std::int64_t at = 0; at < std::ssize(l); ++at) {
    const std::int64_t i = at / size % size, j = at % size;
    l[at] = i == j ? diagonal : i > j ? static_cast<double>(random.integer(-1, 1)) / 64 : 0;
  }
  return l;
}

/// B is made from X. What must not be read is NaN.
Case triangular_case(Random& random, const TriangularSolve& s) {
  const std::int64_t n = s.size;
  const Values l = lower_triangles(random, s.batch, n, s.unit ? 1 : 2);
  Values a(l.size()), x(s.batch * n * s.columns), b(x.size());
  for (double& value : x) value = static_cast<double>(random.integer(-2, 2));
  for (std::int64_t at = 0; at < std::ssize(l); ++at) {
    const std::int64_t item = at / (n * n), below = at / n % n, left = at % n;
    const std::int64_t i = s.upper ? left : below, j = s.upper ? below : left;
    const bool is_read = below > left || (below == left && !s.unit);
    a[item * n * n + (s.transposed ? j * n + i : i * n + j)] = is_read ? l[at] : not_a_number;
    for (std::int64_t k = 0; k < s.columns && l[at] != 0; ++k)
      b[(item * n + i) * s.columns + k] += l[at] * x[(item * n + j) * s.columns + k];
  }
  return {
      fmt::format("TriangularSolve {} [{}, {}, {}] upper {} transposed {} unit {}", s.dtype,
                  s.batch, n, s.columns, s.upper, s.transposed, s.unit),
      s,
      {input(s.dtype, a, 1), input(s.dtype, b, 1), output(s.dtype, x, {64 * epsilon(s.dtype)}, 1)}};
}

/// A is made from L.
Case cholesky_case(Random& random, DType dtype, std::int64_t batch, std::int64_t n) {
  const Values l = lower_triangles(random, batch, n, 2);
  Values a(l.size()), factor(l.size()), tolerance(l.size(), infinity);
  for (std::int64_t at = 0; at < std::ssize(l); ++at) {
    const std::int64_t start = at - at % (n * n), j = at / n % n, i = at % n;
    if (i < j) continue;
    for (std::int64_t k = 0; k <= j; ++k) a[at] += l[start + i * n + k] * l[start + j * n + k];
    factor[at] = l[start + i * n + j];
    tolerance[at] = 64 * epsilon(dtype);
  }
  return {fmt::format("Cholesky {} batch {} size {}", dtype, batch, n),
          Decomposition{Decomposition::Kind::cholesky, dtype, batch, n, n},
          {input(dtype, a), output(dtype, factor, tolerance), output(DType::i32, Values(batch))}};
}

/// By the definition.
Case fourier_case(Random& random, const Fourier& f) {
  const std::int64_t n = f.length;
  Values signals = random.values(f.dtype, f.batch * n), spectra(f.batch * f.bins() * 2), turns;
  for (std::int64_t k = 0; k < n; ++k) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
    turns.insert(turns.end(), {std::cos(angle), 2 * k == n ? 0 : std::sin(angle)});
  }
  for (std::int64_t at = 0; at < std::ssize(spectra); ++at) {
    const std::int64_t item = at / 2 / f.bins(), bin = at / 2 % f.bins();
    for (std::int64_t k = 0; k < n; ++k)
      spectra[at] += signals[item * n + k] * turns[bin * k % n * 2 + at % 2];
  }
  const double scale = f.inverse ? static_cast<double>(n) : std::sqrt(n);
  for (double& value : signals) value *= f.inverse ? scale : 1;
  return {fmt::format("Fourier {} inverse {} [{}, {}]", f.dtype, f.inverse, f.batch, n),
          f,
          {input(f.dtype, f.inverse ? spectra : signals),
           output(f.dtype, f.inverse ? signals : spectra, {64 * scale * epsilon(f.dtype)})}};
}

}  // namespace

TEST_ON_BACKENDS("triangular solves read only their triangle, however it is stored") {
  Random random(24);
  for (const auto& [batch, size, columns] : std::initializer_list<std::array<int, 3>>{
           {1, 1, 1}, {70, 3, 2}, {3, 17, 1}, {2, 33, 19}, {1, 161, 130}}) {
    for (int i = 0; i < 8; ++i) {
      rig.check(triangular_case(random, {real_types[(i + size) / 2 % 2], batch, size, columns,
                                         (i & 1) != 0, (i & 2) != 0, (i & 4) != 0}));
    }
  }
}

TEST_ON_BACKENDS("Cholesky's decomposition finds the factor that a matrix was made from") {
  Random random(25);
  for (const auto& [batch, size] :
       std::initializer_list<std::array<int, 2>>{{1, 1}, {70, 3}, {3, 17}, {2, 140}, {1, 300}}) {
    for (const DType dtype : real_types) rig.check(cholesky_case(random, dtype, batch, size));
  }
}

TEST_ON_BACKENDS("Fourier transforms follow their definition at every kind of length") {
  Random random(26);
  for (const auto& [batch, length] : std::initializer_list<std::array<int, 2>>{
           {3, 1}, {1, 2}, {9, 3}, {2, 4}, {3, 14}, {1, 45}, {5, 97}, {1, 400}, {131, 128}}) {
    for (int i = 0; i < 4; ++i)
      rig.check(fourier_case(random, {real_types[i % 2], i >= 2, batch, length}));
  }
}

}  // namespace ebb::test
