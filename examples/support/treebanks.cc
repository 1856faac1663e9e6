// Finding and checking the splits of a treebank, and spelling its words.
#include "treebanks.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <stdexcept>

namespace example {
namespace {

[[noreturn]] void reject(const std::string& path, const std::string& reason) {
  throw std::runtime_error(fmt::format("cannot use '{}': {}", path, reason));
}

/// The one file called `name` or ANYTHING-`name`, or else the same with ".gz".
std::string find_file(const std::string& folder, const std::string& name) {
  const std::string advice = "; pass the data's folder as --data (see docs/examples.md)";
  if (!std::filesystem::is_directory(folder)) reject(folder, "there is no such folder" + advice);
  std::set<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::filesystem::path plain = entry.path();
    if (plain.extension() == ".gz") plain.replace_extension();
    const std::string file = plain.filename();
    if (!file.starts_with('.') && ('-' + file).ends_with('-' + name)) found.insert(plain);
  }
  if (found.empty()) reject(folder, fmt::format("it has no {0} or *-{0}{1}", name, advice));
  const std::string& path = *found.begin();
  if (found.size() > 1) reject(folder, fmt::format("it has both {} and {}", path, *found.rbegin()));
  return std::filesystem::exists(path) ? path : path + ".gz";
}

}  // namespace

std::vector<ebb::Tree> read_sentiment_trees(const std::string& folder, const std::string& split) {
  const std::string path = find_file(folder, split + ".txt");
  std::vector<ebb::Tree> trees = ebb::read_trees(path);
  if (trees.empty()) reject(path, "it has no trees");
  for (const ebb::Tree& tree : trees) {
    for (const ebb::TreeNode& node : tree.nodes) {
      if (sentiment(node) < 0) {
        reject(path, fmt::format("line {}: the label '{}' is not 0 to 4", tree.line, node.label));
      }
      if (!node.is_leaf() && node.children.size() != 2) {
        reject(path, fmt::format("line {}: the tree is not binary", tree.line));
      }
    }
  }
  return trees;
}

int sentiment(const ebb::TreeNode& node) {
  const int digit = node.label.size() == 1 ? node.label[0] - '0' : -1;
  return digit >= 0 && digit < sentiment_count ? digit : -1;
}

std::vector<ebb::ConlluSentence> read_tagged(const std::string& folder, const std::string& split) {
  const std::string path = find_file(folder, split + ".conllu");
  std::vector<ebb::ConlluSentence> sentences = ebb::read_conllu(path);
  if (sentences.empty()) reject(path, "it has no sentences");
  for (const ebb::ConlluSentence& sentence : sentences) {
    for (const ebb::ConlluWord& word : sentence.words) {
      if (upos(word) >= 0) continue;
      reject(path, fmt::format("in the sentence at line {}, the tag '{}' of '{}' is not universal",
                               sentence.line, word.upos, word.form));
    }
  }
  return sentences;
}

int upos(const ebb::ConlluWord& word) {
  static constexpr std::array<std::string_view, upos_count> tags{
      "ADJ",  "ADP",  "ADV",   "AUX",   "CCONJ", "DET", "INTJ", "NOUN", "NUM",
      "PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"};
  const auto found = std::find(tags.begin(), tags.end(), word.upos);
  return found == tags.end() ? -1 : static_cast<int>(found - tags.begin());
}

std::string lowercase(std::string word) {
  for (char& letter : word) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return word;
}

std::vector<std::string_view> characters_of(std::string_view word) {
  std::vector<std::string_view> characters;
  while (!word.empty()) {
    std::size_t bytes = 1;
    while (bytes < word.size() && (word[bytes] & 0xc0) == 0x80) ++bytes;
    characters.push_back(word.substr(0, bytes));
    word.remove_prefix(bytes);
  }
  return characters;
}

}  // namespace example
