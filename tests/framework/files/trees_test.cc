// Reading bracketed trees.
#include <ebb/trees.h>
#include <ebb/vocabulary.h>

#include <array>

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

std::vector<Tree> trees_of(const std::string& text) {
  return read_trees(ScratchFolder().write("trees", text));
}

std::string written(const Tree& tree, std::size_t position) {
  const TreeNode& node = tree.nodes.at(position);
  std::string text = '(' + node.label + (node.is_leaf() ? ' ' + node.word : "");
  for (const std::size_t child : node.children) text += ' ' + written(tree, child);
  return text + ')';
}

std::string written(const std::vector<Tree>& trees) {
  std::string text;
  for (const Tree& tree : trees) text += written(tree, tree.root()) + '\n';
  return text;
}

TEST_CASE("a tree's nodes follow their children, with the leaves in order") {
  const Tree tree = trees_of("\n\n(S (NP (D a) (J b) (N c)) (V d))").at(0);
  std::string labels;
  for (const TreeNode& node : tree.nodes) labels += node.label + ':' + node.word + ' ';
  CHECK(labels == "D:a J:b N:c NP: V:d S: ");
  CHECK(tree.nodes[3].children == std::vector<std::size_t>{0, 1, 2});
  CHECK(tree.root() == 5);
  CHECK(tree.line == 3);
}

TEST_CASE("trees read the same however the file was saved") {
  const std::string text = "(3 (2 8\u00a01\\/2) (4 (2 -LRB-) (3 caf\u00e9)))\n(1 no)\n";
  for_each_form(text, [&](const std::string& path) { CHECK(written(read_trees(path)) == text); });
}

TEST_CASE("Penn trees may span and share lines, and lose their outer brackets") {
  CHECK(written(trees_of("( (S\n\t(NP-SBJ (-NONE- *T*-1) )\n  (. .) ))((X\ny))(A(B c)(D e))")) ==
        "(S (NP-SBJ (-NONE- *T*-1)) (. .))\n(X y)\n(A (B c) (D e))\n");
  CHECK(written(trees_of("( (A b) (C d))")) == "( (A b) (C d))\n");
  CHECK(trees_of(" \n").empty());
}

TEST_CASE("a very deep tree is read, copied and destroyed without recursion") {
  constexpr std::size_t depth = 300'000;
  std::string text;
  for (std::size_t i = 0; i < depth; ++i) text += "(1 ";
  const Tree tree = trees_of(text + "word" + std::string(depth, ')')).at(0);
  REQUIRE(tree.nodes.size() == depth);
  CHECK(tree.nodes.front().word == "word");
  CHECK(tree.nodes.back().children == std::vector<std::size_t>{depth - 2});
}

TEST_CASE("trees are decoded from the encoding that the option names") {
  const ScratchFolder folder;
  const std::string path = folder.write("trees", "(1 caf\xe9)");
  CHECK(read_trees(path, {.encoding = "LATIN1"}).at(0).nodes.at(0).word == "caf\u00e9");
}

TEST_CASE("a malformed tree is an error that names its line") {
  const auto read = [](const std::string& path) { return read_trees(path); };
  const auto refused = [&](const std::string& tree, const std::string& reason) {
    check_refused(read, "(1 a)\n" + tree + "\n(1 z)\n", "line 2: " + reason);
  };
  refused("(1 (2 b) (3 c)", "the tree that starts here lacks a ')'");
  refused("(1 b))", "')' is outside any tree");
  refused("4 (1 b)", "'4' is outside any tree");
  refused("(1 b c)", "'c' follows the word 'b'");
  refused("(1 b (2 c))", "'(' follows the word 'b'");
  refused("(1 (2 b) c)", "'c' follows a child");
  refused("((2 b) c)", "'c' follows a child");
  refused("(1 (2 )))", "'(2)' has no word");
  refused("()", "'()' has no word");
  check_refused(read, "(1 caf\xe9)", "line 1, byte 7: it is not UTF-8");
  check_refused(read, "<!DOCTYPE html>\n", "web page");
}

TEST_CASE("the Stanford Sentiment Treebank has its known counts" *
          doctest::skip(reference_folder().empty())) {
  struct Split {
    std::string name;
    std::size_t trees, leaves, nodes;
    int words;
    std::array<int, 5> roots;
  };
  for (const Split& split : {
           Split{"train.txt.gz", 8544, 163563, 318582, 18280, {1092, 2218, 1624, 2322, 1288}},
           Split{"dev.txt", 1101, 21274, 41447, 5374, {139, 289, 229, 279, 165}},
           Split{"test.txt", 2210, 42405, 82600, 8547, {279, 633, 389, 510, 399}},
       }) {
    const std::vector<Tree> trees = read_trees(reference_folder() + "/sst/" + split.name);
    std::size_t leaves = 0, nodes = 0;
    std::array<int, 5> roots{};
    Vocabulary words;
    for (const Tree& tree : trees) {
      nodes += tree.nodes.size();
      ++roots.at(std::stoul(tree.nodes[tree.root()].label));
      for (const TreeNode& node : tree.nodes) {
        leaves += node.is_leaf();
        if (node.is_leaf()) words.add(node.word);
      }
    }
    CHECK(trees.size() == split.trees);
    CHECK(leaves == split.leaves);
    CHECK(nodes == split.nodes);
    CHECK(words.size() == split.words);
    CHECK(roots == split.roots);
  }
  const std::string dev = reference_folder() + "/sst/dev.txt";
  CHECK((written(read_trees(dev)) == contents_of(dev)));
}

}  // namespace
}  // namespace ebb::testing
