// CUDA source for a fused program, specialised on its layout but not on its sizes or constants.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "devices/primitives/program.h"

namespace ebb::detail::gpu {

inline constexpr int fused_block = 256;
/// The kernel's name in every generated source.
inline constexpr const char* entry_name = "entry";

/// All that a program's source depends on. It is quick to make, and its bytes can serve as a key.
struct ProgramLayout {
  struct Operand {
    DType dtype{};
    Access access{};
    std::uint8_t value = 0;  ///< of an output
    std::uint8_t axes = 0;   ///< a bit for each stride that is not 0
    bool dense = false;
    bool neighbours = false;  ///< the last stride is 1
    bool quads = false;       ///< and each thread's points start at a multiple of their number
    /// The address bits that must be 0 to move those points at once, or 0 if that never happens.
    std::uint8_t alignment_mask = 0;
  };

  /// A thread takes 1, 4 or 8 points as the program allows, but no more than `widest`. With
  /// reductions it takes just so many.
  explicit ProgramLayout(const Program& program, int widest = 8);
  int operand_count() const { return inputs + outputs; }
  /// Fills in the blanks that append_words() left, from `words` on.
  void bind(void* const* addresses, std::uint64_t* words) const;
  void append_to(std::string& key) const;

  DType compute;
  std::uint8_t rank, inputs, outputs, instructions, constants;
  std::uint8_t width;  ///< points for each thread
  bool narrow;         ///< offsets fit in 32 bits
  bool backwards;
  std::array<Operand, Program::max_operands> operands{};  ///< inputs, then outputs
  std::array<Instruction, Program::max_instructions> code{};
};

/// A kernel's one argument.
using Words = std::vector<std::uint64_t>;

/// Appends a blank for each operand's address; one for whether all pass their alignment_mask;
/// the number of threads; and the program's sizes and constants.
void append_words(const Program& program, const ProgramLayout& layout, Words& words);

/// Defines two functions of (const Word* word, Word thread, Word* entries). `name_look_up` reads a
/// thread's entries in the index tables, and `name` then does its work.
std::string program_functions(const ProgramLayout& layout, const std::string& name);
/// A kernel for blocks of `fused_block` threads.
std::string program_source(const ProgramLayout& layout);

/// Repeats `a` for the arguments that the opcode does not take, since apply() is passed three.
inline Instruction with_three_arguments(Instruction instruction) {
  if (arity(instruction.opcode) < 2) instruction.b = instruction.a;
  if (arity(instruction.opcode) < 3) instruction.c = instruction.a;
  return instruction;
}

/// The name in scalar.cuh.
inline std::string type_name(DType dtype) {
  return dtype == DType::boolean ? "boolean" : to_string(dtype);
}

/// A constant in the compute type, in the low bits of a word.
std::uint64_t constant_bits(double constant, DType compute);

/// The same points in another order, if a large operand lies transposed: a warp then has a small
/// rectangle of them, and uses whole sectors of memory on both sides.
Program in_tiles(Program program);

}  // namespace ebb::detail::gpu
