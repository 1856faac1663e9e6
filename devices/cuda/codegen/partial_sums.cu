// The second half of column sums: adds up what each block of a program has left.
#include "devices/cuda/codegen/row_source.h"
#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int partial_columns = 8, partial_lanes = 32;

struct SumOutputs {
  float* address[RowLayout::max_column_sums];
};

/// Threads are (column, lane), and blocks are (tile and outer index, sum). `partials` is
/// [outer, parts, sums, columns].
__global__ void add_parts(const __grid_constant__ SumOutputs outputs, const float* partials,
                          unsigned parts, unsigned columns) {
  await_earlier_kernels();
  const unsigned tiles = (columns + partial_columns - 1) / partial_columns;
  const Word outer = blockIdx.x / tiles, pitch = Word{gridDim.y} * columns;
  const unsigned column = blockIdx.x % tiles * partial_columns + threadIdx.x;
  partials += outer * parts * pitch + Word{blockIdx.y} * columns + min(column, columns - 1);
  double total = 0;
#pragma unroll 8
  for (unsigned part = threadIdx.y; part < parts; part += partial_lanes)
    total += partials[part * pitch];
  total = reduce_block<partial_columns * partial_lanes>(BlockPlace::in_column(), total, Add{});
  if (threadIdx.y == 0 && column < columns)
    outputs.address[blockIdx.y][outer * columns + column] = static_cast<float>(total);
}

}  // namespace

void add_partial_sums(Stream& stream, const Program& program, const RowLayout& rows,
                      void* const* operands, const void* workspace) {
  SumOutputs outputs{};
  unsigned count = 0;
  operands += program.inputs.size();
  for (const Program::Output& output : program.outputs) {
    void* const address = *operands++;
    if (program.code[output.value].opcode == Opcode::column_sum)
      outputs.address[count++] = static_cast<float*>(address);
  }
  const RowShape& shape = rows.phases.shape;
  launch_early(stream, add_parts,
               dim3(shape.outer * divide_up(shape.columns, partial_columns), count),
               dim3(partial_columns, partial_lanes), outputs, workspace, rows.parts, shape.columns);
}

}  // namespace ebb::detail::gpu
