// Kernels for programs: interpreted at first, and compiled once that is worth it.
#include "devices/cuda/codegen/generated_kernels.h"
#include "devices/cuda/codegen/kernel_source.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

/// From this many points, a program is compiled without waiting to see whether it runs again.
constexpr std::int64_t large_points = 1 << 18;

class FusedKernel final : public Kernel {
 public:
  FusedKernel(Stream& stream, CompileQueue& queue, const Program& program)
      : stream_(stream),
        queue_(queue),
        program_(program),
        layout_(program),
        blocks_(divide_up(program.extents.size() / layout_.width, fused_block)) {
    std::string key = "program";
    layout_.append_to(key);
    job_ = queue.job_for(key, [layout = layout_] { return program_source(layout); });
    if (program.extents.size() >= large_points) queue.submit(job_);
    append_words(program, layout_, words_);
  }

  void run(void* const* operands, void* /*workspace*/) override {
    CUfunction function = function_of(*job_);
    if (function == nullptr) {
      queue_.note_run(job_);
      return interpret(stream_, program_, operands);
    }
    layout_.bind(operands, words_.data());
    void* argument = words_.data();
    CUlaunchAttribute early{};
    early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early.value.programmaticStreamSerializationAllowed = 1;
    // The grid, the block, the bytes of shared memory, the stream and the attributes.
    CUlaunchConfig configuration{blocks_, 1, 1, fused_block, 1, 1, 0, stream_.get(), &early, 0};
    if (stream_.launches_early()) configuration.numAttrs = 1;
    check(driver().launch(&configuration, function, &argument, nullptr), "cuLaunchKernelEx");
  }

  bool settled() override {
    queue_.submit(job_);
    if (!job_->done) return false;
    is_loaded(stream_, *job_);  // A capture may come next, and cannot load it.
    return true;
  }

 private:
  Stream& stream_;
  CompileQueue& queue_;
  Program program_;
  ProgramLayout layout_;
  unsigned blocks_;
  std::shared_ptr<CompileJob> job_;
  Words words_;
};

}  // namespace

std::unique_ptr<Kernel> make_fused_kernel(Stream& stream, CompileQueue& queue,
                                          const Program& program) {
  return std::make_unique<FusedKernel>(stream, queue, program);
}

}  // namespace ebb::detail::gpu
