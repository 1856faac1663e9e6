// Conformance of matrix products.
#include <algorithm>
#include <cmath>

#include "devices/cpu/cpu_backend.h"
#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

std::int64_t at(const Product::Matrix& matrix, std::int64_t batch, std::int64_t row,
                std::int64_t column) {
  return batch * matrix.batch_stride +
         (matrix.transposed ? column * matrix.pitch + row : row * matrix.pitch + column);
}

/// Random elements, with NaN in the gaps between lines.
Values fill(Random& random, const Product& product, const Product::Matrix& matrix,
            std::int64_t rows, std::int64_t columns) {
  Values values(at(matrix, product.batch - 1, rows - 1, columns - 1) + 1, not_a_number);
  for (std::int64_t batch = 0; batch < product.batch; ++batch) {
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      values[at(matrix, batch, i / columns, i % columns)] =
          rounded(product.dtype, random.real(-1, 1));
    }
  }
  return values;
}

std::string describe(const Product& p) {
  const auto text = [](const Product::Matrix& matrix) {
    return fmt::format("{{transposed {}, pitch {}, batch_stride {}}}", matrix.transposed,
                       matrix.pitch, matrix.batch_stride);
  };
  return fmt::format(
      "Product {} batch {} m {} n {} k {} accumulate {} aligned {}\n  a {} b {} c {}", p.dtype,
      p.batch, p.m, p.n, p.k, p.accumulate, p.aligned, text(p.a), text(p.b), text(p.c));
}

/// `precision` is the error allowed relative to the largest sum of the terms' magnitudes.
Case make_case(Random& random, const Product& p, double precision) {
  const Values a = fill(random, p, p.a, p.m, p.k), b = fill(random, p, p.b, p.k, p.n);
  const Values start = fill(random, p, p.c, p.m, p.n);
  Values c = start;
  const std::int64_t left_step = at(p.a, 0, 0, 1), right_step = at(p.b, 0, 1, 0);
  double largest = 0;
  for (std::int64_t batch = 0; batch < p.batch; ++batch) {
    for (std::int64_t i = 0; i < p.m * p.n; ++i) {
      const std::int64_t row = i / p.n, column = i % p.n, target = at(p.c, batch, row, column);
      double sum = p.accumulate ? start[target] : 0, magnitude = std::abs(sum);
      const double *left = &a[at(p.a, batch, row, 0)], *right = &b[at(p.b, batch, 0, column)];
      for (std::int64_t l = 0; l < p.k; ++l) {
        const double term = left[l * left_step] * right[l * right_step];
        sum += term;
        magnitude += std::abs(term);
      }
      c[target] = sum;
      largest = std::max(largest, magnitude);
    }
  }
  const auto shift = [&] { return p.aligned ? random.pick({0, 8}) : random.integer(0, 3); };
  const DType stored = p.wide ? DType::f32 : p.dtype;
  Operand result = output(stored, c, Values(c.size(), precision * largest), shift());
  // The gaps in C hold a number, since a NaN would survive being added to.
  for (std::size_t i = 0; i < c.size(); ++i) {
    const bool gap = std::isnan(start[i]);
    if (gap) result.expected[i] = 7;
    if (is_low_precision(stored) && !gap)
      result.tolerance[i] += traits_of(stored).rounding_unit * std::abs(c[i]);
    c[i] = gap ? 7 : p.accumulate ? start[i] : not_a_number;
  }
  result.before = encode(stored, c);
  return {describe(p), p, {input(p.dtype, a, shift()), input(p.dtype, b, shift()), result}};
}

/// Dense and aligned. Bit 0 of `transposes` is A's and bit 1 is B's.
Product dense(DType dtype, std::int64_t m, std::int64_t n, std::int64_t k, int transposes) {
  const bool a = (transposes & 1) != 0, b = (transposes & 2) != 0;
  return {dtype, 1, m, n, k, {a, a ? m : k, 0}, {b, b ? k : n, 0}, {false, n, 0}, false, true};
}

}  // namespace

TEST_ON_BACKENDS("products agree with the naive sum in every layout") {
  Random random(2);
  for (int i = 0; i < (rig.is_gpu() ? 160 : 600); ++i) {
    const auto size = [&] { return random.pick({1, 1, 2, 3, 5, 8, 13, 16, 17, 31, 48, 65, 100}); };
    const std::int64_t m = size(), n = size(), k = size();
    Product p = dense(real_types[i % 2], m, n, k, i / 2 % 4);
    p.batch = random.pick({1, 1, 2, 5});
    p.accumulate = random.one_in(2);
    p.aligned = random.one_in(2);
    const auto spread = [&](Product::Matrix& matrix, std::int64_t lines, bool shared) {
      matrix.pitch += random.pick({0, 0, 1, 4});
      matrix.batch_stride = shared ? 0 : lines * matrix.pitch + random.pick({0, 0, 3});
    };
    spread(p.a, p.a.transposed ? k : m, random.one_in(4));
    spread(p.b, p.b.transposed ? n : k, random.one_in(4));
    spread(p.c, m, false);
    rig.check(make_case(random, p, 4 * epsilon(p.dtype)));
  }
}

