// Numbering, counting, pruning, saving and loading words.
#include <ebb/vocabulary.h>

#include <limits>
#include <map>
#include <random>

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

using namespace std::string_literals;
using WordCounts = std::vector<std::pair<std::string, std::int64_t>>;

WordCounts entries_of(const Vocabulary& vocabulary) {
  WordCounts entries;
  for (int id = 0; id < vocabulary.size(); ++id) {
    entries.emplace_back(vocabulary.word(id), vocabulary.count(id));
  }
  return entries;
}

Vocabulary loaded(const std::string& path) {
  Vocabulary vocabulary;
  load(path, vocabulary);
  return vocabulary;
}

TEST_CASE("ids follow first appearance and survive growth") {
  Vocabulary vocabulary;
  std::map<std::string, std::size_t> ids;
  WordCounts expected;
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    const std::string word = std::to_string(random() % 2000);
    if (ids.emplace(word, ids.size()).second) expected.emplace_back(word, 0);
    ++expected[ids[word]].second;
    REQUIRE(vocabulary.add(word) == ids[word]);
  }
  CHECK(entries_of(vocabulary) == expected);
  for (const auto& entry : ids) REQUIRE(vocabulary.id(entry.first) == entry.second);
}

TEST_CASE("a word that was never added is the unknown word, or else an error") {
  Vocabulary words({.unknown = "<unk>"}), tags;
  CHECK(words.add("a") == 1);
  CHECK(words.id("b") == 0);
  CHECK(!words.find("b"));
  CHECK(words.add("<unk>") == words.unknown_id());
  CHECK(!tags.unknown_id());
  check_file_error("'b'", "no unknown word", [&] { tags.id("b"); });
}

TEST_CASE("bad ids and counts are errors that change nothing") {
  Vocabulary words;
  words.add("a");
  CHECK_THROWS_AS(words.word(1), Error);
  CHECK_THROWS_AS(words.count(-1), Error);
  CHECK_THROWS_AS(words.add("b", -1), Error);
  CHECK_THROWS_AS(words.add("a", std::numeric_limits<std::int64_t>::max()), Error);
  CHECK(entries_of(words) == WordCounts{{"a", 1}});
}

TEST_CASE("pruning keeps the order and gives rare words' counts to the unknown word") {
  Vocabulary words({.unknown = "?"}), tags;
  for (const auto& entry : WordCounts{{"a", 2}, {"b", 3}, {"?", 1}, {"c", 1}, {"d", 9}}) {
    words.add(entry.first, entry.second);
    tags.add(entry.first, entry.second);
  }
  CHECK(entries_of(words.pruned(3)) == WordCounts{{"?", 4}, {"b", 3}, {"d", 9}});
  CHECK(words.pruned(3).id("a") == 0);
  CHECK(entries_of(words.pruned(0)) == entries_of(words));
  CHECK(entries_of(tags.pruned(3)) == WordCounts{{"b", 3}, {"d", 9}});
  CHECK(!tags.pruned(3).unknown_id());
}

TEST_CASE("any words come back from a file with their ids and counts") {
  const ScratchFolder folder;
  for (Vocabulary words : {Vocabulary(), Vocabulary({.unknown = ""})}) {
    save(folder.path("words"), words);
    CHECK(entries_of(loaded(folder.path("words"))) == entries_of(words));
    for (int byte = 0; byte < 256; ++byte) words.add(std::string(1, static_cast<char>(byte)), byte);
    for (const std::string& word : {""s, " a b "s, "1\\/2"s, "\\n"s, "\r\n"s}) words.add(word);
    save(folder.path("words"), words);
    CHECK(entries_of(loaded(folder.path("words"))) == entries_of(words));
    CHECK(loaded(folder.path("words")).unknown_id() == words.unknown_id());
  }
}

TEST_CASE("a vocabulary loads the same however the file was saved") {
  for_each_form("ebb-vocabulary 1 2 with-unknown\n?\t0\na\\tb\t7\n", [](const std::string& path) {
    CHECK(entries_of(loaded(path)) == WordCounts{{"?", 0}, {"a\tb", 7}});
    CHECK(loaded(path).id("z") == 0);
  });
}

TEST_CASE("a damaged vocabulary file is an error that names the line and changes nothing") {
  Vocabulary words;
  words.add("old");
  const auto read = [&](const std::string& path) { load(path, words); };
  const std::string start = "ebb-vocabulary 1 2 without-unknown\na\t1\n";
  check_refused(read, start, "line 2: the file ends after 1 words, but its header promises 2");
  check_refused(read, start + "a\t1\n", "line 3: 'a' comes twice");
  check_refused(read, start + "b 1\n", "line 3: 'b 1' is not a word, a tab and a count");
  check_refused(read, start + "b\t-1\n", "line 3");
  check_refused(read, start + "b\\\t1\n", "line 3: 'b\\' has a backslash");
  check_refused(read, "a\nb\n", "line 1: it does not start with 'ebb-vocabulary'");
  check_refused(read, "ebb-vocabulary 2\n", "line 1: version '2'");
  check_refused(read, "ebb-vocabulary 1 2\n", "line 1: the header should end");
  check_refused(read, "", "empty");
  CHECK(entries_of(words) == WordCounts{{"old", 1}});
}

}  // namespace
}  // namespace ebb::testing
