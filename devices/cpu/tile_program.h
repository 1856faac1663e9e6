// A program rearranged for the CPU's interpreter, which runs it one tile at a time.
//
// A tile is a block of the iteration space's last axes, of which the last two are its rows and
// columns. Each value of the program lives in a numbered place, which holds one tile: the inputs
// first, then the constants, then the rest.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "devices/primitives/program.h"

namespace ebb::detail {

struct TileProgram {
  explicit TileProgram(const Program& source);

  static constexpr int max_places =
      Program::max_instructions + Program::max_operands + Program::max_constants;
  /// The stack that the places of one thread share.
  static constexpr std::int64_t arena_bytes = 48 << 10;
  static constexpr std::int64_t largest_tile_bytes = 4096;
  /// A multiple of the elements in any vector.
  static constexpr std::int64_t granule = 16;

  /// Two instructions as one step, which spares a store, a load and a dispatch: the sum, the
  /// difference or the product of a and b, and then the same with c, or subtracted from c.
  struct Pair {
    static constexpr int firsts = 3, seconds = 4;
    static constexpr Opcode opcode = Opcode::load;  ///< which no other step has
  };
  /// Stands for pow(2, a), which needs no logarithm. No other step has it.
  static constexpr Opcode power_of_two = Opcode::constant;
  /// An arithmetic instruction, on places.
  struct Step {
    Opcode opcode;
    std::uint8_t result, a, b, c;
    std::uint8_t pair = 0;  ///< first * Pair::seconds + second, counting in the order above
  };
  struct Operand {
    DType dtype;
    Access access;
    /// An input is read where it lies, or an output is computed where it belongs.
    bool in_place;
    std::uint8_t place;
  };

  static bool is_streamed(const Program& program) {
    return program.extents.size() * size_of(program.compute) > (2 << 20);
  }
  /// The stride of an operand along an axis.
  std::int64_t stride(int operand, int axis) const {
    return strides[axis * operand_count + operand];
  }

  DType compute;
  int rank = 0;        ///< at least 2
  int table_axis = 0;  ///< the axis that index tables follow
  int input_count = 0, operand_count = 0, constant_count = 0, step_count = 0, place_count = 0;
  /// Whether there is one row, which every operand holds in the compute type with stride 1 or 0.
  bool flat = false;
  /// Whether the inputs are too large for the nearer caches, and so are fetched ahead.
  bool streams = false;
  int tile_axis = 0;  ///< before it, a tile has one point along each axis
  std::array<std::int64_t, max_rank> extents{}, tile{};
  List<std::int64_t> strides;
  std::array<Operand, Program::max_operands> operands;
  std::array<Step, Program::max_instructions> steps;
  std::array<double, Program::max_constants> constants;
};

}  // namespace ebb::detail
