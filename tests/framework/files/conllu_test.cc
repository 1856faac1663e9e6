// Reading CoNLL-U.
#include <ebb/conllu.h>
#include <ebb/vocabulary.h>

#include <algorithm>

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

using Strings = std::vector<std::string>;

std::string row(const std::string& id, const std::string& form = "x",
                const std::string& head = "_") {
  return id + '\t' + form + "\t_\t_\t_\t_\t" + head + "\t_\t_\t_\n";
}

Strings forms(const ConlluSentence& sentence) {
  Strings all;
  for (const ConlluWord& word : sentence.words) all.push_back(word.form);
  return all;
}

TEST_CASE("CoNLL-U gives words, ranges, empty nodes and comments, however the file was saved") {
  const std::string text =
      "# sent_id = a\n#text = We're\n" + row("1-2", "We're") +
      "1\tWe\twe\tPRON\tPRP\tCase=Nom|Number=Plur\t2\tnsubj\t2:nsubj\tSpaceAfter=No\n" +
      row("2", "'re", "0") + row("2.1", "gone") + row("2.2", "off") + '\n' + row("0.1", "it") +
      row("1", "#") + row("2", "_") + row("3", "10 000") + '\n';
  for_each_form(text, [](const std::string& path) {
    const std::vector<ConlluSentence> sentences = read_conllu(path);
    REQUIRE(sentences.size() == 2);
    const ConlluSentence &first = sentences[0], &second = sentences[1];
    CHECK(first.comments == Strings{"sent_id = a", "text = We're"});
    REQUIRE(forms(first) == Strings{"We", "'re"});
    const ConlluWord& we = first.words[0];
    CHECK(
        Strings{we.lemma, we.upos, we.xpos, we.feats, we.deprel, we.deps, we.misc} ==
        Strings{"we", "PRON", "PRP", "Case=Nom|Number=Plur", "nsubj", "2:nsubj", "SpaceAfter=No"});
    CHECK(we.head == 2);
    CHECK(first.words[1].head == 0);
    REQUIRE(first.ranges.size() == 1);
    CHECK(first.ranges[0].form == "We're");
    CHECK(first.ranges[0].first == 1);
    CHECK(first.ranges[0].last == 2);
    REQUIRE(first.empty_nodes.size() == 2);
    CHECK(first.empty_nodes[1].form == "off");
    CHECK(first.empty_nodes[1].after == 2);
    CHECK(first.empty_nodes[1].number == 2);
    REQUIRE(forms(second) == Strings{"#", "_", "10 000"});
    CHECK(!second.words[0].head);
    CHECK(second.empty_nodes.at(0).after == 0);
    CHECK(second.comments.empty());
  });
}

TEST_CASE("a CoNLL-U sentence knows its first line") {
  const auto sentences =
      read_conllu(ScratchFolder().write("text", '\n' + row("1") + "\n\n# b\n" + row("1")));
  CHECK(sentences.at(0).line == 2);
  CHECK(sentences.at(1).line == 5);
}

TEST_CASE("malformed CoNLL-U is an error that names its line") {
  const auto refused = [](const std::string& rest, const std::string& reason) {
    check_refused([](const std::string& path) { read_conllu(path); }, row("1") + rest, reason);
  };
  refused("2 x _ _ _ _ _ _ _ _\n", "line 2: expected 10 columns separated by tabs, but found 1");
  refused(row("2", "x\ty"), "line 2: expected 10 columns separated by tabs, but found 11");
  refused(row("2", ""), "line 2: column 2 is empty");
  for (const char* id : {"x", "-2", "2-", "1.1.1", "99999999999"}) {
    refused(row(id), "line 2: the ID '" + std::string(id) + "' is not like");
  }
  for (const char* id : {"0", "3", "3-4", "2-1", "2.1", "1.2", "1.0"}) {
    refused(row(id), "line 2: the ID '" + std::string(id) + "' is out of order");
  }
  refused(row("2-3") + row("2") + row("3-4"), "line 4: the ID '3-4' is out of order");
  refused(row("2-3") + row("2"), "line 2: it refers to word 3, but its sentence has 2");
  refused(row("2", "x", "4") + row("3"), "line 2: it refers to word 4");
  refused(row("2", "x", "-1"), "line 2: the head '-1'");
  refused(row("1"), "line 2: a sentence starts here, but no blank line");
  refused("# a\n" + row("1"), "line 2: a sentence starts here, but no blank line");
  refused("\n# a\n", "line 3: the sentence that starts here has no words");
  refused(row("2", "\xe9"), "line 2, byte 3: it is not UTF-8");
}

TEST_CASE("the English Web Treebank 2.16 has its known counts" *
          doctest::skip(reference_folder().empty())) {
  struct Split {
    std::string name;
    std::size_t sentences, words, ranges, empty_nodes, longest;
  };
  for (const Split& split :
       {Split{"train", 12544, 204577, 2614, 37, 159}, Split{"dev", 2001, 25147, 359, 4, 75},
        Split{"test", 2077, 25094, 354, 2, 81}}) {
    const std::vector<ConlluSentence> sentences =
        read_conllu(reference_folder() + "/ud_english_ewt/en_ewt-ud-" + split.name + ".conllu.gz");
    std::size_t words = 0, ranges = 0, empty_nodes = 0, longest = 0;
    Vocabulary tags;
    for (const ConlluSentence& sentence : sentences) {
      words += sentence.words.size();
      ranges += sentence.ranges.size();
      empty_nodes += sentence.empty_nodes.size();
      longest = std::max(longest, sentence.words.size());
      for (const ConlluWord& word : sentence.words) tags.add(word.upos);
    }
    CHECK(sentences.size() == split.sentences);
    CHECK(words == split.words);
    CHECK(ranges == split.ranges);
    CHECK(empty_nodes == split.empty_nodes);
    CHECK(longest == split.longest);
    CHECK(tags.size() == 17);
  }
}

}  // namespace
}  // namespace ebb::testing
