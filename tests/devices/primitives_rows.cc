// Conformance of the primitives that work along one axis: reduction, softmax and indexing.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

using Sizes = std::array<std::int64_t, 3>;  ///< outer, length, inner

constexpr std::array<Sizes, 18> layouts{{{1, 1, 1},
                                         {1, 7, 1},
                                         {5, 1, 3},
                                         {3, 33, 1},
                                         {128, 10, 1},
                                         {1, 128, 10},
                                         {2, 5, 17},
                                         {7, 64, 64},
                                         {3, 1025, 1},
                                         {1, 3, 4099},
                                         {70001, 2, 1},
                                         {70001, 2, 2},
                                         {1, 100003, 1},
                                         {2, 30001, 3},
                                         {1, 6272, 32},
                                         {1, 128, 1024},
                                         {300, 300, 1},
                                         {4, 257, 130}}};

Case reduction_case(const Reduction& r, const Values& x, const char* data, std::size_t shift) {
  using Kind = Reduction::Kind;
  constexpr std::array names{"sum", "max", "min", "argmax", "argmin"};
  const bool position = r.kind >= Kind::argmax;
  const double sign = r.kind == Kind::max || r.kind == Kind::argmax ? 1 : -1;
  Values y(r.outer * r.inner), tolerance(y.size());
  for (std::int64_t i = 0; i < r.outer * r.inner; ++i) {
    const double* line = &x[i / r.inner * r.length * r.inner + i % r.inner];
    long double sum = 0;
    double magnitude = 0;
    std::int64_t best = 0;
    for (std::int64_t l = 0; l < r.length; ++l) {
      const double value = line[l * r.inner], leader = line[best * r.inner];
      if (!std::isnan(leader) && (std::isnan(value) || sign * value > sign * leader)) best = l;
      // Arithmetic on a long double that is not finite is very slow.
      if (r.kind == Kind::sum && std::isfinite(value)) sum += value;
      if (r.kind == Kind::sum && !std::isfinite(value)) y[i] += value;
      if (std::isfinite(value)) magnitude += std::abs(value);
    }
    if (r.kind == Kind::sum) {
      y[i] += static_cast<double>(sum);
      // A running sum of a million terms is off by thousands of ulps.
      tolerance[i] = (r.dtype == DType::f32 ? 32 : 256) * epsilon(r.dtype) * magnitude;
    } else {
      y[i] = position ? static_cast<double>(best) : line[best * r.inner];
    }
  }
  return {fmt::format("Reduction {} {} outer {} length {} inner {}, of {}, shifted {}",
                      names.at(static_cast<int>(r.kind)), r.dtype, r.outer, r.length, r.inner, data,
                      shift),
          r,
          {input(r.dtype, x, shift), output(position ? DType::i64 : r.dtype, y, tolerance, shift)}};
}

void check_reductions(Rig& rig, const char* data, const std::function<double(Random&, int)>& draw) {
  Random random(5);
  for (const auto& [outer, length, inner] : layouts) {
    for (const DType dtype : real_types) {
      Values x(outer * length * inner);
      for (double& value : x) value = rounded(dtype, draw(random, static_cast<int>(length)));
      for (int kind = 0; kind < 5; ++kind) {
        const Reduction reduction{Reduction::Kind(kind), dtype, outer, length, inner};
        rig.check(reduction_case(reduction, x, data, random.integer(0, 1)));
      }
    }
  }
}

Case softmax_case(const Softmax& s, const Values& x, const char* data, std::size_t shift) {
  Values y(x.size()), tolerance(x.size());
  for (std::int64_t start = 0; start < s.rows * s.length; start += s.length) {
    const double top = *std::max_element(&x[start], &x[start] + s.length);
    long double sum = 0;
    for (std::int64_t i = start; i < start + s.length; ++i) sum += std::exp(x[i] - top);
    const auto total = static_cast<double>(sum);
    for (std::int64_t i = start; i < start + s.length; ++i) {
      y[i] = s.logarithm ? x[i] - top - std::log(total) : std::exp(x[i] - top) / total;
      if (x[i] == -infinity) continue;
      const double error = epsilon(s.dtype) * (32 + 2 * (top - x[i]));
      tolerance[i] = s.logarithm ? error : error * y[i] + least_normal(s.dtype);
    }
  }
  return {fmt::format("Softmax {} logarithm {} rows {} length {}, of {}, shifted {}", s.dtype,
                      s.logarithm, s.rows, s.length, data, shift),
          s,
          {input(s.dtype, x, shift), output(s.dtype, y, tolerance, shift)}};
}

