// Filling arrays with random numbers.
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

template <class T>
__global__ void copy_numbers(RandomFill fill, const T* from, T* to) {
  const std::int64_t at = thread_index();
  if (at >= fill.count) return;
  to[at] = fill.kind == RandomFill::Kind::uniform && from[at] >= 1 ? 0 : from[at];
}

template <class T>
__global__ void write_noise(std::int64_t count, T* to) {
  const std::int64_t at = thread_index();
  if (at < count) to[at] = convert<T>(2 * uniform_at({}, at) - 1);
}

}  // namespace

void copy_drawn(Stream& stream, const RandomFill& fill, const void* from, void* to) {
  const auto run = [&](auto kernel) {
    launch(stream, kernel, blocks_for(fill.count), block_size, fill, from, to);
  };
  fill.dtype == DType::f32 ? run(copy_numbers<float>) : run(copy_numbers<double>);
}

void fill_noise(Stream& stream, DType dtype, std::int64_t count, void* to) {
  const auto run = [&](auto kernel) {
    launch(stream, kernel, blocks_for(count), block_size, count, to);
  };
  if (dtype == DType::bf16) return run(write_noise<bf16>);
  if (dtype == DType::f16) return run(write_noise<f16>);
  dtype == DType::f32 ? run(write_noise<float>) : run(write_noise<double>);
}

}  // namespace ebb::detail::gpu
