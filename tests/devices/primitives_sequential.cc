// Conformance of sorting, running sums and elimination.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

Case sort_case(Random& random, const Sort& s) {
  Values x = random.values(s.dtype, s.rows * s.length), positions;
  for (double& value : x) {
    if (random.one_in(4))
      value = random.pick({0.0, -0.0, 0.5, infinity, -infinity, not_a_number, -not_a_number});
  }
  const auto less = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  for (std::int64_t start = 0; start < std::ssize(x); start += s.length) {
    std::vector<std::int64_t> order(s.length);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](std::int64_t i, std::int64_t j) {
      return s.descending ? less(x[start + j], x[start + i]) : less(x[start + i], x[start + j]);
    });
    positions.insert(positions.end(), order.begin(), order.begin() + s.count);
  }
  return {fmt::format("Sort {} descending {} rows {} length {} count {}", s.dtype, s.descending,
                      s.rows, s.length, s.count),
          s,
          {input(s.dtype, x, 1), output(DType::i64, positions)}};
}

Case scan_case(Random& random, const Scan& s) {
  const Values x = random.values(s.dtype, s.outer * s.length * s.inner, 0, 1);
  Values y(x.size()), tolerance(x.size());
  for (std::int64_t line = 0; line < s.outer * s.inner; ++line) {
    long double total = 0;
    for (std::int64_t i = 0; i < s.length; ++i) {
      const std::int64_t along = s.backwards ? s.length - 1 - i : i;
      const std::int64_t at = (line / s.inner * s.length + along) * s.inner + line % s.inner;
      y[at] = static_cast<double>(total += x[at]);
      tolerance[at] = y[at] * (epsilon(s.dtype) + static_cast<double>(i) * epsilon(DType::f64));
    }
  }
  return {fmt::format("Scan {} backwards {} [{}, {}, {}]", s.dtype, s.backwards, s.outer, s.length,
                      s.inner),
          s,
          {input(s.dtype, x, 1), output(s.dtype, y, tolerance, 1)}};
}

/// Factors near 1, so that a long product stays in range.
Case multiplying_scan_case(Random& random, const Scan& s) {
  const bool has_terms = s.kind == Scan::Kind::weighted_sum;
  const Values x = random.values(s.dtype, s.outer * s.length * s.inner, 0, 1);
  Values factors = random.values(s.dtype, std::ssize(x), 0.99, 1.01), y(x.size()),
         tolerance(x.size());
  factors[factors.size() * 3 / 4] = 0;
  for (std::int64_t line = 0; line < s.outer * s.inner; ++line) {
    long double total = has_terms ? 0 : 1;
    for (std::int64_t i = 0; i < s.length; ++i) {
      const std::int64_t along = s.backwards ? s.length - 1 - i : i;
      const std::int64_t at = (line / s.inner * s.length + along) * s.inner + line % s.inner;
      y[at] = static_cast<double>(total = total * factors[at] + (has_terms ? x[at] : 0));
      tolerance[at] = y[at] * (epsilon(s.dtype) + static_cast<double>(2 * i) * epsilon(DType::f64));
    }
  }
  Case test{fmt::format("Scan of kind {} {} backwards {} [{}, {}, {}]", static_cast<int>(s.kind),
                        s.dtype, s.backwards, s.outer, s.length, s.inner),
            s,
            {input(s.dtype, factors, 1), output(s.dtype, y, tolerance, 1)}};
  if (has_terms) test.operands.insert(test.operands.begin(), input(s.dtype, x, 1));
  return test;
}

