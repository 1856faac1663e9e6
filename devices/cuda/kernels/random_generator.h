// A back end's cuRAND Philox generator.
#pragma once

#include <curand.h>

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// Use it under the stream's lock.
class RandomGenerator {
 public:
  explicit RandomGenerator(Stream& stream);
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
