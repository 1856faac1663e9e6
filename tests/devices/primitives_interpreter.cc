// Evaluates an elementwise program point by point, carrying error bounds along.
#include "tests/devices/primitives_interpreter.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "devices/base/philox.h"

namespace ebb::test {
namespace {

struct Bounded {
  double value = 0, error = 0;
};
constexpr Bounded unknown{0, infinity};

double apply(Opcode opcode, double a, double b) {
  switch (opcode) {
    case Opcode::sqrt: return std::sqrt(a);
    case Opcode::exp: return std::exp(a);
    case Opcode::expm1: return std::expm1(a);
    case Opcode::log: return std::log(a);
    case Opcode::log1p: return std::log1p(a);
    case Opcode::tanh: return std::tanh(a);
    case Opcode::sigmoid: return 1 / (1 + std::exp(-a));
    case Opcode::erf: return std::erf(a);
    case Opcode::floor: return std::floor(a);
    case Opcode::erfc: return std::erfc(a);
    case Opcode::lgamma: return std::lgamma(a);
    case Opcode::atan2: return std::atan2(a, b);
    case Opcode::fmod: return std::fmod(a, b);
    case Opcode::add: return a + b;
    case Opcode::subtract: return a - b;
    case Opcode::multiply: return a * b;
    case Opcode::divide: return a / b;
    case Opcode::pow: return std::pow(a, b);
    case Opcode::minimum: return std::isnan(a) || a < b ? a : b;
    case Opcode::maximum: return std::isnan(a) || a > b ? a : b;
    case Opcode::less: return a < b ? 1 : 0;
    case Opcode::less_equal: return a <= b ? 1 : 0;
    default: return a == b ? 1 : 0;
  }
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? infinity : std::abs(a - b);
}

/// What one instruction may add: an ulp for arithmetic, eight for functions, and a flush to zero.
double rounding(Opcode opcode, DType compute, double value) {
  if (opcode == Opcode::floor || opcode == Opcode::fmod) return 0;
  if (opcode >= Opcode::less || !std::isfinite(value)) return 0;
  const bool arithmetic = opcode >= Opcode::add && opcode != Opcode::pow && opcode != Opcode::atan2;
  return (arithmetic ? 1 : 8) * epsilon(compute) * std::abs(value) + least_normal(compute);
}

/// For functions that are monotonic in each argument, whose extremes lie at the corners.
Bounded monotonic(Opcode opcode, DType compute, Bounded a, Bounded b) {
  Bounded result{rounded(compute, apply(opcode, a.value, b.value)), 0};
  // A fused multiply-add does not overflow where the product alone does.
  if (opcode == Opcode::multiply && std::isinf(result.value) && std::isfinite(a.value + b.value)) {
    return unknown;
  }
  if (a.error + b.error > 0) {
    for (const double x : {a.value - a.error, a.value + a.error}) {
      for (const double y : {b.value - b.error, b.value + b.error}) {
        const double corner = rounded(compute, apply(opcode, x, y));
        result.error = std::max(result.error, distance(corner, result.value));
      }
    }
  }
  result.error += rounding(opcode, compute, result.value);
  return result;
}

bool may_be_zero(Bounded x) { return x.error > 0 && std::abs(x.value) <= x.error; }

Bounded evaluate(Opcode opcode, DType compute, Bounded a, Bounded b, Bounded c) {
  if (a.error == infinity) return unknown;
  if (opcode == Opcode::select) return may_be_zero(a) ? unknown : a.value != 0 ? b : c;
  if (b.error == infinity) return unknown;
  switch (opcode) {
    case Opcode::negate: return {-a.value, a.error};
    case Opcode::abs: return {std::abs(a.value), a.error};
    case Opcode::sin:
    case Opcode::cos: {
      const double value = opcode == Opcode::sin ? std::sin(a.value) : std::cos(a.value);
      const double reduction = epsilon(compute) * std::min(1.0, std::abs(a.value));
      return {value, a.error + reduction + rounding(opcode, compute, value)};
    }
    case Opcode::lgamma: {
      // It is convex between its poles, so the corners bound it there too.
      const double low = a.value - a.error, high = a.value + a.error;
      if (a.error > 0 && low <= 0 && std::ceil(low) <= high) return unknown;
      // Near its zeros only the absolute error is small.
      const Bounded result = monotonic(opcode, compute, a, b);
      return {result.value, result.error + 32 * epsilon(compute)};
    }
    case Opcode::atan2:
      if ((may_be_zero(a) && b.value <= b.error) || (may_be_zero(b) && a.value == 0))
        return unknown;
      break;
    case Opcode::fmod: {
      if (a.error + b.error == 0) break;
      // It is linear while the whole part of the quotient stays the same.
      const double least = (std::abs(a.value) - a.error) / (std::abs(b.value) + b.error);
      const double most = (std::abs(a.value) + a.error) / (std::abs(b.value) - b.error);
      if (may_be_zero(b) || std::trunc(least) != std::trunc(most)) return unknown;
      break;
    }
    case Opcode::divide:
      if (may_be_zero(b)) return unknown;
      break;
    case Opcode::pow:
      if (may_be_zero(a) || (b.error > 0 && !(a.value > 0))) return unknown;
      break;
    case Opcode::equal:
      if (may_be_zero({a.value - b.value, a.error + b.error})) return unknown;
      break;
    default: break;
  }
  return monotonic(opcode, compute, a, b);
}

std::string describe(const Program& program, const std::vector<Operand>& operands) {
  constexpr std::array accesses{"direct", "table", "random"};
  std::string text = fmt::format("Program {} over {}", program.compute, program.extents);
  std::size_t index = 0;
  const auto add = [&](const std::string& role, const Strides& strides) {
    const Shape shown(std::vector(strides.begin(), strides.begin() + program.extents.rank()));
    text += fmt::format("\n  operand {}: {} {}, strides {}, shifted {}", index,
                        operands[index].dtype, role, shown, operands[index].shift);
    ++index;
  };
  for (const auto& in : program.inputs) add(accesses.at(static_cast<int>(in.access)), in.strides);
  for (const auto& out : program.outputs) {
    add(fmt::format("= v{}, overwrites {}", out.value, int{out.overwrites}), out.strides);
  }
  text += "\n ";
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    const auto [opcode, a, b, c] = program.code[i];
    text += fmt::format(" v{}={}(", i, traits_of(opcode).name);
    if (opcode == Opcode::constant) text += fmt::format("{}", program.constants[a]);
    if (opcode == Opcode::load) text += std::to_string(a);
    for (int k = 0; k < arity(opcode); ++k) {
      text += fmt::format("{}v{}", k > 0 ? "," : "", std::array{a, b, c}[k]);
    }
    text += ')';
  }
  return text;
}

/// A position in the iteration space.
struct Point {
  const Shape& extents;
  Strides index{};

