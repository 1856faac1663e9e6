// Sorts a request's ops into classes.
#include "framework/batching/classes.h"

#include <algorithm>
#include <numeric>

namespace ebb::detail {
namespace {

/// All that an op's class can depend on in one operand: the very entry if that may be a weight, and
/// otherwise just the class and the output that it comes from.
using Token = std::uint32_t;
/// So many patterns that differ only in their signatures are searched for a sibling.
constexpr std::uint32_t most_relatives = 16;
constexpr Token plain_leaf = 0, entry_token = Token{1} << 31;

class Classifier {
 public:
  Classifier(const Catalog& catalog, Entries& entries)
      : catalog_(catalog),
        entries_(entries),
        tokens_(entries.size()),
        from_parameters_(entries.size()),
        class_of_(entries.size(), Classes::none) {}

  Classes run() {
    count_uses();
    list_originals();
    discount_repeats();
    for (EntryId id = 0; id < entries_.size(); ++id) {
      if (entries_[id].has(Entry::varies)) continue;
      from_parameters_[id] = is_from_parameters(id);
      if (from_parameters_[id] && may_be_weight(id)) tokens_[id] = entry_token + id;
    }
    for (Classes::Member& member : classes_.members) member.pattern = assign(member.head);
    leave_few_invariants_alone();
    return std::move(classes_);
  }

 private:
  /// With their weights, what the ops of a class have in common.
  struct Kind {
    SignatureId signature = 0;
    std::uint32_t flags = 0;
    /// The latest heavy class that they descend from or are, counting from 1. It tells a
    /// recurrence's tanh from the output layer's, which would otherwise seem part of the
    /// recurrence.
    std::uint32_t anchor = 0;
    Token first_token = 0;
  };
  struct PatternKey {
    std::uint64_t head = 0;       ///< the flags and the first op's signature
    std::size_t first_token = 0;  ///< among `pattern_tokens_`
    EntryId example = 0;
    Token first_output = 0;
    std::uint32_t successor = HashIndex::absent;
    bool multiplies = false;
  };

  void count_uses() {
    classes_.uses.assign(entries_.size(), 0);
    for (const EntryId operand : entries_.edges()) ++classes_.uses[operand];
    if (entries_.loss != Request::no_loss) ++classes_.uses[entries_.loss];
  }

  /// Their uses have gone to the originals, and they use nothing.
  void discount_repeats() {
    for (const Repeat repeat : classes_.repeats) {
      classes_.uses[repeat.entry] = 0;
      for (const EntryId operand : entries_.operands(repeat.entry)) --classes_.uses[operand];
    }
  }

  /// Whether other samples may well do the same to a large value that they share.
  bool may_repeat(EntryId id, EntryId first_operand) const {
    const std::size_t uses = classes_.uses[first_operand];
    return uses >= 3 && uses * catalog_.bytes(entries_[first_operand].type) >= 1 << 15 &&
           !entries_[first_operand].has(Entry::parameter) &&
           !catalog_.signature(entries_[id].signature).op->has(Op::is_opaque);
  }

  void list_originals() {
    HashIndex index;
    List<EntryId> candidates;
    List<EntryId> original;  // empty while there is no repeat
    const auto resolve = [&](EntryId id) { return original.empty() ? id : original[id]; };
    classes_.members.resize(entries_.heads.size());
    Classes::Member* next = classes_.members.data();
    for (const EntryId id : entries_.heads) {
      const Entry& entry = entries_[id];
      next++->head = id;
      if (entry.has(Entry::varies) && !may_repeat(id, resolve(entries_.operands(id)[0])))
          [[likely]] {
        continue;
      }
      if (entry.has(Entry::store)) continue;  // Equal ones are continued apart.
      Hash hash(entry.signature);
      for (const EntryId operand : entries_.operands(id)) hash.add(resolve(operand));
      const std::uint32_t known = index.find(hash, [&](std::uint32_t number) {
        const EntryId other = candidates[number];
        return entries_[other].signature == entry.signature &&
               entries_.active_part(other) == entries_.active_part(id) &&
               std::ranges::equal(entries_.operands(other), entries_.operands(id), {}, resolve,
                                  resolve);
      });
      if (known == HashIndex::absent) {
        index.add(hash);
        candidates.push_back(id);
        if (!entry.has(Entry::varies)) invariants_.push_back(id);
        continue;
      }
      --next;
      if (original.empty()) {
        original.resize(entries_.size());
        std::iota(original.begin(), original.end(), 0);
      }
      for (EntryId k = 0; k < catalog_.signature(entry.signature).outputs.size(); ++k) {
        classes_.repeats.push_back({id + k, original[id + k] = candidates[known] + k});
        classes_.uses[candidates[known] + k] += classes_.uses[id + k];
      }
    }
    classes_.members.resize(static_cast<std::size_t>(next - classes_.members.data()));
    if (!original.empty()) entries_.redirect(original);
  }

