// Fusion of programs and reductions.
//
// A program is not emitted at once but held in an open group, which later programs may join. A
// group is closed, and becomes one step, when something that cannot join needs its results. So open
// groups depend only on emitted steps, never on each other, and any of them can be merged. Small
// ones are, even if they are unrelated, since their cost is that of a launch. So are reductions of
// the same value, which then read it once.
#include <algorithm>

#include "devices/memory/device_state.h"
#include "framework/passes/passes.h"
#include "framework/passes/program_group.h"

namespace ebb::detail {
namespace {

struct OpenGroup : Group {
  const Step* call = nullptr;  ///< the Reduction that it is, while nothing has joined that

  bool is_small() const { return loop == 0 && !reduces() && shape.size() <= 1 << 15; }
};

template <class Move>
void move_views(Group& group, const Move& move) {
  for (List<StepOperand>* operands : {&group.loads, &group.stores}) {
    for (StepOperand& operand : *operands) operand.view = move(operand.view);
  }
  group.shape = group.stores[0].view.shape;
}

/// False, with the group as it was, if its views cannot all have that shape.
bool reshape_group(Group& group, const Shape& shape) {
  if (group.shape == shape) return true;
  const auto can_reshape = [&](const StepOperand& operand) {
    return operand.view.access == Access::direct && try_reshape(operand.view, shape);
  };
  if (group.shape.size() != shape.size() || !std::ranges::all_of(group.loads, can_reshape) ||
      !std::ranges::all_of(group.stores, can_reshape)) {
    return false;
  }
  move_views(group, [&](const View& view) { return *try_reshape(view, shape); });
  return true;
}

bool has_input(const Group& group, bool (*is_of_kind)(Access)) {
  return std::ranges::any_of(group.loads,
                             [&](const StepOperand& load) { return is_of_kind(load.view.access); });
}

class Fuser {
 public:
  Fuser(LoweredGraph& lowered, std::span<const Device> devices)
      : lowered_(lowered),
        devices_(devices),
        reads_(lowered.count_reads()),
        writer_(lowered.buffers.size()) {}

  void run() {
    fused_.operands.reserve(lowered_.operands.size());
    for (const Step& step : lowered_.steps) {
      if (step.loop != loop_) close_all();
      loop_ = step.loop;
      can_be_program(lowered_, step, devices_) ? add_program(step) : add_other(step);
    }
    close_all();
    lowered_.steps = std::move(fused_.steps);
    lowered_.operands = std::move(fused_.operands);
    lowered_.code = std::move(fused_.code);
  }

 private:
  void add_other(const Step& step) {
    lowered_.for_each_read(step, [&](BufferId buffer) { close(writer_[buffer]); });
    for (const StepOperand& output : lowered_.outputs(step)) close(writer_[output.view.buffer]);
    const auto close_unread = [&](OpenGroup* const& group) {
      if (group && !is_awaited(*group)) close(group);
    };
    std::ranges::for_each(reducing_, close_unread);
    std::ranges::for_each(small_, close_unread);
    emit_call(step);
  }

  void emit_call(Step step) {
    const std::span<const StepOperand> operands = lowered_.operands_of(step);
    step.first_operand = static_cast<std::uint32_t>(fused_.operands.size());
    fused_.operands.insert(fused_.operands.end(), operands.begin(), operands.end());
    fused_.steps.push_back(step);
  }

  void add_program(const Step& step) {
    for (const StepOperand& input : lowered_.inputs(step)) {
      for (const BufferId target : lowered_.targets_of(input.view.buffer)) close(writer_[target]);
    }
    if (spare_.empty()) spare_.push_back(&groups_.emplace_back());
    OpenGroup* const fresh = current_ = spare_.back();
    spare_.pop_back();
    fresh->assign(lowered_, step);
    fresh->call = step.kind == Step::Kind::call ? &step : nullptr;
    while (OpenGroup* partner = next_partner(step)) {
      if (!join(*partner)) close(partner);
    }
    if (step.kind == Step::Kind::call) join_reduction_of_same_value();

    OpenGroup& group = *std::exchange(current_, nullptr);
    group.node = step.node;
    writer_[lowered_.outputs(step)[0].view.buffer] = &group;
    const auto place = std::ranges::find(small_, nullptr);
    if (&group == fresh && group.is_small() && place != small_.end()) *place = &group;
    if (!group.is_small()) std::ranges::replace(small_, &group, nullptr);
    if (step.kind == Step::Kind::call && std::ranges::count(reducing_, &group) == 0) {
      if (reducing_[0] && !is_awaited(*reducing_[0])) close(reducing_[0]);
      std::shift_left(reducing_.begin(), reducing_.end(), 1);
      reducing_.back() = &group;
    }

    // This may have been the last reader of an earlier result, which then needs no store.
    for (const StepOperand& input : lowered_.inputs(step)) --reads_[input.view.buffer];
    std::erase_if(group.stores, [&](const StepOperand& store) {
      const BufferId buffer = store.view.buffer;
      if (reads_[buffer] > 0 || lowered_.buffers[buffer].kind != Storage::Kind::temporary) {
        return false;
      }
      writer_[buffer] = nullptr;
      return true;
    });
    // If nothing will read the group's results, leaving it open would only keep its inputs alive.
    // One that others may merge with stays open until the next call all the same.
    // The same goes for a large gradient that more terms are added to.
    const BufferId result = lowered_.outputs(step)[0].view.buffer;
    const bool is_gradient = lowered_.buffers[result].kind == Storage::Kind::external &&
                             lowered_.buffers[result].bytes >= 1 << 20 && step.inputs > 0 &&
                             lowered_.inputs(step)[0].view.buffer == result;
    if ((is_gradient || !is_awaited(group)) &&
        std::ranges::count(small_, &group) + std::ranges::count(reducing_, &group) == 0)
      close(&group);
  }

