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

/// Walks the axes in the order of the first output's memory and merges neighbours where it can.
void merge_axes(std::span<const StepOperand> operands, const View& leader, int rows, Shape& extents,
                std::span<Strides> strides) {
  if (rows >= 0) {
    extents.push_back(leader.shape[rows]);
    for (std::size_t i = 0; i < operands.size(); ++i) strides[i][0] = operands[i].view.stride(rows);
  }
  const int fixed = extents.rank();
  const Permutation order = memory_order(leader);
  for (const int axis : std::span(order).first(static_cast<std::size_t>(leader.shape.rank()))) {
    const std::int64_t size = leader.shape[axis];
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
  if (extents.rank() == 0) extents.push_back(1);
}

}  // namespace

Program to_program(const LoweredGraph& lowered, const Step& step) {
  Program program;
  program.compute = step.compute;
  const std::span<const StepOperand> operands = lowered.operands_of(step);
  List<Strides> strides(operands.size());
  merge_axes(operands, operands[step.inputs].view, row_axis(step, operands), program.extents,
             strides);

  program.inputs.reserve(step.inputs);
  program.outputs.reserve(step.outputs);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const View& view = operands[i].view;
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
