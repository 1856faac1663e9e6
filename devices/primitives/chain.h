// A run of primitives that a device may do in one kernel, with the values between them kept at
// hand.
#pragma once

#include <algorithm>

#include "devices/primitives/primitives.h"

namespace ebb::detail {

/// The statements could run one after another, each as a kernel of its own. One kernel for all need
/// only store the values that are kept. Operands: those of all statements, in order. No value that
/// is kept overlaps one that the chain is given.
///
/// With `rows`, the statements are products, programs of [rows, any width] and reductions, and the
/// first is a product. Each takes a row of what the chain has made to the same row, or sums over
/// all rows. Without, they are the small steps of generating a token: programs, coded products, and
/// appends in place; or else they are all casts (is_plain_cast). No input has rows of its own.
struct Chain {
  /// Beyond this width, a chain with rows is just a product and the program after it.
  static constexpr std::int64_t narrow = 128;

  struct Value {
    DType dtype = DType::f32;
    std::int64_t size = 0;  ///< in elements
    bool is_made = false;   ///< a statement writes to it; if one reads it too, they write it all
    bool is_kept = false;   ///< it is made, and used outside the chain
    /// No statement reads it: a sum over rows, or the result of a coded product or an append.
    bool is_late = false;
  };
  /// Says what an operand is.
  struct Link {
    std::uint32_t value = 0;
    std::int64_t offset = 0;  ///< in elements
    bool aligned = false;     ///< its pointer is a multiple of 16
  };
  struct Statement {
    Primitive primitive;
    List<Link> links;
  };

  std::int64_t rows = 0;
  List<Statement> statements;
  List<Value> values;
};

/// Whether it only rounds a dense and aligned array from f32 to 16 bits.
inline bool is_plain_cast(const Chain::Statement& statement) {
  const auto* program = std::get_if<Program>(&statement.primitive);
  if (program == nullptr || program->extents.rank() > 1 || statement.links.size() != 2 ||
      program->inputs.size() != 1 || !std::ranges::all_of(statement.links, &Chain::Link::aligned))
    return false;
  const Program::Output& output = program->outputs[0];
  const Opcode rounding = output.dtype == DType::bf16 ? Opcode::round_bf16 : Opcode::round_f16;
  const auto is_idle = [&](const Instruction& one) {
    return one.opcode == Opcode::load || one.opcode == rounding;
  };
  return program->inputs[0] == Program::Input{DType::f32, Access::direct, {1}} &&
         is_low_precision(output.dtype) && output.strides[0] == 1 &&
         std::ranges::all_of(program->code, is_idle);
}

/// Whether a product of a chain sums over its rows, as a weight's gradient does.
inline bool sums_rows(const Product& product) { return product.a.transposed; }

}  // namespace ebb::detail
