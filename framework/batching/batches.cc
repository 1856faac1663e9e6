// Groups a request's ops into batches, and orders them.
//
// Classes that need each other form a cycle, which is a recurrence in the user's model. Cycles run
// one after another. So a class outside any cycle, such as an input projection or an output layer,
// is one batch for all time steps. Within a cycle, ops run as early as they can.
#include "framework/batching/batches.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "framework/batching/components.h"
#include "framework/batching/shifts.h"

namespace ebb::detail {
namespace {

/// When a group runs. Heavy ops count rounds and light ops count steps within one, so that samples
/// that differ in their light ops still meet at the next heavy one.
struct Time {
  std::uint32_t component = 0;
  std::uint64_t tick = 0;  ///< the round in the upper half, and the step in the lower

  bool operator<(const Time& other) const {
    return component != other.component ? component < other.component : tick < other.tick;
  }
};

struct OpGroup {
  Time time;
  std::int64_t source = 0;
  ClassId op_class = 0;
  std::uint32_t number = 0;  ///< among those of its class
  std::uint32_t size = 0;
  /// What the op after its latest one was like, and that op's group.
  struct Follower {
    std::uint32_t pattern = no_group, source = 0, output = 0, group = 0;
  } next = {};
};

class Batcher {
 public:
  Batcher(const Catalog& catalog, Entries& entries)
      : catalog_(catalog),
        entries_(entries),
        classes_(classify(catalog, entries)),
        components_(find_components(classes_.needs)),
        group_of_(entries.size(), no_group) {}

  Batches run(bool with_loops, std::uint32_t shifts) {
    find_cycles();
    const Classes::Member* member = classes_.members.data();
    for (const std::size_t end : find_shift_ends(catalog_, entries_, classes_, shifts)) {
      if (member != classes_.members.data()) begin_shift();
      for (; member != classes_.members.data() + end; ++member)
        assign(member->head, member->pattern);
    }
    List<std::uint32_t> order(groups_.size());
    std::iota(order.begin(), order.end(), 0);
    // With nothing to batch and no weight used twice, the request's own order is as good, and
    // keeps fewer values alive.
    if (std::ranges::any_of(groups_, [&](const OpGroup& group) {
          return group.size > 1 ||
                 (group.time.tick >> 32 > 1 && classes_.all[group.op_class].worth_a_loop);
        })) {
      std::ranges::sort(order, std::less(), [&](std::uint32_t id) {
        return std::tuple(groups_[id].time.component, groups_[id].time.tick, id);
      });
    }
    const List<std::uint32_t> positions = list_members(order);
    add_notes(order);
    if (with_loops)
      join_recurrences({catalog_, entries_, classes_, group_of_, positions}, batches_);
    batches_.is_irregular = is_irregular();
    batches_.repeats = std::move(classes_.repeats);
    batches_.uses = std::move(classes_.uses);
    return std::move(batches_);
  }

 private:
  bool is_irregular() {
    const auto is_uneven = [](const Recurrence& loop) {
      return loop.levels[0].count != loop.levels.back().count;
    };
    const auto has_many_sizes = [&](const Batch& batch) {
      if (!batch.mixed || classes_.all[batch.op_class].invariant) return false;
      Set<std::uint64_t> sizes;
      for (const EntryId id : batches_.members_of(batch)) {
        sizes.insert(std::uint64_t{entries_[id].type} << 32 | entries_[id].arity);
        if (sizes.size() == least_packed_sizes) return true;
      }
      return false;
    };
    return std::ranges::any_of(batches_.recurrences, is_uneven) ||
           std::ranges::any_of(batches_.all, has_many_sizes);
  }

  void find_cycles() {
    last_groups_.assign(classes_.patterns.size(), no_group);
    for (ClassId id = 0; id < classes_.all.size(); ++id) {
      const OpClass& op_class = classes_.all[id];
      const bool is_on_cycle = std::ranges::any_of(
          classes_.needs[id], [&](ClassId need) { return components_[need] == components_[id]; });
      may_part_.push_back(is_on_cycle || op_class.obstacle || (op_class.large && !op_class.heavy));
    }
  }

  /// Its groups come after all that there are.
  void begin_shift() {
    for (std::uint32_t& component : components_) component += components_.size();
    std::ranges::fill(last_groups_, no_group);
    std::ranges::fill(group_counts_, 0);
    for (OpGroup& group : groups_) group.next = {};
  }

  void assign(EntryId id, std::uint32_t pattern) {
    const ClassId own = classes_.patterns[pattern].op_class;
    std::uint32_t& last = last_groups_[pattern];
    if (last == no_group || may_part_[own]) last = group_for(id, pattern);
    const std::uint32_t found = previous_ = last;
    ++groups_[found].size;
    for (std::uint32_t k = 0; k < classes_.all[own].outputs; ++k) group_of_[id + k] = found;
  }

