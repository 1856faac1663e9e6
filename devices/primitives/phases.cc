// Sorting a program's instructions into phases.
#include "devices/primitives/phases.h"

namespace ebb::detail {

RowShape::RowShape(DType type, const Shape& extents, int row_axes, int summed_axes)
    : compute(type) {
  for (int axis = 0; axis < extents.rank(); ++axis) {
    const int from_end = extents.rank() - axis;
    const bool is_outer = summed_axes > 0 && from_end > row_axes + summed_axes;
    (from_end <= row_axes ? columns : is_outer ? outer : length) *= extents[axis];
  }
}

Phases::Phases(const Program& program)
    : shape(program.compute, program.extents, program.row_axes, program.summed_axes) {
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    const auto [opcode, a, b, c] = program.code[i];
    is_for_row[i] = opcode != Opcode::column_sum;
    if (opcode == Opcode::load) {
      const Program::Input& input = program.inputs[a];
      is_for_row[i] = input.access == Access::direct && is_same_along_row(program, input.strides);
    } else if (reduces_row(opcode)) {
      ++shape.row_reductions;
      first[i] = first[a] + 1;
      last_for_points = std::max<int>(last_for_points, first[a]);
    } else {
      const std::array arguments{a, b, c};
      for (int k = 0; k < arity(opcode); ++k) {
        first[i] = std::max(first[i], first[arguments[k]]);
        if (!is_for_row[arguments[k]]) is_for_row[i] = false;
      }
    }
    last = std::max<int>(last, first[i]);
  }
  for (const Program::Output& output : program.outputs) {
    shape.column_sums += program.code[output.value].opcode == Opcode::column_sum;
    if (!is_same_along_row(program, output.strides))
      last_for_points = std::max<int>(last_for_points, first[output.value]);
  }
}

}  // namespace ebb::detail
