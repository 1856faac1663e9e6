// A back end's cuRAND Philox generator.
#include "devices/cuda/kernels/random_generator.h"

#include <algorithm>

#include "devices/base/fail.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

void check_curand(curandStatus_t status, const char* call) {
  if (status != CURAND_STATUS_SUCCESS) fail("{} failed with status {}", call, int{status});
}

}  // namespace

RandomGenerator::RandomGenerator(Stream& stream) : stream_(stream) {
  void* staging = nullptr;
  check(cudaMalloc(&staging, staging_count * sizeof(double)), "cudaMalloc");
  staging_.reset(staging);
  curandGenerator_t generator = nullptr;
  check_curand(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10),
               "curandCreateGenerator");
  generator_.reset(generator);
  check_curand(curandSetStream(generator, stream.get()), "curandSetStream");
}

void RandomGenerator::draw(const RandomFill& fill, std::size_t count) {
  curandGenerator_t generator = generator_.get();
  const bool uniform = fill.kind == RandomFill::Kind::uniform;
  if (fill.dtype == DType::f32) {
    auto* to = static_cast<float*>(staging_.get());
    if (uniform)
      return check_curand(curandGenerateUniform(generator, to, count), "curandGenerateUniform");
    return check_curand(curandGenerateNormal(generator, to, count, 0, 1), "curandGenerateNormal");
  }
  auto* to = static_cast<double*>(staging_.get());
  if (uniform) {
    return check_curand(curandGenerateUniformDouble(generator, to, count),
                        "curandGenerateUniformDouble");
  }
  check_curand(curandGenerateNormalDouble(generator, to, count, 0, 1),
               "curandGenerateNormalDouble");
}

void RandomGenerator::fill(const RandomFill& fill, void* to) {
  check_curand(curandSetPseudoRandomGeneratorSeed(generator_.get(), fill.seed),
               "curandSetPseudoRandomGeneratorSeed");
  check_curand(curandSetGeneratorOffset(generator_.get(), 0), "curandSetGeneratorOffset");
  for (std::int64_t done = 0; done < fill.count; done += staging_count) {
    RandomFill piece = fill;
    piece.count = std::min(fill.count - done, staging_count);
    draw(piece, round_up(piece.count, 4));
    copy_drawn(stream_, piece, staging_.get(),
               static_cast<std::byte*>(to) + done * size_of(fill.dtype));
  }
}

}  // namespace ebb::detail::gpu