  /// An open group that must run before the step. Those that reduce come first, since they fix
  /// which axes are rows. Of the rest, the largest comes last, so that its code is not copied.
  OpenGroup* next_partner(const Step& step) const {
    const auto rank = [](const Group* group) {
      return std::pair(!group->reduces(), group->code.size());
    };
    OpenGroup* best = nullptr;
    for (const StepOperand& operand : lowered_.operands_of(step)) {
      OpenGroup* group = writer_[operand.view.buffer];
      if (group && group != current_ && (!best || rank(group) < rank(best))) best = group;
    }
    return best;
  }

  void join_reduction_of_same_value() {
    for (OpenGroup* other : std::array(reducing_)) {
      if (other && other != current_ && !other->stores.empty() &&
          find_link(*other, *current_).first)
        join(*other);
    }
  }

  /// Appends the current group to another, which becomes the current one. False if it cannot.
  bool join(OpenGroup& earlier) {
    OpenGroup& later = *current_;
    if (earlier.device != later.device || earlier.compute != later.compute ||
        !earlier.has_room_for(later)) {
      return false;
    }
    if (!matches(earlier, later) && !align(earlier, later)) return false;
    absorb(earlier, later);
    current_ = &earlier;
    return true;
  }

  /// Whether two plain groups can be one in the earlier one's shape, which the later then takes.
  bool matches(const Group& earlier, Group& later) const {
    if (earlier.reduces() || later.reduces()) return false;
    const auto same = [](const View& view) -> const View& { return view; };
    if (earlier.shape == later.shape) return passes_on(earlier, same, later, same);
    const auto reshaped = [&](const View& view) { return try_reshape(view, earlier.shape); };
    return earlier.shape.size() == later.shape.size() && find_link(earlier, later).first &&
           passes_on(earlier, same, later, reshaped) && reshape_group(later, earlier.shape);
  }

  void absorb(OpenGroup& group, OpenGroup& other) {
    group.splice(other);
    group.call = nullptr;
    for (const StepOperand& store : other.stores) {
      if (writer_[store.view.buffer] == &other) writer_[store.view.buffer] = &group;
    }
    if (std::ranges::count(reducing_, &group) == 0) std::ranges::replace(reducing_, &other, &group);
    recycle(other);
  }

  /// Whether all that `later` reads from `earlier` is the value for the very same point, once the
  /// views of each have been moved.
  bool passes_on(const Group& earlier, const auto& move_earlier, const Group& later,
                 const auto& move_later) const {
    return std::ranges::all_of(later.loads, [&](const StepOperand& load) {
      if (writer_[load.view.buffer] != &earlier) return true;
      return std::ranges::any_of(earlier.stores, [&](const StepOperand& store) {
        return store.view.buffer == load.view.buffer && earlier.can_pass_on(store) &&
               move_earlier(store.view) == move_later(load.view);
      });
    });
  }

  /// A view of each group on one buffer, to align them by; or nulls. Best is one with an element
  /// for each point, since it leaves no doubt which axes belong together.
  static std::pair<const View*, const View*> find_link(const Group& earlier, const Group& later) {
    std::pair<const View*, const View*> best;
    int best_rank = 0;
    for (const List<StepOperand>* operands : {&earlier.stores, &earlier.loads}) {
      const bool is_store = operands == &earlier.stores;
      for (const StepOperand& own : *operands) {
        for (const StepOperand& load : later.loads) {
          if (own.view.buffer != load.view.buffer) continue;
          const bool is_full = has_each_point(own.view) && has_each_point(load.view) &&
                               earlier.shape.size() == later.shape.size();
          const int rank = (is_full ? 2 : 0) + (is_store ? 1 : 0);
          if (rank > best_rank) best = {&own.view, &load.view};
          best_rank = std::max(best_rank, rank);
        }
      }
    }
    return best;
  }

