// Networks for trees and sentences. tools/bench/torch_per_sample.py has the same for PyTorch.
#include "per_sample.h"

#include <random>

namespace bench {
namespace {

using ebb::Expr;
using ebb::TreeState;

constexpr int vocabulary = 10'000, width = 128, sentiments = 5, tags = 45, samples = 32;

int draw(std::mt19937& random, int lowest, int highest) {
  return std::uniform_int_distribution(lowest, highest)(random);
}

/// ebb::BinaryTreeLSTM without cells.
struct PlainTreeLSTM {
  explicit PlainTreeLSTM(const ebb::Scope& scope)
      : leaf_gates(scope.scope("leaf"), width, 3 * width),
        branch_gates(scope.scope("branch"), 2 * width, 5 * width) {}

  TreeState leaf(const Expr& x) const {
    const std::vector<Expr> gate = chunk(leaf_gates(x), 3);
    const Expr memory = sigmoid(gate[0]) * tanh(gate[2]);
    return {sigmoid(gate[1]) * tanh(memory), memory};
  }

  TreeState branch(const TreeState& left, const TreeState& right) const {
    const std::vector<Expr> gate =
        chunk(branch_gates(ebb::concatenate({left.hidden, right.hidden})), 5);
    const Expr memory = sigmoid(gate[0]) * tanh(gate[4]) + sigmoid(gate[1]) * left.memory +
                        sigmoid(gate[2]) * right.memory;
    return {sigmoid(gate[3]) * tanh(memory), memory};
  }

  ebb::Linear leaf_gates, branch_gates;
};

template <class Layer>
struct TreeLoss {
  TreeLoss(const ebb::Model& model, const Layer& tree, bool sparse)
      : layer(tree),
        words(model.scope("words"), vocabulary, width, {.sparse = sparse}),
        classify(model.scope("classify"), width, sentiments) {}

  /// A tree of random words, split at a random place at each level.
  TreeState encode(ebb::Graph& graph, int leaves) {
    if (leaves == 1) return layer.leaf(words(graph, draw(random, 0, vocabulary - 1)));
    const int split = draw(random, 1, leaves - 1);
    const TreeState left = encode(graph, split);
    return layer.branch(left, encode(graph, leaves - split));
  }

  Expr operator()(ebb::Graph& graph) {
    for (Expr& loss : losses) {
      const TreeState root = encode(graph, draw(random, 10, 30));
      loss = cross_entropy(classify(root.hidden), draw(random, 0, sentiments - 1));
    }
    return sum(losses);
  }

  Layer layer;
  ebb::Embedding words;
  ebb::Linear classify;
  std::mt19937 random{1};
  std::array<Expr, samples> losses;
};

Loss tree_loss(const ebb::Model& model, bool sparse) {
  return TreeLoss(model, ebb::BinaryTreeLSTM(model.scope("tree"), width, width), sparse);
}

/// One direction of ebb::LSTM without cells.
struct PlainLSTM {
  explicit PlainLSTM(const ebb::Scope& scope)
      : input(scope.scope("input"), width, 4 * width),
        hidden(scope.scope("hidden"), width, 4 * width) {}

  void step(const Expr& x, Expr& h, Expr& c) const {
    const std::vector<Expr> gate = chunk(input(x) + hidden(h), 4);
    c = sigmoid(gate[1]) * c + sigmoid(gate[0]) * tanh(gate[2]);
    h = sigmoid(gate[3]) * tanh(c);
  }

