// Kernels for programs: interpreted at first, and compiled once that is worth it.
#pragma once

#include "devices/cuda/codegen/binaries.h"

namespace ebb::detail::gpu {

std::unique_ptr<Kernel> make_fused_kernel(Stream& stream, CompileQueue& queue,
                                          const Program& program);

}  // namespace ebb::detail::gpu
