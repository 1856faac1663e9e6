// Reading bracketed trees, the format of the Penn and Stanford Sentiment treebanks.
#pragma once

#include <ebb/text_options.h>

#include <cstddef>
#include <string>
#include <vector>

namespace ebb {

/// "(label word)" is a leaf, and "(label child...)" any other node.
struct TreeNode {
  std::string label = {};
  std::string word = {};                   ///< empty unless it is a leaf
  std::vector<std::size_t> children = {};  ///< positions in the tree's nodes, from left to right

  bool is_leaf() const { return children.empty(); }
};

/// Recurse from root(), or loop over the nodes: each follows its children, and the leaves come in
/// the order of the sentence.
struct Tree {
  std::vector<TreeNode> nodes = {};
  std::size_t line = 0;  ///< where it starts in its file, from 1

  std::size_t root() const { return nodes.size() - 1; }
};

/// Reads text, plain or gzip. A tree may span lines and have any depth. Only ASCII white
/// space separates words. Brackets with no label around a whole tree, as in "( (S ...) )", are
/// dropped.
std::vector<Tree> read_trees(const std::string& path, const TextOptions& options = {});

}  // namespace ebb
