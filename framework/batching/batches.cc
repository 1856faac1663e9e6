// Groups a request's ops into batches, and orders them.
//
// Classes that need each other form a cycle, which is a recurrence in the user's model. Cycles run
// one after another. So a class outside any cycle, such as an input projection or an output layer,
// is one batch for all time steps. Within a cycle, ops run as early as they can.
#include "framework/batching/batches.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "framework/batching/classes.h"
#include "framework/batching/components.h"

namespace ebb::detail {
namespace {

/// A recurrence reads through one index table for each use of a value within it.
constexpr std::uint32_t max_recurrent_uses = 16;
/// From this size, a light op gains less from a batch than gathering its operands would cost.
constexpr std::size_t large_bytes = 1 << 18;

/// When a group runs. Heavy ops count rounds and light ops count steps within one, so that samples
/// that differ in their light ops still meet at the next heavy one.
struct Time {
  std::uint32_t component = 0, round = 0, step = 0;
  auto order() const { return std::tuple(component, round, step); }
};

struct OpGroup {
  Time time;
  ClassId op_class = 0;
  std::uint32_t size = 0;
};

class Batcher {
 public:
  Batcher(const Catalog& catalog, Entries& entries)
      : catalog_(catalog),
        entries_(entries),
        classes_(classify(catalog, entries)),
        components_(find_components(classes_.needs)),
        group_of_(entries.size(), catalog.planning()),
        batches_(catalog.planning()) {}

  Batches run() {
    for (EntryId id = 0; id < entries_.size(); ++id) {
      if (is_member(id)) assign(id);
    }
    std::vector<std::uint32_t> order(groups_.size());
    std::iota(order.begin(), order.end(), 0);
    // With nothing to batch, the request's own order is valid, and keeps fewer values alive.
    if (std::ranges::any_of(groups_, [](const OpGroup& group) { return group.size > 1; })) {
      std::ranges::stable_sort(order, {},
                               [&](std::uint32_t id) { return groups_[id].time.order(); });
    }
    list_members(order);
    add_notes();
    join_recurrences();
    batches_.original = std::move(classes_.original);
    return std::move(batches_);
  }

 private:
  static constexpr EntryId no_entry = ~EntryId{0};

  bool is_member(EntryId id) const { return entries_.is_op(id) && classes_.original[id] == id; }
  const Time& time_of(EntryId id) const { return groups_[group_of_[entries_[id].head]].time; }

  /// The computed operand that is ready last.
  EntryId latest_operand(EntryId id, bool invariant) const {
    EntryId latest = no_entry;
    for (const EntryId operand : entries_.operands(id)) {
      const ClassId source = classes_.of[operand];
      if (source == Classes::none || classes_.all[source].invariant != invariant) continue;
      if (latest == no_entry || time_of(operand).order() > time_of(latest).order())
        latest = operand;
    }
    return latest;
  }

  void assign(EntryId id) {
    const ClassId own = classes_.of[id];
    const OpClass& op_class = classes_.all[own];
    const EntryId latest = latest_operand(id, op_class.invariant);
    const bool in_cycle = latest != no_entry && time_of(latest).component == components_[own];
    Time time = in_cycle ? time_of(latest) : Time{components_[own]};
    time.round += op_class.heavy ? 1 : 0;
    time.step = op_class.heavy ? 0 : time.step + 1;

    // Light ops follow their source's batch, rather than merge with look-alikes such as the other
    // gates of an LSTM. Then they need no gathering, and fuse.
    const bool large = !op_class.heavy && catalog_.bytes(entries_[id].type) >= large_bytes;
    std::int64_t source = -1;
    if (op_class.obstacle || (large && latest == no_entry)) {
      source = -2 - std::int64_t{id};
    } else if (!op_class.heavy && latest != no_entry) {
      const EntryId head = entries_[latest].head;
      const std::int64_t which = in_cycle || large ? group_of_[head] : classes_.of[head];
      source = (which << 32) + 2 * std::int64_t{latest - head} + (in_cycle ? 1 : 0);
    }
    const std::array<std::int64_t, 3> key{own, (std::int64_t{time.round} << 32) + time.step,
                                          source};
    group_of_[id] = group_ids_.intern(key.size(), [&](std::size_t i) { return key[i]; });
    if (group_of_[id] == groups_.size()) groups_.push_back({time, own});
    ++groups_[group_of_[id]].size;
  }

