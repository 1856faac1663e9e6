// Conformance of fused elementwise programs.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "devices/base/philox.h"
#include "tests/devices/primitives_interpreter.h"

namespace ebb::test {
namespace {

constexpr std::array all_types{DType::f32, DType::f64, DType::bf16, DType::f16,    DType::i64,
                               DType::i32, DType::u8,  DType::i8,   DType::boolean};

std::uint8_t append(Program& program, Opcode opcode, std::int64_t a, std::int64_t b = 0,
                    std::int64_t c = 0) {
  const auto field = [](std::int64_t x) { return static_cast<std::uint8_t>(x); };
  program.code.push_back({opcode, field(a), field(b), field(c)});
  return field(std::ssize(program.code) - 1);
}

/// Loads `inputs` dense vectors.
Program over_vectors(DType compute, std::int64_t length, DType dtype, int inputs) {
  Program program;
  program.compute = compute;
  program.extents = {length};
  for (int i = 0; i < inputs; ++i) {
    program.inputs.push_back({.dtype = dtype, .strides = {1}});
    append(program, Opcode::load, i);
  }
  return program;
}

/// Applies every opcode to a, b and the position.
Case every_opcode(DType dtype, const Values& a, const Values& b) {
  Values positions(a.size());
  std::iota(positions.begin(), positions.end(), 0);
  Program program = over_vectors(dtype, std::ssize(a), dtype, 3);
  for (int code = int(Opcode::negate); code <= int(Opcode::select); ++code) {
    const int count = arity(Opcode(code));
    const auto value = append(program, Opcode(code), 0, count > 1 ? 1 : 0, count > 2 ? 2 : 0);
    program.outputs.push_back({.dtype = dtype, .value = value, .strides = {1}});
  }
  return interpret(program, {input(dtype, a), input(dtype, b), input(dtype, positions)}, 0);
}

/// Applies `first` to a and b, and `second` to that and c, or to c and that. In between, the
/// negation of b overwrites a. The rows of b lie apart, and those of c in a table.
Case two_in_a_row(DType dtype, const Shape& extents, Opcode first, Opcode second, bool swapped) {
  const std::int64_t rows = extents[0], width = extents[1], pitch = width + 16;
  Program program = over_vectors(dtype, width, dtype, 3);
  program.extents = extents;
  program.inputs = {{dtype, Access::direct, {width, 1}},
                    {dtype, Access::direct, {pitch, 1}},
                    {dtype, Access::table, {0, 1}}};
  const std::uint8_t inner = append(program, first, 0, 1);
  program.outputs.push_back({dtype, append(program, Opcode::negate, 1), 0, {width, 1}});
  const std::uint8_t outer = append(program, second, swapped ? 2 : inner, swapped ? inner : 2);
  program.outputs.push_back({dtype, outer, -1, {width, 1}});

  Random random(7);
  const Values a = random.values(dtype, rows * width, -2, 2),
               b = random.values(dtype, rows * pitch, -2, 2),
               c = random.values(dtype, rows * width, -2, 2);
  Operand table = input(dtype, c);
  for (std::int64_t row = rows; row-- > 0;) table.table.push_back(row * width);
  Case test = interpret(program, {input(dtype, a), input(dtype, b), table}, 0);
  const auto apply = [&](Opcode opcode, double x, double y) {
    return rounded(dtype, opcode == Opcode::add        ? x + y
                          : opcode == Opcode::subtract ? x - y
                                                       : x * y);
  };
  Operand& result = test.operands.back();
  result.tolerance = {0};
  for (std::int64_t i = 0; i < rows * width; ++i) {
    const double x = apply(first, a[i], b[i / width * pitch + i % width]);
    const double y = c[table.table[i / width] + i % width];
    result.expected[i] = swapped ? apply(second, y, x) : apply(second, x, y);
  }
  return test;
}

Operand stream_operand(const RandomStream& stream) {
  Bytes bytes(sizeof stream);
  std::memcpy(bytes.data(), &stream, sizeof stream);
  return {.dtype = DType::i64, .before = bytes};
}

/// Makes programs with random code, types and layouts.
class Generator {
 public:
  Generator(int seed, DType compute) : random_(seed) { program_.compute = compute; }

  Case make(const Shape& extents, std::int64_t inputs, std::int64_t outputs, int operations) {
    program_.extents = extents;
    const bool tables = extents.rank() > 1 && random_.one_in(3);
    for (int i = 0; i < inputs; ++i) add_input(tables && (i == 0 || random_.one_in(2)));
    for (int i = 0; i < operations; ++i) add_operation();
    for (int i = 0; i < outputs; ++i) add_output();
    merge_axes(tables ? 1 : 0);
    return interpret(program_, std::move(operands_), shift());
  }

