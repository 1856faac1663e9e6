// Tree-LSTMs against their equations in float64.
#include <random>

#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

constexpr int leaf_width = 3, state_width = 4;

struct Tree {
  double phase;  ///< of its input
  std::vector<Tree> children = {};
};

Tree random_tree(std::mt19937& random, int depth, bool binary) {
  Tree tree{static_cast<double>(random() % 100)};
  const auto count = depth == 0 || random() % 5 == 0 ? 0 : binary ? 2 : 1 + random() % 4;
  for (std::size_t k = 0; k < count; ++k) {
    tree.children.push_back(random_tree(random, depth - 1, binary));
  }
  return tree;
}

std::vector<Tree> forest(int count, int depth, bool binary) {
  std::mt19937 random(3);
  std::vector<Tree> trees{{1}};
  while (std::ssize(trees) < count) trees.push_back(random_tree(random, depth, binary));
  return trees;
}

struct Expected {
  Numbers hidden = Numbers(state_width), memory = Numbers(state_width);
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// `gates` has the rows input gate, ..., output gate, candidate.
Expected finish(const Numbers& gates, const Numbers& kept) {
  Expected node;
  const std::size_t candidate = gates.size() - state_width, output = candidate - state_width;
  for (int i = 0; i < state_width; ++i) {
    node.memory[i] = logistic(gates[i]) * std::tanh(gates[candidate + i]) + kept[i];
    node.hidden[i] = logistic(gates[output + i]) * std::tanh(node.memory[i]);
  }
  return node;
}

Expected expected_binary(const Model& model, const Tree& tree) {
  Numbers kept(state_width);
  if (tree.children.empty()) {
    return finish(affine(model.scope("leaf"), wave(leaf_width, tree.phase)), kept);
  }
  const Expected left = expected_binary(model, tree.children[0]);
  const Expected right = expected_binary(model, tree.children[1]);
  Numbers both = left.hidden;
  both.insert(both.end(), right.hidden.begin(), right.hidden.end());
  const Numbers gates = affine(model.scope("branch"), both);
  for (int i = 0; i < state_width; ++i) {
    kept[i] = logistic(gates[state_width + i]) * left.memory[i] +
              logistic(gates[2 * state_width + i]) * right.memory[i];
  }
  return finish(gates, kept);
}

Expected expected_child_sum(const Model& model, const Tree& tree) {
  const Numbers x = wave(leaf_width, tree.phase), forget = affine(model.scope("forget_input"), x);
  Numbers hidden_sum(state_width), kept(state_width);
  for (const Tree& subtree : tree.children) {
    const Expected child = expected_child_sum(model, subtree);
    const Numbers own = affine(model.scope("forget_child"), child.hidden);
    for (int i = 0; i < state_width; ++i) {
      hidden_sum[i] += child.hidden[i];
      kept[i] += logistic(forget[i] + own[i]) * child.memory[i];
    }
  }
  Numbers gates = affine(model.scope("input"), x);
  const Numbers from_children = affine(model.scope("children"), hidden_sum);
  for (std::size_t i = 0; i < gates.size(); ++i) gates[i] += from_children[i];
  return finish(gates, kept);
}

/// With a batch axis, the input is the same in each row.
Expr input_of(Graph& graph, const Tree& tree, const Shape& shape) {
  return broadcast_to(wave_input(graph, {leaf_width}, tree.phase), shape);
}

TreeState encode(Graph& graph, const BinaryTreeLSTM& layer, const Tree& tree,
                 const Shape& shape = {leaf_width}) {
  if (tree.children.empty()) return layer.leaf(input_of(graph, tree, shape));
  return layer.branch(encode(graph, layer, tree.children[0], shape),
                      encode(graph, layer, tree.children[1], shape));
}

TreeState encode(Graph& graph, const ChildSumTreeLSTM& layer, const Tree& tree,
                 const Shape& shape = {leaf_width}) {
  std::vector<TreeState> children(tree.children.size());
  for (std::size_t k = 0; k < children.size(); ++k) {
    children[k] = encode(graph, layer, tree.children[k], shape);
  }
  return layer(input_of(graph, tree, shape), children);
}

template <class Layer>
void check_values(const std::string& device, Expected (*equations)(const Model&, const Tree&)) {
  const Context context = exact_context(device);
  const Model model(context);
  const Layer layer(model, leaf_width, state_width);
  Graph graph(context);
  const std::vector<Tree> trees = forest(6, 3, std::is_same_v<Layer, BinaryTreeLSTM>);
  std::vector<Expr> roots;
  Numbers expected;
  for (const Tree& tree : trees) {
    const TreeState root = encode(graph, layer, tree);
    roots.insert(roots.end(), {root.hidden, root.memory});
    const Expected node = equations(model, tree);
    expected.insert(expected.end(), node.hidden.begin(), node.hidden.end());
    expected.insert(expected.end(), node.memory.begin(), node.memory.end());
  }
  check_close(numbers(stack(roots)), expected, 1e-5);
  for (const Expr& row : rows_of(encode(graph, layer, trees.back(), {2, leaf_width}).hidden)) {
    check_close(numbers(row), equations(model, trees.back()).hidden, 1e-5);
  }
}

template <class Layer>
void check_tree_gradients(const std::string& device) {
  const Context context = exact_context(device);
  const Model model(context);
  const Layer layer(model, leaf_width, state_width);
  const auto loss_of = [&](int count, int depth) -> Loss {
    return [&, trees = forest(count, depth, std::is_same_v<Layer, BinaryTreeLSTM>)](Graph& graph) {
      std::vector<Expr> roots;
      for (const Tree& tree : trees) {
        const TreeState root = encode(graph, layer, tree);
        roots.push_back(root.hidden + 0.3 * root.memory);
      }
      return weighted_sum(graph, stack(roots));
    };
  };
  check_finite_differences(model, loss_of(3, 2));
  check_against_reference_executor(context, model, loss_of(8, 3));
}

}  // namespace

