// Conformance of products with coded weights, of decoding, and of stores and attention to them.
#include <algorithm>
#include <cmath>

#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

using detail::Coding;

constexpr std::array codings{Coding::bf16, Coding::f16, Coding::q8, Coding::q4};
constexpr std::array floating_types{DType::f32, DType::f64, DType::bf16, DType::f16};

/// Random weights, and their bytes as the format's description lays them out.
struct CodedMatrix {
  CodedMatrix(Random& random, Coding coding, std::int64_t rows, std::int64_t columns) {
    if (coding == Coding::bf16 || coding == Coding::f16) {
      const DType dtype = coding == Coding::bf16 ? DType::bf16 : DType::f16;
      weights = random.values(dtype, rows * columns);
      weights[0] = -0x3p-24;  // a subnormal f16
      operand = input(dtype, weights);
      return;
    }
    const int middle = coding == Coding::q8 ? 128 : 8;
    const std::int64_t blocks = (columns + 31) / 32;
    Bytes bytes;
    for (std::int64_t row = 0; row < rows; ++row) {
      const Values scales = random.values(DType::bf16, blocks, -1.0 / middle, 1.0 / middle);
      for (std::int64_t i = 0; i < 32 * blocks; ++i) {
        const std::int64_t code = i < columns ? random.integer(0, 2 * middle - 1) : middle;
        if (i < columns) weights.push_back(static_cast<double>(code - middle) * scales[i / 32]);
        if (middle == 128 || i % 2 == 0) bytes.emplace_back();
        bytes.back() |= std::byte(code << (middle == 8 && i % 2 == 1 ? 4 : 0));
      }
      std::ranges::copy(encode(DType::bf16, scales), std::back_inserter(bytes));
      bytes.resize((bytes.size() + 3) / 4 * 4);
    }
    operand = {.dtype = DType::u8, .before = bytes};
  }

  Values weights;
  Operand operand;
};

double unit_of(DType dtype) { return detail::traits_of(dtype).rounding_unit; }

Case product_case(Random& random, const detail::CodedProduct& p) {
  const std::int64_t k = p.row.columns;
  const CodedMatrix w(random, p.row.coding, p.n, k);
  const Values a = random.values(p.dtype, p.m * k);
  Values c(p.m * p.n), tolerance(c.size());
  for (std::int64_t at = 0; at < std::ssize(c); ++at) {
    for (std::int64_t i = 0; i < k; ++i) c[at] += a[at / p.n * k + i] * w.weights[at % p.n * k + i];
    tolerance[at] =
        unit_of(p.dtype) * std::abs(c[at]) + epsilon(DType::f32) * static_cast<double>(k);
  }
  return {fmt::format("CodedProduct {} coding {} m {} n {} k {}", p.dtype,
                      static_cast<int>(p.row.coding), p.m, p.n, k),
          p,
          {input(p.dtype, a), w.operand, output(p.dtype, c, tolerance)}};
}

/// With `is_extreme`, every element is as far from its zero point as it can be.
Case byte_case(Random& random, const detail::ByteProduct& p, bool is_extreme = false) {
  const auto draw = [&](const detail::ByteProduct::Factor& factor, std::int64_t count, int fixed) {
    Values numbers(count);
    for (double& number : numbers)
      number = static_cast<double>((is_extreme ? fixed : random.integer(0, 255)) -
                                   128 * factor.is_signed);
    return numbers;
  };
  const Values a = draw(p.a, p.m * p.k, 255), b = draw(p.b, p.k * p.n, 0);
  const Values x = draw(p.a, p.a.has_one_zero ? 1 : p.m, 0),
               y = draw(p.b, p.b.has_one_zero ? 1 : p.n, 255);
  Values c(p.m * p.n);
  for (std::int64_t at = 0; at < std::ssize(c); ++at) {
    const std::int64_t row = at / p.n, column = at % p.n;
    const double left = x[row % x.size()], right = y[column % y.size()];
    double sum = 0;
    for (std::int64_t i = 0; i < p.k; ++i)
      sum += (a[row * p.k + i] - left) * (b[i * p.n + column] - right);
    c[at] = rounded(p.dtype, static_cast<std::int32_t>(static_cast<std::int64_t>(sum)));
  }
  const DType left = p.a.is_signed ? DType::i8 : DType::u8,
              right = p.b.is_signed ? DType::i8 : DType::u8;
  return {fmt::format("ByteProduct of {} and {} to {} m {} n {} k {}", left, right, p.dtype, p.m,
                      p.n, p.k),
          p,
          {input(left, a), input(right, b), input(left, x), input(right, y), output(p.dtype, c)}};
}

