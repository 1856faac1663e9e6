// Generated kernels as modules on one GPU.
#pragma once

#include "devices/cuda/codegen/compile_queue.h"
#include "devices/cuda/runtime/stream.h"

namespace ebb::detail::gpu {

/// A queue that compiles for the stream's GPU, through the disk cache.
CompileQueue make_compile_queue(Stream& stream, const BackendOptions& options);

/// The kernel of a job from such a queue. Null if it is not done, if compiling failed, if the
/// driver refuses it, or if loading it now would disturb a capture. Needs the stream's lock.
CUfunction function_of(CompileJob& job, int shared_bytes = 0);

/// Whether function_of() gives a kernel, as it then will in a capture too. Takes the lock.
bool is_loaded(Stream& stream, CompileJob& job, int shared_bytes = 0);

}  // namespace ebb::detail::gpu
