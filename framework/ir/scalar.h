// The language of elementwise formulas. Running a formula once records its scalar instructions,
// which every device can execute.
#pragma once

#include "devices/primitives/program.h"

namespace ebb::detail {

/// An instruction with its constant beside it, which makes code easy to splice.
struct ScalarInstruction : Instruction {
  double constant = 0;
};

/// The earlier instructions that one reads, by their positions.
inline List<std::uint8_t> arguments_of(const Instruction& instruction) {
  const std::array all{instruction.a, instruction.b, instruction.c};
  return {all.begin(), all.begin() + arity(instruction.opcode)};
}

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

/// A value that a formula computes, or a plain number. No operation takes only plain numbers.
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
  friend Scalar min(Scalar a, Scalar b) { return apply(Opcode::minimum, a, b); }
  friend Scalar max(Scalar a, Scalar b) { return apply(Opcode::maximum, a, b); }
  // And a function of each opcode's name, such as exp(a) and select(a, b, c).
#define EBB_FUNCTION_1(name) \
  name(Scalar a) { return apply(Opcode::name, a); }
#define EBB_FUNCTION_2(name) \
  name(Scalar a, Scalar b) { return apply(Opcode::name, a, b); }
#define EBB_FUNCTION_3(name) \
  name(Scalar a, Scalar b, Scalar c) { return apply(Opcode::name, a, b, c); }
#define EBB_ROW(name, arity, ...) friend Scalar EBB_FUNCTION_##arity(name)
  EBB_OPCODES(EBB_ROW)
#undef EBB_ROW

 private:
  ScalarWriter* writer_ = nullptr;
  std::uint8_t position_ = 0;
  double number_ = 0;
};

}  // namespace ebb::detail
