// Sorts a request's ops into classes.
#include "framework/batching/classes.h"

#include <algorithm>
#include <numeric>

namespace ebb::detail {
namespace {

class Classifier {
 public:
  Classifier(const Catalog& catalog, Entries& entries)
      : catalog_(catalog),
        entries_(entries),
        facts_(entries.size(), catalog.planning()),
        classes_(catalog.planning()) {
    classes_.of.assign(entries.size(), Classes::none);
    classes_.original.resize(entries.size());
    std::iota(classes_.original.begin(), classes_.original.end(), 0);
  }

  Classes run() {
    for (EntryId id = 0; id < entries_.size(); ++id) find_original(id);
    for (EntryId id = 0; id < entries_.size(); ++id) {
      if (classes_.original[id] != id || entries_[id].is_leaf()) continue;
      const EntryId head = entries_[id].head;
      if (head == id) assign(id);
      classes_.of[id] = classes_.of[head];
      facts_[id].anchor = facts_[head].anchor;
    }
    return std::move(classes_);
  }

 private:
  struct Facts {
    std::uint32_t uses = 0;
    /// The latest heavy class that it descends from, counting from 1. It tells a recurrence's tanh
    /// from the output layer's, which would otherwise seem part of the recurrence.
    std::uint32_t anchor = 0;
    bool invariant = false;
  };

  void find_original(EntryId id) {
    const Entry& entry = entries_[id];
    if (entry.is_leaf()) {
      facts_[id].invariant = entry.has(Request::parameter | Request::constant);
      return;
    }
    if (entry.head != id) {
      classes_.original[id] = classes_.original[entry.head] + (id - entry.head);
      facts_[id].invariant = facts_[entry.head].invariant;
      return;
    }
    const auto operands = std::span(entries_.edges).subspan(entry.first_operand, entry.arity);
    bool invariant = true;
    for (EntryId& operand : operands) {
      operand = classes_.original[operand];
      invariant &= facts_[operand].invariant;
      ++facts_[operand].uses;
    }
    facts_[id].invariant = invariant;
    if (!invariant) return;
    const std::uint32_t known = invariants_.intern(operands.size() + 1, [&](std::size_t i) {
      return i == 0 ? 2 * std::int64_t{entry.signature} + entry.active
                    : std::int64_t{operands[i - 1]};
    });
    if (known == first_of_invariant_.size()) first_of_invariant_.push_back(id);
    classes_.original[id] = first_of_invariant_[known];
  }

  /// Whether a batch should share this very operand, rather than gather one for each op.
  bool is_weight(const Op& op, std::size_t position, EntryId operand) const {
    if ((op.shared_operands & operand_bit(position)) != 0) return true;
    if (op.has(Op::stacks)) return false;
    return entries_[operand].has(Request::parameter) ||
           (facts_[operand].uses >= 4 && catalog_.bytes(entries_[operand].type) >= 1 << 14 &&
            (facts_[operand].invariant || op.has(Op::multiplies)));
  }

  void assign(EntryId id) {
    const Entry& entry = entries_[id];
    const Signature& signature = catalog_.signature(entry.signature);
    const std::span<const EntryId> operands = entries_.operands(id);
    const bool invariant = facts_[id].invariant;

    key_.resize(2);
    std::uint32_t anchor = 0;
    for (std::size_t i = 0; i < operands.size() && !invariant; ++i) {
      anchor = std::max(anchor, facts_[operands[i]].anchor);
      if (is_weight(*signature.op, i, operands[i])) {
        key_.push_back(static_cast<std::int64_t>(i << 32) + operands[i]);
      }
    }
    const bool heavy = !invariant && (key_.size() > 2 || signature.op->has(Op::is_cell));
    key_[0] = 8 * std::int64_t{entry.signature} + (entry.active ? 4 : 0) + (invariant ? 2 : 0) +
              (entries_.is_stored(id) ? 1 : 0);
    key_[1] = heavy ? 0 : anchor;

    const ClassId found = class_ids_.intern(key_.size(), [&](std::size_t i) { return key_[i]; });
    if (found == classes_.all.size()) {
      const char* obstacle =
          invariant ? "it depends only on parameters and constants" : signature.obstacle;
      classes_.all.push_back({entry.signature, obstacle, invariant, heavy});
      classes_.needs.emplace_back();
    }
    classes_.of[id] = found;
    facts_[id].anchor = heavy ? found + 1 : anchor;
    for (const EntryId operand : operands) add_need(classes_.needs[found], classes_.of[operand]);
  }

  /// Looks for a repeat only among the last few, which keeps the time linear and catches most.
  static void add_need(std::vector<ClassId>& needs, ClassId need) {
    const auto recent = std::span(needs).last(std::min<std::size_t>(needs.size(), 8));
    if (need != Classes::none && std::ranges::find(recent, need) == recent.end())
      needs.push_back(need);
  }

  const Catalog& catalog_;
  Entries& entries_;
  std::pmr::vector<Facts> facts_;
  Interner invariants_, class_ids_;
  std::vector<EntryId> first_of_invariant_;
  std::vector<std::int64_t> key_;
  Classes classes_;
};

}  // namespace

Classes classify(const Catalog& catalog, Entries& entries) {
  return Classifier(catalog, entries).run();
}

}  // namespace ebb::detail
