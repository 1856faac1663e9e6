// The second half of column sums: adds up what each block of a kernel has left.
#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int partial_columns = 8, partial_lanes = 32;

/// Threads are (column, lane), and blocks are (tile and outer index, sum).
template <class T>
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
    static_cast<T*>(outputs.address[blockIdx.y])[outer * columns + column] = convert<T>(total);
}

}  // namespace

void add_partial_sums(Stream& stream, const SumOutputs& outputs, const void* partials,
                      std::int64_t outer, std::int64_t parts, std::int64_t columns) {
  const auto kernel = outputs.dtype == DType::f32    ? add_parts<float>
                      : outputs.dtype == DType::bf16 ? add_parts<bf16>
                                                     : add_parts<f16>;
  launch_early(stream, kernel, dim3(outer * divide_up(columns, partial_columns), outputs.count),
               dim3(partial_columns, partial_lanes), outputs, partials, parts, columns);
}

}  // namespace ebb::detail::gpu
