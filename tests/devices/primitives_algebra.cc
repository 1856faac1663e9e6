// Conformance of triangular solves, decompositions and Fourier transforms.
#include <algorithm>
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

/// Matrices that are hard in different ways, by their elements. Those of eigh are mirrored.
constexpr std::array<double (*)(Random&, std::int64_t, std::int64_t), 9> hard_matrices{
    [](Random& r, std::int64_t, std::int64_t) { return r.real(-1, 1); },
    // Close pairs and clusters of values: Wilkinson's matrices, barely joined.
    [](Random&, std::int64_t i, std::int64_t j) {
      if (i == j) return static_cast<double>(std::abs(i % 11 - 5)) / 8;
      return i != j + 1 ? 0 : i % 11 == 0 ? 1e-7 : 0.125;
    },
    [](Random&, std::int64_t, std::int64_t) { return 0.0; },
    [](Random&, std::int64_t, std::int64_t) { return 1.0; },
    [](Random& r, std::int64_t i, std::int64_t j) { return (i == j) * 0.5 + r.real(0, 1e-7); },
    [](Random& r, std::int64_t i, std::int64_t j) {
      return std::ldexp(r.real(-1, 1), static_cast<int>(-2 * (i + j)));
    },
    [](Random&, std::int64_t i, std::int64_t j) { return 1 / static_cast<double>(1 + i + j); },
    [](Random& r, std::int64_t, std::int64_t) { return r.one_in(30) ? 1.0 : 0.0; },
    [](Random&, std::int64_t i, std::int64_t j) { return j == i + 1 || i == j + 2 ? 1.0 : 0.0; }};

/// One that is stored by columns, in a list of such.
struct Columns {
  const Values& all;
  std::int64_t item, rows, columns;

  Values times(const Values& x, bool transposed = false) const {
    Values y(transposed ? columns : rows);
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i)
        y[transposed ? j : i] += all[(item * columns + j) * rows + i] * x[transposed ? i : j];
    }
    return y;
  }
};

/// Tries on a random vector that the factors are orthonormal and multiply back to the matrix.
std::string factors_fault(const Decomposition& d, const Values& a,
                          const std::vector<Values>& factors, std::int64_t item, bool is_gpu) {
  const std::int64_t m = d.rows, n = d.columns;
  const Values x = Random(item).values(DType::f32, n);
  // A GPU's SVD is by Jacobi's method, which rotates each column some ten times with each other
  // one.
  const bool rotates = is_gpu && d.kind == Decomposition::Kind::svd;
  const double allowed = 16 * (rotates ? static_cast<double>(m) : std::sqrt(m)) * epsilon(d.dtype);
  const bool is_eigh = d.kind == Decomposition::Kind::eigh;
  const Columns matrix{a, item, m, n}, left{factors[is_eigh ? 1 : 0], item, m, n},
      last{factors.back(), item, n, n};
  std::string fault = compare(left.times(left.times(x), true), x, {allowed});
  Values inner = last.times(x, d.kind != Decomposition::Kind::qr);
  if (d.kind != Decomposition::Kind::qr) {
    fault += compare(last.times(inner), x, {allowed});
    const std::span values = std::span(factors[is_eigh ? 0 : 1]).subspan(item * n, n);
    if (is_eigh ? !std::ranges::is_sorted(values)
                : !std::ranges::is_sorted(values, std::greater()) || values.back() < 0)
      fault += "the values are out of order";
    for (std::int64_t j = 0; j < n; ++j) inner[j] *= values[j];
  }
  double squares = 0;
  for (const double element : std::span(a).subspan(item * m * n, m * n))
    squares += element * element;
  return fault + compare(left.times(inner), matrix.times(x), {allowed * std::sqrt(squares)});
}