  ebb::Linear input, hidden;
};

/// `encode` gives [2 * width] for each word of a sentence.
template <class Encoder>
Loss tagger_loss(const ebb::Model& model, bool sparse, Encoder encode) {
  const ebb::Embedding words(model.scope("words"), vocabulary, width, {.sparse = sparse});
  const ebb::Linear classify(model.scope("classify"), 2 * width, tags);
  std::vector<Expr> sentence, losses;
  return [=, random = std::mt19937(1)](ebb::Graph& graph) mutable {
    losses.clear();
    for (int sample = 0; sample < samples; ++sample) {
      sentence.resize(static_cast<std::size_t>(draw(random, 5, 40)));
      for (Expr& word : sentence) word = words(graph, draw(random, 0, vocabulary - 1));
      for (const Expr& state : encode(graph, sentence)) {
        losses.push_back(cross_entropy(classify(state), draw(random, 0, tags - 1)));
      }
    }
    return sum(losses);
  };
}

Loss layer_tagger_loss(const ebb::Model& model, bool sparse) {
  const ebb::LSTM lstm(model.scope("lstm"), width, width, {.bidirectional = true});
  ebb::RecurrentResult result;
  return tagger_loss(model, sparse,
                     [=](ebb::Graph& /*graph*/, const std::vector<Expr>& sentence) mutable {
                       lstm.run_into(result, sentence);
                       return std::span<const Expr>(result.outputs);
                     });
}

constexpr int graph_features = 32, graph_heads = 4;

/// Each node has a loop, and three edges from any nodes.
struct Molecule {
  explicit Molecule(std::mt19937& random)
      : nodes(draw(random, 10, 60)), features(nodes * graph_features) {
    for (float& feature : features) feature = std::normal_distribution<float>()(random);
    for (int edge = 0; edge < 4 * nodes; ++edge) {
      sources.push_back(edge < nodes ? edge : draw(random, 0, nodes - 1));
      targets.push_back(edge % nodes);
    }
  }

  int nodes;
  std::vector<float> features;
  std::vector<int> sources, targets;
};

struct GraphAttention {
  GraphAttention(const ebb::Scope& scope, int inputs)
      : project(scope.scope("project"), inputs, width),
        as_source(
            scope.add("source", {graph_heads, width / graph_heads}, ebb::init::normal(0, 0.1))),
        as_target(scope.add("target", as_source.shape(), ebb::init::normal(0, 0.1))) {}

  Expr operator()(ebb::Graph& graph, const Expr& x, const Expr& sources,
                  const Expr& targets) const {
    const Expr h = reshape(project(x), {-1, graph_heads, width / graph_heads});
    const Expr scores = index_select(sum(h * graph.parameter(as_source), -1), 0, sources) +
                        index_select(sum(h * graph.parameter(as_target), -1), 0, targets);
    const Expr weights = segment_softmax(leaky_relu(scores, 0.2), targets, x.shape()[0]);
    const Expr messages = unsqueeze(weights, -1) * index_select(h, 0, sources);
    return elu(flatten(index_add(zeros_like(h), 0, targets, messages), 1));
  }

