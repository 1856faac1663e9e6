// A back end's cuRAND Philox generator.
#include "devices/cuda/random_generator.h"

#include <algorithm>

#include "devices/cuda/geometry.h"
#include "devices/cuda/kernels.h"
#include "devices/fail.h"

namespace ebb::detail::gpu {
namespace {

using gpu::check;

void check(curandStatus_t status, const char* call) {
  if (status != CURAND_STATUS_SUCCESS) fail("{} failed with status {}", call, int{status});
}

}  // namespace

RandomGenerator::RandomGenerator(Stream& stream, std::uint64_t seed) : stream_(stream) {
  void* staging = nullptr;
  check(cudaMalloc(&staging, staging_count * sizeof(double)), "cudaMalloc");
  staging_.reset(staging);
  curandGenerator_t generator = nullptr;
  check(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10),
        "curandCreateGenerator");
  generator_.reset(generator);
  check(curandSetStream(generator, stream.get()), "curandSetStream");
  reseed(seed);
}

void RandomGenerator::reseed(std::uint64_t seed) {
  check(curandSetPseudoRandomGeneratorSeed(generator_.get(), seed),
        "curandSetPseudoRandomGeneratorSeed");
  check(curandSetGeneratorOffset(generator_.get(), 0), "curandSetGeneratorOffset");
}

void RandomGenerator::draw(const RandomFill& fill, std::size_t count) {
  curandGenerator_t generator = generator_.get();
  const bool uniform = fill.kind == RandomFill::Kind::uniform;
  if (fill.dtype == DType::f32) {
    auto* to = static_cast<float*>(staging_.get());
    if (uniform) return check(curandGenerateUniform(generator, to, count), "curandGenerateUniform");
    return check(curandGenerateNormal(generator, to, count, 0, 1), "curandGenerateNormal");
  }
  auto* to = static_cast<double*>(staging_.get());
  if (uniform) {
    return check(curandGenerateUniformDouble(generator, to, count), "curandGenerateUniformDouble");
  }
  check(curandGenerateNormalDouble(generator, to, count, 0, 1), "curandGenerateNormalDouble");
}

void RandomGenerator::fill(const RandomFill& fill, void* to) {
  for (std::int64_t done = 0; done < fill.count; done += staging_count) {
    RandomFill piece = fill;
    piece.count = std::min(fill.count - done, staging_count);
    draw(piece, round_up(piece.count, 4));
    copy_drawn(stream_, piece, staging_.get(),
               static_cast<std::byte*>(to) + done * size_of(fill.dtype));
  }
}

}  // namespace ebb::detail::gpu