Case attention_case(Random& random, const detail::StoredAttention& s, std::int64_t position) {
  const std::int64_t rows = s.group * s.queries, length = position + s.queries;
  const Values q = random.values(s.dtype, s.lines * rows * s.width, -3, 3);
  Values keys = random.values(s.dtype, s.lines * s.capacity * s.width),
         values = random.values(s.dtype, std::ssize(keys));
  for (std::int64_t at = 0; at < std::ssize(keys); ++at) {
    if (at / s.width % s.capacity >= length) keys[at] = values[at] = not_a_number;
  }
  Values y(q.size());
  for (std::int64_t row = 0; row < s.lines * rows; ++row) {
    const std::int64_t first = row / rows * s.capacity;
    Values weights(s.causal ? position + row % s.queries + 1 : length);
    double total = 0;
    for (std::int64_t j = 0; j < std::ssize(weights); ++j) {
      for (std::int64_t i = 0; i < s.width; ++i)
        weights[j] += q[row * s.width + i] * keys[(first + j) * s.width + i];
      total += weights[j] = std::exp(s.scale * weights[j]);
    }
    for (std::int64_t j = 0; j < std::ssize(weights); ++j) {
      for (std::int64_t i = 0; i < s.width; ++i)
        y[row * s.width + i] += weights[j] / total * values[(first + j) * s.width + i];
    }
  }
  return {fmt::format("StoredAttention {} queries {} width {} capacity {} position {}", s.dtype,
                      s.queries, s.width, s.capacity, position),
          s,
          {input(DType::f64, {static_cast<double>(position)}), input(s.dtype, q),
           input(s.dtype, keys), input(s.dtype, values),
           output(s.dtype, y, {unit_of(s.dtype) + 32 * epsilon(detail::compute_type(s.dtype))})}};
}

}  // namespace

TEST_ON_BACKENDS("a product reads weights in 16, 8 and 4 bits") {
  Random random(31);
  for (const Coding coding : codings) {
    for (const auto& [m, n, k] : std::initializer_list<std::array<int, 3>>{{1, 1, 8},
                                                                           {1, 301, 576},
                                                                           {2, 7, 104},
                                                                           {3, 5, 32},
                                                                           {4, 9, 1640},
                                                                           {7, 70, 160},
                                                                           {16, 3, 96}}) {
      rig.check(product_case(random, {DType::f32, {coding, k}, m, n}));
      if (rig.is_gpu())
        rig.check(
            product_case(random, {k % 32 == 0 ? DType::bf16 : DType::f16, {coding, k}, m, n}));
    }
    if (!rig.is_gpu()) rig.check(product_case(random, {DType::f32, {coding, 70}, 27, 350}));
  }
}

TEST_CASE("a product of bytes is exact for each sign and zero point, and wraps around") {
  Rig rig(false);
  Random random(34);
  const auto factor = [&] {
    return detail::ByteProduct::Factor{random.one_in(2), random.one_in(2)};
  };
  for (int i = 0; i < 40; ++i) {
    rig.check(
        byte_case(random, {random.pick({DType::i32, DType::f32}), random.integer(1, 20),
                           random.integer(1, 140), random.integer(1, 140), factor(), factor()}));
  }
  // Threads share these by columns, and by rows.
  rig.check(byte_case(random, {DType::i32, 37, 330, 640, factor(), factor()}));
  rig.check(byte_case(random, {DType::f32, 700, 9, 1100, factor(), factor()}));
  for (int i = 0; i < 8; ++i)
    rig.check(byte_case(random, {DType::i32, 2, 3, 33027, factor(), factor()}, true));
}

