// Elementwise kernels: interpreted at first, and compiled once that is worth it.
#include "devices/cuda/fused_programs.h"

#include "devices/cuda/geometry.h"
#include "devices/cuda/kernel_source.h"
#include "devices/cuda/kernels.h"

namespace ebb::detail::gpu {
namespace {

/// From this many points, a program is compiled without waiting to see whether it runs again.
constexpr std::int64_t large_points = 1 << 18;

class FusedKernel final : public Kernel {
 public:
  FusedKernel(Stream& stream, CompileQueue& queue, const Elementwise& program)
      : stream_(stream), queue_(queue), program_(program) {
    const ProgramLayout layout(program, true);
    std::string key = "program";
    layout.append_to(key);
    job_ = queue.job_for(key, [layout] { return program_source(layout); });
    if (program.extents.size() >= large_points) queue.submit(job_);
    append_words(program, layout, words_);
    operands_ = layout.operand_count();
    for (int index = 0; index < operands_; ++index) masks_[index] = layout.alignment_mask(index);
    blocks_ = divide_up(program.extents.size() / layout.width, fused_block);
  }

  void run(void* const* operands, void* /*workspace*/) override {
    CUfunction function = function_of(*job_);
    if (function == nullptr) {
      queue_.note_run(job_);
      return interpret(stream_, program_, operands);
    }
    std::uintptr_t stray_bits = 0;
    for (int index = 0; index < operands_; ++index) {
      words_[index] = reinterpret_cast<std::uintptr_t>(operands[index]);
      stray_bits |= words_[index] & masks_[index];
    }
    words_[operands_] = stray_bits == 0;
    void* argument = words_.data();
    check(driver().launch(function, blocks_, 1, 1, fused_block, 1, 1, 0, stream_.get(), &argument,
                          nullptr),
          "cuLaunchKernel");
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
  Elementwise program_;
  std::shared_ptr<CompileJob> job_;
  Words words_;
  int operands_ = 0;
  unsigned blocks_ = 0;
  std::array<std::uint8_t, Elementwise::max_operands> masks_{};
};

}  // namespace

std::unique_ptr<Kernel> make_fused_kernel(Stream& stream, CompileQueue& queue,
                                          const Elementwise& program) {
  return std::make_unique<FusedKernel>(stream, queue, program);
}

}  // namespace ebb::detail::gpu
