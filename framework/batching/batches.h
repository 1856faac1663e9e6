// Groups a request's ops into batches, and orders them.
#pragma once

#include "devices/primitives/loop.h"
#include "framework/batching/classes.h"

namespace ebb::detail {

/// With fewer different sizes than this, a batch for each costs no more than packing them.
inline constexpr std::size_t least_packed_sizes = 3;

struct Batch {
  std::uint32_t first = 0, count = 0;  ///< among the members
  ClassId op_class = Classes::none;
  std::uint64_t weights = 0;  ///< of the first 64 operands, those known to be common to all
  bool mixed = false;         ///< its ops may differ in their signatures
};

/// Batches that run as one loop. Each is a statement, and holds that op for all levels: a row of
/// the loop is one op of each statement. The statements' outputs, in order, are the loop's values.
struct Recurrence {
  static constexpr std::uint32_t from_outside = ~std::uint32_t{0};

  std::uint32_t first_batch = 0, statements = 0;
  List<Loop::Level> levels;  ///< a level needs only earlier levels
  /// For each operand of each statement: the value in the same row, or `from_outside` of the level.
  List<std::uint32_t> operands;
  List<bool> exported;  ///< by value: whether anything but its own row uses it
};

/// How the ops of a class ran.
struct BatchNote {
  EntryId example = 0;
  std::uint32_t ops = 0, batches = 0;
  const char* reason = nullptr;  ///< why not as one batch or loop
};

struct Batches {
  std::span<EntryId> members_of(const Batch& batch) {
    return std::span(members).subspan(batch.first, batch.count);
  }

  List<Batch> all;        ///< each after those that it needs, recurrences aside
  List<EntryId> members;  ///< heads, but for repeats
  List<Recurrence> recurrences;
  List<Repeat> repeats;
  List<BatchNote> notes;
  List<std::uint32_t> uses;  ///< by entry; empty without batching
  /// Samples differ in their sizes or steps, so the next request is likely to differ from this one.
  bool is_irregular = false;
};

/// Also points the entries' operands at the originals.
Batches find_batches(const Catalog& catalog, Entries& entries, bool with_loops,
                     std::uint32_t shifts);
/// Each op alone, in the request's order.
Batches no_batches(const Entries& entries);

inline constexpr std::uint32_t no_group = ~std::uint32_t{0};

/// What find_batches() knows when it looks for recurrences.
struct GroupedOps {
  const Catalog& catalog;
  const Entries& entries;
  const Classes& classes;
  std::span<const std::uint32_t> group_of;   ///< by entry; no_group for leaves and repeats
  std::span<const std::uint32_t> positions;  ///< by group: its place among the batches
};

/// Replaces the batches of each recurrence by its statements.
void join_recurrences(const GroupedOps& ops, Batches& batches);

}  // namespace ebb::detail
