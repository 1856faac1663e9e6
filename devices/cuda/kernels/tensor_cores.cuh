// Products of 16-bit matrices in shared memory, 16 rows to a warp. It takes compute capability 8.0.
#pragma once

#include "devices/cuda/kernels/scalar.cuh"

namespace ebb::detail::gpu {

/// A matrix in shared memory, whose lines are padded so that eight of them use all banks.
template <class T, int lines, int length>
struct alignas(16) SharedMatrix {
  T at[lines][length + 8];
};

/// A warp's 16 rows of sums. Of each 8 columns a thread has 2, in 2 rows.
template <int columns>
struct WarpSums {
  __device__ static int row(int k) {
    return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + k / 2 * 8;
  }
  __device__ static int column(int j, int k) { return 8 * j + threadIdx.x % 4 * 2 + k % 2; }

  /// Calls visit(j, k) for each of the thread's sums.
  template <class Visit>
  __device__ __forceinline__ static void for_each(const Visit& visit) {
#pragma unroll
    for (int j = 0; j < columns / 8; ++j) {
#pragma unroll
      for (int k = 0; k < 4; ++k) visit(j, k);
    }
  }

  /// Stores the sums times `factor` that lie in the first `rows` and `width`, which is even.
  template <class T>
  __device__ __forceinline__ void store(T* to, std::int64_t pitch, int rows, int width,
                                        float factor = 1) const {
    for_each([&](int j, int k) {
      if (k % 2 != 0 || row(k) >= rows || column(j, k) >= width) return;
      *reinterpret_cast<Pack<T, 2>*>(to + row(k) * pitch + column(j, k)) = {
          {convert<T>(sum[j][k] * factor), convert<T>(sum[j][k + 1] * factor)}};
    });
  }

  float sum[columns / 8][4] = {};
};

/// Four squares of 8 by 8. Each thread gives the address of one line.
template <bool transposed>
__device__ __forceinline__ Quad<unsigned> load_squares(const void* line) {
  Quad<unsigned> r{};
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(line));
#define EBB_LOAD(form)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r.lane[0]), "=r"(r.lane[1]), "=r"(r.lane[2]), "=r"(r.lane[3])       \
               : "r"(address)                                                             \
               : "memory")
  if constexpr (transposed) EBB_LOAD(".trans");
  if constexpr (!transposed) EBB_LOAD("");
#undef EBB_LOAD
#endif
  return r;
}

template <class T>
__device__ __forceinline__ void add_product(float (&c)[4], const Quad<unsigned>& a, unsigned b0,
                                            unsigned b1) {
#if __CUDA_ARCH__ >= 800
#define EBB_MULTIPLY(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a.lane[0]), "r"(a.lane[1]), "r"(a.lane[2]), "r"(a.lane[3]), "r"(b0), "r"(b1))
  if constexpr (is_same_type<T, bf16>) EBB_MULTIPLY("bf16");
  if constexpr (is_same_type<T, f16>) EBB_MULTIPLY("f16");
#undef EBB_MULTIPLY
#endif
}

/// The warp's rows of a times b, where either may be taken transposed.
template <bool turns_a, bool turns_b, class T, int a_lines, int a_length, int b_lines, int b_length>
__device__ __forceinline__ auto multiply(const SharedMatrix<T, a_lines, a_length>& a,
                                         const SharedMatrix<T, b_lines, b_length>& b) {
  constexpr int depth = turns_a ? a_lines : a_length, columns = turns_b ? b_lines : b_length;
  const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * 16;
  // The four squares of 16 by 16, first down and then across, or the other way.
  const int down = lane % 16, down_start = lane / 16 * 8;
  const int across = lane % 8 + lane / 16 * 8, across_start = lane / 8 % 2 * 8;
  WarpSums<columns> sums;
#pragma unroll
  for (int i = 0; i < depth; i += 16) {
    const Quad<unsigned> left = load_squares<turns_a>(
        turns_a ? &a.at[i + across][top + across_start] : &a.at[top + down][i + down_start]);
#pragma unroll
    for (int j = 0; j < columns; j += 16) {
      const Quad<unsigned> right = load_squares<!turns_b>(
          turns_b ? &b.at[j + across][i + across_start] : &b.at[i + down][j + down_start]);
      add_product<T>(sums.sum[j / 8], left, right.lane[0], right.lane[1]);
      add_product<T>(sums.sum[j / 8 + 1], left, right.lane[2], right.lane[3]);
    }
  }
  return sums;
}

}  // namespace ebb::detail::gpu