 private:
  std::size_t shift() { return random_.one_in(2) ? 0 : random_.integer(1, 7); }
  DType dtype() {
    return random_.one_in(4) ? all_types[random_.integer(0, all_types.size() - 1)]
                             : program_.compute;
  }

  /// Strides for the axes from `first` on. Distinct points stay distinct unless it broadcasts.
  Strides layout(bool permute, bool broadcast, int first = 0) {
    std::vector<int> order(program_.extents.rank() - first);
    std::iota(order.rbegin(), order.rend(), first);
    for (std::size_t i = 1; permute && i < order.size(); ++i) {
      std::swap(order[i], order[random_.integer(0, static_cast<std::int64_t>(i))]);
    }
    Strides strides{};
    std::int64_t step = random_.one_in(8) ? 2 : 1;
    for (const int axis : order) {
      if (broadcast && random_.one_in(2)) continue;
      strides[axis] = step;
      step = step * program_.extents[axis] + (random_.one_in(4) ? random_.integer(1, 3) : 0);
    }
    return strides;
  }

  void add_input(bool table) {
    Program::Input in{dtype(), table ? Access::table : Access::direct, {}};
    const bool broadcast = random_.one_in(3);
    in.strides = layout(random_.one_in(4), broadcast, table ? 1 : 0);
    const std::int64_t spread = table ? 1000 : 0;
    const double range = is_floating(in.dtype) ? 2 : 5;
    Values values = random_.values(in.dtype, reach(program_.extents, in.strides) + spread,
                                   random_.one_in(3) ? 0.1 : -range, range);
    for (double& value : values) {
      if (!is_floating(in.dtype) || !random_.one_in(50)) continue;
      value = random_.pick({0.0, 1.0, -1.0, infinity, -infinity, not_a_number});
    }
    Operand operand = input(in.dtype, values, shift());
    for (std::int64_t row = 0; table && row < program_.extents[0]; ++row) {
      operand.table.push_back(random_.integer(0, spread));
    }
    if (!table && random_.one_in(8)) {
      in.access = Access::random;
      operand = stream_operand({0x9E3779B97F4A7C15 * random_.integer(1, 99), 0x500000007});
    }
    if (in.access == Access::direct && !broadcast) writable_.push_back(program_.inputs.size());
    append(program_, Opcode::load, std::ssize(program_.inputs));
    program_.inputs.push_back(in);
    operands_.push_back(std::move(operand));
  }

  /// Mostly a recent value, so that programs are deep.
  std::int64_t earlier() {
    const std::int64_t last = std::ssize(program_.code) - 1;
    return random_.integer(random_.one_in(2) ? 0 : std::max<std::int64_t>(0, last - 2), last);
  }

  void add_operation() {
    if (program_.code.empty() || random_.one_in(8)) {
      append(program_, Opcode::constant, std::ssize(program_.constants));
      program_.constants.push_back(random_.pick({0.0, 1.0, 2.0, 0.5, -3.0, 0.1, 1 / 3.0}));
      return;
    }
    const auto opcode = random_.one_in(3)
                            ? random_.pick({Opcode::add, Opcode::multiply})
                            : Opcode(random_.integer(int(Opcode::negate), int(Opcode::select)));
    std::array<std::int64_t, 3> arguments{};
    for (int i = 0; i < arity(opcode); ++i) arguments[i] = earlier();
    append(program_, opcode, arguments[0], arguments[1], arguments[2]);
  }

  void add_output() {
    const bool first = program_.outputs.empty();
    const auto value = static_cast<std::uint8_t>(first ? program_.code.size() - 1 : earlier());
    Program::Output out{dtype(), value, -1, layout(!first && random_.one_in(3), false)};
    if (!writable_.empty() && random_.one_in(2)) {
      const Program::Input& in = program_.inputs[writable_.back()];
      if (!first || std::is_sorted(in.strides.rbegin(), in.strides.rend())) {
        out = {in.dtype, value, static_cast<std::int8_t>(writable_.back()), in.strides};
        writable_.pop_back();
      }
    }
    program_.outputs.push_back(out);
  }

