// Conformance of work on chosen rows: random streams, accumulating scatters and sparse updates.
#include <algorithm>
#include <cmath>

#include "devices/base/philox.h"
#include "tests/devices/primitives_rig.h"

namespace ebb::test {
namespace {

Case random_rows_case(Random& random, DType dtype, std::int64_t rows, std::int64_t width) {
  Program program;
  program.compute = dtype;
  program.extents = width > 1 ? Shape{rows, width} : Shape{rows};
  program.inputs = {{dtype, Access::random_rows, {0, width > 1}}};
  program.outputs = {{.dtype = dtype, .strides = {width, width > 1}}};
  program.code = {{Opcode::load, 0}};
  Values words, expected;
  for (std::int64_t row = 0; row < rows; ++row) {
    const RandomStream stream{std::uint64_t(random.integer(0, 1LL << 50)),
                              std::uint64_t(random.integer(0, 1LL << 50))};
    words.insert(words.end(), {double(stream.seed), double(stream.sequence)});
    for (std::int64_t i = 0; i < width; ++i) expected.push_back(uniform_at(stream, i));
  }
  return {fmt::format("{} random rows of {} {}", rows, width, dtype),
          program,
          {input(DType::i64, words), output(dtype, expected)}};
}

Case scatter_case(Random& random, const Indexing& p) {
  const Values picked = random.values(p.dtype, p.outer * p.count * p.inner);
  const Values start = random.values(p.dtype, p.outer * p.length * p.inner);
  Values indices(p.outer * p.count), sums = start, tolerance(start.size());
  for (std::int64_t j = 0; j < p.outer * p.count; ++j) {
    // Low indices are common, and a few are out of range.
    const std::int64_t index = random.integer(-1, random.one_in(2) ? 3 : p.length);
    indices[j] = static_cast<double>(index);
    for (std::int64_t i = 0; index >= 0 && index < p.length && i < p.inner; ++i) {
      const std::int64_t at = (j / p.count * p.length + index) * p.inner + i;
      sums[at] += picked[j * p.inner + i];
      tolerance[at] += epsilon(p.dtype) * (1 + std::abs(sums[at]));
    }
  }
  Operand whole = output(p.dtype, sums, tolerance, random.integer(0, 1));
  whole.before = encode(p.dtype, start);
  return {fmt::format("accumulating scatter {} by {} outer {} length {} inner {} count {}", p.dtype,
                      p.index_type, p.outer, p.length, p.inner, p.count),
          p,
          {input(p.dtype, picked), input(p.index_type, indices), whole}};
}

/// The chosen rows must end as a dense update leaves them, which is tested elsewhere.
std::string check_sparse_update(Target& target, Update update, std::int64_t width,
                                const Values& rows) {
  Random random(3);
  const DType dtype = update.dtype;
  const std::int64_t count = 300 * width;
  std::array<Values, 4> before;
  std::array<std::byte*, 4> dense{}, sparse{};
  for (int i = 0; i < 4; ++i) {
    before[i] = random.values(dtype, count, i == 3 ? 0.1 : -1, 1);
    dense[i] = target.place(encode(dtype, before[i]));
    sparse[i] = target.place(encode(dtype, before[i]));
  }
  const auto* listed = reinterpret_cast<std::int64_t*>(target.place(encode(DType::i64, rows)));
  const std::array<Update::Range, 2> ranges{
      {{sparse[0], sparse[1], sparse[2], sparse[3], count, 5, listed, std::ssize(rows), width},
       {dense[0], dense[1], dense[2], dense[3], count, 5}}};
  update.ranges = ranges;
  target.backend().update(update);
  for (int i = 0; i < 4; ++i) {
    const Values updated = decode(dtype, target.fetch(dense[i], count * size_of(dtype)));
    Values expected = before[i], tolerance(count);
    for (const double row : rows) {
      for (std::int64_t column = 0; column < width; ++column) {
        const std::int64_t at = static_cast<std::int64_t>(row) * width + column;
        expected[at] = i == 1 ? 0 : updated[at];
        tolerance[at] = i == 1 ? 0 : 8 * epsilon(dtype);
      }
    }
    const Values actual = decode(dtype, target.fetch(sparse[i], count * size_of(dtype)));
    const std::string problem = compare(actual, expected, tolerance);
    if (!problem.empty()) return fmt::format("array {}: {}", i, problem);
  }
  return {};
}

}  // namespace

TEST_ON_BACKENDS("each row can draw from a random stream of its own") {
  Random random(1);
  for (const DType dtype : real_types) {
    for (const auto& [rows, width] : {std::pair{8, 1}, {1, 5}, {3, 2051}, {700, 128}, {5000, 3}}) {
      rig.check(random_rows_case(random, dtype, rows, width));
    }
  }
}

TEST_ON_BACKENDS("an accumulating scatter adds to the rows that it names and keeps the rest") {
  constexpr std::array<std::array<int, 4>, 8> sizes{{{1, 1, 1, 1},
                                                     {1, 2000, 128, 720},
                                                     {700, 45, 1, 1},
                                                     {3, 7, 5, 33},
                                                     {1, 50, 33, 2048},
                                                     {1, 900, 3, 5000},
                                                     {70001, 3, 1, 2},
                                                     {2, 4, 4099, 3}}};
  Random random(2);
  for (const auto& [outer, length, inner, count] : sizes) {
    for (const DType dtype : real_types) {
      rig.check(scatter_case(
          random, {Indexing::Kind::scatter_add, dtype, random.pick({DType::i64, DType::i32}), outer,
                   length, inner, count, true}));
    }
  }
}

TEST_ON_BACKENDS("a sparse update changes only its rows, and zeroes their gradient") {
  Values many(250);
  for (std::size_t i = 0; i < many.size(); ++i) many[i] = static_cast<double>(i * 7 % 300);
  for (int i = 0; i < 6; ++i) {
    const Update update{Update::Rule(i % 3), real_types[i / 3], 0.1, 0.01, 0.9, 0.99, 1e-8, {}};
    for (const int width : {1, 7, 128}) {
      for (const Values& rows : {Values{}, Values{299}, many}) {
        rig.check(fmt::format("rule {} {}, {} rows of {}", i % 3, update.dtype, rows.size(), width),
                  [&](Target& target) { return check_sparse_update(target, update, width, rows); });
      }
    }
  }
}

}  // namespace ebb::test