TEST_ON_DEVICES("the binary Tree-LSTM follows its equations") {
  check_values<BinaryTreeLSTM>(device, expected_binary);
}

TEST_ON_DEVICES("the child-sum Tree-LSTM follows its equations for any number of children") {
  check_values<ChildSumTreeLSTM>(device, expected_child_sum);
}

TEST_ON_DEVICES("Tree-LSTM gradients match finite differences and the reference executor") {
  check_tree_gradients<BinaryTreeLSTM>(device);
  check_tree_gradients<ChildSumTreeLSTM>(device);
}

TEST_CASE("Tree-LSTMs refuse bad sizes, inputs and children, and name the line") {
  const Context context = exact_context("cpu");
  const Model model(context);
  CHECK_REFUSED(BinaryTreeLSTM(model, 3, 0), "BinaryTreeLSTM:", "width");
  CHECK_REFUSED(ChildSumTreeLSTM(model, -1, 4), "ChildSumTreeLSTM:", "inputs", "-1");
  const BinaryTreeLSTM binary(model, leaf_width, state_width);
  const ChildSumTreeLSTM summing(model, leaf_width, state_width);
  Graph graph(context);
  const Expr x = wave_input(graph, {leaf_width}, 0);
  const TreeState leaf = binary.leaf(x), batch = binary.leaf(stack({x, x}));
  CHECK_REFUSED(binary.leaf(leaf.hidden), "BinaryTreeLSTM:", "[3] or [batch, 3]", "[4]");
  CHECK_REFUSED(binary.branch(leaf, {}), "BinaryTreeLSTM:", "empty");
  CHECK_REFUSED(binary.branch(leaf, batch), "BinaryTreeLSTM:", "[4]", "[2, 4]");
  CHECK_REFUSED(binary.branch({leaf.hidden, x}, leaf), "BinaryTreeLSTM:", "memory", "[3]");
  CHECK_REFUSED(summing(leaf.hidden), "ChildSumTreeLSTM:", "[4]");
  CHECK_REFUSED(summing(x, {leaf, batch}), "ChildSumTreeLSTM:", "[4]", "[2, 4]");
}

}  // namespace ebb::test
