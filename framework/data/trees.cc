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

/// Moves the innermost of the `open` nodes into the tree, and lists it as its parent's child.
void close_node(const LineReader& lines, std::vector<TreeNode>& open, Tree& tree) {
  TreeNode node = std::move(open.back());
  open.pop_back();
  if (node.is_leaf() && node.word.empty()) {
    lines.reject("{} has no word and no children; a bracket in the text is -LRB- or -RRB-",
                 excerpt('(' + node.label + ')'));
  }
  const bool wraps_tree = open.empty() && node.label.empty() && node.children.size() == 1;
  if (!wraps_tree) tree.nodes.push_back(std::move(node));
  if (open.empty()) return tree.nodes.shrink_to_fit();
  open.back().children.push_back(tree.nodes.size() - 1);
}

/// `open` has the nodes of the last tree whose ')' is still to come, outermost first.
void take_token(const LineReader& lines, std::string_view token, std::vector<TreeNode>& open,
                std::vector<Tree>& trees) {
  if (open.empty()) {
    if (token != "(")
      lines.reject("{} is outside any tree; a tree looks like (3 (2 a) (3 film))", excerpt(token));
    trees.emplace_back().line = lines.number();
    return open.push_back({});
  }
  if (token == ")") return close_node(lines, open, trees.back());
  TreeNode& node = open.back();
  if (!node.word.empty() || (token != "(" && !node.is_leaf())) {
    lines.reject("{} follows {} in the node {}; a node holds either one word or other nodes",
                 excerpt(token), node.is_leaf() ? "the word " + excerpt(node.word) : "a child",
                 excerpt(node.label));
  }
  if (token == "(") return open.push_back({});
  (node.label.empty() ? node.label : node.word) = token;
}

}  // namespace
}  // namespace detail

std::vector<Tree> read_trees(const std::string& path, const TextOptions& options) {
  detail::LineReader lines(detail::InputFile(path), options.encoding);
  std::vector<Tree> trees;
  std::vector<TreeNode> open;
  while (const std::optional<std::string_view> line = lines.next()) {
    for (std::string_view rest = detail::trim(*line); !rest.empty();) {
      const std::string_view token = detail::first_token(rest);
      detail::take_token(lines, token, open, trees);
      rest = detail::trim(rest.substr(token.size()));
    }
  }
  if (!open.empty())
    lines.reject_at(trees.back().line, "the tree that starts here lacks a ')' when the file ends");
  return trees;
}

}  // namespace ebb
