// A back end's cuRAND Philox generator.
#pragma once

#include <curand.h>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// Use it under the stream's lock.
class RandomGenerator {
 public:
  RandomGenerator(Stream& stream, std::uint64_t seed);
  void reseed(std::uint64_t seed);
  void fill(const RandomFill& fill, void* to);

 private:
  /// cuRAND wants even counts and aligned pointers, so it draws into `staging_`.
  static constexpr std::int64_t staging_count = 1 << 18;

  void draw(const RandomFill& fill, std::size_t count);

  Stream& stream_;
  Owned<void*, cudaFree> staging_;
  Owned<curandGenerator_t, curandDestroyGenerator> generator_;
};

}  // namespace ebb::detail::gpu
