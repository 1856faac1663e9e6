// Lowers a backward pass's peak memory by computing a few large, cheap values a second time.
//
// After a norm and a relu, the gradient needs both the norm's operand and the result. The result
// can be dropped in between, for the price of one more pass over the two.
#include <algorithm>
#include <numeric>

#include "framework/passes/passes.h"
#include "framework/passes/program_group.h"

namespace ebb::detail {
namespace {

/// A smaller value saves too little memory to be worth the time.
constexpr std::size_t least_dropped_bytes = 24 << 20;
/// The pass stops once it has saved a twelfth of the peak, which costs about 1% of a step's time.
constexpr std::size_t saved_share = 12;

constexpr std::uint32_t never_read = ~std::uint32_t{0};

class Rematerializer {
 public:
  explicit Rematerializer(LoweredGraph& lowered)
      : lowered_(lowered),
        lives_(lowered.find_lifetimes()),
        next_read_(lives_.size(), never_read),
        pinned_(lowered.targets.begin(), lowered.targets.end()) {}

  void run() {
    std::size_t wanted = find_peak() / saved_share;
    List<Step> producers;
    for (const Step& step : std::span(lowered_.steps).first(peak_)) list_producers(step, producers);
    std::ranges::sort(producers, std::greater(), [&](const Step& step) {
      return std::pair(lowered_.buffers[result_of(step)].bytes, next_read_[result_of(step)]);
    });
    List<std::pair<std::uint32_t, Step>> added;
    for (const Step& producer : producers) {
      if (wanted == 0 || !claim(producer)) continue;
      const Step again = lowered_.duplicate(producer);
      const BufferId dropped = result_of(producer);
      for (const Step& reader : std::span(lowered_.steps).subspan(peak_)) {
        lowered_.redirect(reader, dropped, result_of(again));
      }
      wanted -= std::min(wanted, lowered_.buffers[dropped].bytes);
      added.emplace_back(next_read_[dropped], again);
    }
    std::ranges::sort(added, std::greater(), [](const auto& one) { return one.first; });
    for (const auto& [place, step] : added) {
      lowered_.steps.insert(lowered_.steps.begin() + place, step);
    }
  }

 private:
  BufferId result_of(const Step& step) const { return lowered_.outputs(step)[0].view.buffer; }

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
      lowered_.for_each_read(lowered_.steps[i], [&](BufferId id) { next_read_[id] = i; });
    }
    return static_cast<std::size_t>(changes[peak_]);
  }

  /// Lists a step for each of a program's results that can be dropped.
  void list_producers(const Step& step, List<Step>& producers) {
    for (std::uint32_t k = 0; k < step.outputs && step.kind == Step::Kind::program; ++k) {
      if (distinct_bytes(lowered_.outputs(step)[k].view) < least_dropped_bytes) continue;
      const std::optional<Group> part = Group(lowered_, step).slice(lowered_, k);
      if (part && has_each_point(part->stores[0].view) &&
          !can_drop(producers.emplace_back(part->write(lowered_))))
        producers.pop_back();
    }
  }

  /// Whether the step's result is alive but unread at the peak, and is cheap to compute again:
  /// from about its own size in inputs, nearly all of which stay alive until then anyway.
  bool can_drop(const Step& step) const {
    const Storage& result = lowered_.buffers[result_of(step)];
    const std::uint32_t next_read = next_read_[result_of(step)];
    if (result.bytes < least_dropped_bytes || result.kind != Storage::Kind::temporary ||
        lives_[result_of(step)].writes != 1 || next_read == never_read || next_read == peak_) {
      return false;
    }
    std::size_t bytes_read = 0, bytes_kept = 0;
    for (const StepOperand& input : lowered_.inputs(step)) {
      if (input.view.access != Access::direct) return false;
      const Storage& buffer = lowered_.buffers[input.view.buffer];
      bytes_read += buffer.bytes;
      if (buffer.kind == Storage::Kind::temporary && lives_[input.view.buffer].last < next_read) {
        bytes_kept += buffer.bytes;
      }
    }
    const auto is_cheap = [](const Instruction& one) { return traits_of(one.opcode).is_cheap; };
    return bytes_kept <= result.bytes / 16 && bytes_read <= result.bytes + result.bytes / 16 &&
           std::ranges::all_of(lowered_.code_of(step), is_cheap);
  }

  /// Marks the step's result as dropped. False if it is pinned, or an input has been dropped.
  bool claim(const Step& step) {
    const auto is_dropped = [&](const StepOperand& input) {
      return dropped_.contains(input.view.buffer);
    };
    if (pinned_.contains(result_of(step)) || std::ranges::any_of(lowered_.inputs(step), is_dropped))
      return false;
    for (const StepOperand& input : lowered_.inputs(step)) pinned_.insert(input.view.buffer);
    dropped_.insert(result_of(step));
    return true;
  }

  LoweredGraph& lowered_;
  List<Lifetime> lives_;
  std::uint32_t peak_ = 0;         ///< the step at which most memory is alive
  List<std::uint32_t> next_read_;  ///< by buffer: the first step from the peak on that reads it
  Set<BufferId> pinned_;           ///< a table points at them, or a dropped value needs them
  Set<BufferId> dropped_;
};

}  // namespace

void rematerialize(LoweredGraph& lowered) {
  const auto is_large = [&](const Step& step) {
    return lowered.buffers[lowered.outputs(step)[0].view.buffer].bytes >= least_dropped_bytes;
  };
  if (lowered.loops.empty() && std::ranges::any_of(lowered.steps, is_large))
    Rematerializer(lowered).run();
}

}  // namespace ebb::detail
