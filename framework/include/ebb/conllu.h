// Reading CoNLL-U, the format of Universal Dependencies.
#pragma once

#include <ebb/text_options.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace ebb {

/// The columns after ID. Text is as written, so a column with no value is "_".
struct ConlluWord {
  std::string form = {}, lemma = {}, upos = {}, xpos = {}, feats = {};
  std::optional<int> head = {};  ///< the ID of a word of the sentence, or 0 for the root
  std::string deprel = {}, deps = {}, misc = {};
};

/// A token of several words, with the ID "first-last".
struct ConlluRange : ConlluWord {
  int first = 0, last = 0;
};

/// A node of the enhanced graph that is not in the text, with the ID "after.number".
struct ConlluEmptyNode : ConlluWord {
  int after = 0, number = 0;
};

struct ConlluSentence {
  std::vector<ConlluWord> words = {};  ///< never empty; words[i] has the ID i + 1
  std::vector<ConlluRange> ranges = {};
  std::vector<ConlluEmptyNode> empty_nodes = {};
  std::vector<std::string> comments = {};  ///< without the # and the spaces around them
  std::size_t line = 0;                    ///< where it starts in its file, from 1
};

/// Reads text, plain or gzip. Columns, IDs and the range of heads are checked; tags are not.
std::vector<ConlluSentence> read_conllu(const std::string& path, const TextOptions& options = {});

}  // namespace ebb
