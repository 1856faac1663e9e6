// Turning generated source into machine code with NVRTC, which needs no GPU.
#pragma once

#include <string>

#include "devices/cuda/runtime/disk_cache.h"

namespace ebb::detail::gpu {

/// The machine code of generated source, from `cache` if it is there. `architecture` is 90 for
/// compute capability 9.0; for one that NVRTC does not know, it gives PTX, which the driver
/// compiles. An error quotes the compiler's log.
std::string compile_kernel(const std::string& source, int architecture, const DiskCache& cache);

}  // namespace ebb::detail::gpu