  /// Constants, and slices of a table, are a sample's own even if others of its size have the same.
  bool is_from_parameters(EntryId id) const {
    const Entry& head = entries_[entries_[id].head];
    if (head.has(Entry::leaf)) return true;
    return !catalog_.signature(head.signature).op->has(Op::slices) &&
           std::ranges::any_of(entries_.operands(entries_[id].head), [&](EntryId operand) {
             return from_parameters_[operand] && (entries_[operand].has(Entry::parameter) ||
                                                  catalog_.bytes(entries_[operand].type) > 8);
           });
  }

  bool may_be_weight(EntryId id) const {
    return entries_[id].has(Entry::parameter) ||
           (classes_.uses[id] >= 4 && catalog_.bytes(entries_[id].type) >= 1 << 14);
  }

  /// Whether a batch should share this very operand, rather than gather one for each op.
  bool is_weight(EntryId head, std::size_t position) const {
    const Op& op = *catalog_.signature(entries_[head].signature).op;
    if (op.takes_list()) return false;
    const EntryId operand = entries_.operands(head)[position];
    if ((op.shared_operands & operand_bit(position)) != 0) return true;
    if (!may_be_weight(operand)) return false;
    if (!from_parameters_[operand]) return op.has(Op::multiplies);
    // Small parameters that are used once, such as one for each word, are like inputs.
    return entries_[head].has(Entry::varies) || op.has(Op::is_view) ||
           classes_.uses[operand] >= 4 || catalog_.bytes(entries_[operand].type) >= 1 << 14;
  }

  /// What a few layers do to their own weights is better left where it is needed.
  void leave_few_invariants_alone() {
    constexpr std::uint32_t least_batch = 8;
    List<std::uint32_t> sizes(classes_.all.size());
    for (const EntryId id : invariants_) ++sizes[class_of_[id]];
    for (ClassId id = 0; id < sizes.size(); ++id) {
      if (classes_.all[id].invariant && sizes[id] < least_batch)
        classes_.all[id].obstacle = "it depends only on parameters and constants";
    }
  }

  /// An op that is cut off must not share a batch with one that has no path to a parameter: the
  /// gradient sent to that one's row would bring it zeros, and zero times infinity is NaN.
  std::uint32_t flags_of(EntryId id) const {
    const bool stored = entries_[id].has(Entry::stored) && entries_.is_stored(id);
    const std::uint32_t part = entries_.active_part(id);
    return (entries_[id].has(Entry::varies) ? 1U : 0U) |
           (part == 0 && entries_.is_cut_off(id) ? 2U : 0U) | (stored ? 4U : 0U) | part << 3;
  }

  Token token_of(EntryId head, std::size_t position, bool multiplies) const {
    const EntryId operand = entries_.operands(head)[position];
    return multiplies && is_weight(head, position) ? entry_token + operand : tokens_[operand];
  }

  bool has_tokens(EntryId id, const PatternKey& key) const {
    const Token* expected = pattern_tokens_.data() + key.first_token;
    const std::span<const EntryId> operands = entries_.operands(id);
    if (key.multiplies) {
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (token_of(id, i, true) != expected[i]) return false;
      }
      return true;
    }
    const Token* const tokens = tokens_.data();
    Token differences = 0;
    for (const EntryId operand : operands) differences |= tokens[operand] ^ *expected++;
    return differences == 0;
  }

