// Finds runs of batches that repeat the same steps, level after level, and makes each a loop.
//
// The batches of a recurrence repeat their classes with some period. A level is one period whose
// ops fall into rows: sets with one op of each batch that use each other, always in the same way,
// and nothing else of that level. So a row is what a call of a cell would have been.
#include <algorithm>

#include "framework/batching/batches.h"

namespace ebb::detail {
namespace {

constexpr std::uint32_t max_statements = 96;
/// A recurrence reads through one index table for each use of a value within it.
constexpr std::uint32_t max_recurrent_uses = 16;

class RecurrenceFinder {
 public:
  RecurrenceFinder(const GroupedOps& ops, Batches& batches)
      : ops_(ops), entries_(ops.entries), batches_(batches), all_(batches.all) {}

  void run() {
    for (std::uint32_t at = 0; at < all_.size();) {
      const std::uint32_t period = period_from(at);
      at = period == 0 ? at + 1 : join_repeats(at, period);
    }
    if (batches_.recurrences.empty()) return;
    joined_.insert(joined_.end(), all_.begin() + done_, all_.end());
    batches_.all = std::move(joined_);
  }

 private:
  const OpClass& class_of(std::uint32_t batch) const {
    return ops_.classes.all[all_[batch].op_class];
  }
  const Signature& signature_of(std::uint32_t batch) const {
    return ops_.catalog.signature(entries_[batches_.members[all_[batch].first]].signature);
  }

  /// How far the classes from `at` on repeat with that period, up to `limit` batches.
  std::uint32_t repeating_length(std::uint32_t at, std::uint32_t period, std::size_t limit) const {
    std::uint32_t end = at + period;
    while (end < all_.size() && end - at < limit &&
           all_[end].op_class == all_[end - period].op_class)
      ++end;
    return end - at;
  }

  /// The distance to one of the next batches of the same class, if that is worth a loop, or else 0.
  /// It need not be the nearest, since a step may use one weight several times.
  std::uint32_t period_from(std::uint32_t at) const {
    if (!class_of(at).worth_a_loop) return 0;
    std::uint32_t best = 0, longest = 0;
    for (std::uint32_t period = 1, tried = 0;
         period <= max_statements && at + period < all_.size() && tried < 4; ++period) {
      if (all_[at + period].op_class != all_[at].op_class) continue;
      ++tried;
      const std::uint32_t length = repeating_length(at, period, 3 * max_statements);
      if (best != 0 && (length < 3 * period || length <= longest)) continue;
      best = period;
      longest = length;
    }
    return best;
  }

  bool can_be_statements(std::uint32_t first, std::uint32_t count) const {
    const DeviceId device = ops_.catalog.type(signature_of(first).outputs[0]).device;
    for (std::uint32_t batch = first; batch < first + count; ++batch) {
      const Signature& signature = signature_of(batch);
      const Op& op = *signature.op;
      if (class_of(batch).obstacle || signature.obstacle || op.has(Op::cannot_loop) ||
          (count > 1 && class_of(batch).large) || (op.takes_list() && signature.arity > 8)) {
        return false;
      }
      for (const TypeId type : signature.outputs) {
        if (ops_.catalog.type(type).device != device) return false;
      }
    }
    return true;
  }

  /// Makes loops of the stretch of repeating classes around `at`. Gives where to look next.
  std::uint32_t join_repeats(std::uint32_t at, std::uint32_t period) {
    const auto repeats = [&](std::uint32_t i) {
      return all_[i].op_class == all_[i + period].op_class;
    };
    const std::uint32_t end = at + repeating_length(at, period, all_.size());
    std::uint32_t begin = at;
    while (begin > done_ && at - begin < period && repeats(begin - 1)) --begin;
    if (end - begin < 2 * period) return at + 1;
    if (!can_be_statements(at, period)) return end - period + 1;

    // Levels begin where the number of rows changes, or if it never does, with the heavy op.
    List<std::uint32_t> changes(period);
    for (std::uint32_t i = at + 1; i < end; ++i) {
      changes[(i - at) % period] += all_[i].count != all_[i - 1].count;
    }
    const auto phase =
        static_cast<std::uint32_t>(std::ranges::max_element(changes) - changes.begin());
    statements_ = period;
    for (std::uint32_t first = begin + (at + phase - begin) % period; first + period <= end;) {
      first += period * std::max(join_levels(first, (end - first) / period), 1U);
    }
    return std::max(done_, end - period + 1);
  }