TEST_ON_BACKENDS("large and skinny products agree with the naive sum") {
  constexpr std::array<std::array<int, 3>, 10> sizes{{{1, 256, 784},
                                                      {256, 1, 784},
                                                      {256, 784, 1},
                                                      {1, 1, 20001},
                                                      {131, 259, 517},
                                                      {128, 10, 1024},
                                                      {7, 2100, 300},
                                                      {2100, 7, 300},
                                                      {25, 32, 5000},
                                                      {520, 530, 9}}};
  Random random(3);
  for (const auto& [m, n, k] : sizes) {
    for (int i = 0; i < 8; ++i) {
      Product p = dense(real_types[i % 2], m, n, k, i / 2);
      p.accumulate = random.one_in(2);
      rig.check(make_case(random, p, 4 * epsilon(p.dtype)));
    }
  }
}

TEST_ON_BACKENDS("products of small results and long sums, which threads cut along k") {
  Random random(6);
  for (const auto& [m, n] : {std::pair(64, 64), {3, 70}, {70, 3}, {1, 40}}) {
    for (int i = 0; i < 8; ++i) {
      Product p = dense(real_types[i % 2], m, n, 9001, i / 2);
      p.c.pitch += i % 3;
      p.accumulate = random.one_in(2);
      rig.check(make_case(random, p, 4 * epsilon(p.dtype)));
    }
  }
}

TEST_ON_BACKENDS("products stay right as their number of rows changes") {
  Random random(5);
  for (int i = 0; i < (rig.is_gpu() ? 16 : 2); ++i) {
    const DType dtype = real_types[i / 12];
    const std::int64_t wide = random.pick({45, 128, 259}), narrow = random.pick({1, 32, 131});
    const bool accumulate = random.one_in(2), aligned = random.one_in(2);
    for (const std::int64_t rows : {700, 701, 764, 3, 2050, 2051}) {
      // The rows are k in the form of a weight's gradient.
      Product p = i % 4 == 1 ? dense(dtype, wide, narrow, rows, 1)
                             : dense(dtype, rows, narrow, wide, i % 4);
      if (i % 4 == 3) p.a.pitch = 2052;
      p.c.pitch += i % 3;
      p.accumulate = accumulate;
      p.aligned = aligned;
      rig.check(make_case(random, p, 4 * epsilon(dtype)));
    }
  }
}

TEST_CASE("products in bf16 round only their sums, where the processor has them [cpu]" *
          doctest::skip(!make_cpu_backend({})->offers(dense(DType::bf16, 1, 1, 1, 0)))) {
  Rig rig(false);
  Random random(7);
  for (int i = 0; i < 400; ++i) {
    const auto size = [&] { return random.pick({1, 2, 3, 8, 16, 17, 48, 65, 130}); };
    const std::int64_t m = size(), n = size(), k = i % 50 == 0 ? 1801 - i / 50 : size();
    Product p = dense(DType::bf16, m, n, k, i % 4);
    p.batch = random.pick({1, 1, 3});
    p.accumulate = random.one_in(2);
    p.aligned = !random.one_in(4);
    p.wide = random.one_in(3);
    for (Product::Matrix* matrix : {&p.a, &p.b, &p.c}) {
      matrix->pitch += random.pick({0, 0, 1, 8});
      const bool is_shared = matrix != &p.c && random.one_in(4);
      matrix->batch_stride = is_shared ? 0 : std::max({m, n, k}) * matrix->pitch + i % 3;
    }
    if (k > 130) p.batch = 1;
    rig.check_if_offered(make_case(random, p, 4 * epsilon(DType::f32)));
  }
  // These take several of AMX's blocks along each axis.
  for (const auto& [m, n, k] : {std::array{450, 470, 770}, std::array{800, 260, 780}})
    rig.check_if_offered(
        make_case(random, dense(DType::bf16, m, n, k, m / 400), 4 * epsilon(DType::f32)));
  // [1 2] [3 4; 5 6] is [13 16].
  Product p = dense(DType::bf16, 1, 2, 2, 0);
  p.biased = p.has_residual = p.rectified = true;
  const auto narrow = [](const Values& values) { return input(DType::bf16, values); };
  rig.check_if_offered({"bf16 with a whole epilogue",
                        p,
                        {narrow({1, 2}), narrow({3, 4, 5, 6}), narrow({-20, 0.5}), narrow({1, 2}),
                         output(DType::bf16, {0, 18.5})}});
}

TEST_CASE("TF32 products keep 10 bits and leave f64 alone [gpu]" *
          doctest::skip(!gpu_backend_expected())) {
  Rig rig(true, {.tf32 = true});
  Random random(4);
  for (int transposes = 0; transposes < 4; ++transposes) {
    rig.check(make_case(random, dense(DType::f32, 128, 512, 768, transposes), 0x1p-11));
  }
  rig.check(make_case(random, dense(DType::f64, 128, 256, 512, 0), 4 * epsilon(DType::f64)));
  rig.finish();
}

}  // namespace ebb::test