/// A is a dominant diagonal with its rows rotated, so it needs pivoting. B is made from X.
Case elimination_case(Random& random, const Elimination& e) {
  const std::int64_t width = e.size + e.columns;
  Values given(e.batch * e.size * width), expected(given.size()), tolerance(given.size(), infinity);
  for (std::int64_t start = 0; start < std::ssize(given); start += e.size * width) {
    const auto at = [&](std::int64_t i, std::int64_t j) { return start + i * width + j; };
    for (std::int64_t i = 0; i < e.size; ++i) {
      for (std::int64_t j = 0; j < width; ++j) {
        (j < e.size ? given : expected)[at(i, j)] = static_cast<double>(random.integer(-2, 2));
        if (j >= e.size) tolerance[at(i, j)] = 256 * epsilon(e.dtype);
      }
      given[at(i, (i + 1) % e.size)] = 4.0 * static_cast<double>(e.size);
    }
    for (std::int64_t i = 0; i < e.size; ++i) {
      for (std::int64_t j = e.size; j < width; ++j) {
        for (std::int64_t k = 0; k < e.size; ++k) {
          given[at(i, j)] += given[at(i, k)] * expected[at(k, j)];
        }
      }
    }
  }
  return {fmt::format("Elimination {} batch {} size {} columns {}", e.dtype, e.batch, e.size,
                      e.columns),
          e,
          {input(e.dtype, given, 1), output(e.dtype, expected, tolerance, 1)}};
}

}  // namespace

TEST_ON_BACKENDS("sorting is stable, and puts NaN above infinity") {
  Random random(21);
  for (const auto& [rows, length, count] :
       std::initializer_list<std::array<int, 3>>{{1, 1, 1},
                                                 {300, 7, 7},
                                                 {3, 128, 128},
                                                 {3, 129, 129},
                                                 {5, 700, 1},
                                                 {4, 1300, 200},
                                                 {2, 9001, 5},
                                                 {1, 5000, 5000},
                                                 {131, 9, 9},
                                                 {70, 18, 3},
                                                 {35, 19, 19},
                                                 {9, 72, 72},
                                                 {5, 288, 288},
                                                 {3, 289, 100},
                                                 {2, 4608, 4608},
                                                 {3, 4609, 1152},
                                                 {2, 30000, 1100},
                                                 {3, 4609, 1153}}) {
    for (int i = 0; i < 4; ++i) {
      rig.check(sort_case(random, {real_types[i % 2], i >= 2, rows, length, count}));
    }
  }
}

TEST_ON_BACKENDS("sorting takes integers of either sign") {
  for (const std::int64_t length : {5, 300, 5000}) {
    Values x(2 * length), positions(x.size());
    // Each row is a rotation of an ascending one, so its order is known.
    for (std::int64_t at = 0; at < std::ssize(x); ++at) {
      const std::int64_t rank = (at + 2) % length;
      x[at] = static_cast<double>(rank - 3) * 0x1p33;
      positions[at - at % length + rank] = static_cast<double>(at % length);
    }
    rig.check({fmt::format("Sort i64 length {}", length),
               Sort{DType::i64, false, 2, length, length},
               {input(DType::i64, x, 1), output(DType::i64, positions)}});
  }
}

TEST_ON_BACKENDS("running totals stay accurate along any axis, in both directions") {
  Random random(22);
  for (const auto& [outer, length, inner] : std::initializer_list<std::array<int, 3>>{
           {1, 1, 1}, {300, 7, 1}, {3, 513, 2}, {2, 5, 131}, {1, 130, 1030}, {1, 40001, 1}}) {
    for (int i = 0; i < 4; ++i) {
      rig.check(scan_case(random, {real_types[i % 2], i >= 2, outer, length, inner}));
      for (const Scan::Kind kind : {Scan::Kind::product, Scan::Kind::weighted_sum})
        rig.check(
            multiplying_scan_case(random, {real_types[i % 2], i >= 2, outer, length, inner, kind}));
    }
  }
}

TEST_ON_BACKENDS("elimination solves systems that need pivoting") {
  Random random(23);
  for (const auto& [batch, size, columns] : std::initializer_list<std::array<int, 3>>{
           {1, 1, 1}, {300, 3, 2}, {2, 5, 0}, {3, 33, 70}, {2, 100, 1}, {1, 210, 70}}) {
    for (const DType dtype : real_types) {
      rig.check(elimination_case(random, {dtype, batch, size, columns}));
    }
  }
}

}  // namespace ebb::test
