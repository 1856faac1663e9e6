// Lowers a backward pass's peak memory by making a few large, cheap values a second time.
//
// After a norm and a relu, the gradient needs both the norm's operand and the result. The result
// can be dropped in between, for the price of one more pass over the two.
#include <algorithm>
#include <numeric>

#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// Memory is not worth any time unless there is much of it.
constexpr std::size_t least_remade_bytes = 32 << 20;
/// It stops once it has saved this part of the peak. That costs about 1% of a step's time.
constexpr std::size_t saved_share = 12;

/// The steps that use a buffer.
struct Life {
  static constexpr std::uint32_t never = ~std::uint32_t{0};
  std::uint32_t first = never, last = 0, writes = 0;
  std::uint32_t wakes = never;  ///< the first from the peak on
  bool is_spoken_for = false;   ///< a table points at it, or it is needed to make another again
};

bool is_plain_arithmetic(const Instruction& instruction) {
  return traits_of(instruction.opcode).is_cheap;
}

class Remaker {
 public:
  explicit Remaker(LoweredGraph& lowered) : lowered_(lowered), lives_(lowered.buffers.size()) {}

  void run() {
    find_lives();
    std::size_t wanted = find_peak() / saved_share;
    List<Step> makers;
    std::copy_if(lowered_.steps.begin(), lowered_.steps.begin() + peak_, std::back_inserter(makers),
                 [&](const Step& step) { return can_remake(step); });
    std::ranges::sort(makers, std::greater(), [&](const Step& step) {
      return std::pair(lowered_.buffers[result_of(step)].bytes, lives_[result_of(step)].wakes);
    });
    List<std::pair<std::uint32_t, Step>> added;
    for (const Step& maker : makers) {
      if (wanted == 0 || !claim(maker)) continue;
      wanted -= std::min(wanted, lowered_.buffers[result_of(maker)].bytes);
      added.push_back({lives_[result_of(maker)].wakes, remake(maker)});
    }
    std::ranges::sort(added, std::greater(), [](const auto& one) { return one.first; });
    for (const auto& [place, step] : added) {
      lowered_.steps.insert(lowered_.steps.begin() + place, step);
    }
  }

 private:
  BufferId result_of(const Step& step) const { return lowered_.outputs(step)[0].view.buffer; }

  void find_lives() {
    for (std::uint32_t i = 0; i < lowered_.steps.size(); ++i) {
      lowered_.for_each_read(lowered_.steps[i], [&](BufferId id) { lives_[id].last = i; });
      for (const StepOperand& output : lowered_.outputs(lowered_.steps[i])) {
        Life& life = lives_[output.view.buffer];
        life = {std::min(life.first, i), i, life.writes + 1};
      }
    }
    for (const BufferId target : lowered_.targets) lives_[target].is_spoken_for = true;
  }

  /// Gives the most bytes of temporaries that are alive at once.
  std::size_t find_peak() {
    List<std::int64_t> changes(lowered_.steps.size() + 1);
    for (BufferId id = 0; id < lives_.size(); ++id) {
      const Storage& buffer = lowered_.buffers[id];
      if (buffer.kind != Storage::Kind::temporary || lives_[id].writes == 0) continue;
      changes[lives_[id].first] += static_cast<std::int64_t>(buffer.bytes);
      changes[lives_[id].last + 1] -= static_cast<std::int64_t>(buffer.bytes);
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    peak_ = static_cast<std::uint32_t>(std::ranges::max_element(changes) - changes.begin());
    for (auto i = static_cast<std::uint32_t>(lowered_.steps.size()); i-- > peak_;) {
      lowered_.for_each_read(lowered_.steps[i], [&](BufferId id) { lives_[id].wakes = i; });
    }
    return static_cast<std::size_t>(changes[peak_]);
  }

  /// Whether the step's result idles at the peak, and little but one living value goes into it.
  bool can_remake(const Step& step) const {
    if (step.kind != Step::Kind::program || step.outputs != 1) return false;
    const Storage& result = lowered_.buffers[result_of(step)];
    const Life& life = lives_[result_of(step)];
    if (result.bytes < least_remade_bytes || result.kind != Storage::Kind::temporary ||
        life.writes != 1 || life.wakes == Life::never || life.wakes == peak_) {
      return false;
    }
    std::size_t bytes_read = 0, bytes_kept = 0;
    for (const StepOperand& input : lowered_.inputs(step)) {
      if (input.view.access != Access::direct) return false;
      const Storage& buffer = lowered_.buffers[input.view.buffer];
      bytes_read += buffer.bytes;
      if (buffer.kind == Storage::Kind::temporary && lives_[input.view.buffer].last < life.wakes) {
        bytes_kept += buffer.bytes;
      }
    }
    return bytes_kept <= result.bytes / 16 && bytes_read <= result.bytes + result.bytes / 16 &&
           std::ranges::all_of(lowered_.code_of(step), is_plain_arithmetic);
  }

  /// False if the step needs a value that is itself made again, or the other way round.
  bool claim(const Step& step) {
    Life& result = lives_[result_of(step)];
    const auto is_remade = [&](const StepOperand& input) {
      return remade_.contains(input.view.buffer);
    };
    if (result.is_spoken_for || std::ranges::any_of(lowered_.inputs(step), is_remade)) return false;
    for (const StepOperand& input : lowered_.inputs(step))
      lives_[input.view.buffer].is_spoken_for = true;
    remade_.insert(result_of(step));
    return true;
  }

  /// A copy of the step, whose result takes the place of its own from the peak on.
  Step remake(Step step) {
    const BufferId old = result_of(step);
    const auto fresh = static_cast<BufferId>(lowered_.buffers.size());
    lowered_.buffers.push_back(Storage(lowered_.buffers[old]));
    const std::uint32_t first =
        std::exchange(step.first_operand, static_cast<std::uint32_t>(lowered_.operands.size()));
    for (std::uint32_t i = first; i <= first + step.inputs; ++i) {
      lowered_.operands.push_back(StepOperand(lowered_.operands[i]));
    }
    lowered_.operands.back().view.buffer = fresh;
    for (const Step& reader : std::span(lowered_.steps).subspan(peak_)) {
      for (StepOperand& input :
           std::span(lowered_.operands).subspan(reader.first_operand, reader.inputs)) {
        if (input.view.buffer == old) input.view.buffer = fresh;
      }
    }
    return step;
  }

  LoweredGraph& lowered_;
  List<Life> lives_;  ///< by buffer
  Set<BufferId> remade_;
  std::uint32_t peak_ = 0;  ///< a step
};

}  // namespace

void rematerialize(LoweredGraph& lowered) {
  const auto is_large = [&](const Step& step) {
    return lowered.buffers[lowered.outputs(step)[0].view.buffer].bytes >= least_remade_bytes;
  };
  if (lowered.loops.empty() && std::ranges::any_of(lowered.steps, is_large)) Remaker(lowered).run();
}

}  // namespace ebb::detail
