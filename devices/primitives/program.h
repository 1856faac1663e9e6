// The program primitive: a few scalar instructions, run once for each point of an iteration space.
// Some may reduce along rows or down columns (phases.h).
#pragma once

#include <ebb/dtype.h>
#include <ebb/shape.h>

#include <array>
#include <cstdint>

#include "devices/base/recycler.h"
#include "devices/primitives/opcodes.h"

namespace ebb::detail {

/// Each instruction defines one value, named by its position in the code.
struct Instruction {
  Opcode opcode = Opcode::load;
  std::uint8_t a = 0, b = 0, c = 0;
  bool operator==(const Instruction&) const = default;
};

/// Steps between neighbours along each axis, in elements. Never negative; 0 broadcasts.
using Strides = std::array<std::int64_t, max_rank>;

/// What an input's pointer points to. `offset` below is the sum of index times stride.
enum class Access : std::uint8_t {
  /// The elements.
  direct,
  /// An index table: one address for each index along axis 0, aligned only to an element. The
  /// element is at table[index along axis 0] + offset, and strides[0] is 0.
  table,
  /// A RandomStream. The value is uniform_at(stream, offset) (philox.h), whatever `dtype` says.
  random,
  /// The same with a RandomStream for each index along axis 0, side by side. strides[0] is 0.
  random_rows,
  /// Nothing. The value is `offset` itself, which the compute type must hold exactly.
  position,
};

constexpr bool is_random(Access access) {
  return access == Access::random || access == Access::random_rows;
}
/// Whether its elements lie in memory.
constexpr bool is_stored(Access access) {
  return access == Access::direct || access == Access::table;
}
/// Whether each index along axis 0 has an array or a stream of its own.
constexpr bool has_own_rows(Access access) {
  return access == Access::table || access == Access::random_rows;
}

struct Program {
  static constexpr std::size_t max_instructions = 128;
  static constexpr std::size_t max_operands = 32;  ///< inputs and outputs together
  static constexpr std::size_t max_constants = 32;

  struct Input {
    DType dtype = DType::f32;
    Access access = Access::direct;
    Strides strides{};
    bool operator==(const Input&) const = default;
  };
  struct Output {
    DType dtype = DType::f32;
    std::uint8_t value = 0;  ///< the instruction whose value is converted (convert.h) and stored
    /// The input that may have the very same elements, or -1. The program sees the old values.
    /// Apart from this, an output overlaps no other operand.
    std::int8_t overwrites = -1;
    Strides strides{};
    bool operator==(const Output&) const = default;
  };

  /// f32 or f64; or i64, for programs whose opcodes all take integers.
  DType compute = DType::f32;
  /// At least one axis. Axes are ordered by the first output's strides, largest first, and
  /// neighbours are merged wherever all operands allow. But axis 0 stays first, and apart, in a
  /// Loop and if an input is a table or has random rows. With reductions, the order is as below.
  Shape extents;
  List<Input> inputs;
  List<Output> outputs;
  List<Instruction> code;
  List<double> constants;
  /// A hint to go from the last point to the first, since the last are likely to be in a cache.
  bool backwards = false;

  // For a program with reductions, which a device takes only if Backend::fuses says so. It has no
  // input with rows of its own, and its operands and reductions are at most `max_operands`.
  /// So many of the last axes make a row, of at least two points. An output with one element for
  /// each row has strides of 0 along them.
  std::uint8_t row_axes = 0;
  /// So many axes before those are what column sums run over. An output of such a sum has the
  /// compute type and strides of 0 along them, and is dense along the rest.
  std::uint8_t summed_axes = 0;
  bool aligned = false;  ///< each operand whose last stride is 1 starts at a multiple of 16 bytes

  std::size_t operand_count() const { return inputs.size() + outputs.size(); }
  bool is_within_limits() const {
    return code.size() <= max_instructions && operand_count() <= max_operands &&
           constants.size() <= max_constants;
  }
  bool operator==(const Program&) const = default;
};

}  // namespace ebb::detail
