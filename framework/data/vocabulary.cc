// A vocabulary's words, and the open-addressed table that finds them.
#include <ebb/vocabulary.h>

#include <algorithm>
#include <limits>

#include "devices/base/fail.h"
#include "framework/files/fields.h"

namespace ebb {
namespace {

constexpr int empty_slot = -1;
constexpr std::size_t fewest_slots = 16;

}  // namespace

Vocabulary::Vocabulary(const VocabularyOptions& options)
    : has_unknown_(options.unknown.has_value()) {
  if (options.unknown) add(*options.unknown, 0);
}

int Vocabulary::add(std::string_view word, std::int64_t count) {
  const std::optional<int> known = find(word);
  const std::int64_t before = known ? entries_[*known].count : 0;
  if (count < 0 || count > std::numeric_limits<std::int64_t>::max() - before) {
    detail::fail("Vocabulary::add: cannot add {} to the count of {}: counts only grow, up to 2^63",
                 count, detail::excerpt(word));
  }
  if (known) {
    entries_[*known].count += count;
    return *known;
  }
  const int id = size();
  if (id == std::numeric_limits<int>::max()) detail::fail("Vocabulary::add: it is full at {}", id);
  if (2 * entries_.size() >= slots_.size()) grow();
  const std::size_t slot = slot_of(word);
  entries_.push_back({std::string(word), count});
  return slots_[slot] = id;
}

Vocabulary Vocabulary::pruned(std::int64_t minimum_count) const {
  Vocabulary kept;
  if (unknown_id()) kept = Vocabulary({.unknown = word(0)});
  for (const Entry& each : entries_) {
    if (each.count >= minimum_count) {
      kept.add(each.word, each.count);
    } else if (unknown_id()) {
      kept.add(word(0), each.count);
    }
  }
  return kept;
}

int Vocabulary::id(std::string_view word) const {
  if (const std::optional<int> known = find(word)) return *known;
  if (const std::optional<int> unknown = unknown_id()) return *unknown;
  detail::fail(
      "Vocabulary::id: {} is not among the {} words, and there is no unknown word; add it, use "
      "find(), or create the vocabulary with .unknown",
      detail::excerpt(word), size());
}

std::optional<int> Vocabulary::find(std::string_view word) const {
  const int id = slots_.empty() ? empty_slot : slots_[slot_of(word)];
  return id == empty_slot ? std::nullopt : std::optional(id);
}

std::optional<int> Vocabulary::unknown_id() const {
  return has_unknown_ && !entries_.empty() ? std::optional(0) : std::nullopt;
}

const std::string& Vocabulary::word(Integer id) const { return entry(id).word; }

std::int64_t Vocabulary::count(Integer id) const { return entry(id).count; }

const Vocabulary::Entry& Vocabulary::entry(std::int64_t id) const {
  if (id < 0 || id >= size()) detail::fail("Vocabulary: there is no id {} in {} words", id, size());
  return entries_[id];
}

/// The slot that holds the word's id, or else the empty one where it belongs.
std::size_t Vocabulary::slot_of(std::string_view word) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(word) & mask;
  while (slots_[slot] != empty_slot && entries_[slots_[slot]].word != word)
    slot = (slot + 1) & mask;
  return slot;
}

void Vocabulary::grow() {
  slots_ = std::vector<int>(std::max(fewest_slots, 2 * slots_.size()), empty_slot);
  for (int id = 0; id < size(); ++id) slots_[slot_of(entries_[id].word)] = id;
}

}  // namespace ebb
