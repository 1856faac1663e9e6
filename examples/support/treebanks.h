// Finding and checking the splits of a treebank, and spelling its words.
#pragma once

#include <ebb/conllu.h>
#include <ebb/trees.h>

#include <string>
#include <string_view>
#include <vector>

namespace example {

inline constexpr int sentiment_count = 5, upos_count = 17;

/// Reads SPLIT.txt or SPLIT.txt.gz: binary trees, each of whose nodes has a sentiment.
std::vector<ebb::Tree> read_sentiment_trees(const std::string& folder, const std::string& split);
/// From 0, very negative, to 4; -1 for any other label.
int sentiment(const ebb::TreeNode& node);

/// Reads NAME-SPLIT.conllu or NAME-SPLIT.conllu.gz, each of whose words has a universal tag.
std::vector<ebb::ConlluSentence> read_tagged(const std::string& folder, const std::string& split);
/// The position of a word's tag among the universal ones; -1 for any other tag.
int upos(const ebb::ConlluWord& word);

/// Only A to Z change.
std::string lowercase(std::string word);
/// The code points of a UTF-8 word, as views of it.
std::vector<std::string_view> characters_of(std::string_view word);

}  // namespace example
