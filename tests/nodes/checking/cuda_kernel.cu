// A user's CUDA kernel.
#include <ebb/error.h>

#include "tests/nodes/checking/cuda_kernel.h"

namespace ebb::test {
namespace {

template <class T>
__global__ void multiply(const T* a, std::int64_t a_stride, const T* b, std::int64_t b_stride, T* y,
                         std::int64_t size, std::int64_t calls) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x, call = i / size;
  if (call < calls) y[i] = a[call * a_stride + i % size] * b[call * b_stride + i % size];
}

template <class T>
void launch(const KernelArguments& k) {
  const std::int64_t size = k.y.shape.size();
  const auto blocks = static_cast<unsigned>((size * k.calls + 255) / 256);
  multiply<<<blocks, 256, 0, static_cast<cudaStream_t>(k.stream)>>>(k.x[0].data<T>(), k.x[0].stride,
                                                                    k.x[1].data<T>(), k.x[1].stride,
                                                                    k.y.data<T>(), size, k.calls);
  if (const cudaError_t error = cudaGetLastError()) throw Error(cudaGetErrorString(error));
}

}  // namespace

void multiply_on_gpu(const KernelArguments& arguments) {
  (arguments.y.dtype == DType::f64 ? launch<double> : launch<float>)(arguments);
}

}  // namespace ebb::test
