// Launching precompiled kernels.
#pragma once

#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/kernels/scalar.cuh"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {

inline constexpr int block_size = 256;

/// The blocks of `block_size` that hold this many threads.
inline unsigned blocks_for(std::int64_t threads) { return divide_up(threads, block_size); }

__device__ inline std::int64_t thread_index() {
  return static_cast<std::int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/// The type that a stored floating type is computed in.
template <class T>
using WideOf = std::conditional_t<sizeof(T) == 8, double, float>;

/// Gives work(T{}) for the floating type that `dtype` names.
template <class Work>
auto with_floating_type(DType dtype, const Work& work) {
  if (dtype == DType::bf16) return work(bf16{});
  if (dtype == DType::f16) return work(f16{});
  return dtype == DType::f32 ? work(float{}) : work(double{});
}

/// Whether rows of that many elements can move 16 bytes at a time between the two arrays.
template <class T>
bool moves_in_packs(std::int64_t length, const void* from, const void* to) {
  const auto bits = [](const void* array) { return reinterpret_cast<std::uintptr_t>(array); };
  return ((length * sizeof(T)) | bits(from) | bits(to)) % 16 == 0;
}

/// Casts untyped operands to the kernel's pointer types.
template <class... Parameters, class... Arguments>
void launch(const Stream& stream, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            const Arguments&... arguments) {
  const cudaLaunchConfig_t configuration{grid, block, 0, stream.get()};
  check(cudaLaunchKernelEx(&configuration, kernel, static_cast<Parameters>(arguments)...),
        "cudaLaunchKernelEx");
}

/// The same for a kernel that begins with await_earlier_kernels().
template <class... Parameters, class... Arguments>
void launch_early(const Stream& stream, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                  const Arguments&... arguments) {
  cudaFuncAttributes compiled{};
  if (stream.launches_early()) {
    check(cudaFuncGetAttributes(&compiled, kernel), "cudaFuncGetAttributes");
  }
  // Code for an older architecture does not wait.
  if (compiled.ptxVersion < 90) return launch(stream, kernel, grid, block, arguments...);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{grid, block, 0, stream.get(), &early, 1};
  check(cudaLaunchKernelEx(&configuration, kernel, static_cast<Parameters>(arguments)...),
        "cudaLaunchKernelEx");
}

}  // namespace ebb::detail::gpu
