// Parsing bracketed trees with a stack on the heap, so that depth costs no call stack.
#include <ebb/trees.h>

#include <algorithm>
#include <utility>

#include "framework/files/fields.h"
#include "framework/files/line_reader.h"

namespace ebb {
namespace detail {
namespace {

bool is_bracket(char byte) { return byte == '(' || byte == ')'; }

/// A bracket, or the label or word that `text` starts with.
std::string_view first_token(std::string_view text) {
  if (is_bracket(text.front())) return text.substr(0, 1);
  const auto ends_token = [](char byte) { return is_bracket(byte) || is_space(byte); };
  return {text.begin(), std::find_if(text.begin(), text.end(), ends_token)};
}

class TreeParser {
 public:
  TreeParser(const std::string& path, const TextOptions& options)
      : lines_(InputFile(path), options.encoding) {}

  std::vector<Tree> parse() {
    while (const std::optional<std::string_view> line = lines_.next()) {
      for (std::string_view rest = trim(*line); !rest.empty();) {
        const std::string_view token = first_token(rest);
        take(token);
        rest = trim(rest.substr(token.size()));
      }
    }
    if (!open_.empty()) {
      lines_.reject_at(tree_.line, "the tree that starts here lacks a ')' when the file ends");
    }
    return std::move(trees_);
  }

 private:
  void take(std::string_view token) {
    if (token == "(") return open();
    if (open_.empty()) {
      lines_.reject("{} is outside any tree; a tree looks like (3 (2 a) (3 film))", excerpt(token));
    }
    if (token == ")") return close();
    TreeNode& node = open_.back();
    if (!node.word.empty() || !node.is_leaf()) reject_beside_word(token);
    (node.label.empty() ? node.label : node.word) = token;
  }

  void open() {
    if (open_.empty()) {
      tree_.line = lines_.number();
    } else if (!open_.back().word.empty()) {
      reject_beside_word("(");
    }
    open_.emplace_back();
  }

  void close() {
    TreeNode node = std::move(open_.back());
    open_.pop_back();
    if (node.is_leaf() && node.word.empty()) {
      lines_.reject("{} has no word and no children; a bracket in the text is -LRB- or -RRB-",
                    excerpt('(' + node.label + ')'));
    }
    const bool wraps_tree = open_.empty() && node.label.empty() && node.children.size() == 1;
    if (!wraps_tree) tree_.nodes.push_back(std::move(node));
    if (open_.empty()) {
      tree_.nodes.shrink_to_fit();
      trees_.push_back(std::exchange(tree_, {}));
    } else {
      open_.back().children.push_back(tree_.nodes.size() - 1);
    }
  }

  [[noreturn]] void reject_beside_word(std::string_view token) const {
    const TreeNode& node = open_.back();
    lines_.reject("{} follows {} in the node {}; a node holds either one word or other nodes",
                  excerpt(token), node.is_leaf() ? "the word " + excerpt(node.word) : "a child",
                  excerpt(node.label));
  }

  LineReader lines_;
  std::vector<Tree> trees_;
  Tree tree_;                   ///< the closed nodes of the tree being read
  std::vector<TreeNode> open_;  ///< its other nodes, outermost first
};

}  // namespace
}  // namespace detail

std::vector<Tree> read_trees(const std::string& path, const TextOptions& options) {
  return detail::TreeParser(path, options).parse();
}

}  // namespace ebb
