// Brings together the steps that a device can run as one chain (devices/primitives/chain.h).
#include "devices/memory/device_state.h"
#include "framework/passes/chain_members.h"
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// With fewer rows and fewer results, a product's values stay in a cache anyway.
constexpr std::int64_t least_chained_rows = 4096, least_chained_results = 1 << 17;
constexpr std::size_t most_members = 64;
/// Every block of a token's kernel runs the chain's programs, so they must be small.
constexpr std::int64_t most_token_points = 1 << 14;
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
  /// A pair is a product and the program that reads it. Whatever starts wide is one.
  Growth(const LoweredGraph& lowered, const List<Lifetime>& lives, std::size_t first,
         std::int64_t rows, std::size_t most, bool is_pair)
      : lowered_(lowered),
        lives_(lives),
        rows_(rows),
        is_pair_(is_pair),
        of_members_(lowered),
        of_later_(lowered) {
    List<std::pair<List<Step>*, const Step*>> passed;
    for (const Step& step : std::span(lowered.steps).subspan(first)) {
      if (members.size() == most || (is_pair_ && members.size() == 2)) break;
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
    if (members.empty()) is_pair_ |= rows_ > 0 && member->width > Chain::narrow;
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
    if (rows_ == 0 && member.width > most_token_points) return false;
    if (members.empty()) return true;
    const auto is_known = [&](const StepOperand& input) {
      return of_members_[input.view.buffer].reads > 0;
    };
    const bool follows = of_members_.precede(step);
    if (rows_ == 0) return follows || std::ranges::any_of(lowered_.inputs(step), is_known);
    if (is_pair_) return follows && step.kind == Step::Kind::program;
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
  bool is_pair_;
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
    if (rows >= least_chained_rows || rows * product->n >= least_chained_results) return rows;
  }
  for (std::size_t i = first; i < std::min(first + 3, lowered.steps.size()); ++i) {
    const Step& step = lowered.steps[i];
    if (call_of<CodedProduct>(lowered, step) || call_of<Append>(lowered, step)) return 0;
  }
  return {};
}

/// How many of the steps their device runs as one kernel.
std::size_t length_of(const LoweredGraph& lowered, std::span<const Step> steps, std::int64_t rows,
                      std::span<const Device> devices) {
  if (steps.size() < 2) return 0;
  Backend& backend = state_of(devices[steps[0].device]).backend();
  return backend.chain_length(to_chain(lowered, steps, rows, [](BufferId) { return true; }));
}

void mark_chain(LoweredGraph& lowered, std::span<Step> steps, std::int64_t rows) {
  lowered.chain_rows.push_back(rows);
  for (Step& step : steps) step.chain = static_cast<std::uint32_t>(lowered.chain_rows.size());
}

/// Puts the casts of parameters first, where a few kernels do them all, and gives their count. The
/// gradient needs them, so they would stay in memory anyway. A large one is worth a kernel of its
/// own.
std::size_t chain_casts(LoweredGraph& lowered, std::span<const Device> devices) {
  constexpr std::size_t most_bytes = 16 << 20;
  Set<BufferId> parameters;
  List<Step> casts, others;
  for (const Step& step : lowered.steps) {
    const BufferId from = lowered.operands_of(step)[0].view.buffer;
    const bool is_cast =
        step.kind == Step::Kind::program && step.device == 0 &&
        lowered.buffers[from].is_parameter && lowered.buffers[from].bytes <= most_bytes &&
        is_low_precision(lowered.outputs(step)[0].view.dtype) && to_member(lowered, step, 0) &&
        is_plain_cast(
            to_chain(lowered, {&step, 1}, 0, [](BufferId) { return true; }).statements[0]);
    (is_cast && parameters.insert(from).second ? casts : others).push_back(step);
  }
  std::span<Step> rest = casts;
  for (std::size_t length = 0; (length = length_of(lowered, rest, 0, devices)) > 1;) {
    mark_chain(lowered, rest.first(length), 0);
    rest = rest.subspan(length);
  }
  if (rest.size() == casts.size()) return 0;
  std::ranges::copy(others, std::ranges::copy(casts, lowered.steps.begin()).out);
  return casts.size();
}

}  // namespace

void form_chains(LoweredGraph& lowered, std::span<const Device> devices, bool is_backward) {
  List<Lifetime> lives;
  std::size_t first = is_backward && devices[0].is_gpu() ? chain_casts(lowered, devices) : 0;
  for (; first < lowered.steps.size(); ++first) {
    const std::optional<std::int64_t> rows = rows_from(lowered, first);
    if (!rows) continue;
    if (lives.empty()) lives = lowered.find_lifetimes();
    const auto grow = [&](std::size_t most, bool is_pair) {
      return Growth(lowered, lives, first, *rows, most, is_pair);
    };
    std::size_t length = length_of(lowered, grow(most_members, false).members, *rows, devices);
    const bool is_pair = length < 2 && *rows > 0;
    if (is_pair) length = length_of(lowered, grow(2, true).members, *rows, devices);
    if (length < 2) continue;

    Growth growth = grow(length, is_pair);
    mark_chain(lowered, growth.members, *rows);
    Step* place = &lowered.steps[first];
    for (const List<Step>* group : {&growth.earlier, &growth.members, &growth.later})
      place = std::ranges::copy(*group, place).out;
    first += growth.earlier.size() + length - 1;
  }
}

}  // namespace ebb::detail