  /// Whether the op does for its sample what the example, which has another signature, does for its
  /// own. With operands of the same sizes, that is a guess.
  bool is_sibling(EntryId id, EntryId example, bool guesses) const {
    const Signature &own = catalog_.signature(entries_[id].signature),
                    &first = catalog_.signature(entries_[example].signature);
    if (own.kin != first.kin || own.arity != first.arity) return false;
    const auto types_of = [](const Signature& one) { return one.words.first(one.arity); };
    if (own.arity == 0) return own.outputs[0] != first.outputs[0];
    if (!std::ranges::equal(types_of(own), types_of(first))) return true;
    const EntryId operand = entries_.operands(id)[0];
    if (own.op->has(Op::slices)) return own.attributes[0] == 0 && classes_.uses[operand] >= 8;
    return guesses && own.outputs[0] != first.outputs[0] &&
           operand != entries_.operands(example)[0];
  }

  bool fits(EntryId id, std::uint64_t head, std::uint32_t pattern, bool guesses = false) const {
    const PatternKey& key = keys_[pattern];
    return (key.head == head ||
            (key.head >> 32 == head >> 32 && is_sibling(id, key.example, guesses))) &&
           has_tokens(id, key);
  }

  /// Gives the op's pattern.
  std::uint32_t assign(EntryId id) {
    const std::uint64_t head = std::uint64_t{flags_of(id)} << 32 | entries_[id].signature;
    // Per-sample code repeats itself, so what followed the last pattern before is likely to again.
    std::uint32_t found = keys_.empty() ? HashIndex::absent : keys_[last_].successor;
    if (found == HashIndex::absent || !fits(id, head, found)) [[unlikely]] {
      found = find_pattern(id, head);
      keys_[last_].successor = found;
    }
    last_ = found;
    const ClassId own = classes_.patterns[found].op_class;
    if (keys_[found].head != head) classes_.all[own].mixed = true;
    for (std::uint32_t k = 0; k < classes_.all[own].outputs; ++k) {
      class_of_[id + k] = own;
      if (tokens_[id + k] == plain_leaf) tokens_[id + k] = keys_[found].first_output + k;
    }
    return found;
  }

  Hash hash_of_pattern(EntryId id, std::uint64_t head) const {
    const Signature& signature = catalog_.signature(entries_[id].signature);
    Hash hash(signature.kin, head >> 32);
    for (std::size_t i = 0; i < signature.arity; ++i)
      hash.add(token_of(id, i, signature.op->has(Op::multiplies)));
    return hash;
  }

  std::uint32_t find_pattern(EntryId id, std::uint64_t head) {
    const Hash hash = hash_of_pattern(id, head);
    // Of an operand's many slices, each has its own hash too, so that no search is long.
    const auto exact = Hash(hash.value(), entries_[id].signature);
    const auto matches = [&](std::uint32_t number) { return fits(id, head, number / 2, true); };
    std::uint32_t found = pattern_index_.find(exact, matches);
    if (found == HashIndex::absent) found = pattern_index_.find(hash, matches);
    return found == HashIndex::absent ? add_pattern(id, head) : found / 2;
  }

  [[gnu::noinline]] std::uint32_t add_pattern(EntryId id, std::uint64_t head) {
    const std::span<const EntryId> operands = entries_.operands(id);
    const Op& op = *catalog_.signature(entries_[id].signature).op;
    const bool multiplies = op.has(Op::multiplies);
    Classes::Pattern pattern{find_class(id), {}};
    // Views of different values, such as queries and keys, stay apart.
    const std::uint32_t outputs = classes_.all[pattern.op_class].outputs;
    const Token output = op.has(Op::is_view) ? std::exchange(next_token_, next_token_ + outputs)
                                             : kinds_[pattern.op_class].first_token;
    keys_.push_back({head, pattern_tokens_.size(), id, output, HashIndex::absent, multiplies});
    List<ClassId>& needs = classes_.needs[pattern.op_class];
    for (std::uint32_t i = 0; i < operands.size() && !multiplies; ++i) {
      // What an op must share gets a token of its own now, so that no other can pass for it.
      if (is_weight(id, i)) tokens_[operands[i]] = entry_token + operands[i];
    }
    for (std::uint32_t i = 0; i < operands.size(); ++i) {
      pattern_tokens_.push_back(token_of(id, i, multiplies));
      const ClassId need = class_of_[operands[i]];
      if (need == Classes::none) continue;
      if (needs.empty() || needs.back() != need) needs.push_back(need);
      if (classes_.all[need].invariant == classes_.all[pattern.op_class].invariant)
        pattern.awaited.push_back(i);
    }
    classes_.patterns.push_back(std::move(pattern));

    const Hash hash = hash_of_pattern(id, head), exact(hash.value(), entries_[id].signature);
    std::uint32_t relatives = 0;
    pattern_index_.find(hash,
                        [&](std::uint32_t /*number*/) { return ++relatives == most_relatives; });
    pattern_index_.add(relatives < most_relatives ? hash : exact);
    return pattern_index_.add(exact) / 2;
  }