  std::int64_t offset(const Strides& strides) const {
    std::int64_t sum = 0;
    for (int axis = 0; axis < extents.rank(); ++axis) sum += index[axis] * strides[axis];
    return sum;
  }
  bool advance() {
    for (int axis = extents.rank() - 1; axis >= 0; --axis) {
      if (++index[axis] < extents[axis]) return true;
      index[axis] = 0;
    }
    return false;
  }
};

double load(const Program::Input& in, const Operand& operand, const Values& values,
            const Point& point) {
  const std::int64_t offset = point.offset(in.strides);
  if (in.access == Access::direct) return values[offset];
  if (in.access == Access::table) return values[operand.table[point.index[0]] + offset];
  std::array<std::uint64_t, 2> stream{};
  std::memcpy(stream.data(), operand.before.data(), sizeof stream);
  return uniform_at({stream[0], stream[1]}, offset);
}

void store(Operand& operand, std::int64_t offset, Bounded x) {
  const double value = rounded(operand.dtype, x.value);
  operand.expected[offset] = value;
  if (x.error == infinity || (operand.dtype == DType::boolean && may_be_zero(x))) {
    operand.tolerance[offset] = infinity;
    return;
  }
  const double flush = std::abs(value) < 0x1p-126 && operand.dtype != DType::f64 ? 0x1p-126 : 0;
  operand.tolerance[offset] =
      flush + std::max(distance(rounded(operand.dtype, x.value - x.error), value),
                       distance(rounded(operand.dtype, x.value + x.error), value));
}

}  // namespace

std::int64_t reach(const Shape& extents, const Strides& strides) {
  std::int64_t last = 0;
  for (int axis = 0; axis < extents.rank(); ++axis) last += (extents[axis] - 1) * strides[axis];
  return last + 1;
}

Case interpret(const Program& program, std::vector<Operand> inputs, std::size_t output_shift) {
  std::vector<Operand> operands = std::move(inputs);
  std::vector<Values> sources(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    sources[i] = decode(operands[i].dtype, operands[i].before);
  }
  for (const auto& out : program.outputs) {
    const Values zeros(reach(program.extents, out.strides));
    Operand operand =
        out.overwrites < 0 ? output(out.dtype, zeros, {}, output_shift) : operands[out.overwrites];
    operand.alias = out.overwrites;  // NOLINT(bugprone-signed-char-misuse): a small number
    // Elements that the strides step over must keep what they held.
    operand.expected = decode(out.dtype, operand.before);
    operand.tolerance = zeros;
    operands.push_back(std::move(operand));
  }
  std::vector<Bounded> values(program.code.size());
  Point point{program.extents};
  do {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto [opcode, a, b, c] = program.code[i];
      if (arity(opcode) > 0) {
        values[i] = evaluate(opcode, program.compute, values[a],
                             arity(opcode) > 1 ? values[b] : Bounded{}, values[c]);
        continue;
      }
      const double value = opcode == Opcode::constant
                               ? program.constants[a]
                               : load(program.inputs[a], operands[a], sources[a], point);
      values[i] = {rounded(program.compute, value), 0};
    }
    for (std::size_t i = 0; i < program.outputs.size(); ++i) {
      const auto& out = program.outputs[i];
      store(operands[sources.size() + i], point.offset(out.strides), values[out.value]);
    }
  } while (point.advance());
  return {describe(program, operands), program, std::move(operands)};
}

}  // namespace ebb::test