std::string decomposition_fault(Target& target, const Decomposition& d) {
  Random random(28);
  const std::int64_t m = d.rows, n = d.columns;
  const bool is_qr = d.kind == Decomposition::Kind::qr,
             is_eigh = d.kind == Decomposition::Kind::eigh;
  Values a(d.batch * m * n), given(a.size());
  for (std::int64_t at = 0; at < std::ssize(a); ++at) {
    const std::int64_t item = at / (m * n), j = at / m % n, i = at % m;
    given[at] = a[at] = rounded(DType::f32, hard_matrices[item](random, i, j));
    if (is_eigh && i < j) a[at] = a[(item * n + i) * n + j];
  }
  const std::vector<std::int64_t> sizes = is_qr     ? std::vector{m * n, n * n}
                                          : is_eigh ? std::vector{n, n * n}
                                                    : std::vector{m * n, n, n * n};
  const auto bytes = [&](std::size_t k) { return d.batch * sizes[k] * size_of(d.dtype); };
  const auto unset = [&](std::size_t count) { return target.place(Bytes(count, std::byte{0xFF})); };
  std::vector<void*> operands{target.place(encode(d.dtype, given))};
  for (std::size_t k = 0; k < sizes.size(); ++k) operands.push_back(unset(bytes(k)));
  operands.push_back(unset(4 * d.batch));
  const std::unique_ptr<Kernel> kernel = target.prepare(d);
  std::byte* const workspace = unset(kernel->workspace_bytes());
  {
    const Backend::Use use(target.backend());
    kernel->run(operands.data(), workspace);
  }
  target.backend().synchronize();
  target.fetch(workspace, kernel->workspace_bytes());
  const auto result = [&](std::size_t k, DType dtype, std::size_t count) {
    return decode(dtype, target.fetch(static_cast<std::byte*>(operands[1 + k]), count));
  };
  std::vector<Values> factors(sizes.size());
  for (std::size_t k = 0; k < sizes.size(); ++k) factors[k] = result(k, d.dtype, bytes(k));
  for (std::int64_t at = 0; is_qr && at < std::ssize(factors[1]); ++at) {
    if (at % n > at / n % n) factors[1][at] = 0;
  }
  std::string fault = compare(result(sizes.size(), DType::i32, 4 * d.batch), Values(d.batch), {0});
  for (std::int64_t item = 0; item < d.batch; ++item) {
    if (const std::string own = factors_fault(d, a, factors, item, !target.backend().is_host());
        !own.empty())
      fault += fmt::format("\nmatrix {}: {}", item, own);
  }
  return fault;
}

/// By the definition. What the inverse must ignore is NaN.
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
  for (std::int64_t item = 0; f.inverse && item < f.batch; ++item) {
    spectra[item * f.bins() * 2 + 1] = not_a_number;
    if (n % 2 == 0) spectra[(item + 1) * f.bins() * 2 - 1] = not_a_number;
  }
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

TEST_ON_BACKENDS("QR, eigh and SVD are accurate on clustered, graded and singular matrices") {
  using enum Decomposition::Kind;
  constexpr int all = hard_matrices.size();
  for (const auto& [batch, rows, columns] :
       std::initializer_list<std::array<int, 3>>{{all, 1, 1},
                                                 {all, 3, 2},
                                                 {all, 5, 5},
                                                 {all, 40, 16},
                                                 {all, 45, 37},
                                                 {2, 72, 70},
                                                 {1, 135, 128}}) {
    for (const DType dtype : real_types) {
      for (const auto kind : {qr, eigh, svd}) {
        if (rig.is_gpu() && dtype == DType::f32) continue;
        const Decomposition d{kind, dtype, batch, kind == eigh ? columns : rows, columns};
        rig.check(fmt::format("kind {} in {} of [{}, {}]", static_cast<int>(kind), dtype, d.rows,
                              columns),
                  [&](Target& target) { return decomposition_fault(target, d); });
      }
    }
  }
}

TEST_ON_BACKENDS("Fourier transforms follow their definition at every kind of length") {
  Random random(26);
  for (const auto& [batch, length] : std::initializer_list<std::array<int, 2>>{{3, 1},
                                                                               {1, 2},
                                                                               {9, 3},
                                                                               {2, 4},
                                                                               {3, 14},
                                                                               {1, 45},
                                                                               {5, 97},
                                                                               {1, 400},
                                                                               {131, 128},
                                                                               {17, 130},
                                                                               {2, 154},
                                                                               {3, 49}}) {
    for (int i = 0; i < 4; ++i)
      rig.check(fourier_case(random, {real_types[i % 2], i >= 2, batch, length}));
  }
}

}  // namespace ebb::test
