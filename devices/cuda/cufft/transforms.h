// Fourier transforms on cuFFT, which the first of them loads.
#pragma once

#include <array>

#include "devices/cuda/runtime/recent_cache.h"
#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

class Transforms {
 public:
  explicit Transforms(Stream& stream) : stream_(stream) {}
  /// Needs the stream's lock.
  std::unique_ptr<Kernel> prepare(const Fourier& shape);

 private:
  class Plan;

  Stream& stream_;
  RecentCache<std::array<std::int64_t, 3>, std::shared_ptr<Plan>> plans_{64};
};

}  // namespace ebb::detail::gpu
