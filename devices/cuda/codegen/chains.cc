// Runs a chain as one kernel, or statement by statement where that is timed to be faster.
#include "devices/cuda/codegen/chains.h"

#include <fmt/core.h>

#include <cstring>

#include "devices/cuda/kernels/kernels.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

void describe_boxes(const ChainPlan::Boxes& boxes, void* matrix, std::uint64_t* words) {
  const std::array<cuuint64_t, 2> sizes{cuuint64_t(boxes.length), cuuint64_t(boxes.lines)};
  const cuuint64_t pitch = 2 * boxes.pitch;
  const std::array<cuuint32_t, 2> box{boxes.box_length, boxes.box_lines}, steps{1, 1};
  CUtensorMap map;
  check(driver().describe_boxes(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix, sizes.data(),
                                &pitch, box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "cuTensorMapEncodeTiled");
  std::memcpy(words + boxes.word, &map, sizeof map);
}

}  // namespace

class Chains::ChainKernel final : public Kernel {
 public:
  ChainKernel(Chains& owner, const Chain& chain, const PrepareAlone& prepare_alone)
      : owner_(owner),
        stream_(owner.stream_),
        plan_(plan_chain(chain, owner.limits())),
        job_(owner.queue_.job_for(
            plan_.source, [source = plan_.source] { return source; }, true)) {
    // Timing runs a chain several times, which one that adds to its results cannot bear.
    if (owner.deterministic_ || chain.rows == 0 ||
        std::ranges::any_of(plan_.sums, &ChainPlan::Sum::adds)) {
      is_faster_ = true;
    } else {
      name_ = fmt::format("{} {}", bucket_of(chain.rows), plan_.source);
    }
    // The two forms add in different orders, so the changeover must not be left to timing.
    if (owner.deterministic_) owner.queue_.finish(*job_);
    if (chain.rows > 0) owner.queue_.submit(job_);
    for (const Chain::Statement& statement : chain.statements) {
      parts_.emplace_back(prepare_alone(statement.primitive), operands_);
      operands_ += statement.links.size();
    }
  }

  void run(void* const* operands, void* workspace) override {
    CUfunction function = function_of(*job_, plan_.shared_bytes);
    if (function == nullptr) owner_.queue_.note_run(job_);
    if (function != nullptr && !is_faster_ && !stream_.capturing())
      judge(function, operands, workspace);
    if (function != nullptr && is_faster_ == true) return run_whole(function, operands, workspace);
    run_parts(operands, workspace);
  }

  std::size_t workspace_bytes() const override {
    std::size_t bytes = plan_.workspace_bytes();
    for (const auto& [part, first] : parts_) bytes = std::max(bytes, part->workspace_bytes());
    return bytes;
  }

  bool settled() override {
    owner_.queue_.submit(job_);
    if (!job_->done) return false;
    if (!is_loaded(stream_, *job_, plan_.shared_bytes)) return are_parts_settled();
    return is_faster_ == true || (are_parts_settled() && is_faster_.has_value());
  }

 private:
  bool are_parts_settled() {
    bool all = true;
    for (const auto& [part, first] : parts_) all &= part->settled();
    return all;
  }

  void run_parts(void* const* operands, void* workspace) {
    for (const auto& [part, first] : parts_) part->run(operands + first, workspace);
  }

  void run_whole(CUfunction function, void* const* operands, void* workspace) {
    const auto number = [](void* address) { return reinterpret_cast<std::uintptr_t>(address); };
    *std::transform(operands, operands + operands_, plan_.words.begin(), number) =
        number(workspace);
    for (const ChainPlan::Boxes& boxes : plan_.boxes)
      describe_boxes(boxes, operands[boxes.operand], plan_.words.data());
    launch_generated(stream_, function, plan_.blocks, plan_.threads, plan_.shared_bytes,
                     plan_.words);
    static_assert(ChainPlan::most_sums <= SumOutputs::most);
    SumOutputs sums;
    for (const auto& [operand, dtype, size, adds] : plan_.sums)
      sums.add(operands[operand], dtype, size, adds);
    if (sums.count > 0) add_partial_sums(stream_, sums, workspace, 1, plan_.parts);
  }

  /// Times both forms on the step's own operands, unless a like chain has been.
  void judge(CUfunction function, void* const* operands, void* workspace) {
    if (const bool* known = owner_.verdicts_.find(name_)) {
      is_faster_ = *known;
      return;
    }
    if (!are_parts_settled()) return;
    const auto time = [&](const auto& work) {
      Event start(cudaEventDefault), stop(cudaEventDefault);
      work();  // It keeps the GPU busy while the others are queued.
      start.record(stream_.get());
      for (int run = 0; run < 3; ++run) work();
      stop.record(stream_.get());
      return stop.seconds_since(start);
    };
    const double whole = time([&] { run_whole(function, operands, workspace); });
    const double apart = time([&] { run_parts(operands, workspace); });
    is_faster_ = whole < apart;
    owner_.verdicts_.insert(name_, *is_faster_);
    owner_.verdicts_.evict();
  }

  Chains& owner_;
  Stream& stream_;
  ChainPlan plan_;
  std::shared_ptr<CompileJob> job_;
  std::string name_;
  std::optional<bool> is_faster_;  ///< of the one kernel, once that is known
  /// Each statement's kernel, and the place of its first operand.
  std::vector<std::pair<std::unique_ptr<Kernel>, std::size_t>> parts_;
  std::size_t operands_ = 0;
};

ChainLimits Chains::limits() const {
  return {stream_.processors(), stream_.shared_bytes(), stream_.architecture()};
}

std::size_t Chains::length_of(const Chain& chain) const {
  return stream_.architecture() < 80 ? 0 : chain_length(chain, limits());
}

std::unique_ptr<Kernel> Chains::prepare(const Chain& chain, const PrepareAlone& prepare_alone) {
  if (only_casts(chain)) return make_casts_kernel(stream_, chain);
  return std::make_unique<ChainKernel>(*this, chain, prepare_alone);
}

}  // namespace ebb::detail::gpu
