// Products of a few rows with weights in 16, 8 or 4 bits, and the decoding of such weights.
#include "devices/cuda/kernels/block_reduction.cuh"
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

/// A thread takes so many neighbouring weights at a time, and has so many such loads in flight.
constexpr int run_length = coded_run, runs_in_flight = 6;
constexpr int warps = 4, most_rows = 4;

template <Coding coding>
struct WeightRun {
  static constexpr int bits = bits_of(coding), count = run_length * bits / 32;

  __device__ void load(const CodedRow& shape, const std::uint8_t* row, int first) {
    if constexpr (has_scales(coding)) {  // Such rows start at any word.
      for (int i = 0; i < count; ++i)
        words.lane[i] = reinterpret_cast<const unsigned*>(row)[first * bits / 32 + i];
      scale = shape.scale(row, first);
    } else {
      words = reinterpret_cast<const Pack<unsigned, count>*>(row)[first / run_length];
    }
  }
  __device__ float weight(int i) const {
    const unsigned code = words.lane[i * bits / 32] >> (i * bits % 32) & ((1U << bits) - 1);
    if (coding == Coding::bf16) return bf16_to_float(code);
    if (coding == Coding::f16) return f16_to_float(code);
    return float(int(code) - (1 << (bits - 1))) * scale;
  }

  Pack<unsigned, count> words;
  float scale;
};

/// A warp makes one column of C, in the `rows` rows that blockIdx.y names.
template <class T, Coding coding, int rows>
__global__ void __launch_bounds__(32 * warps)
    multiply_coded(int m, int n, int k, const T* a, const std::uint8_t* weights, T* c) {
  const int column = blockIdx.x * warps + threadIdx.y, top = blockIdx.y * rows;
  const CodedRow shape{coding, k};
  weights += min(column, n - 1) * shape.bytes();
  // The weights travel while the kernel before this one runs. The L2 cache sees any later write.
  for (int byte = threadIdx.x * 128; byte < shape.bytes(); byte += 32 * 128)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(weights + byte)));
  await_earlier_kernels();
  if (column >= n) return;
  float sums[rows] = {};
  constexpr int step = 32 * run_length;
  for (int start = threadIdx.x * run_length; start < k; start += runs_in_flight * step) {
    WeightRun<coding> runs[runs_in_flight];
#pragma unroll
    for (int r = 0; r < runs_in_flight; ++r) {
      if (start + r * step < k) runs[r].load(shape, weights, start + r * step);
    }
#pragma unroll
    for (int r = 0; r < runs_in_flight; ++r) {
      if (start + r * step >= k) break;
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        const auto x = *reinterpret_cast<const Pack<T, run_length>*>(
            a + std::int64_t{min(top + row, m - 1)} * k + start + r * step);
#pragma unroll
        for (int i = 0; i < run_length; ++i)
          sums[row] += convert<float>(x.lane[i]) * runs[r].weight(i);
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    const float total = reduce_warp(sums[row], Add{});
    if (threadIdx.x == 0 && top + row < m)
      c[std::int64_t{top + row} * n + column] = convert<T>(total);
  }
}

template <class T, Coding coding>
void run_coded(Stream& stream, const CodedProduct& product, void* const* operands) {
  const int rows = product.m == 1 ? 1 : most_rows;
  launch_early(stream,
               rows == 1 ? multiply_coded<T, coding, 1> : multiply_coded<T, coding, most_rows>,
               dim3(divide_up(product.n, warps), divide_up(product.m, rows)), dim3(32, warps),
               product.m, product.n, product.row.columns, operands[0], operands[1], operands[2]);
}

/// The blocks along x are rows, and those along y share one.
template <class T>
__global__ void decode(Decoding shape, const std::uint8_t* weights, const std::int64_t* indices,
                       T* y) {
  await_earlier_kernels();
  const std::int64_t row = shape.is_indexed ? indices[blockIdx.x] : blockIdx.x,
                     k = shape.row.columns;
  const bool is_inside = row >= 0 && row < shape.rows;
  for (std::int64_t i = blockIdx.y * blockDim.x + threadIdx.x; i < k; i += gridDim.y * blockDim.x)
    y[blockIdx.x * k + i] =
        convert<T>(is_inside ? shape.row.weight(weights + row * shape.row.bytes(), i) : 0.0F);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(Stream& stream, const CodedProduct& product) {
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    with_floating_type(product.dtype, [&]<class T>(T) {
      if constexpr (sizeof(T) <= 4) {
        switch (product.row.coding) {
          case Coding::bf16: return run_coded<T, Coding::bf16>(stream, product, operands);
          case Coding::f16: return run_coded<T, Coding::f16>(stream, product, operands);
          case Coding::q8: return run_coded<T, Coding::q8>(stream, product, operands);
          case Coding::q4: return run_coded<T, Coding::q4>(stream, product, operands);
        }
      }
    });
  });
}

std::unique_ptr<Kernel> make_kernel(Stream& stream, const Decoding& decoding) {
  const dim3 grid(decoding.count, std::min(blocks_for(divide_up(decoding.row.columns, 4)), 1024U));
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    with_floating_type(decoding.dtype, [&]<class T>(T) {
      launch_early(stream, decode<T>, grid, block_size, decoding, operands[0], operands[1],
                   operands[decoding.is_indexed ? 2 : 1]);
    });
  });
}

}  // namespace ebb::detail::gpu
