// Conformance of sorting, running sums, finding and elimination.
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

/// A is made from its factors, and its rows are rotated. L is below 1, so the pivots are known.
Case elimination_case(Random& random, const Elimination& e) {
  const std::int64_t n = e.size;
  Values a(e.batch * n * n), factors(a.size()), order, signs;
  for (std::int64_t item = 0; item < e.batch; ++item) {
    const auto at = [&](std::int64_t i, std::int64_t j) { return (item * n + i) * n + j; };
    const std::int64_t shift = random.integer(0, n - 1);
    signs.push_back(shift * (n - 1) % 2 == 0 ? 1 : -1);
    for (std::int64_t i = 0; i < n; ++i) {
      order.push_back(static_cast<double>((i + shift) % n));
      for (std::int64_t j = 0; j < n; ++j)
        factors[at(i, j)] =
            i == j ? random.pick({-2, 2}) : static_cast<double>(random.integer(-1, 1)) / 64;
      for (std::int64_t k = 0; k <= i; ++k) {
        for (std::int64_t j = k; j < n; ++j)
          a[at((i + shift) % n, j)] += (k == i ? 1 : factors[at(i, k)]) * factors[at(k, j)];
      }
    }
  }
  return {fmt::format("Elimination {} batch {} size {}", e.dtype, e.batch, n),
          e,
          {input(e.dtype, a, 1), output(e.dtype, factors, {64 * epsilon(e.dtype)}, 1),
           output(DType::i64, order), output(e.dtype, signs)}};
}

Case finding_case(Random& random, const Shape& extents, int rarity) {
  Values mask(extents.size()), places;
  for (std::int64_t at = 0; at < extents.size(); ++at) {
    if (at + 1 < extents.size() && !random.one_in(rarity)) continue;
    mask[at] = 1;
    std::int64_t stride = extents.size();
    for (const std::int64_t size : extents)
      places.push_back(static_cast<double>(at / (stride /= size) % size));  // NOLINT(*-division)
  }
  return {fmt::format("Finding {}, one in {}", extents, rarity),
          Finding{.extents = extents, .count = std::ssize(places) / extents.rank()},
          {input(DType::boolean, mask, 1), output(DType::i64, places)}};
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

TEST_ON_BACKENDS("elimination finds the factors and the order that a matrix was made from") {
  Random random(23);
  for (const auto& [batch, size] : std::initializer_list<std::array<int, 2>>{
           {1, 1}, {300, 3}, {2, 5}, {2, 13}, {3, 33}, {2, 100}, {2, 210}}) {
    for (const DType dtype : real_types) rig.check(elimination_case(random, {dtype, batch, size}));
  }
}

TEST_ON_BACKENDS("finding lists the coordinates of a mask's true elements") {
  Random random(27);
  for (const Shape& extents : {Shape{1}, {256}, {3, 1, 171}, {700, 2}, {5, 7, 3, 90}}) {
    for (const int rarity : {1, 3, 500}) rig.check(finding_case(random, extents, rarity));
  }
  if (rig.is_gpu()) rig.check(finding_case(random, {2100, 1001}, 50));
}

}  // namespace ebb::test