  ClassId find_class(EntryId id) {
    const std::span<const EntryId> operands = entries_.operands(id);
    const Signature& signature = catalog_.signature(entries_[id].signature);
    OpClass op_class{.example = id, .invariant = !entries_[id].has(Entry::varies)};
    Kind kind{entries_[id].signature, flags_of(id), 0, next_token_};
    Hash hash(kind.flags);
    for (std::uint32_t i = 0; i < operands.size(); ++i) {
      const ClassId source = class_of_[operands[i]];
      if (source != Classes::none) kind.anchor = std::max(kind.anchor, kinds_[source].anchor);
      if (!is_weight(id, i)) continue;
      op_class.weights.push_back(i);
      hash.add(operands[i]);
    }
    op_class.heavy =
        !op_class.invariant && (!op_class.weights.empty() || signature.op->has(Op::is_cell));
    // A weight says which job an op does, and so do the sources of a list.
    const bool by_kin =
        signature.op->takes_list() ||
        (op_class.heavy && !op_class.weights.empty() && !signature.op->has(Op::is_view));
    if (by_kin) kind.signature = signature.kin;
    hash.add(kind.signature);
    hash.add(op_class.heavy ? 0 : kind.anchor);
    const ClassId found = class_index_.find(hash, [&](ClassId other) {
      const std::span<const EntryId> others = entries_.operands(classes_.all[other].example);
      return kinds_[other].signature == kind.signature && kinds_[other].flags == kind.flags &&
             (op_class.heavy || kinds_[other].anchor == kind.anchor) &&
             classes_.all[other].weights == op_class.weights &&
             std::ranges::all_of(op_class.weights,
                                 [&](std::uint32_t i) { return operands[i] == others[i]; });
    });
    if (found != HashIndex::absent) {
      classes_.all[found].mixed |=
          entries_[classes_.all[found].example].signature != entries_[id].signature;
      return found;
    }

    describe(signature, op_class);
    if (op_class.heavy) kind.anchor = static_cast<std::uint32_t>(kinds_.size()) + 1;
    next_token_ += op_class.outputs;
    kinds_.push_back(kind);
    classes_.all.push_back(std::move(op_class));
    classes_.needs.emplace_back();
    return class_index_.add(hash);
  }

  void describe(const Signature& signature, OpClass& op_class) const {
    const Op& op = *signature.op;
    op_class.outputs = static_cast<std::uint32_t>(signature.outputs.size());
    op_class.obstacle = signature.runs_alone() ? signature.obstacle : nullptr;
    op_class.large = catalog_.bytes(signature.outputs[0]) >= 1 << 18;
    const auto is_fixed = [&](std::uint32_t i) {
      return !entries_[entries_.operands(op_class.example)[i]].has(Entry::varies);
    };
    const bool multiplies = op.has(Op::multiplies) || op.shared_operands != 0;
    op_class.worth_a_loop =
        op_class.heavy &&
        (op.has(Op::is_cell) || (multiplies && std::ranges::any_of(op_class.weights, is_fixed)));
  }

  const Catalog& catalog_;
  Entries& entries_;
  List<Token> tokens_;          ///< by entry
  List<bool> from_parameters_;  ///< by entry
  List<EntryId> invariants_;    ///< ops, but for repeats
  List<ClassId> class_of_;      ///< by entry
  Token next_token_ = plain_leaf + 1;
  HashIndex class_index_;
  HashIndex pattern_index_;  ///< two numbers for each: by its kin, and by its signature
  List<Kind> kinds_;         ///< by class
  List<PatternKey> keys_;    ///< by pattern
  List<Token> pattern_tokens_;
  std::uint32_t last_ = 0;  ///< pattern
  Classes classes_;
};

}  // namespace

Classes classify(const Catalog& catalog, Entries& entries) {
  return Classifier(catalog, entries).run();
}

}  // namespace ebb::detail