  ebb::Linear project;
  ebb::Parameter as_source, as_target;
};

}  // namespace

Loss gat(const ebb::Context& /*context*/, const ebb::Model& model) {
  std::mt19937 random(1);
  std::vector<Molecule> molecules;
  while (molecules.size() < 512) molecules.emplace_back(random);
  const std::array layers{GraphAttention(model.scope("0"), graph_features),
                          GraphAttention(model.scope("1"), width),
                          GraphAttention(model.scope("2"), width)};
  const ebb::Linear classify(model.scope("classify"), width, sentiments);
  return [=](ebb::Graph& graph) mutable {
    std::array<Expr, samples> losses;
    for (Expr& loss : losses) {
      const Molecule& one = molecules[draw(random, 0, 511)];
      const Expr sources = graph.input({one.sources.size()}, one.sources),
                 targets = graph.input({one.targets.size()}, one.targets);
      Expr x = graph.input({one.nodes, graph_features}, one.features);
      for (const GraphAttention& layer : layers) x = layer(graph, x, sources, targets);
      loss = cross_entropy(classify(mean(x, 0)), one.nodes % sentiments);
    }
    return sum(losses);
  };
}

Loss transitions(const ebb::Context& /*context*/, const ebb::Model& model) {
  const ebb::Embedding words(model.scope("words"), vocabulary, width, {.sparse = true});
  const ebb::Linear hidden(model.scope("hidden"), 3 * width, width),
      act(model.scope("act"), width, 3);
  std::vector<Expr> losses;
  return [=, random = std::mt19937(1)](ebb::Graph& graph) mutable {
    losses.clear();
    graph.for_each_sample(samples, [&](std::int64_t /*sample*/) {
      // Word 0 stands for none. The sentence is read from its end.
      std::vector<int> buffer(static_cast<std::size_t>(draw(random, 5, 40)) + 1), stack{0, 0};
      for (int& word : std::span(buffer).subspan(1)) word = draw(random, 1, vocabulary - 1);
      while (buffer.size() > 1 || stack.size() > 3) {
        const Expr state =
            words(graph.input({3}, std::array{stack.end()[-2], stack.back(), buffer.back()}));
        const Expr scores = act(tanh(hidden(flatten(state))));
        losses.push_back(cross_entropy(scores, (stack.back() + buffer.back()) % 3));
        const auto best = static_cast<int>(argmax(scores).item());
        if (buffer.size() > 1 && (best == 0 || stack.size() < 4)) {
          stack.push_back(buffer.back());
          buffer.pop_back();
        } else {
          stack.erase(stack.end() - (best == 1 ? 2 : 1));
        }
      }
    });
    return sum(losses);
  };
}

Loss tree_lstm(const ebb::Context& /*context*/, const ebb::Model& model) {
  return tree_loss(model, true);
}

Loss dense_tree_lstm(const ebb::Context& /*context*/, const ebb::Model& model) {
  return tree_loss(model, false);
}

Loss plain_tree_lstm(const ebb::Context& /*context*/, const ebb::Model& model) {
  return TreeLoss(model, PlainTreeLSTM(model.scope("tree")), true);
}

Loss tagger(const ebb::Context& /*context*/, const ebb::Model& model) {
  return layer_tagger_loss(model, true);
}

Loss dense_tagger(const ebb::Context& /*context*/, const ebb::Model& model) {
  return layer_tagger_loss(model, false);
}

Loss plain_tagger(const ebb::Context& /*context*/, const ebb::Model& model) {
  const PlainLSTM forward(model.scope("forward")), reverse(model.scope("reverse"));
  return tagger_loss(model, true, [=](ebb::Graph& graph, const std::vector<Expr>& sentence) {
    std::vector<Expr> states(sentence.size());
    const Expr zeros = graph.zeros({width});
    Expr h = zeros, c = zeros;
    for (std::size_t t = 0; t < sentence.size(); ++t) {
      forward.step(sentence[t], h, c);
      states[t] = h;
    }
    h = c = zeros;
    for (std::size_t t = sentence.size(); t-- > 0;) {
      reverse.step(sentence[t], h, c);
      states[t] = ebb::concatenate({states[t], h});
    }
    return states;
  });
}

Loss gru_words(const ebb::Context& /*context*/, const ebb::Model& model) {
  constexpr int kinds = 1000, sentences = 20;
  const ebb::Embedding words(model.scope("words"), kinds, 96);
  const ebb::GRU gru(model.scope("gru"), 96, 200, {.layers = 2});
  const ebb::Linear predict(model.scope("predict"), 200, kinds);
  std::vector<Expr> sentence, losses;
  ebb::RecurrentResult result;
  return [=, random = std::mt19937(1)](ebb::Graph& graph) mutable {
    losses.clear();
    for (int sample = 0; sample < sentences; ++sample) {
      sentence.resize(static_cast<std::size_t>(draw(random, 8, 60)));
      for (Expr& word : sentence) word = words(graph, draw(random, 0, kinds - 1));
      gru.run_into(result, sentence);
      for (const Expr& state : result.outputs) {
        losses.push_back(cross_entropy(predict(state), draw(random, 0, kinds - 1)));
      }
    }
    return sum(losses);
  };
}

}  // namespace bench