  std::uint32_t group_for(EntryId id, std::uint32_t pattern) {
    // The operand that is ready last.
    std::uint32_t source = no_group;
    EntryId operand = 0;
    const EntryId* const operands = entries_.operands(id).data();
    for (const std::uint32_t position : classes_.patterns[pattern].awaited) {
      const std::uint32_t group = group_of_[operands[position]];
      if (source != no_group && !(groups_[source].time < groups_[group].time)) continue;
      source = group;
      operand = operands[position];
    }
    const ClassId own = classes_.patterns[pattern].op_class;
    const std::uint32_t output = operand - entries_[operand].head;
    if (source == no_group || classes_.all[own].obstacle)
      return find_group(id, own, source, output);
    // Each sample goes through the groups in much the same order.
    const OpGroup::Follower& known = groups_[previous_].next;
    if (known.pattern == pattern && known.source == source && known.output == output)
      return known.group;
    const std::uint32_t found = find_group(id, own, source, output);
    groups_[previous_].next = {pattern, source, output, found};
    return found;
  }

  [[gnu::noinline]] std::uint32_t find_group(EntryId id, ClassId own, std::uint32_t latest_group,
                                             std::int64_t output) {
    const OpClass& op_class = classes_.all[own];
    const OpGroup* latest = latest_group == no_group ? nullptr : &groups_[latest_group];
    const bool in_cycle = latest && latest->time.component == components_[own];
    const std::uint64_t after = in_cycle ? latest->time.tick : 0;
    const std::uint64_t tick = 1 + (op_class.heavy ? after | 0xFFFF'FFFF : after);

    // Light ops follow their source's batch, rather than merge with look-alikes such as the other
    // gates of an LSTM. Then they need no gathering, and fuse.
    std::int64_t source = -1;
    if (op_class.obstacle || (!op_class.heavy && op_class.large && !latest)) {
      source = -2 - std::int64_t{id};
    } else if (!op_class.heavy && latest) {
      // Many groups of one class are more likely samples than jobs, so those merge.
      const bool follows_group =
          in_cycle || op_class.large || (!may_part_[latest->op_class] && latest->number < 4);
      const std::int64_t which = follows_group ? latest_group : latest->op_class;
      source = (which << 32) + 2 * output + (follows_group ? 1 : 0);
    }

    const Hash hash(own, tick + (tick >> 16), source + (source >> 16));
    const std::uint32_t found = index_.find(hash, [&](std::uint32_t other) {
      const OpGroup& group = groups_[other];
      return group.op_class == own && group.time.tick == tick && group.source == source &&
             group.time.component == components_[own];
    });
    if (found != HashIndex::absent) return found;
    groups_.push_back({{components_[own], tick}, source, own, group_counts_[own]++});
    return index_.add(hash);
  }

  /// Gives each group's place among the batches.
  List<std::uint32_t> list_members(std::span<const std::uint32_t> order) {
    List<std::uint32_t> next(groups_.size()), positions(groups_.size());
    std::uint32_t total = 0;
    batches_.all.reserve(order.size());
    for (const std::uint32_t id : order) {
      const OpGroup& group = groups_[id];
      positions[id] = static_cast<std::uint32_t>(batches_.all.size());
      batches_.all.push_back(
          {next[id] = total, group.size, group.op_class, 0, classes_.all[group.op_class].mixed});
      for (const std::uint32_t position : classes_.all[group.op_class].weights) {
        if (position < 64) batches_.all.back().weights |= std::uint64_t{1} << position;
      }
      total += group.size;
    }
    batches_.members.resize(total);
    for (const Classes::Member member : classes_.members) {
      batches_.members[next[group_of_[member.head]]++] = member.head;
    }
    return positions;
  }

  void add_notes(std::span<const std::uint32_t> order) {
    List<BatchNote>& notes = batches_.notes;
    notes.resize(classes_.all.size());
    List<Time> first_times(notes.size());
    for (const std::uint32_t id : order) {
      const OpGroup& group = groups_[id];
      const OpClass& op_class = classes_.all[group.op_class];
      BatchNote& note = notes[group.op_class];
      if (note.batches++ == 0) {
        note.example = op_class.example;
        first_times[group.op_class] = group.time;
        if (group.size == 1)
          note.reason = "they differ in their options, weights or numbers of axes";
      } else if (group.time.component != first_times[group.op_class].component) {
        note.reason = "all at once would take too much memory";
      } else if (group.time.tick != first_times[group.op_class].tick) {
        note.reason = "they depend on each other";
      } else if (note.batches == 2) {
        note.reason = "their operands come from different batches";
      }
      if (op_class.obstacle) note.reason = op_class.obstacle;
      note.ops += group.size;
    }
  }

  const Catalog& catalog_;
  const Entries& entries_;
  Classes classes_;
  List<std::uint32_t> components_;  ///< by class
  List<std::uint32_t> group_of_;    ///< by entry
  /// By class: whether ops of one pattern may belong to different groups.
  List<std::uint32_t> may_part_;
  List<std::uint32_t> group_counts_ = List<std::uint32_t>(classes_.all.size());
  List<std::uint32_t> last_groups_;  ///< by pattern
  std::uint32_t previous_ = 0;       ///< the group of the last op
  HashIndex index_;
  List<OpGroup> groups_;
  Batches batches_;
};

}  // namespace

Batches find_batches(const Catalog& catalog, Entries& entries, bool with_loops,
                     std::uint32_t shifts) {
  return Batcher(catalog, entries).run(with_loops, shifts);
}

Batches no_batches(const Entries& entries) {
  Batches batches;
  batches.members.assign(entries.heads.begin(), entries.heads.end());
  batches.all.reserve(entries.heads.size());
  for (std::uint32_t i = 0; i < entries.heads.size(); ++i) batches.all.push_back({i, 1});
  return batches;
}

}  // namespace ebb::detail