TEST_CASE(
    "quantized products keep extreme, tiny and mixed operands, and those that are no number") {
  Rig rig(false);
  // One block of weights that are all -128, the largest size that a code has.
  Bytes row(36);
  std::ranges::copy(encode(DType::bf16, {1}), row.begin() + 32);
  const auto check = [&](double first, double others, double expected, double tolerance) {
    Values a(32, others);
    a[0] = first;
    rig.check({fmt::format("CodedProduct of {} and 31 times {}", first, others),
               detail::CodedProduct{DType::f32, {Coding::q8, 32}, 1, 1},
               {input(DType::f32, a),
                {.dtype = DType::u8, .before = row},
                output(DType::f32, {expected}, {tolerance})}});
  };
  for (const double x : {0.0, 1.0, -1.0, 0x1p100, -0x1p-90, 0x1.fffffep0})
    check(x, x, -4096 * x, 4096 * std::abs(x) * 4 * epsilon(DType::f32));
  check(1024, 0x1p-4, -128 * (1024 + 31 * 0x1p-4), 128 * 1024 * 4 * epsilon(DType::f32));
  check(not_a_number, 1, not_a_number, 0);
}

TEST_ON_BACKENDS(
    "decoding gives each weight exactly, and zeros for an index that is out of range") {
  Random random(32);
  for (const Coding coding : codings) {
    for (const std::int64_t columns : {1, 33, 64, 1234}) {
      const CodedMatrix w(random, coding, 3, columns);
      const std::string name =
          fmt::format("Decoding coding {} columns {}", static_cast<int>(coding), columns);
      rig.check({name,
                 detail::Decoding{DType::f32, {coding, columns}, 3, 3},
                 {w.operand, output(DType::f32, w.weights)}});
      const DType dtype = columns % 2 == 0 ? DType::bf16 : DType::f64;
      Values rows(3 * columns);
      for (std::int64_t i = 0; i < columns; ++i)
        rows[columns + i] = rounded(dtype, w.weights[2 * columns + i]);
      rig.check({name + " indexed",
                 detail::Decoding{dtype, {coding, columns}, 3, 3, true},
                 {w.operand, input(DType::i64, {3, 2, -1}), output(dtype, rows)}});
    }
  }
}

TEST_ON_BACKENDS("rows are appended to zeros, to a copy of a store, or in place") {
  for (const DType dtype : floating_types) {
    const Operand position = input(DType::f64, {1}), rows = input(dtype, {1, 2, 3, 4});
    const Operand store = input(dtype, Values(12, 9));
    const Values joined{9, 9, 1, 2, 9, 9, 9, 9, 3, 4, 9, 9};
    rig.check({"Append to zeros",
               detail::Append{dtype, 2, 3, 1, 2, true},
               {position, rows, output(dtype, {0, 0, 1, 2, 0, 0, 0, 0, 3, 4, 0, 0})}});
    rig.check({"Append to a copy",
               detail::Append{dtype, 2, 3, 1, 2},
               {position, rows, store, output(dtype, joined)}});
    Operand changed = store, result = output(dtype, joined);
    changed.expected = joined;
    result.alias = 2;
    rig.check(
        {"Append in place", detail::Append{dtype, 2, 3, 1, 2}, {position, rows, changed, result}});
  }
}

TEST_ON_BACKENDS("attention to a store sees only the rows that it has so far") {
  Random random(33);
  for (const DType dtype : floating_types) {
    rig.check(attention_case(random, {dtype, true, 1, 1, 1, 4, 1, 1}, 0));
    rig.check(attention_case(random, {dtype, true, 3, 3, 1, 256, 64, 0.125}, 159));
    rig.check(attention_case(random, {dtype, true, 2, 2, 3, 512, 7, 0.5}, 509));
    rig.check(attention_case(random, {dtype, false, 2, 1, 8, 2048, 24, 0.25}, 700));
    rig.check(attention_case(random, {dtype, true, 1, 2, 2, 300, 256, 0.0625}, 255));
  }
}

}  // namespace ebb::test