  void merge_axes(int first) {
    std::vector<Strides*> all;
    for (auto& in : program_.inputs) all.push_back(&in.strides);
    for (auto& out : program_.outputs) all.push_back(&out.strides);
    std::vector<std::int64_t> extents(program_.extents.begin(), program_.extents.end());
    for (int axis = program_.extents.rank() - 2; axis >= first; --axis) {
      const auto joins = [&](const Strides* strides) {
        return (*strides)[axis] == (*strides)[axis + 1] * extents[axis + 1];
      };
      if (!std::all_of(all.begin(), all.end(), joins)) continue;
      extents[axis + 1] *= extents[axis];
      extents.erase(extents.begin() + axis);
      for (Strides* strides : all) *std::shift_left(strides->begin() + axis, strides->end(), 1) = 0;
    }
    program_.extents = extents;
  }

  Random random_;
  Program program_;
  std::vector<Operand> operands_;
  std::vector<std::size_t> writable_;
};

Shape random_extents(Random& random) {
  const int rank = random.pick({1, 1, 2, 2, 2, 3, 3, 4, 5, 8});
  if (rank == 1) return {random.pick({1, 2, 7, 8, 16, 33, 255, 256, 1025, 4099})};
  Shape extents;
  for (int axis = 0; axis < rank; ++axis) {
    extents.push_back(rank == 2 ? random.pick({2, 3, 8, 17, 64, 130})
                                : random.integer(2, rank == 8 ? 3 : 24 / rank + 1));
  }
  return extents;
}

}  // namespace

TEST_CASE("Philox gives the known answers that Random123 publishes") {
  using Words = std::array<std::uint32_t, 4>;
  const auto words = [](const RandomStream& stream, std::uint64_t index) {
    return std::to_array(philox(stream, index).words);
  };
  constexpr std::uint64_t ones = ~std::uint64_t{0};
  CHECK(words({0, 0}, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words({ones, ones}, ones) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(words({0x299f31d0a4093822, 0x0370734413198a2e}, 0x85a308d3243f6a88) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  CHECK(uniform_at({0, 0}, 1) == 0xe169c5 * 0x1p-24F);
}

TEST_ON_BACKENDS("elementwise: every opcode treats special values as cmath does") {
  const Values special{0,    -0.0, 1,     -1,    2,    -2,    3,        -3,        0.5,
                       -.5,  1e-6, -1e-6, 1e-30, 20,   -20,   88,       -87,       100,
                       -110, 709,  -800,  1e4,   1e30, -1e30, infinity, -infinity, not_a_number};
  Values a, b;
  for (const double x : special) {
    a.insert(a.end(), special.size(), x);
    b.insert(b.end(), special.begin(), special.end());
  }
  for (const DType dtype : real_types) rig.check(every_opcode(dtype, a, b));
}

TEST_ON_BACKENDS("elementwise: every opcode is accurate from small to large arguments") {
  Random random(1);
  Values a(5001), b(a.size());
  for (double& x : a) x = random.pick({-1, 1}) * std::exp(random.real(-10, 4.4));
  for (double& x : b) x = random.real(-4, 4);
  for (const DType dtype : real_types) rig.check(every_opcode(dtype, a, b));
}

TEST_ON_BACKENDS("elementwise: casts round to even, truncate and saturate") {
  const Values values{0,           1,     -1,    0.5,        -0.9,       2.5,
                      3.5,         255,   255.9, 256,        -300,       65504,
                      65519,       65520, 1e-7,  1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11,
                      1 + 0x3p-11, 3e9,   -3e9,  0x1p31,     0x1p24 + 1, 1e18};
  for (const DType compute : real_types) {
    for (const DType from : all_types) {
      Values source = values;
      if (is_floating(from)) {
        source.insert(source.end(), {0x1p63, 1e30, -1e30, infinity, -infinity, not_a_number});
      }
      Program program = over_vectors(compute, std::ssize(source), from, 1);
      for (const DType to : all_types) program.outputs.push_back({.dtype = to, .strides = {1}});
      rig.check(interpret(program, {input(from, source, 1)}, 1));
    }
  }
}

TEST_ON_BACKENDS("elementwise: i64 programs keep all 64 bits") {
  constexpr int rows = 37, columns = 5;
  const auto bytes = [](const auto& numbers) {
    const auto view = std::as_bytes(std::span(numbers));
    return Bytes(view.begin(), view.end());
  };
  std::vector<std::int64_t> source(rows * columns), transposed(source.size());
  std::vector<std::int32_t> wrapped(source.size());
  for (std::size_t i = 0; i < source.size(); ++i) {
    source[i] = static_cast<std::int64_t>(0x9E3779B97F4A7C15 * (i + 1));
    transposed[i % rows * columns + i / rows] = source[i];
    wrapped[i] = static_cast<std::int32_t>(source[i]);
  }
  Program program = over_vectors(DType::i64, 1, DType::i64, 1);
  program.extents = {rows, columns};
  program.inputs[0].strides = {1, rows};
  program.constants = {-0x1p40 - 1};
  program.outputs = {{DType::i64, 0, -1, {columns, 1}},
                     {DType::i32, 0, -1, {1, rows}},
                     {DType::i64, append(program, Opcode::constant, 0), -1, {columns, 1}}};
  rig.check({"Program i64: a transpose, a cast to i32 and a fill",
             program,
             {{.dtype = DType::i64, .before = bytes(source)},
              {.dtype = DType::i64, .before = bytes(source), .after = bytes(transposed)},
              {.dtype = DType::i32, .before = Bytes(source.size() * 4), .after = bytes(wrapped)},
              output(DType::i64, Values(source.size(), program.constants[0]))}});
}

TEST_ON_BACKENDS("elementwise: large operands may lie transposed") {
  for (const auto& [rows, columns] : {std::pair(512, 528), {490, 602}, {601, 460}, {97, 2711}}) {
    Values source(2 * rows * columns), turned(source.size());
    std::iota(source.begin(), source.end(), 0);
    for (std::size_t i = 0; i < source.size(); ++i)
      turned[i] =
          source[i / (rows * columns) * rows * columns + i % columns * rows + i / columns % rows];
    Program program = over_vectors(DType::f32, 1, DType::f32, 1);
    program.extents = {2, rows, columns};
    program.inputs[0].strides = {rows * columns, 1, rows};
    program.outputs = {{DType::f32, 0, -1, {rows * columns, columns, 1}}};
    rig.check({fmt::format("Program: transposes [{}, {}]", rows, columns),
               program,
               {input(DType::f32, source), output(DType::f32, turned)}});
  }
}

TEST_ON_BACKENDS("elementwise: random inputs draw the stream's numbers") {
  for (const DType dtype : real_types) {
    for (const int length : {1, 6, 70001}) {
      Program program = over_vectors(dtype, length, dtype, 1);
      program.inputs[0].access = Access::random;
      program.outputs = {{.dtype = dtype, .strides = {1}}};
      rig.check(interpret(program, {stream_operand({0x123456789ABCDEF, 0xFEDCBA987})}, 0));
    }
  }
}

TEST_CASE("elementwise: the CPU rounds each of two sums or products in a row") {
  Rig rig(false);
  constexpr std::array opcodes{Opcode::add, Opcode::subtract, Opcode::multiply};
  for (const DType dtype : real_types) {
    for (const Shape& extents : {Shape{7, 128}, Shape{5, 592}, Shape{9, 21}}) {
      for (std::size_t i = 0; i < 18; ++i) {
        rig.check(two_in_a_row(dtype, extents, opcodes[i % 3], opcodes[i / 3 % 3], i >= 9));
      }
    }
  }
}

TEST_ON_BACKENDS("elementwise: random programs agree with the interpreter") {
  std::int64_t elements = 0, unbounded = 0;
  for (int seed = 0; seed < 400; ++seed) {
    Random random(seed + 1000);
    const Shape extents = random_extents(random);
    const std::int64_t inputs = random.integer(0, 5), outputs = random.integer(1, 3);
    const int operations = random.pick({inputs == 0 ? 1 : 0, 1, 2, 4, 8, 20});
    const Case test =
        Generator(seed, real_types[seed % 2]).make(extents, inputs, outputs, operations);
    const Values& tolerance = test.operands.back().tolerance;
    elements += std::ssize(tolerance);
    unbounded += std::count(tolerance.begin(), tolerance.end(), infinity);
    if (!rig.is_gpu() || seed < 60) rig.check(test);
  }
  CHECK(unbounded < elements / 10);
}

TEST_ON_BACKENDS("elementwise: large spaces and the largest programs agree with the interpreter") {
  int seed = 0;
  for (const DType dtype : real_types) {
    for (const Shape& extents : {Shape{300007}, Shape{70001, 3}, Shape{3, 70001}, Shape{513, 384},
                                 Shape{16, 32, 14, 14}}) {
      rig.check(Generator(++seed, dtype).make(extents, 2, 2, 3));
    }
    rig.check(Generator(++seed, dtype).make({5, 301}, 20, 12, Program::max_instructions - 20));
  }
}

}  // namespace ebb::test
