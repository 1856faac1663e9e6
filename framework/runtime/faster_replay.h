// Chooses between two recordings of the same kernels, by timing their first launches.
#pragma once

#include "devices/primitives/backend.h"

namespace ebb::detail {

/// Branches gain where kernels are too small to fill the device, but cost the host more to launch.
/// Both recordings give the same bits, so they take turns in the first launches, and are timed.
/// `both` has the branched one, and then the straight one.
std::unique_ptr<Replay> faster_of(std::array<std::unique_ptr<Replay>, 2> both,
                                  std::unique_ptr<Stopwatch> stopwatch, std::size_t kernels);

}  // namespace ebb::detail