Case indexing_case(Random& random, const Indexing& p, bool strays, bool reverses = false) {
  const bool gather = p.kind == Indexing::Kind::gather;
  const std::int64_t whole = p.outer * p.length * p.inner, picked = p.outer * p.count * p.inner;
  const Values source = random.values(p.dtype, gather ? whole : picked);
  Values indices(p.outer / p.sharers * p.count), result(gather ? picked : whole),
      tolerance(result.size());
  // Cut to 32 bits, the far one would be in range.
  const std::int64_t far = std::int64_t{1} << (p.index_type == DType::i64 ? 32 : 30);
  for (double& index : indices) {
    index = static_cast<double>(strays && random.one_in(3)
                                    ? random.pick<std::int64_t>({-1, p.length, far, -far})
                                    : random.integer(0, p.length - 1));
  }
  if (reverses) std::iota(indices.rbegin() + (strays ? 1 : 0), indices.rend(), strays ? 1 : 0);
  for (std::int64_t j = 0; j < p.outer * p.count; ++j) {
    const auto index =
        static_cast<std::int64_t>(indices[j / p.count / p.sharers * p.count + j % p.count]);
    for (std::int64_t i = 0; index >= 0 && index < p.length && i < p.inner; ++i) {
      const std::int64_t in_whole = (j / p.count * p.length + index) * p.inner + i;
      const std::int64_t in_picked = j * p.inner + i;
      result[gather ? in_picked : in_whole] += source[gather ? in_whole : in_picked];
      if (!gather)
        tolerance[in_whole] += std::max(4 * epsilon(p.dtype), traits_of(p.dtype).rounding_unit) *
                               std::abs(source[in_picked]);
    }
  }
  const std::size_t shift = random.integer(0, 1);
  return {fmt::format("Indexing {} {} by {} outer {} length {} inner {} count {}, strays {}",
                      gather ? "gather" : "scatter_add", p.dtype, p.index_type, p.outer, p.length,
                      p.inner, p.count, strays),
          p,
          {input(p.dtype, source, shift), input(p.index_type, indices, shift),
           output(p.dtype, result, tolerance, shift)}};
}

}  // namespace

TEST_ON_BACKENDS("reductions agree with a plain loop") {
  check_reductions(rig, "random values", [](Random& random, int) { return random.real(-1, 1); });
}

TEST_ON_BACKENDS("reductions give ties to the first and let NaN win") {
  check_reductions(rig, "ties, NaN and infinities", [](Random& random, int length) {
    if (random.one_in(length)) return random.pick({not_a_number, infinity, -infinity});
    return static_cast<double>(random.integer(-5, -2));
  });
}

TEST_ON_BACKENDS("reductions of nothing but one infinity pick the first") {
  for (const DType dtype : real_types) {
    for (int i = 0; i < 20; ++i) {
      const Reduction reduction{Reduction::Kind(i % 5), dtype, 2, 300, i % 2 == 0 ? 1 : 3};
      const Values x(600 * reduction.inner, i < 10 ? -infinity : infinity);
      rig.check(reduction_case(reduction, x, "one infinity", 0));
    }
  }
}

TEST_ON_BACKENDS("long sums do not drift") {
  for (const auto& [outer, length, inner] : {Sizes{1, 3000001, 1}, Sizes{1, 200003, 9}}) {
    const Values x(outer * length * inner, rounded(DType::f32, 0.1));
    rig.check(
        reduction_case({Reduction::Kind::sum, DType::f32, outer, length, inner}, x, "0.1", 0));
  }
}

TEST_ON_BACKENDS("softmax is stable and takes -inf as a mask") {
  constexpr std::array<std::array<int, 2>, 10> sizes{{{1, 1},
                                                      {1, 3},
                                                      {128, 10},
                                                      {5, 16},
                                                      {9, 33},
                                                      {3, 257},
                                                      {70, 1000},
                                                      {2, 4097},
                                                      {1, 50021},
                                                      {70001, 2}}};
  Random random(6);
  for (const auto& [rows, length] : sizes) {
    for (int i = 0; i < 4; ++i) {
      const Softmax softmax{real_types[i % 2], i >= 2, rows, length};
      const auto draw = [&](double low, double high) {
        return random.values(softmax.dtype, softmax.rows * softmax.length, low, high);
      };
      rig.check(softmax_case(softmax, draw(-1003, -997), "values near -1000", 0));
      rig.check(softmax_case(softmax, draw(-200, 200), "values far apart", 1));
      Values masked = draw(-3, 3);
      for (int row = 0; row < rows; ++row) {
        const std::int64_t kept = random.integer(0, length - 1);
        for (int l = 0; l < length; ++l) {
          if (l < kept || (l > kept && random.one_in(2))) masked[row * length + l] = -infinity;
        }
      }
      rig.check(softmax_case(softmax, masked, "masked values", 0));
    }
  }
}