  /// Makes a loop of as many of those levels as are like the first. Gives their number.
  std::uint32_t join_levels(std::uint32_t first, std::uint32_t most) {
    Recurrence loop{
        static_cast<std::uint32_t>(joined_.size()) + first - done_, statements_, {}, {}, {}};
    first_values_.assign(1, 0);
    for (std::uint32_t statement = 0; statement < statements_; ++statement) {
      first_values_.push_back(first_values_.back() + class_of(first + statement).outputs);
    }
    rows_.clear();
    std::uint32_t count = 0, rows = 0;
    for (; count < most && add_level(first + count * statements_, loop); ++count) {
      loop.levels.push_back({rows, all_[first + count * statements_].count});
      rows += all_[first + count * statements_].count;
    }
    // Two levels of plain ops are as quick without the tables of a loop.
    const bool is_cell = statements_ == 1 && signature_of(first).op->has(Op::is_cell);
    if (count < (is_cell ? 2 : 3) || !can_be_statements(first, statements_) ||
        !find_exports(first, rows, loop))
      return count;

    joined_.insert(joined_.end(), all_.begin() + done_, all_.begin() + first);
    done_ = first + count * statements_;
    for (std::uint32_t statement = 0; statement < statements_; ++statement) {
      Batch& batch = joined_.emplace_back(all_[first + statement]);
      batch.first = all_[first].first + statement * rows;
      batch.count = rows;
      for (std::uint32_t row = 0; row < rows; ++row) {
        batches_.members[batch.first + row] = rows_[std::size_t{row} * statements_ + statement];
      }
    }
    batches_.recurrences.push_back(std::move(loop));
    return count;
  }

  /// The statement of the level at `first` that makes the entry, or a number beyond the statements.
  std::uint32_t statement_of(EntryId id, std::uint32_t first) const {
    const std::uint32_t group = ops_.group_of[id];
    return group == no_group ? no_group : ops_.positions[group] - first;
  }
  std::uint32_t value_of(EntryId id, std::uint32_t first) const {
    const std::uint32_t statement = statement_of(id, first);
    return statement < statements_ ? first_values_[statement] + id - entries_[id].head
                                   : Recurrence::from_outside;
  }

  /// Whether all ops of the batch have that of the first op of `model`.
  bool has_one_signature(std::uint32_t batch, std::size_t model) const {
    const SignatureId expected = entries_[batches_.members[all_[model].first]].signature;
    return !all_[batch].mixed ||
           std::ranges::all_of(batches_.members_of(all_[batch]),
                               [&](EntryId id) { return entries_[id].signature == expected; });
  }

  /// Adds the rows of the level at `first` to `rows_`. False if it has none, or is unlike the loop.
  bool add_level(std::uint32_t first, Recurrence& loop) {
    const std::uint32_t count = all_[first].count;
    for (std::uint32_t statement = 0; statement < statements_; ++statement) {
      if (all_[first + statement].count != count) return false;
      if (!has_one_signature(first + statement,
                             first + statement - statements_ * loop.levels.size()))
        return false;
      if (!loop.levels.empty()) continue;
      for (const EntryId operand :
           entries_.operands(batches_.members[all_[first + statement].first])) {
        loop.operands.push_back(value_of(operand, first));
      }
    }
    const std::span<const EntryId> level =
        std::span(batches_.members).subspan(all_[first].first, std::size_t{count} * statements_);
    if (statements_ == 1) {
      rows_.insert(rows_.end(), level.begin(), level.end());
      return true;
    }
    if (!label_rows(first, loop)) return false;

    constexpr EntryId unfilled = ~EntryId{0};
    const std::size_t start = rows_.size();
    rows_.resize(start + level.size(), unfilled);
    const EntryId* op = level.data();
    for (std::uint32_t statement = 0; statement < statements_; ++statement) {
      for (const EntryId* end = op + count; op != end; ++op) {
        const std::size_t row = root_of(labels_[*op]);
        if (row >= count ||
            std::exchange(rows_[start + row * statements_ + statement], *op) != unfilled) {
          return false;
        }
      }
    }
    return true;
  }

