// Kernels whose source is generated and compiled at run time. A slower form serves until then.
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

/// For a kernel that calls await_earlier_kernels(), and whose one argument is `words`.
void launch_generated(Stream& stream, CUfunction function, unsigned blocks, dim3 block,
                      unsigned shared_bytes, std::vector<std::uint64_t>& words);

/// Interpreted at first, and compiled once that is worth it.
std::unique_ptr<Kernel> make_fused_kernel(Stream& stream, CompileQueue& queue,
                                          const Program& program);

/// As Backend::prepare_loop. The loop runs stepwise until it is compiled.
std::unique_ptr<Kernel> make_loop_kernel(Backend& backend, Stream& stream, CompileQueue& queue,
                                         const Loop& loop, const Scratch& scratch,
                                         bool deterministic);

}  // namespace ebb::detail::gpu
