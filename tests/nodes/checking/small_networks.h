// The example networks at a small size, on random samples.
#pragma once

#include <ebb/ebb.h>

#include <functional>
#include <random>

namespace ebb::test {

using Loss = std::function<Expr(Graph&)>;
/// Stands deep inside a network, and gives a value of the same shape. The size is a multiple of 8.
using Insert = std::function<Expr(Graph&, const Expr&)>;

inline int pick_below(std::mt19937& random, int limit) {
  return static_cast<int>(random() % limit);
}

/// Half of the pixels are 0, so that pooling meets ties.
inline Loss small_cnn(const Model& model, std::mt19937 random, const Insert& insert) {
  const Conv2d first(model.scope("conv1"), 1, 2, 3, {.padding = Padding::same});
  const Conv2d second(model.scope("conv2"), 2, 4, 3, {.padding = Padding::same});
  const Linear hidden(model.scope("hidden"), 16, 8), output(model.scope("output"), 8, 3);
  return [=](Graph& graph) mutable {
    std::vector<float> pixels(128);
    for (std::size_t i = 0; i < pixels.size(); ++i) {
      pixels[i] = i % 8 < 4 ? 0 : static_cast<float>(pick_below(random, 256)) / 255;
    }
    Expr x = max_pool2d(relu(first(graph.input({2, 1, 8, 8}, pixels))));
    x = max_pool2d(relu(insert(graph, second(x))));
    const Expr scores = output(dropout(relu(hidden(flatten(x, 1))), 0.2));
    return cross_entropy(scores, graph.input({2}, std::vector{pick_below(random, 3), 1}));
  };
}

inline Loss small_tagger(const Model& model, std::mt19937 random, const Insert& insert) {
  const Embedding words(model.scope("words"), 50, 4, {.sparse = true});
  const LSTM context(model.scope("context"), 4, 4, {.bidirectional = true});
  const Linear output(model.scope("output"), 8, 3);
  return [=](Graph& graph) mutable {
    std::vector<Expr> losses;
    for (const int length : {1, 3}) {
      std::vector<Expr> inputs(length);
      for (Expr& input : inputs) input = dropout(words(graph, pick_below(random, 50)), 0.2);
      for (const Expr& state : context(inputs).outputs) {
        losses.push_back(cross_entropy(output(insert(graph, state)), pick_below(random, 3)));
      }
    }
    return mean(losses);
  };
}

inline Loss small_tree_lstm(const Model& model, std::mt19937 random, const Insert& insert) {
  const Embedding words(model.scope("words"), 50, 4, {.sparse = true});
  const BinaryTreeLSTM lstm(model.scope("lstm"), 4, 8);
  const Linear output(model.scope("output"), 8, 5);
  return [=](Graph& graph) mutable {
    const std::function<TreeState(int)> encode = [&](int leaves) {
      if (leaves == 1) return lstm.leaf(dropout(words(graph, pick_below(random, 50)), 0.2));
      const int on_left = 1 + pick_below(random, leaves - 1);
      TreeState left = encode(on_left);
      left.hidden = insert(graph, left.hidden);
      return lstm.branch(left, encode(leaves - on_left));
    };
    const Expr scores = output(encode(4).hidden);
    return cross_entropy(scores, pick_below(random, 5));
  };
}

/// Its insert is inside a cell.
inline Loss small_seq2seq(const Model& model, std::mt19937 random, const Insert& insert) {
  const Embedding embed(model.scope("embed"), 11, 3);
  const GRU encoder(model.scope("encoder"), 3, 8), decoder(model.scope("decoder"), 3, 8);
  const Linear output(model.scope("output"), 8, 11);
  const auto predict = cell([=](Graph& graph, const Expr& source, const Expr& query) {
    return output(tanh(insert(graph, query + matmul(softmax(matmul(source, query)), source))));
  });
  return [=](Graph& graph) mutable {
    std::vector<Expr> inputs(2), losses(2);
    for (Expr& input : inputs) input = embed(graph, pick_below(random, 10));
    auto [outputs, state] = encoder(inputs);
    const Expr source = stack(outputs);
    for (Expr& loss : losses) {
      state = decoder.step(embed(graph, pick_below(random, 11)), state);
      loss = cross_entropy(predict(graph, source, state.output()), pick_below(random, 11));
    }
    return sum(losses);
  };
}

inline constexpr std::array small_networks{small_cnn, small_tagger, small_tree_lstm, small_seq2seq};

inline Expr insert_nothing(Graph& /*graph*/, const Expr& x) { return x; }

}  // namespace ebb::test
