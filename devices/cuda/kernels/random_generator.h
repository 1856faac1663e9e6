// A back end's cuRAND Philox generator.
#pragma once

#include <curand.h>

#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/rounding.h"
#include "devices/cuda/kernels/kernels.h"

namespace ebb::detail::gpu {

/// Use it under the stream's lock.
class RandomGenerator {
 public:
  explicit RandomGenerator(Stream& stream) : stream_(stream) {
    check(cudaMalloc(OutPointer(staging_), staging_count * sizeof(double)), "cudaMalloc");
    check_curand(curandCreateGenerator(OutPointer(generator_), CURAND_RNG_PSEUDO_PHILOX4_32_10),
                 "curandCreateGenerator");
    check_curand(curandSetStream(generator_.get(), stream.get()), "curandSetStream");
  }

  void fill(const RandomFill& fill, void* to) {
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

 private:
  /// cuRAND wants even counts and aligned pointers, so it draws into `staging_`.
  static constexpr std::int64_t staging_count = 1 << 18;

  static void check_curand(curandStatus_t status, const char* call) {
    if (status != CURAND_STATUS_SUCCESS) fail("{} failed with status {}", call, int{status});
  }

  void draw(const RandomFill& fill, std::size_t count) {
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

  Stream& stream_;
  Owned<void*, cudaFree> staging_;
  Owned<curandGenerator_t, curandDestroyGenerator> generator_;
};

}  // namespace ebb::detail::gpu
