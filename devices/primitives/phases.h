// The order in which a program with reductions must compute its values.
#pragma once

#include <algorithm>
#include <bitset>

#include "devices/primitives/program.h"

namespace ebb::detail {

/// A program with reductions as [outer, length, columns]: what a device needs to know to take it.
struct RowShape {
  DType compute = DType::f32;
  std::int64_t outer = 1, length = 1, columns = 1;  ///< `outer` is 1 if there are no column sums
  int row_reductions = 0;
  int column_sums = 0;        ///< the outputs that store one
  bool numbers_rows = false;  ///< a random or position input differs from row to row

  RowShape() = default;
  /// Sets the sizes, for axes that are divided as a Program's are.
  RowShape(DType type, const Shape& extents, int row_axes, int summed_axes);
  std::int64_t rows() const { return outer * length; }
};

/// A set of a program's instructions.
using Instructions = std::bitset<Program::max_instructions>;

/// A phase visits each point of a row, and may use the reductions of the phases before it.
struct Phases {
  explicit Phases(const Program& program);

  RowShape shape;
  /// By instruction: the first phase that can use its value.
  std::array<std::uint8_t, Program::max_instructions> first{};
  Instructions is_for_row;  ///< those with one value for a whole row
  int last = 0;
  int last_for_points = 0;  ///< after it, only values for whole rows are left to compute
};

/// Whether an operand has one element for each row.
inline bool is_same_along_row(const Program& program, const Strides& strides) {
  const auto* end = strides.data() + program.extents.rank();
  return std::all_of(end - program.row_axes, end, [](std::int64_t stride) { return stride == 0; });
}

/// Adds the instructions that those in `needed` read, and so on, but none that a `given` one reads.
template <class Code>
void add_arguments(const Code& code, const Instructions& given, Instructions& needed) {
  for (std::size_t i = code.size(); i-- > 0;) {
    if (!needed[i] || given[i]) continue;
    const std::array arguments{code[i].a, code[i].b, code[i].c};
    for (int k = 0; k < arity(code[i].opcode); ++k) needed.set(arguments[k]);
  }
}

}  // namespace ebb::detail