TEST_ON_BACKENDS("gather and scatter_add follow their indices and ignore those out of range") {
  constexpr std::array<std::array<int, 4>, 10> sizes{{{1, 1, 1, 1},
                                                      {70, 300, 1, 203},
                                                      {128, 10, 1, 1},
                                                      {3, 7, 5, 11},
                                                      {1, 1000, 128, 700},
                                                      {1, 3, 33, 2000},
                                                      {1, 50000, 1, 3000},
                                                      {70001, 3, 1, 2},
                                                      {2, 4, 4099, 3},
                                                      {5, 40, 1, 300}}};
  Random random(7);
  for (const auto& [outer, length, inner, count] : sizes) {
    for (int i = 0; i < 8; ++i) {
      const Indexing indexing{Indexing::Kind(i % 2),
                              real_types[i / 2 % 2],
                              i < 4 ? DType::i64 : DType::i32,
                              outer,
                              length,
                              inner,
                              count};
      rig.check(indexing_case(random, indexing, random.one_in(2)));
    }
  }
}

TEST_ON_BACKENDS("gather and scatter_add follow a list that is reversed, or all but its end") {
  Random random(9);
  for (const auto& [outer, length, inner] : {std::array{5, 37, 1}, {2, 70001, 1}, {3, 9, 19}}) {
    for (int i = 0; i < 8; ++i) {
      const Indexing indexing{Indexing::Kind(i % 2),
                              real_types[i / 2 % 2],
                              DType::i64,
                              outer,
                              length,
                              inner,
                              length,
                              false,
                              outer};
      rig.check(indexing_case(random, indexing, i >= 4, true));
    }
  }
}

TEST_ON_BACKENDS("integers are reduced exactly, where a device offers that") {
  using enum Reduction::Kind;
  Random random(10);
  for (const auto& [outer, length, inner] :
       {std::array{3, 1, 1}, {70, 1001, 1}, {2, 90, 531}, {1, 700, 2}}) {
    for (const DType dtype : {DType::i32, DType::i64}) {
      const std::int64_t most = dtype == DType::i32 ? INT32_MAX : std::int64_t{1} << 40;
      Values x(std::int64_t{outer} * length * inner);
      for (double& value : x) value = static_cast<double>(random.integer(-most, most));
      for (const auto kind : {sum, max, min}) {
        Values y(std::int64_t{outer} * inner, kind == sum ? 0 : kind == max ? -infinity : infinity);
        for (std::int64_t at = 0; at < std::ssize(x); ++at) {
          double& own = y[at / inner / length * inner + at % inner];
          own = kind == sum   ? own + x[at]
                : kind == max ? std::max(own, x[at])
                              : std::min(own, x[at]);
        }
        rig.check_if_offered({fmt::format("Reduction {} {} [{}, {}, {}]", static_cast<int>(kind),
                                          dtype, outer, length, inner),
                              Reduction{kind, dtype, outer, length, inner},
                              {input(dtype, x, 1), output(DType::i64, y, {0}, 1)}});
      }
    }
  }
}

TEST_ON_BACKENDS("gather and scatter_add share lists of indices") {
  Random random(8);
  for (const auto& [outer, length, inner, count, sharers] :
       {std::array{6, 7, 5, 3, 2}, {12, 48, 1, 96, 12}, {6, 30, 16, 75, 3}, {4, 300, 3, 3000, 2}}) {
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16}) {
      for (const auto kind : {Indexing::Kind::gather, Indexing::Kind::scatter_add}) {
        const Indexing indexing{kind,  dtype, DType::i32, outer,  length,
                                inner, count, false,      sharers};
        if (rig.is_gpu() || !is_low_precision(dtype))
          rig.check(indexing_case(random, indexing, random.one_in(2)));
      }
    }
  }
}

}  // namespace ebb::test
