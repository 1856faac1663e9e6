// Rounding dense arrays from f32 to 16 bits, one or many in a launch.
#include "devices/cuda/kernels/launch.cuh"

namespace ebb::detail::gpu {
namespace {

template <class T>
__device__ void narrow_quad(T* to, const float* from, std::int64_t count, std::int64_t quad) {
  const std::int64_t first = 4 * quad;
  if (first + 4 > count) {
    for (std::int64_t at = first; at < count; ++at) to[at] = convert<T>(from[at]);
    return;
  }
  const auto wide = *reinterpret_cast<const Quad<float>*>(from + first);
  Quad<T> narrow;
  for (int k = 0; k < 4; ++k) narrow.lane[k] = convert<T>(wide.lane[k]);
  *reinterpret_cast<Quad<T>*>(to + first) = narrow;
}

template <class T>
__global__ void narrow_one(T* to, const float* from, std::int64_t count) {
  narrow_quad(to, from, count, thread_index());
}

struct Casts {
  struct Cast {
    const void* from;
    void* to;
    unsigned count : 31, is_bf16 : 1;
    unsigned first_block;
  };
  Cast each[most_casts];
  int count;
};

__global__ void narrow_many(const __grid_constant__ Casts casts) {
  int own = 0;
  for (int step = most_casts / 2; step > 0; step /= 2) {
    if (own + step < casts.count && casts.each[own + step].first_block <= blockIdx.x) own += step;
  }
  const Casts::Cast cast = casts.each[own];
  const auto* const from = static_cast<const float*>(cast.from);
  const std::int64_t quad = thread_index() - std::int64_t{cast.first_block} * block_size;
  await_earlier_kernels();
  if (cast.is_bf16) return narrow_quad(static_cast<bf16*>(cast.to), from, cast.count, quad);
  narrow_quad(static_cast<f16*>(cast.to), from, cast.count, quad);
}

}  // namespace

void copy_narrowed(Stream& stream, void* to, DType dtype, const void* from, std::int64_t count) {
  const auto run = [&](auto kernel) {
    launch(stream, kernel, blocks_for(divide_up(count, 4)), block_size, to, from, count);
  };
  dtype == DType::bf16 ? run(narrow_one<bf16>) : run(narrow_one<f16>);
}

std::unique_ptr<Kernel> make_casts_kernel(Stream& stream, const Chain& chain) {
  Casts casts{};
  unsigned blocks = 0;
  for (const Chain::Statement& statement : chain.statements) {
    const auto& program = std::get<Program>(statement.primitive);
    const auto count = static_cast<unsigned>(program.extents.size());
    casts.each[casts.count++] = {nullptr, nullptr, count, program.outputs[0].dtype == DType::bf16,
                                 blocks};
    blocks += blocks_for(divide_up(count, 4));
  }
  return kernel_from(0, [=, &stream](void* const* operands, void*) {
    Casts bound = casts;
    for (int i = 0; i < casts.count; ++i) {
      bound.each[i].from = operands[2 * i];
      bound.each[i].to = operands[2 * i + 1];
    }
    launch_early(stream, narrow_many, blocks, block_size, bound);
  });
}

}  // namespace ebb::detail::gpu
