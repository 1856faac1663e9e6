// Loops as one persistent kernel, which runs stepwise until it is compiled.
#pragma once

#include "devices/cuda/codegen/binaries.h"

namespace ebb::detail::gpu {

/// As Backend::prepare_loop.
std::unique_ptr<Kernel> make_loop_kernel(Backend& backend, Stream& stream, CompileQueue& queue,
                                         const Loop& loop, const Scratch& scratch,
                                         bool deterministic);

}  // namespace ebb::detail::gpu
