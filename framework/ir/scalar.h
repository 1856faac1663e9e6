// The language of elementwise formulas. Running a formula once records its scalar instructions,
// which every device can execute.
#pragma once

#include "devices/primitives/program.h"

namespace ebb::detail {

/// An instruction with its constant beside it, which makes code easy to splice.
struct ScalarInstruction : Instruction {
  double constant = 0;
};

/// Appends one formula's instructions to a list.
class ScalarWriter {
 public:
  explicit ScalarWriter(List<ScalarInstruction>& code) : code_(code), first_(code.size()) {}
  std::uint8_t add(const ScalarInstruction& instruction) {
    code_.push_back(instruction);
    return static_cast<std::uint8_t>(code_.size() - 1 - first_);
  }

 private:
  List<ScalarInstruction>& code_;
  std::size_t first_;
};

/// A value in a formula, or a number. Each operation needs at least one of the former.
class Scalar {
 public:
  Scalar(double number = 0) : number_(number) {}
  Scalar(ScalarWriter& writer, const ScalarInstruction& instruction)
      : writer_(&writer), position_(writer.add(instruction)) {}

  std::uint8_t position(ScalarWriter& writer) const {
    return writer_ ? position_ : writer.add({{Opcode::constant}, number_});
  }

  static Scalar apply(Opcode opcode, Scalar a, Scalar b = {}, Scalar c = {}) {
    ScalarWriter& writer = *(a.writer_ ? a : b.writer_ ? b : c).writer_;
    ScalarInstruction instruction{{opcode, a.position(writer)}};
    if (arity(opcode) > 1) instruction.b = b.position(writer);
    if (arity(opcode) > 2) instruction.c = c.position(writer);
    return {writer, instruction};
  }

  // Hidden friends, so that they never hide the functions of the same names on expressions.
  friend Scalar operator-(Scalar a) { return apply(Opcode::negate, a); }
  friend Scalar operator+(Scalar a, Scalar b) { return apply(Opcode::add, a, b); }
  friend Scalar operator-(Scalar a, Scalar b) { return apply(Opcode::subtract, a, b); }
  friend Scalar operator*(Scalar a, Scalar b) { return apply(Opcode::multiply, a, b); }
  friend Scalar operator/(Scalar a, Scalar b) { return apply(Opcode::divide, a, b); }
  friend Scalar operator<(Scalar a, Scalar b) { return apply(Opcode::less, a, b); }
  friend Scalar operator<=(Scalar a, Scalar b) { return apply(Opcode::less_equal, a, b); }
  friend Scalar equal(Scalar a, Scalar b) { return apply(Opcode::equal, a, b); }
  friend Scalar abs(Scalar a) { return apply(Opcode::abs, a); }
  friend Scalar sqrt(Scalar a) { return apply(Opcode::sqrt, a); }
  friend Scalar exp(Scalar a) { return apply(Opcode::exp, a); }
  friend Scalar expm1(Scalar a) { return apply(Opcode::expm1, a); }
  friend Scalar log(Scalar a) { return apply(Opcode::log, a); }
  friend Scalar log1p(Scalar a) { return apply(Opcode::log1p, a); }
  friend Scalar tanh(Scalar a) { return apply(Opcode::tanh, a); }
  friend Scalar sigmoid(Scalar a) { return apply(Opcode::sigmoid, a); }
  friend Scalar erf(Scalar a) { return apply(Opcode::erf, a); }
  friend Scalar sin(Scalar a) { return apply(Opcode::sin, a); }
  friend Scalar cos(Scalar a) { return apply(Opcode::cos, a); }
  friend Scalar floor(Scalar a) { return apply(Opcode::floor, a); }
  friend Scalar erfc(Scalar a) { return apply(Opcode::erfc, a); }
  friend Scalar lgamma(Scalar a) { return apply(Opcode::lgamma, a); }
  friend Scalar atan2(Scalar a, Scalar b) { return apply(Opcode::atan2, a, b); }
  friend Scalar fmod(Scalar a, Scalar b) { return apply(Opcode::fmod, a, b); }
  friend Scalar pow(Scalar a, Scalar b) { return apply(Opcode::pow, a, b); }
  friend Scalar min(Scalar a, Scalar b) { return apply(Opcode::minimum, a, b); }
  friend Scalar max(Scalar a, Scalar b) { return apply(Opcode::maximum, a, b); }
  friend Scalar select(Scalar a, Scalar b, Scalar c) { return apply(Opcode::select, a, b, c); }

 private:
  ScalarWriter* writer_ = nullptr;
  std::uint8_t position_ = 0;
  double number_ = 0;
};

}  // namespace ebb::detail
