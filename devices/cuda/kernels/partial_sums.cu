// The second half of column sums: adds up what each block of a kernel has left.
#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

constexpr int partial_columns = 8, partial_lanes = 32;

template <class T>
__device__ void store_sum(const SumOutputs::Output& output, Word place, double total) {
  T& element = static_cast<T*>(output.address)[place];
  element = convert<T>(output.adds ? total + convert<double>(element) : total);
}

/// Threads are (column, lane), and blocks are a tile and an outer index.
__global__ void add_parts(const __grid_constant__ SumOutputs outputs, const float* partials,
                          unsigned parts) {
  const unsigned columns = outputs.all_columns;
  const unsigned tiles = (columns + partial_columns - 1) / partial_columns;
  const Word outer = blockIdx.x / tiles;
  const unsigned column = blockIdx.x % tiles * partial_columns + threadIdx.x;
  unsigned own = 0;
  while (own + 1 < outputs.count && outputs.each[own + 1].first <= column) ++own;
  await_earlier_kernels();
  partials += outer * parts * columns + min(column, columns - 1);
  double total = 0;
#pragma unroll 8
  for (unsigned part = threadIdx.y; part < parts; part += partial_lanes)
    total += partials[Word{part} * columns];
  total = reduce_block<partial_columns * partial_lanes>(BlockPlace::in_column(), total, Add{});
  if (threadIdx.y > 0 || column >= columns) return;
  const SumOutputs::Output& output = outputs.each[own];
  const Word place = outer * output.columns + column - output.first;
  if (output.dtype == DType::f32) store_sum<float>(output, place, total);
  if (output.dtype == DType::bf16) store_sum<bf16>(output, place, total);
  if (output.dtype == DType::f16) store_sum<f16>(output, place, total);
}

}  // namespace

void add_partial_sums(Stream& stream, const SumOutputs& outputs, const void* partials,
                      std::int64_t outer, std::int64_t parts) {
  launch_early(stream, add_parts, outer * divide_up(outputs.all_columns, partial_columns),
               dim3(partial_columns, partial_lanes), outputs, partials, parts);
}

}  // namespace ebb::detail::gpu
