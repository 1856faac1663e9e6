// The kernel that runs any fused program, until its compiled form is ready.
#include <algorithm>

#include "devices/base/convert.h"
#include "devices/cuda/codegen/row_source.h"
#include "devices/cuda/codegen/row_walk.cuh"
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

/// What a program with reductions has besides.
struct PackedRows {
  Word grid[4];
  int row_axes, width, packs, last_phase, column_sums;
  bool backwards;
  std::uint8_t phases[Program::max_instructions];
};
static_assert(sizeof(PackedProgram) + sizeof(PackedRows) + sizeof(void*) <= 4096,
              "a kernel's arguments are limited");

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
  if (input.access == Access::position) return static_cast<T>(offset);
  if (input.access == Access::table) address = static_cast<void**>(address)[index[0]];
  return with_scalar_type(input.dtype, [&](auto type) {
    return convert<T>(static_cast<decltype(type)*>(address)[offset]);
  });
}

/// Sets the indices along the axes from `first` to `end`.
__device__ void locate(const PackedProgram& program, int first, int end, std::int64_t position,
                       std::int64_t* index) {
#pragma unroll 1
  for (int axis = end - 1; axis >= first; --axis) {
    index[axis] = axis > first ? position % program.extents[axis] : position;
    if (axis > first) position /= program.extents[axis];
  }
}

template <class T>
__device__ T evaluate(const PackedProgram& program, int position, const std::int64_t* index,
                      const T* values) {
  const auto [opcode, a, b, c] = program.code[position];
  if (opcode == Opcode::load) return load<T>(program.operands[a], index, program.rank);
  if (opcode == Opcode::constant) return from_bits<T>(program.constants[a]);
  return apply(opcode, values[a], values[b], values[c]);
}

template <class T>
__device__ void store(const Operand& output, const std::int64_t* index, int rank, T value) {
  const std::int64_t offset = offset_in(output, index, rank);
  with_scalar_type(output.dtype, [&](auto type) {
    using To = decltype(type);
    static_cast<To*>(output.address)[offset] = convert<To>(value);
  });
}

template <class T>
__global__ void run_program(const __grid_constant__ PackedProgram program) {
  if (thread_index() >= program.points) return;
  std::int64_t index[max_rank];
  locate(program, 0, program.rank, thread_index(), index);
  T values[Program::max_instructions];
#pragma unroll 1
  for (int i = 0; i < program.instructions; ++i) values[i] = evaluate(program, i, index, values);
#pragma unroll 1
  for (int i = program.inputs; i < program.inputs + program.outputs; ++i)
    store(program.operands[i], index, program.rank, values[program.operands[i].value]);
}

/// One thread of a program with reductions. Each phase computes all that it can, for each point.
struct RowThread {
  __device__ bool is_column_sum(const Operand& output) const {
    return program.code[output.value].opcode == Opcode::column_sum;
  }

  /// Calls visit(instruction, opcode) for each reduction of rows that the phase adds to.
  template <class Visit>
  __device__ void for_each_reduction(int phase, const Visit& visit) const {
#pragma unroll 1
    for (int i = 0; i < program.instructions; ++i) {
      const Opcode opcode = program.code[i].opcode;
      if (reduces_row(opcode) && rows.phases[i] == phase + 1) visit(i, opcode);
    }
  }

  /// `point` counts among the thread's own.
  __device__ void run_point(int phase, int point, unsigned column) {
    locate(program, program.rank - rows.row_axes, program.rank, column, index);
#pragma unroll 1
    for (int i = 0; i < program.instructions; ++i) {
      if (rows.phases[i] <= phase && !is_reduction(program.code[i].opcode))
        values[i] = evaluate(program, i, index, values);
    }
    for_each_reduction(phase, [&](int i, Opcode opcode) {
      values[i] = combine(opcode, values[i], values[program.code[i].a]);
    });
    if (phase < rows.last_phase) return;
#pragma unroll 1
    for (int i = program.inputs, sum = 0; i < program.inputs + program.outputs; ++i) {
      const Operand& output = program.operands[i];
      if (is_column_sum(output)) {
        sums[sum++][point] += values[program.code[output.value].a];
      } else if (column == 0 || output.strides[program.rank - 1] != 0) {
        store(output, index, program.rank, values[output.value]);
      }
    }
  }

  const PackedProgram& program;
  const PackedRows& rows;
  float sums[RowLayout::max_column_sums][RowLayout::max_summed_points];
  std::int64_t index[max_rank];
  float values[Program::max_instructions];
};

__global__ void __launch_bounds__(1024)
    run_rows(const __grid_constant__ PackedProgram program, const __grid_constant__ PackedRows rows,
             float* partials) {
  const RowWalk walk(rows.grid, blockDim.x, blockDim.y, rows.width, rows.backwards);
  RowThread thread{program, rows, {}, {}, {}};
  for (unsigned first = walk.start; first < walk.length; first += walk.step) {
    locate(program, 0, program.rank - rows.row_axes, walk.row(first), thread.index);
    for (int phase = 0; phase <= rows.last_phase; ++phase) {
      float* const values = thread.values;
      thread.for_each_reduction(phase, [&](int i, Opcode kind) { values[i] = identity_of(kind); });
#pragma unroll 1
      for (int point = 0; walk.has_row(first) && point < rows.packs * rows.width; ++point) {
        const int k = point / rows.width, lane = point % rows.width;
        if (lane < walk.points(k)) thread.run_point(phase, point, walk.column(k) + lane);
      }
      thread.for_each_reduction(
          phase, [&](int i, Opcode kind) { values[i] = walk.reduce_row(kind, values[i]); });
    }
  }
  for (int i = program.inputs, sum = 0; i < program.inputs + program.outputs; ++i) {
    if (!thread.is_column_sum(program.operands[i])) continue;
    for (int k = 0; k < rows.packs; ++k) {
      walk.store_column_sums(&thread.sums[sum][k * rows.width], k,
                             static_cast<float*>(program.operands[i].address), partials, sum,
                             rows.column_sums);
    }
    ++sum;
  }
}

}  // namespace

void interpret(Stream& stream, const Program& source, const RowLayout* rows, void* const* operands,
               void* workspace) {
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

  if (rows) {
    PackedRows packed{{},
                      rows->row_axes,
                      rows->program.width,
                      rows->packs,
                      rows->phases.last,
                      rows->phases.shape.column_sums,
                      source.backwards,
                      {}};
    std::ranges::copy(rows->grid(), packed.grid);
    std::ranges::copy(rows->phases.first, packed.phases);
    return launch(stream, run_rows, rows->blocks(), dim3(rows->lanes, rows->teams), program, packed,
                  workspace);
  }
  const auto kernel = source.compute == DType::f32   ? run_program<f32>
                      : source.compute == DType::f64 ? run_program<f64>
                                                     : run_program<i64>;
  launch(stream, kernel, blocks_for(program.points), block_size, program);
}

}  // namespace ebb::detail::gpu
