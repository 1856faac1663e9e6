// Turns a program step into the primitive that a device runs.
#include <algorithm>

#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// The axis that counts the rows of a table or a loop, or -1.
int row_axis(const Step& step, std::span<const StepOperand> operands) {
  for (const StepOperand& operand : operands) {
    if (operand.view.access == Access::table || operand.view.access == Access::random_rows)
      return 0;
  }
  if (step.loop == 0) return -1;
  const Shape& shape = operands[0].view.shape;
  return static_cast<int>(std::ranges::find_if(shape, [](std::int64_t size) { return size > 1; }) -
                          shape.begin());
}

/// Adds the axes but for `rows`, and merges neighbours among them where it can. Gives how many are
/// left.
std::uint8_t merge_axes(std::span<const StepOperand> operands, std::span<const int> axes, int rows,
                        Shape& extents, std::span<Strides> strides) {
  const int fixed = extents.rank();
  for (const int axis : axes) {
    const std::int64_t size = operands[0].view.shape[axis];
    if (size == 1 || axis == rows) continue;
    bool merges = extents.rank() > fixed;
    for (std::size_t i = 0; merges && i < operands.size(); ++i) {
      merges = strides[i][static_cast<std::size_t>(extents.rank() - 1)] ==
               operands[i].view.stride(axis) * size;
    }
    if (!merges) extents.push_back(1);
    extents[-1] *= size;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      strides[i][static_cast<std::size_t>(extents.rank() - 1)] = operands[i].view.stride(axis);
    }
  }
  return static_cast<std::uint8_t>(extents.rank() - fixed);
}

/// Sets the extents, and gives each operand's strides.
List<Strides> arrange_axes(const Step& step, std::span<const StepOperand> operands,
                           Program& program) {
  List<Strides> strides(operands.size());
  const View& leader = operands[step.inputs].view;
  const Permutation order = step.row_axes > 0 ? identity_permutation : memory_order(leader);
  const auto axes = std::span(order).first(static_cast<std::size_t>(leader.shape.rank()));
  const int rows = row_axis(step, operands);
  if (rows >= 0) {
    program.extents.push_back(leader.shape[rows]);
    for (std::size_t i = 0; i < operands.size(); ++i) strides[i][0] = operands[i].view.stride(rows);
  }
  const auto merge = [&](std::span<const int> some) {
    return merge_axes(operands, some, rows, program.extents, strides);
  };
  const std::size_t outer = axes.size() - step.row_axes - step.summed_axes;
  merge(axes.first(outer));
  program.summed_axes = merge(axes.subspan(outer, step.summed_axes));
  program.row_axes = merge(axes.last(step.row_axes));
  if (program.extents.rank() == 0) program.extents.push_back(1);
  return strides;
}

}  // namespace

Program to_program(const LoweredGraph& lowered, const Step& step) {
  Program program;
  program.compute = step.compute;
  const std::span<const StepOperand> operands = lowered.operands_of(step);
  const List<Strides> strides = arrange_axes(step, operands, program);
  program.aligned = step.row_axes > 0;

  program.inputs.reserve(step.inputs);
  program.outputs.reserve(step.outputs);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const View& view = operands[i].view;
    if (strides[i][program.extents.rank() - 1] == 1 && !view.is_aligned()) program.aligned = false;
    if (i < step.inputs) {
      program.inputs.push_back({view.dtype, view.access, strides[i]});
    } else {
      program.outputs.push_back({view.dtype, operands[i].value, -1, strides[i]});
    }
  }
  program.code.reserve(step.instructions);
  for (const ScalarInstruction& instruction : lowered.code_of(step)) {
    program.code.push_back(instruction);
    if (instruction.opcode != Opcode::constant) continue;
    program.code.back().a = static_cast<std::uint8_t>(program.constants.size());
    program.constants.push_back(instruction.constant);
  }
  return program;
}

}  // namespace ebb::detail