  void list_members(std::span<const std::uint32_t> order) {
    std::vector<std::uint32_t> next(groups_.size());
    std::uint32_t total = 0;
    batches_.all.reserve(order.size());
    for (const std::uint32_t group : order) {
      batches_.all.push_back({next[group] = total, groups_[group].size, {}});
      total += groups_[group].size;
    }
    batches_.members.resize(total);
    for (EntryId id = 0; id < entries_.size(); ++id) {
      if (is_member(id)) batches_.members[next[group_of_[id]]++] = id;
    }
  }

  ClassId class_of(const Batch& batch) const { return classes_.of[batches_.members[batch.first]]; }

  void add_notes() {
    std::vector<BatchNote>& notes = batches_.notes;
    notes.resize(classes_.all.size());
    std::vector<Time> first_time(notes.size());
    for (const Batch& batch : batches_.all) {
      const EntryId member = batches_.members[batch.first];
      const ClassId id = classes_.of[member];
      BatchNote& note = notes[id];
      if (note.batches++ == 0) {
        note.example = member;
        first_time[id] = time_of(member);
        note.reason = "no other node has the same op, shapes and weights";
      } else if (time_of(member).order() != first_time[id].order()) {
        note.reason = "they depend on each other";
      } else if (note.batches == 2) {
        note.reason = "their operands come from different batches";
      }
      if (classes_.all[id].obstacle) note.reason = classes_.all[id].obstacle;
      note.ops += batch.count;
    }
    std::erase_if(notes, [](const BatchNote& note) { return note.batches == 1 && note.ops > 1; });
  }

  /// Makes one batch of each run of batches of one cell.
  void join_recurrences() {
    std::vector<Batch> joined;
    joined.reserve(batches_.all.size());
    for (std::span<const Batch> rest = batches_.all; !rest.empty();) {
      std::size_t length = 1;
      while (length < rest.size() && class_of(rest[length]) == class_of(rest[0])) ++length;
      const std::span<const Batch> run = rest.first(length);
      rest = rest.subspan(length);
      Batch whole{run[0].first, run.back().first + run.back().count - run[0].first, {}};
      if (length == 1 || !can_loop(whole)) {
        joined.insert(joined.end(), run.begin(), run.end());
        continue;
      }
      for (const Batch& level : run)
        whole.levels.push_back({level.first - whole.first, level.count});
      joined.push_back(std::move(whole));
    }
    batches_.all = std::move(joined);
  }

  bool can_loop(const Batch& whole) {
    const ClassId own = class_of(whole);
    const Op& op = *catalog_.signature(classes_.all[own].signature).op;
    if (!op.has(Op::is_cell) || op.has(Op::cannot_loop) || classes_.all[own].obstacle) return false;
    uses_.resize(entries_.size());
    for (const EntryId id : std::span(batches_.members).subspan(whole.first, whole.count)) {
      for (const EntryId operand : entries_.operands(id)) {
        if (classes_.of[operand] == own && ++uses_[operand] > max_recurrent_uses) return false;
      }
    }
    return true;
  }

  const Catalog& catalog_;
  const Entries& entries_;
  Classes classes_;
  std::vector<std::uint32_t> components_;     ///< by class
  std::pmr::vector<std::uint32_t> group_of_;  ///< by head
  std::vector<std::uint32_t> uses_;           ///< by entry
  Interner group_ids_;
  std::vector<OpGroup> groups_;
  Batches batches_;
};

}  // namespace

Batches find_batches(const Catalog& catalog, Entries& entries) {
  return Batcher(catalog, entries).run();
}

Batches no_batches(const Entries& entries) {
  Batches batches(entries.all.get_allocator().resource());
  batches.original.resize(entries.size());
  std::iota(batches.original.begin(), batches.original.end(), 0);
  for (EntryId id = 0; id < entries.size(); ++id) {
    if (!entries.is_op(id)) continue;
    batches.all.push_back({static_cast<std::uint32_t>(batches.members.size()), 1, {}});
    batches.members.push_back(id);
  }
  return batches;
}

}  // namespace ebb::detail
