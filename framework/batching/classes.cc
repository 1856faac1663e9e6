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
    recent_needs_.fill(~std::uint64_t{0});
    guesses_.fill(Classes::none);
  }

  Classes run() {
    list_originals();
    classes_.uses.resize(entries_.size());
    for (const EntryId operand : entries_.edges) ++classes_.uses[operand];
    if (entries_.loss != Request::no_loss) ++classes_.uses[entries_.loss];
    for (Classes::Member& member : classes_.members) member.op_class = assign(member.head);
    return std::move(classes_);
  }

 private:
  struct Facts {
    ClassId op_class = Classes::none;
    /// The latest heavy class that it descends from, counting from 1. It tells a recurrence's tanh
    /// from the output layer's, which would otherwise seem part of the recurrence.
    std::uint32_t anchor = 0;
  };
  /// With their weights, what the ops of a class have in common.
  struct Kind {
    SignatureId signature = 0;
    std::uint32_t flags = 0;
    std::uint32_t anchor = 0;  ///< if they are light
    bool may_share = false;
    const Op* op = nullptr;
    const EntryId* operands = nullptr;  ///< of the first
  };

  void list_originals() {
    HashIndex index;
    std::vector<EntryId> invariants;
    std::pmr::vector<EntryId> original(catalog_.planning());  // empty while there is no repeat
    classes_.members.reserve(entries_.heads.size());
    for (const EntryId id : entries_.heads) {
      const Entry& entry = entries_[id];
      if (entry.has(Entry::varies)) [[likely]] {
        classes_.members.push_back({id});
        continue;
      }
      Hash hash(entry.signature);
      for (EntryId& operand : std::span(entries_.edges).subspan(entry.first_operand, entry.arity)) {
        if (!original.empty()) operand = original[operand];
        hash.add(operand);
      }
      const std::uint32_t known = index.find(hash, [&](std::uint32_t number) {
        const EntryId other = invariants[number];
        return entries_[other].signature == entry.signature &&
               entries_.is_active(other) == entries_.is_active(id) &&
               std::ranges::equal(entries_.operands(other), entries_.operands(id));
      });
      if (known == HashIndex::absent) {
        index.add(hash);
        invariants.push_back(id);
        classes_.members.push_back({id});
        continue;
      }
      if (original.empty()) {
        original.resize(entries_.size());
        std::iota(original.begin(), original.end(), 0);
      }
      for (EntryId k = 0; k < catalog_.signature(entry.signature).outputs.size(); ++k) {
        classes_.repeats.push_back({id + k, original[id + k] = invariants[known] + k});
      }
    }
    if (classes_.repeats.empty()) return;
    for (EntryId& operand : entries_.edges) operand = original[operand];
  }

  /// Whether a batch should share this very operand, rather than gather one for each op.
  bool is_weight(const Op& op, EntryId operand) const {
    const Entry& entry = entries_[operand];
    return entry.has(Entry::parameter) ||
           (classes_.uses[operand] >= 4 && catalog_.bytes(entry.type) >= 1 << 14 &&
            (!entry.has(Entry::varies) || op.has(Op::multiplies)));
  }

  std::uint32_t flags_of(EntryId id) const {
    const bool stored = entries_[id].has(Entry::stored) && entries_.is_stored(id);
    return (entries_[id].flags & Entry::varies) | (entries_.is_active(id) ? Entry::flows : 0U) |
           (stored ? Entry::stored : 0U);
  }

  ClassId assign(EntryId id) {
    const Entry& entry = entries_[id];
    const EntryId* const operands = entries_.operands(id).data();
    // Most ops are like the last with their signature and last operand, if that is a parameter.
    const EntryId last = entry.arity > 0 ? operands[entry.arity - 1] : id;
    const Hash hash(entry.signature, entries_[last].has(Entry::parameter) ? last : 0,
                    entry.arity > 0 ? facts_[operands[0]].anchor : 0);
    ClassId& guess = guesses_[hash.value() % guesses_.size()];
    if (guess == Classes::none || !belongs(id, guess)) guess = find_class(id);

    const ClassId found = guess;
    const OpClass& op_class = classes_.all[found];
    for (const std::uint32_t i : op_class.others) add_need(found, facts_[operands[i]].op_class);
    const Facts facts{found, op_class.heavy ? found + 1 : kinds_[found].anchor};
    for (std::uint32_t k = 0; k < op_class.outputs; ++k) facts_[id + k] = facts;
    return found;
  }

  bool belongs(EntryId id, ClassId candidate) const {
    const Kind& kind = kinds_[candidate];
    if (kind.signature != entries_[id].signature || kind.flags != flags_of(id)) return false;
    const OpClass& op_class = classes_.all[candidate];
    const EntryId* const operands = entries_.operands(id).data();
    for (const std::uint32_t i : op_class.weights) {
      if (operands[i] != kind.operands[i]) return false;
    }
    std::uint32_t anchor = 0;
    for (const std::uint32_t i : op_class.others) {
      // Whether an operand is a weight depends on nothing but itself and the signature.
      if (operands[i] != kind.operands[i] && kind.may_share && is_weight(*kind.op, operands[i])) {
        return false;
      }
      anchor = std::max(anchor, facts_[operands[i]].anchor);
    }
    return op_class.heavy || anchor == kind.anchor;
  }

  [[gnu::noinline]] ClassId find_class(EntryId id) {
    const std::span<const EntryId> operands = entries_.operands(id);
    const SignatureId signature = entries_[id].signature;
    const Op& op = *catalog_.signature(signature).op;
    const bool varies = entries_[id].has(Entry::varies);
    Kind kind{signature, flags_of(id), 0, varies && !op.has(Op::stacks), &op, operands.data()};
    Hash hash(signature, kind.flags);
    bool heavy = varies && op.has(Op::is_cell);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      kind.anchor = std::max(kind.anchor, facts_[operands[i]].anchor);
      if (!shares(kind, i)) continue;
      heavy = true;
      hash.add(operands[i]);
    }
    hash.add(heavy ? 0 : kind.anchor);
    const ClassId found = index_.find(hash, [&](ClassId other) { return belongs(id, other); });
    if (found != HashIndex::absent) return found;
    add_class(kind, {.example = id, .invariant = !varies, .heavy = heavy});
    return index_.add(hash);
  }

  bool shares(const Kind& kind, std::size_t i) const {
    return kind.may_share &&
           ((kind.op->shared_operands & operand_bit(i)) || is_weight(*kind.op, kind.operands[i]));
  }

  void add_class(const Kind& kind, OpClass op_class) {
    const Signature& signature = catalog_.signature(kind.signature);
    const Op& op = *kind.op;
    op_class.outputs = static_cast<std::uint32_t>(signature.outputs.size());
    op_class.obstacle =
        op_class.invariant ? "it depends only on parameters and constants" : signature.obstacle;
    op_class.large = catalog_.bytes(signature.outputs[0]) >= 1 << 18;
    op_class.worth_a_loop = op_class.heavy && op.has(Op::is_cell);
    op_class.others.reserve(signature.arity);
    for (std::uint32_t i = 0; i < signature.arity; ++i) {
      const Entry& operand = entries_[kind.operands[i]];
      const bool is_shared = shares(kind, i);
      if (is_shared) op_class.weights.push_back(i);
      if (!is_shared || !operand.has(Entry::leaf)) op_class.others.push_back(i);
      op_class.worth_a_loop |= is_shared && !operand.has(Entry::varies) &&
                               (op.has(Op::multiplies) || op.shared_operands != 0);
    }
    classes_.all.push_back(std::move(op_class));
    classes_.needs.emplace_back();
    kinds_.push_back(kind);
  }

  /// Looks for a repeat only among recent ones, which keeps the time linear and catches most.
  void add_need(ClassId user, ClassId need) {
    if (need == Classes::none) return;
    const std::uint64_t pair = std::uint64_t{user} << 32 | need;
    if (std::exchange(recent_needs_[(user * 29 + need) % recent_needs_.size()], pair) != pair) {
      classes_.needs[user].push_back(need);
    }
  }

  const Catalog& catalog_;
  Entries& entries_;
  std::pmr::vector<Facts> facts_;
  HashIndex index_;
  std::vector<Kind> kinds_;  ///< by class
  std::array<std::uint64_t, 512> recent_needs_;
  std::array<ClassId, 256> guesses_;
  Classes classes_;
};

}  // namespace

Classes classify(const Catalog& catalog, Entries& entries) {
  return Classifier(catalog, entries).run();
}

}  // namespace ebb::detail
