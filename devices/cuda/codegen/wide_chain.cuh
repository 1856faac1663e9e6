// The pipeline of a wide chain's product (wide_chain.cc), for compute capability 9.0.
//
// One thread has the copy engine bring tiles of A and B into a ring of stages, and two groups of
// four warps multiply them. They leave the finished tile in the last stage, and run the program on
// it. Two blocks share a processor, so that one multiplies while the other runs its program.
#pragma once

#include "devices/cuda/codegen/chain.cuh"
#include "devices/cuda/codegen/wide_tile.h"

namespace ebb::detail::gpu {

/// Four warps start to add [64, 16] times [16, 128] to their sums.
template <class T, bool transposed>
__device__ __forceinline__ void add_group_product(float (&c)[16][4], Word a, Word b) {
#define EBB_FOUR(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define EBB_SIXTEEN(j) EBB_FOUR(j), EBB_FOUR(j + 1), EBB_FOUR(j + 2), EBB_FOUR(j + 3)
#define EBB_MULTIPLY(type)                                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type                      \
               " {"                                                                              \
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17," \
               "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33," \
               "%34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49," \
               "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"            \
               "}, %64, %65, 1, 1, 1, 0, %66;"                                                   \
               : EBB_SIXTEEN(0), EBB_SIXTEEN(4), EBB_SIXTEEN(8), EBB_SIXTEEN(12)                 \
               : "l"(a), "l"(b), "n"(int(!transposed)))
  if constexpr (is_same_type<T, bf16>) EBB_MULTIPLY("bf16");
  if constexpr (is_same_type<T, f16>) EBB_MULTIPLY("f16");
#undef EBB_MULTIPLY
#undef EBB_SIXTEEN
#undef EBB_FOUR
}

/// Each thread that uses the ring has a copy of this, which follows its way round.
class Ring : WideTile {
 public:
  /// The whole block makes it together. The swizzled layout repeats every 1,024 bytes.
  __device__ Ring() : start_((origin() + 1023) & ~1023U) {
    if (threadIdx.x == 0) {
      // A stage is full when one thread's copies are done, and empty when eight warps are.
      for (int i = 0; i < 2 * stages; ++i) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full() + 8 * i),
                     "r"(i < stages ? 1 : 8));
      }
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
  }

  /// One thread fetches the operands of the tile at that corner. B is [k, n] unless `transposed`.
  template <int k, bool transposed>
  __device__ __forceinline__ void fetch(const void* a_map, const void* b_map, int top, int left) {
#pragma unroll 1
    for (int i = 0; i < k; i += depth, advance()) {
      wait(empty(), parity_ ^ 1);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full()),
                   "r"(2 * operand_bytes)
                   : "memory");
      copy(a(), a_map, i, top);
      if (transposed) copy(b(), b_map, i, left);
      for (int j = 0; !transposed && j < side; j += depth)
        copy(b() + 2 * depth * j, b_map, left + j, i);
    }
  }

  /// Each warp adds its 16 rows of the next tile. It gets room for them, until finish_tile().
  template <class T, int k, bool transposed>
  __device__ __forceinline__ char* multiply(float (&sums)[side / 8][4]) {
    unsigned last = 0;
#pragma unroll 1
    for (int i = 0; i < k; i += depth, advance()) {
      wait(full(), parity_);
      pin(sums);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int j = 0; j < depth; j += 16) {
        add_group_product<T, transposed>(
            sums, describe(a() + threadIdx.x / 128 * (operand_bytes / 2) + 2 * j),
            describe(b() + (transposed ? 2 : 2 * depth) * j));
      }
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
      if (i > 0) release();
      held_ = empty();
      last = a();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
    meet();
    return chain_memory + (last - origin()) + threadIdx.x / 32 * (2 * 16 * pitch);
  }

  __device__ __forceinline__ void finish_tile() const {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    release();
  }

 private:
  __device__ static unsigned origin() { return __cvta_generic_to_shared(chain_memory); }
  __device__ unsigned a() const { return start_ + stage_ * stage_bytes; }
  __device__ unsigned b() const { return a() + operand_bytes; }
  __device__ unsigned full() const { return start_ + stages * stage_bytes + 8 * stage_; }
  __device__ unsigned empty() const { return full() + 8 * stages; }
  __device__ void advance() {
    if (++stage_ == stages) stage_ = 0, parity_ ^= 1;
  }

  __device__ __forceinline__ static void wait(unsigned barrier, unsigned parity) {
    for (unsigned done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(barrier), "r"(parity)
          : "memory");
    }
  }
  __device__ __forceinline__ void release() const {
    if (threadIdx.x % 32 == 0)
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(held_) : "memory");
  }
  __device__ __forceinline__ void copy(unsigned to, const void* map, int x, int y) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(map), "r"(x), "r"(y), "r"(full())
        : "memory");
  }

  /// Of lines of 128 swizzled bytes. Eight of them follow each other. Where they run along n, the
  /// next 64 columns come after `depth` lines.
  __device__ static Word describe(unsigned address) {
    return (address & 0x3FFFF) >> 4 | Word{128 * depth / 16} << 16 | Word{1024 / 16} << 32 |
           Word{1} << 62;
  }
  /// Keeps the compiler from moving its own uses of the sums in among the products.
  __device__ __forceinline__ static void pin(float (&sums)[side / 8][4]) {
#pragma unroll
    for (int i = 0; i < side / 2; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
  }

  unsigned start_, stage_ = 0, parity_ = 0;
  unsigned held_ = 0;  ///< the barrier that frees the stage used last
};

}  // namespace ebb::detail::gpu