  /// Gives ops that use each other labels with one root. Those of the first statement count from 0.
  bool label_rows(std::uint32_t first, const Recurrence& loop) {
    labels_.resize(entries_.size());
    parents_.clear();
    const std::uint32_t* expected = loop.operands.data();
    for (std::uint32_t statement = 0; statement < statements_; ++statement) {
      for (const EntryId id : batches_.members_of(all_[first + statement])) {
        std::uint32_t label = no_group;
        const std::span<const EntryId> operands = entries_.operands(id);
        for (std::size_t i = 0; i < operands.size(); ++i) {
          if (value_of(operands[i], first) != expected[i]) return false;
          if (expected[i] == Recurrence::from_outside) continue;
          const std::uint32_t other = labels_[entries_[operands[i]].head];
          if (label != no_group && label != other) unite(label, other);
          label = other;
        }
        if (label == no_group) label = parents_.emplace_back(parents_.size());
        labels_[id] = label;
      }
      expected += signature_of(first + statement).arity;
    }
    return true;
  }

  std::uint32_t root_of(std::uint32_t label) {
    while (parents_[label] != label) label = parents_[label] = parents_[parents_[label]];
    return label;
  }
  void unite(std::uint32_t a, std::uint32_t b) {
    a = root_of(a);
    b = root_of(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  /// False if the values that leave their rows cannot do so through a loop.
  bool find_exports(std::uint32_t first, std::uint32_t rows, Recurrence& loop) {
    List<std::uint32_t> own_uses(first_values_.back());
    for (const std::uint32_t value : loop.operands) {
      if (value != Recurrence::from_outside) ++own_uses[value];
    }
    std::uint32_t most_uses = 0;
    for (std::uint32_t statement = 0; statement < statements_; ++statement) {
      for (std::uint32_t k = 0; k < class_of(first + statement).outputs; ++k) {
        std::uint32_t uses = 0;
        for (std::size_t row = 0; row < rows; ++row) {
          uses = std::max(uses, ops_.classes.uses[rows_[row * statements_ + statement] + k]);
        }
        uses -= own_uses[loop.exported.size()];
        loop.exported.push_back(uses > 0);
        most_uses = std::max(most_uses, uses);
      }
    }
    return most_uses <= max_recurrent_uses || has_few_uses_within(first, rows, loop);
  }

  bool has_few_uses_within(std::uint32_t first, std::uint32_t rows, const Recurrence& loop) {
    uses_.resize(entries_.size());
    for (const EntryId id : std::span(rows_).first(std::size_t{rows} * statements_)) {
      for (const EntryId operand : entries_.operands(id)) {
        const bool is_within = statement_of(operand, first) < loop.levels.size() * statements_;
        if (is_within && ++uses_[operand] > max_recurrent_uses) return false;
      }
    }
    return true;
  }

  const GroupedOps& ops_;
  const Entries& entries_;
  Batches& batches_;
  const List<Batch>& all_;
  List<Batch> joined_;  ///< in place of the first `done_` of `all_`
  std::uint32_t done_ = 0;
  List<std::uint32_t> uses_;  ///< by entry: within its loop

  // Of the loop being tried.
  std::uint32_t statements_ = 0;
  List<std::uint32_t> first_values_;  ///< by statement, and then the number of values
  List<std::uint32_t> labels_;        ///< by head
  List<std::uint32_t> parents_;       ///< by label
  List<EntryId> rows_;                ///< by row and statement
};

}  // namespace

void join_recurrences(const GroupedOps& ops, Batches& batches) {
  RecurrenceFinder(ops, batches).run();
}

}  // namespace ebb::detail
