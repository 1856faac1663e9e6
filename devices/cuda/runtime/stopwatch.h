// Timing work in a stream with CUDA events.
#pragma once

#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

std::unique_ptr<Stopwatch> make_event_stopwatch(Stream& stream);

}  // namespace ebb::detail::gpu
