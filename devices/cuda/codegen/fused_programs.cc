// Kernels for programs: interpreted at first, and compiled once that is worth it.
#include <optional>

#include "devices/cuda/codegen/generated_kernels.h"
#include "devices/cuda/codegen/row_source.h"
#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

/// From this many points, a program is compiled without waiting to see whether it runs again.
constexpr std::int64_t large_points = 1 << 18;

class FusedKernel final : public Kernel {
 public:
  FusedKernel(Stream& stream, CompileQueue& queue, Program given)
      : stream_(stream),
        queue_(queue),
        program_(std::move(given)),
        rows_(program_.row_axes > 0 ? std::optional(RowLayout(program_, stream.processors()))
                                    : std::nullopt),
        layout_(rows_ ? rows_->program : ProgramLayout(program_)) {
    append_words(program_, layout_, words_);
    std::string key = rows_ ? "rows" : "program";
    if (rows_) {
      rows_->append_to(key);
      job_ = queue.job_for(key, [rows = *rows_] { return row_source(rows); });
      std::ranges::copy(rows_->grid(), std::back_inserter(words_));
      words_.emplace_back();
      blocks_ = rows_->blocks();
      block_ = dim3(rows_->lanes, rows_->teams);
    } else {
      layout_.append_to(key);
      job_ = queue.job_for(key, [layout = layout_] { return program_source(layout); });
      blocks_ = divide_up(program_.extents.size() / layout_.width, fused_block);
    }
    if (program_.extents.size() >= large_points) queue.submit(job_);
  }

  void run(void* const* operands, void* workspace) override {
    if (CUfunction function = function_of(*job_)) {
      layout_.bind(operands, words_.data());
      if (rows_) words_.back() = reinterpret_cast<std::uintptr_t>(workspace);
      launch_generated(stream_, function, blocks_, block_, 0, words_);
    } else {
      queue_.note_run(job_);
      interpret(stream_, program_, rows_ ? &*rows_ : nullptr, operands, workspace);
    }
    if (rows_ && rows_->workspace_bytes() > 0) finish_sums(*rows_, operands, workspace);
  }

  std::size_t workspace_bytes() const override { return rows_ ? rows_->workspace_bytes() : 0; }

  bool settled() override {
    queue_.submit(job_);
    if (!job_->done) return false;
    is_loaded(stream_, *job_);  // A capture may come next, and cannot load it.
    return true;
  }

 private:
  void finish_sums(const RowLayout& rows, void* const* operands, const void* workspace) {
    static_assert(RowLayout::max_column_sums <= SumOutputs::most);
    SumOutputs sums;
    for (std::size_t k = 0; k < program_.outputs.size(); ++k) {
      if (program_.code[program_.outputs[k].value].opcode == Opcode::column_sum)
        sums.add(operands[program_.inputs.size() + k], DType::f32, rows.phases.shape.columns);
    }
    add_partial_sums(stream_, sums, workspace, rows.phases.shape.outer, rows.parts);
  }

  Stream& stream_;
  CompileQueue& queue_;
  Program program_;
  std::optional<RowLayout> rows_;
  ProgramLayout layout_;
  unsigned blocks_ = 1;
  dim3 block_{fused_block};
  std::shared_ptr<CompileJob> job_;
  Words words_;
};

}  // namespace

std::unique_ptr<Kernel> make_fused_kernel(Stream& stream, CompileQueue& queue,
                                          const Program& program) {
  return std::make_unique<FusedKernel>(stream, queue, in_tiles(program));
}

}  // namespace ebb::detail::gpu
