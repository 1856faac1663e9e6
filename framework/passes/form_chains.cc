// Brings together the steps that a device can run as one chain (devices/primitives/chain.h).
#include "devices/memory/device_state.h"
#include "framework/passes/chain_members.h"
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// With fewer rows, the values between the steps stay in a cache anyway.
constexpr std::int64_t least_chained_rows = 4096;
constexpr std::size_t most_members = 64;
/// So many other steps may lie between two members.
constexpr std::size_t widest_gap = 8;

/// The buffers that some steps have used.
class Footprints {
 public:
  struct Marks {
    std::uint32_t reads = 0, writes = 0;
    bool is_late = false;
  };

  explicit Footprints(const LoweredGraph& lowered) : lowered_(lowered) {}

  void add(const Step& step) {
    lowered_.for_each_read(step, [&](BufferId buffer) { ++marks_[buffer].reads; });
    for (const StepOperand& output : lowered_.outputs(step)) ++marks_[output.view.buffer].writes;
  }
  Marks& operator[](BufferId buffer) { return marks_[buffer]; }

  /// Whether the step must stay after those.
  bool precede(const Step& step) {
    bool do_so = false;
    lowered_.for_each_read(step, [&](BufferId buffer) { do_so |= marks_[buffer].writes > 0; });
    for (const StepOperand& output : lowered_.outputs(step)) {
      const Marks& marks = marks_[output.view.buffer];
      do_so |= marks.reads + marks.writes > 0;
    }
    return do_so;
  }

 private:
  const LoweredGraph& lowered_;
  Map<BufferId, Marks> marks_;
};

/// The steps from a first member to a last one, sorted into three groups that can run in turn.
class Growth {
 public:
  Growth(const LoweredGraph& lowered, const List<Lifetime>& lives, std::size_t first,
         std::int64_t rows, std::size_t most)
      : lowered_(lowered), lives_(lives), rows_(rows), of_members_(lowered), of_later_(lowered) {
    List<std::pair<List<Step>*, const Step*>> passed;
    for (const Step& step : std::span(lowered.steps).subspan(first)) {
      if (members.size() == most || (is_wide_ && members.size() == 2)) break;
      if (join(step)) {
        for (const auto& [group, other] : passed) group->push_back(*other);
        passed.clear();
        continue;
      }
      const bool waits = of_members_.precede(step) || of_later_.precede(step);
      if (rows == 0 || members.empty() || passed.size() == widest_gap || !may_move(step, waits))
        break;
      if (waits) of_later_.add(step);
      passed.emplace_back(waits ? &later : &earlier, &step);
    }
  }

  List<Step> earlier, members, later;

 private:
  /// A large step that waited for the chain would keep much memory in use.
  bool may_move(const Step& step, bool waits) const {
    const auto is_large = [](const StepOperand& operand) {
      return distinct_bytes(operand.view) > Chain::narrow * Chain::narrow * sizeof(float);
    };
    const auto is_shared = [&](const StepOperand& output) {
      return lowered_.buffers[output.view.buffer].host != View::no_buffer;
    };
    return step.loop == 0 && (step.kind == Step::Kind::program || step.kind == Step::Kind::call) &&
           std::ranges::none_of(lowered_.outputs(step), is_shared) &&
           !(waits && std::ranges::any_of(lowered_.operands_of(step), is_large));
  }

  bool join(const Step& step) {
    if ((!members.empty() && step.device != members[0].device) || of_later_.precede(step))
      return false;
    const std::optional<ChainMember> member = to_member(lowered_, step, rows_);
    if (!member || !suits(step, *member) || !can_follow(step, *member)) return false;
    if (members.empty()) is_wide_ = member->width > Chain::narrow;
    members.push_back(step);
    of_members_.add(step);
    for (std::size_t i = step.inputs; i < member->roles.size(); ++i) {
      of_members_[lowered_.operands_of(step)[i].view.buffer].is_late =
          member->roles[i] == ChainMember::Role::late;
    }
    return true;
  }

  /// Whether it gains from being in this chain.
  bool suits(const Step& step, const ChainMember& member) {
    if (members.empty()) return true;
    const auto is_known = [&](const StepOperand& input) {
      return of_members_[input.view.buffer].reads > 0;
    };
    const bool follows = of_members_.precede(step);
    if (rows_ == 0) return follows || std::ranges::any_of(lowered_.inputs(step), is_known);
    if (is_wide_) return follows && step.kind == Step::Kind::program;
    // A matrix of weights may have just as many elements as the chain has rows.
    return member.width <= Chain::narrow && (follows || member.width > 1);
  }

  bool can_follow(const Step& step, const ChainMember& member) {
    const std::span<const StepOperand> operands = lowered_.operands_of(step);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const BufferId buffer = operands[i].view.buffer;
      const Footprints::Marks marks = of_members_[buffer];
      const auto is_same = [&](const StepOperand& input) { return input.view.buffer == buffer; };
      if (i >= step.inputs &&
          (marks.reads > 0 || std::ranges::any_of(lowered_.inputs(step), is_same)))
        return false;
      if (marks.writes == 0) continue;
      if (marks.is_late || member.roles[i] != ChainMember::Role::local ||
          (i < step.inputs && marks.writes != lives_[buffer].writes))
        return false;
    }
    return true;
  }

  const LoweredGraph& lowered_;
  const List<Lifetime>& lives_;
  std::int64_t rows_;
  bool is_wide_ = false;
  Footprints of_members_, of_later_;
};

template <class What>
const What* call_of(const LoweredGraph& lowered, const Step& step) {
  return step.kind == Step::Kind::call ? std::get_if<What>(&lowered.primitives[step.primitive])
                                       : nullptr;
}

/// Chain::rows for a chain that starts at that step, if one may.
std::optional<std::int64_t> rows_from(const LoweredGraph& lowered, std::size_t first) {
  if (const auto* product = call_of<Product>(lowered, lowered.steps[first])) {
    const std::int64_t rows = sums_rows(*product) ? product->k : product->m;
    if (rows >= least_chained_rows) return rows;
  }
  for (std::size_t i = first; i < std::min(first + 3, lowered.steps.size()); ++i) {
    const Step& step = lowered.steps[i];
    if (call_of<CodedProduct>(lowered, step) || call_of<Append>(lowered, step)) return 0;
  }
  return {};
}

}  // namespace

void form_chains(LoweredGraph& lowered, std::span<const Device> devices) {
  List<Lifetime> lives;
  for (std::size_t first = 0; first < lowered.steps.size(); ++first) {
    const std::optional<std::int64_t> rows = rows_from(lowered, first);
    if (!rows) continue;
    if (lives.empty()) lives = lowered.find_lifetimes();
    const List<Step> most = Growth(lowered, lives, first, *rows, most_members).members;
    if (most.size() < 2) continue;
    Backend& backend = state_of(devices[most[0].device]).backend();
    const std::size_t length =
        backend.chain_length(to_chain(lowered, most, *rows, [](BufferId) { return true; }));
    if (length < 2) continue;

    Growth growth(lowered, lives, first, *rows, length);
    lowered.chain_rows.push_back(*rows);
    for (Step& step : growth.members)
      step.chain = static_cast<std::uint32_t>(lowered.chain_rows.size());
    Step* place = &lowered.steps[first];
    for (const List<Step>* group : {&growth.earlier, &growth.members, &growth.later})
      place = std::ranges::copy(*group, place).out;
    first += growth.earlier.size() + length - 1;
  }
}

}  // namespace ebb::detail
