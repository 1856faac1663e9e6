// Moves the small steps that use a reduction's result down to where their own results are needed.
//
// A step that reads a column sum ends the program that computes it. If it waits, more can join that
// program first: a loss is then one pass with its gradient, and a norm's gradient with the next
// sum.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

class Postponer {
 public:
  explicit Postponer(LoweredGraph& lowered) : lowered_(lowered), facts_(lowered.buffers.size()) {}

  void run() {
    constexpr std::size_t most_waiting = 32;
    steps_.reserve(lowered_.steps.size());
    for (const Step& step : lowered_.steps) {
      const bool reduces = lowered_.reduction_of(step) != nullptr;
      const bool may_fuse = step.loop == 0 && (reduces || step.kind == Step::Kind::program);
      if (!may_fuse || waiting_.size() == most_waiting) release_all();
      const bool waits = may_fuse && is_small(step);
      if (!waits) release_for(step);
      (waits ? waiting_ : steps_).push_back(step);
      for (const StepOperand& output : lowered_.outputs(step)) {
        if (waits || (may_fuse && reduces)) facts_[output.view.buffer].round = round_;
      }
    }
    release_all();
    lowered_.steps = std::move(steps_);
  }

 private:
  struct Facts {
    std::uint32_t round = 0;  ///< in which a reduction, or a step that waited, wrote it
    std::size_t needed = 0;   ///< the latest call of release_for() that needed it
  };

  /// Whether it reads such a buffer, and does not spread that over more points.
  bool is_small(const Step& step) const {
    return std::ranges::any_of(lowered_.inputs(step), [&](const StepOperand& input) {
      const View& view = input.view;
      return facts_[view.buffer].round == round_ &&
             view.shape.size() * size_of(view.dtype) <= lowered_.buffers[view.buffer].bytes;
    });
  }

  void release_all() {
    steps_.insert(steps_.end(), waiting_.begin(), waiting_.end());
    waiting_.clear();
    ++round_;
  }

  /// Releases the waiting steps that write what the step uses, and those that they need in turn.
  void release_for(const Step& step) {
    if (waiting_.empty()) return;
    const auto need = [&](const Step& user) {
      lowered_.for_each_read(user, [&](BufferId buffer) { facts_[buffer].needed = calls_; });
      for (const StepOperand& output : lowered_.outputs(user))
        facts_[output.view.buffer].needed = calls_;
    };
    ++calls_;
    need(step);
    const auto first = std::ssize(steps_);
    for (auto place = std::ssize(waiting_); place-- > 0;) {
      const auto one = waiting_.begin() + place;
      if (facts_[lowered_.outputs(*one)[0].view.buffer].needed != calls_) continue;
      need(*steps_.insert(steps_.begin() + first, *one));
      waiting_.erase(one);
    }
  }

  LoweredGraph& lowered_;
  List<Facts> facts_;  ///< by buffer
  List<Step> steps_, waiting_;
  std::uint32_t round_ = 1;  ///< a round ends with each step that cannot fuse
  std::size_t calls_ = 0;
};

}  // namespace

void postpone_small_steps(LoweredGraph& lowered) {
  const auto reduces = [&](const Step& step) { return lowered.reduction_of(step) != nullptr; };
  if (std::ranges::any_of(lowered.steps, reduces)) Postponer(lowered).run();
}

}  // namespace ebb::detail
