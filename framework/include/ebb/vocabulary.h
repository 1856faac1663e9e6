// Numbering and counting words, tags or characters.
#pragma once

#include <ebb/shape.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {

struct VocabularyOptions {
  /// A word such as "<unk>", which gets the id 0 and stands for all that were never added.
  std::optional<std::string> unknown = {};
};

/// Ids count from 0 in the order in which words are first added, and never change. A word is any
/// string of bytes. Any number of threads may read a vocabulary that none is adding to.
class Vocabulary {
 public:
  Vocabulary() = default;
  explicit Vocabulary(const VocabularyOptions& options);

  /// Counts a word, and returns its id.
  int add(std::string_view word, std::int64_t count = 1);
  /// The words counted at least that often, numbered afresh in the same order. The unknown word
  /// stays, and takes the counts of those that go.
  [[nodiscard]] Vocabulary pruned(std::int64_t minimum_count) const;

  /// A word that was never added gets the unknown word's id, and is an error if there is none.
  int id(std::string_view word) const;
  /// Nothing for a word that was never added.
  std::optional<int> find(std::string_view word) const;
  std::optional<int> unknown_id() const;

  /// Valid until the next add().
  const std::string& word(Integer id) const;
  std::int64_t count(Integer id) const;
  /// With the unknown word.
  int size() const { return static_cast<int>(entries_.size()); }

 private:
  struct Entry {
    std::string word;
    std::int64_t count;
  };

  const Entry& entry(std::int64_t id) const;
  std::size_t slot_of(std::string_view word) const;
  void grow();

  std::vector<Entry> entries_;
  std::vector<int> slots_;  ///< a hash table of ids: a power of two long, and at most half full
  bool has_unknown_ = false;
};

/// Writes words, ids and counts as text. After any failure the old file is whole.
void save(const std::string& path, const Vocabulary& vocabulary);
/// Replaces the vocabulary with one that save() wrote. After a failure nothing has changed.
void load(const std::string& path, Vocabulary& vocabulary);

}  // namespace ebb
