// Loops as one persistent kernel, which runs stepwise until it is compiled.
#include <algorithm>

#include "devices/cuda/codegen/generated_kernels.h"
#include "devices/cuda/codegen/loop_source.h"

namespace ebb::detail::gpu {
namespace {

class LoopKernel final : public Kernel {
 public:
  LoopKernel(Stream& stream, CompileQueue& queue, LoopPlan plan, List<Loop::Level> levels,
             std::shared_ptr<CompileJob> job, std::unique_ptr<Kernel> stepwise)
      : stream_(stream),
        queue_(queue),
        plan_(std::move(plan)),
        levels_(std::move(levels)),
        job_(std::move(job)),
        stepwise_(std::move(stepwise)) {}

  void run(void* const* operands, void* workspace) override {
    CUfunction function = function_of(*job_, plan_.layout.shared_bytes);
    if (function == nullptr) {
      queue_.note_run(job_);
      return stepwise_->run(operands, workspace);
    }
    const LoopLayout& layout = plan_.layout;
    for (std::size_t statement = 0; statement < layout.statements.size(); ++statement) {
      std::uint64_t* words = &plan_.words[layout.starts[statement]];
      if (const auto* program = std::get_if<ProgramLayout>(&layout.statements[statement])) {
        program->bind(operands, words);
        operands += program->operand_count();
      } else {
        for (int i = 0; i < 3; ++i) words[i] = reinterpret_cast<std::uintptr_t>(*operands++);
      }
    }
    for (auto level = levels_.begin(); level != levels_.end();) {
      const auto count = std::min<std::ptrdiff_t>(levels_.end() - level, LoopLayout::max_levels);
      const auto words = plan_.words.begin() + layout.starts.back();
      *words = count;
      std::transform(level, level + count, words + 1, level_word);
      level += count;
      // The driver starts all blocks together or not at all, so a barrier cannot hang.
      void* argument = plan_.words.data();
      check(driver().launch_together(function, plan_.blocks, 1, 1, LoopLayout::threads, 1, 1,
                                     layout.shared_bytes, stream_.get(), &argument),
            "cuLaunchCooperativeKernel");
    }
  }

  std::size_t workspace_bytes() const override {
    return stepwise_ ? stepwise_->workspace_bytes() : 0;
  }

  bool take_levels(const Loop& loop) override {
    levels_ = loop.levels;
    return !stepwise_ && fit_levels(loop, stream_.processors(), plan_);
  }

  bool settled() override {
    queue_.submit(job_);
    if (!job_->done) return false;
    return is_loaded(stream_, *job_, plan_.layout.shared_bytes) || stepwise_->settled();
  }

 private:
  Stream& stream_;
  CompileQueue& queue_;
  LoopPlan plan_;
  List<Loop::Level> levels_;
  std::shared_ptr<CompileJob> job_;
  std::unique_ptr<Kernel> stepwise_;  ///< null if the kernel was loaded from the start
};

}  // namespace

std::unique_ptr<Kernel> make_loop_kernel(Backend& backend, Stream& stream, CompileQueue& queue,
                                         const Loop& loop, const Scratch& scratch,
                                         bool deterministic) {
  if (!stream.cooperative()) return nullptr;
  std::optional<LoopPlan> plan = plan_loop(loop, {stream.processors(), stream.shared_bytes()});
  if (!plan) return nullptr;
  auto job = queue.job_for(
      key_of(plan->layout), [layout = plan->layout] { return loop_source(layout); }, true);
  // The two forms add in different orders, so the changeover must not be left to timing.
  if (deterministic) queue.finish(*job);
  auto stepwise = is_loaded(stream, *job, plan->layout.shared_bytes)
                      ? nullptr
                      : stepwise_loop(backend, loop, scratch);
  return std::make_unique<LoopKernel>(stream, queue, *std::move(plan), loop.levels, std::move(job),
                                      std::move(stepwise));
}

}  // namespace ebb::detail::gpu
