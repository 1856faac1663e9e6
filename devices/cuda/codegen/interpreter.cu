// The kernel that runs any fused program, until its compiled form is ready.
#include <algorithm>

#include "devices/base/convert.h"
#include "devices/cuda/codegen/kernel_source.h"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

struct Operand {
  void* address;
  DType dtype;
  Access access;
  std::uint8_t value;  ///< of an output
  std::int64_t strides[max_rank];
};

struct PackedProgram {
  std::int64_t points;
  int rank, instructions, inputs, outputs;
  std::int64_t extents[max_rank];
  Instruction code[Program::max_instructions];
  Word constants[Program::max_constants];
  Operand operands[Program::max_operands];
};
static_assert(sizeof(PackedProgram) <= 4096, "a kernel's arguments are limited");

__device__ std::int64_t offset_in(const Operand& operand, const std::int64_t* index, int rank) {
  std::int64_t offset = 0;
#pragma unroll 1
  for (int axis = 0; axis < rank; ++axis) offset += index[axis] * operand.strides[axis];
  return offset;
}

template <class T>
__device__ T load(const Operand& input, const std::int64_t* index, int rank) {
  const std::int64_t offset = offset_in(input, index, rank);
  void* address = input.address;
  if (input.access == Access::random || input.access == Access::random_rows) {
    const std::int64_t row = input.access == Access::random_rows ? index[0] : 0;
    return convert<T>(uniform_at(static_cast<const RandomStream*>(address)[row], offset));
  }
  if (input.access == Access::table) address = static_cast<void**>(address)[index[0]];
  return with_scalar_type(input.dtype, [&](auto type) {
    return convert<T>(static_cast<decltype(type)*>(address)[offset]);
  });
}

template <class T>
__global__ void run_program(const __grid_constant__ PackedProgram program) {
  std::int64_t rest = thread_index();
  if (rest >= program.points) return;
  std::int64_t index[max_rank];
#pragma unroll 1
  for (int axis = program.rank - 1; axis > 0; --axis) {
    index[axis] = rest % program.extents[axis];
    rest /= program.extents[axis];
  }
  index[0] = rest;

  T values[Program::max_instructions];
#pragma unroll 1
  for (int position = 0; position < program.instructions; ++position) {
    const auto [opcode, a, b, c] = program.code[position];
    if (opcode == Opcode::load) {
      values[position] = load<T>(program.operands[a], index, program.rank);
    } else if (opcode == Opcode::constant) {
      values[position] = from_bits<T>(program.constants[a]);
    } else {
      values[position] = apply(opcode, values[a], values[b], values[c]);
    }
  }
#pragma unroll 1
  for (int position = 0; position < program.outputs; ++position) {
    const Operand& output = program.operands[program.inputs + position];
    const std::int64_t offset = offset_in(output, index, program.rank);
    with_scalar_type(output.dtype, [&](auto type) {
      using To = decltype(type);
      static_cast<To*>(output.address)[offset] = convert<To>(values[output.value]);
    });
  }
}

}  // namespace

void interpret(Stream& stream, const Program& source, void* const* operands) {
  PackedProgram program{.points = source.extents.size(),
                        .rank = source.extents.rank(),
                        .instructions = static_cast<int>(source.code.size()),
                        .inputs = static_cast<int>(source.inputs.size()),
                        .outputs = static_cast<int>(source.outputs.size())};
  std::copy(source.extents.begin(), source.extents.end(), program.extents);
  std::transform(source.code.begin(), source.code.end(), program.code, with_three_arguments);
  std::transform(source.constants.begin(), source.constants.end(), program.constants,
                 [&](double constant) { return constant_bits(constant, source.compute); });
  int count = 0;
  const auto add = [&](const auto& operand, Access access, std::uint8_t value) {
    program.operands[count] = {operands[count], operand.dtype, access, value};
    std::copy(operand.strides.begin(), operand.strides.end(), program.operands[count++].strides);
  };
  for (const auto& input : source.inputs) add(input, input.access, 0);
  for (const auto& output : source.outputs) add(output, Access::direct, output.value);

  const auto kernel = source.compute == DType::f32   ? run_program<f32>
                      : source.compute == DType::f64 ? run_program<f64>
                                                     : run_program<i64>;
  launch(stream, kernel, blocks_for(program.points), block_size, program);
}

}  // namespace ebb::detail::gpu
