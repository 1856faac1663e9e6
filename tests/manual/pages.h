// What the manual's fragments of code take for granted: a struct for each page; see extract.py.
#pragma once

#include <ebb/ebb.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "tests/framework/files/scratch_folder.h"

namespace manual {

using Floats = std::vector<float>;

/// A folder to work in, and a small model with its loss.
struct Page {
  Page() { std::filesystem::current_path(folder.path()); }
  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;
  ~Page() { std::filesystem::current_path(home); }

  ebb::Expr ones(const ebb::Shape& shape) { return ones_like(graph.zeros(shape)); }
  ebb::Expr my_loss(ebb::Graph& in, const Floats& values) const {
    return sum(square(layer(in.input({3}, values))));
  }
  void train_step() {
    optimizer.minimize(my_loss(graph, sample));
    graph.clear();
  }

  std::filesystem::path home = std::filesystem::current_path();
  ebb::testing::ScratchFolder folder;
  ebb::Context context{{.device = "cpu", .threads = 1}};
  ebb::Model model{context};
  ebb::Linear layer{model.scope("layer"), 3, 3};
  ebb::Adam optimizer{model};
  ebb::Graph graph{context};
  Floats sample{1, 2, 3};
  ebb::Expr x = graph.input({3}, sample), y = layer(x), h = tanh(y), loss = sum(square(y));
  std::vector<ebb::Expr> losses;
  int step = 0;
};

struct BinaryTree {
  int word = 0, label = 0;
  std::vector<BinaryTree> children = {};

  bool is_leaf() const { return children.empty(); }
  const BinaryTree& left() const { return children.at(0); }
  const BinaryTree& right() const { return children.at(1); }
};

struct BatchingPage : Page {
  using Tree = BinaryTree;
  std::vector<Tree> batch{{0, 1, {{4}, {0, 0, {{5}, {6}}}}}, {0, 2, {{7}, {8}}}};
  ebb::Embedding words{model.scope("table"), 20, 3};
  ebb::Linear join{model.scope("join"), 6, 3}, classify = layer, input = layer;
  ebb::Linear hidden{model.scope("hidden"), 3, 3}, output{model.scope("output"), 3, 5};
};

struct CheckpointsPage : Page {
  ebb::Loader::Batch batch{x.to_tensor(), {context.device(), {}, std::vector{1}}};
  ebb::Loader loader{2, [this](auto /*samples*/, auto /*seed*/) { return batch; }};
  ebb::Linear network = layer;
};

struct CustomOpsPage : Page {
  using List = std::vector<ebb::Expr>;
  static List rule(const List& /*x*/, const ebb::Expr& /*y*/, const ebb::Expr& dy) { return {dy}; }
  static void launch_running_sum(const ebb::KernelArguments& /*arguments*/) {}
};

struct DataPage : Page {
  std::size_t count = 64;
  Floats pixels = Floats(count * 3 * 224 * 224);
  std::vector<int> labels = std::vector<int>(count);
  ebb::Image photo{2, 3, std::vector<std::uint8_t>(18)};
};

struct DebuggingPage : Page {
  // A zero under the root, and a loss that is NaN.
  DebuggingPage() {
    layer.bias()->set({-10, 0, 10});
    loss = log(-sum(square(layer(x))));
  }
  ebb::Expr scores = x;
};

struct FilesPage : Page {
  FilesPage() {
    ebb::write_npy("x.npy", x.to_tensor());
    ebb::write_tensors("weights.npz", {{"x", x.to_tensor()}});
    ebb::write_tensors("big.safetensors", {{"backbone.bias", x.to_tensor()}});
    using namespace std::string_literals;
    folder.write("train-images-idx3-ubyte.gz", "\0\0\10\3\0\0\0\1\0\0\0\1\0\0\0\2ab"s);
    folder.write("train-labels-idx1-ubyte.gz", "\0\0\10\1\0\0\0\1\7"s);
    std::ofstream file("model.txt");
    const auto add = [&](const std::string& name, const std::string& shape, int size) {
      file << "#Parameter# " << name << " {" << shape << "} " << size * 2 + 1 << " ZERO_GRAD\n";
      for (int i = 0; i < size; ++i) file << "1 ";
      file << '\n';
    };
    for (const int level : {0, 1}) {
      const std::string builder = "/vanilla-lstm-builder/_";
      add(builder + std::to_string(3 * level), level == 0 ? "12,4" : "12,3", level == 0 ? 48 : 36);
      add(builder + std::to_string(3 * level + 1), "12,3", 36);
      add(builder + std::to_string(3 * level + 2), "12", 12);
    }
    add("/W", "3,3", 9);
    add("/embeddings", "4,5", 20);
  }
  ebb::Parameter output = layer.weight();
  ebb::Embedding words{model.scope("table"), 5, 4};
};

struct GraphsPage : Page {
  ebb::Expr continue_with(int word) { return sum(h * word); }
  Floats pixels = Floats(6, 1);
  std::vector<int> candidates{1, 2};
  std::vector<double> scores;
};

struct InferencePage : Page {
  ebb::Embedding tokens{model.scope("tokens"), 8, 32};
  ebb::Linear output{tokens.weight()};
  std::vector<ebb::TransformerBlock> blocks{
      {model.scope("block"), 32, 2, {.hidden = 32, .causal = true}}};
};

struct LayersPage : Page {
  ebb::Expr q = ones({2, 5, 4}), k = q, v = q, x = ones({5, 4});
  ebb::TransformerBlock block{model.scope("block"), 4, 2};
  std::vector<ebb::TransformerBlock> blocks{block, block};
};

struct OptimizersPage : Page {
  std::vector<ebb::Parameter> biases{layer.bias().value()};
};

struct ParallelPage : Page {
  struct Network {
    explicit Network(const ebb::Model& model) : layer(model, 1, 1) {}
    ebb::Expr mean_loss(ebb::Graph& in, const std::vector<std::size_t>& batch) const {
      return mean(square(layer(in.input({batch.size(), 1}, Floats(batch.begin(), batch.end())))));
    }
    ebb::Linear layer;
  };
  int size = 1024;
};

struct SequencesPage : Page {
  using Tree = BinaryTree;
  using Window = std::vector<int>;
  std::vector<ebb::Expr> embed(ebb::Graph& in, const Window& window) const {
    return unbind(words(in.input({window.size()}, window)));
  }
  static ebb::Expr loss_of(const std::vector<ebb::Expr>& outputs, const Window& /*window*/) {
    return sum(square(stack(outputs)));
  }
  Window sentence{4, 8, 15}, tags{1, 2, 3};
  std::vector<Window> windows{sentence, sentence};
  ebb::Embedding words{model.scope("table"), 20, 3};
  ebb::LSTM lstm{model.scope("small"), 3, 3};
  ebb::BinaryTreeLSTM layer{model.scope("tree"), 3, 3};
};

struct ShardedVectorPage : Page {
  Floats values{4, 3, 2, 1};
};

struct TablesPage : Page {
  TablesPage() { folder.write("penguins.csv", "species,Body Mass (g)\nAdelie,3750\nGentoo,NA\n"); }
};

struct TextPage : Page {
  TextPage() {
    folder.write("train.txt", "(3 (2 It) (4 works))\n");
    folder.write("en_ewt-ud-dev.conllu", "1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n\n");
    folder.write("glove.6B.100d.txt", "the 0.5 0.25\ncat 1 2\n");
    for (const std::string& word : corpus) words.add(word);
  }
  std::vector<std::string> corpus{"the", "cat", "the"};
  ebb::Vocabulary words;
};

}  // namespace manual
