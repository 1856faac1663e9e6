// The table of the scalar instructions that programs are made of.
#pragma once

#include "devices/base/host_device.h"

/// Calls ROW(name, arity, takes integers, is cheap, formula) for each opcode that computes.
///
/// A formula is an expression in a, b and c, of type T: a number on a GPU, and a vector on a CPU.
/// Special values behave as in <cmath>, but minimum and maximum give NaN if either argument is.
/// Integers wrap around: wrapping() makes them unsigned, and leaves floats as they are.
/// The roundings, for f32 only, leave a as storing it in 16 bits would.
///
/// A new opcode needs a row, and its formula's functions where a device lacks them: in
/// cpu/programs/instructions.cc and cuda/kernels/scalar.cuh.
#define EBB_OPCODES(ROW)                                     \
  ROW(negate, 1, true, true, T(-wrapping(a)))                \
  ROW(abs, 1, true, true, abs(a))                            \
  ROW(sqrt, 1, false, false, sqrt(a))                        \
  ROW(exp, 1, false, false, exp(a))                          \
  ROW(expm1, 1, false, false, expm1(a))                      \
  ROW(log, 1, false, false, log(a))                          \
  ROW(log1p, 1, false, false, log1p(a))                      \
  ROW(tanh, 1, false, false, tanh(a))                        \
  ROW(sigmoid, 1, false, false, sigmoid(a))                  \
  ROW(erf, 1, false, false, erf(a))                          \
  ROW(sin, 1, false, false, sin(a))                          \
  ROW(cos, 1, false, false, cos(a))                          \
  ROW(floor, 1, false, false, floor(a))                      \
  ROW(erfc, 1, false, false, erfc(a))                        \
  ROW(lgamma, 1, false, false, lgamma(a))                    \
  ROW(add, 2, true, true, T(wrapping(a) + wrapping(b)))      \
  ROW(subtract, 2, true, true, T(wrapping(a) - wrapping(b))) \
  ROW(multiply, 2, true, true, T(wrapping(a) * wrapping(b))) \
  ROW(divide, 2, true, false, divide(a, b))                  \
  ROW(pow, 2, true, false, pow(a, b))                        \
  ROW(atan2, 2, false, false, atan2(a, b))                   \
  ROW(fmod, 2, true, false, fmod(a, b))                      \
  ROW(minimum, 2, true, true, minimum(a, b))                 \
  ROW(maximum, 2, true, true, maximum(a, b))                 \
  ROW(less, 2, true, true, truth<T>(a < b))                  \
  ROW(less_equal, 2, true, true, truth<T>(a <= b))           \
  ROW(equal, 2, true, true, truth<T>(a == b))                \
  ROW(select, 3, true, true, a != 0 ? b : c)                 \
  ROW(round_bf16, 1, false, true, round_bf16(a))             \
  ROW(round_f16, 1, false, true, round_f16(a))

// In f32, erf(x) is x times the quotient of two polynomials in x^2, with these coefficients. From
// the limit on it rounds to 1.
#define EBB_ERF_ABOVE \
  1.12837917, 0.18987974, 0.0526793384, 0.00374284805, 2.84339374e-4, 2.05388305e-6
#define EBB_ERF_BELOW 1, 0.501609481, 0.113891472, 0.0149240245, 0.00115693385, 3.81022774e-5
#define EBB_ERF_LIMIT 3.92F

namespace ebb::detail {

enum class Opcode : std::uint8_t {
  load,      ///< the program's inputs[a], converted to its compute type
  constant,  ///< its constants[a]
  // Of a over a row (Program::row_axes). An extreme is NaN if any element is.
  row_sum,
  row_max,
  row_min,
  column_sum,  ///< of a over Program::summed_axes; only an output may use it
#define EBB_ROW(name, ...) name,
  EBB_OPCODES(EBB_ROW)
#undef EBB_ROW
};

EBB_HOST_DEVICE constexpr bool reduces_row(Opcode opcode) {
  return opcode == Opcode::row_sum || opcode == Opcode::row_max || opcode == Opcode::row_min;
}
EBB_HOST_DEVICE constexpr bool is_reduction(Opcode opcode) {
  return reduces_row(opcode) || opcode == Opcode::column_sum;
}

// The opcodes divide, fmod and pow for integers. None traps: a divisor of 0 gives 0.
EBB_HOST_DEVICE std::int64_t whole_quotient(std::int64_t a, std::int64_t b) {
  return b == 0 ? 0 : b == -1 ? std::int64_t(-std::uint64_t(a)) : a / b;
}
EBB_HOST_DEVICE std::int64_t whole_rest(std::int64_t a, std::int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b;
}
EBB_HOST_DEVICE std::int64_t whole_power(std::int64_t base, std::int64_t exponent) {
  std::uint64_t power = 1, factor = exponent < 0 ? whole_quotient(1, base) : base;
  for (std::uint64_t rest = exponent; rest > 0; rest /= 2, factor *= factor) {
    if (rest % 2 == 1) power *= factor;
  }
  return std::int64_t(power);
}

struct OpcodeTraits {
  const char* name;
  int arity;            ///< how many of an instruction's fields name earlier instructions
  bool takes_integers;  ///< a program in i64 may hold it
  bool is_cheap;        ///< it takes a few machine instructions: no division, no series
};

#ifndef __CUDACC_RTC__
/// In the order of Opcode.
inline constexpr OpcodeTraits opcode_table[] = {
    {"load", 0, true, true},      {"constant", 0, true, true},  {"row_sum", 1, false, false},
    {"row_max", 1, false, false}, {"row_min", 1, false, false}, {"column_sum", 1, false, false},
#define EBB_ROW(name, arity, takes_integers, is_cheap, formula) \
  {#name, arity, takes_integers, is_cheap},
    EBB_OPCODES(EBB_ROW)
#undef EBB_ROW
};

constexpr const OpcodeTraits& traits_of(Opcode opcode) {
  return opcode_table[static_cast<int>(opcode)];
}
constexpr int arity(Opcode opcode) { return traits_of(opcode).arity; }
constexpr bool takes_integers(Opcode opcode) { return traits_of(opcode).takes_integers; }
#endif

}  // namespace ebb::detail