  /// Moves two groups to common coordinates in which they can be one. False, with both as they
  /// were, if there are none, or their device would not run the whole.
  bool align(Group& earlier, Group& later) const {
    const auto [of_earlier, of_later] = find_link(earlier, later);
    if (!of_earlier || loop_ != 0 || has_input(earlier, has_own_rows) ||
        has_input(later, has_own_rows))
      return false;
    const auto rank = [](const Group& group) {
      return std::pair(group.summed_axes > 0, group.reduces());
    };
    const bool earlier_leads = rank(earlier) > rank(later);
    Group &leader = earlier_leads ? earlier : later, &follower = earlier_leads ? later : earlier;
    const auto alignment = earlier_leads ? Alignment::find(*of_earlier, *of_later)
                                         : Alignment::find(*of_later, *of_earlier);
    const auto axes = alignment ? alignment->divide(leader, follower) : std::nullopt;
    if (!axes) return false;
    const auto mover = [&](const Group& group) {
      return [&, leads = &group == &leader](const View& view) {
        return leads ? alignment->of_leader(view) : alignment->of_follower(view);
      };
    };
    if (!passes_on(earlier, mover(earlier), later, mover(later))) return false;

    RowShape shape(leader.compute, alignment->shape(), axes->first, axes->second);
    for (const Group* group : {&leader, &follower})
      count_work(*group, mover(*group), axes->first, shape);
    // A plain program on one value for each row can only go with reductions along the rows.
    const auto is_computed = [](Access access) { return !is_stored(access); };
    if (alignment->broadcasts() &&
        (follower.reduces() || shape.row_reductions == 0 || has_input(follower, is_computed))) {
      return false;
    }
    if (leader.reduces() && !state_of(devices_[leader.device]).backend().fuses(shape)) return false;
    for (Group* group : {&leader, &follower}) {
      move_views(*group, mover(*group));
      group->row_axes = static_cast<std::uint8_t>(axes->first);
      group->summed_axes = static_cast<std::uint8_t>(axes->second);
    }
    return true;
  }

  static void count_work(const Group& group, const auto& move, int row_axes, RowShape& shape) {
    shape.row_reductions += static_cast<int>(
        std::ranges::count_if(group.code, [](const auto& one) { return reduces_row(one.opcode); }));
    for (const StepOperand& store : group.stores)
      shape.column_sums += group.is_column_sum(store) ? 1 : 0;
    for (const StepOperand& load : group.loads) {
      if (is_stored(load.view.access)) continue;
      const View view = move(load.view);
      for (int axis = 0; axis < view.shape.rank() - row_axes; ++axis)
        shape.numbers_rows |= view.stride(axis) != 0;
    }
  }

  /// Whether a step that is yet to come reads one of the group's results.
  bool is_awaited(const Group& group) const {
    return std::ranges::any_of(
        group.stores, [&](const StepOperand& store) { return reads_[store.view.buffer] > 0; });
  }

  void take_in_small_groups(OpenGroup& group) {
    for (OpenGroup* other : small_) {
      if (other && other != &group && other != current_ && !other->stores.empty() &&
          other->device == group.device && other->compute == group.compute &&
          group.has_room_for(*other) && reshape_group(*other, group.shape)) {
        absorb(group, *other);
      }
    }
  }

  void close(OpenGroup* group) {
    if (!group) return;
    if (!group->stores.empty() && group->call) {
      emit_call(*group->call);
    } else if (!group->stores.empty()) {
      if (!group->reduces()) take_in_small_groups(*group);
      fused_.steps.push_back(group->write(fused_));
    }
    for (const StepOperand& store : group->stores) writer_[store.view.buffer] = nullptr;
    recycle(*group);
  }

  void close_all() {
    for (OpenGroup& group : groups_) {
      if (!group.code.empty()) close(&group);
    }
  }

  void recycle(OpenGroup& group) {
    group.clear();
    std::ranges::replace(small_, &group, nullptr);
    std::ranges::replace(reducing_, &group, nullptr);
    spare_.push_back(&group);
  }

  LoweredGraph& lowered_;
  std::span<const Device> devices_;
  LoweredGraph fused_;
  std::uint32_t loop_ = 0;
  List<std::uint32_t> reads_;  ///< by buffer: the reads that may yet need it in memory
  List<OpenGroup*> writer_;    ///< by buffer: the open group that stores to it
  Deque<OpenGroup> groups_;
  List<OpenGroup*> spare_;
  OpenGroup* current_ = nullptr;  ///< has the step that is being added
  // Open groups outside loops, with null in free places.
  std::array<OpenGroup*, 8> small_{};
  std::array<OpenGroup*, 4> reducing_{};  ///< the latest
};

}  // namespace

void fuse_programs(LoweredGraph& lowered, std::span<const Device> devices) {
  Fuser(lowered, devices).run();
}

}  // namespace ebb::detail
