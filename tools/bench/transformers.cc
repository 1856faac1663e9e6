// torch_transformers.py has the same models for PyTorch.
#include "transformers.h"

#include <random>

#include "networks.h"

namespace bench {
namespace {

using ebb::Expr;

ebb::Embedding small_embedding(const ebb::Model& model, int words, int width) {
  ebb::Embedding table(model.scope("tokens"), words, width);
  table.weight().initialize(ebb::init::normal(0, 0.02));
  return table;
}

class LlamaBlock {
 public:
  explicit LlamaBlock(const ebb::Scope& scope)
      : attention_norm_(scope.scope("attention_norm"), 576),
        feed_norm_(scope.scope("feed_norm"), 576),
        attention_(scope.scope("attention"), 576, 9,
                   {.key_heads = 3, .bias = false, .causal = true, .rotary = ebb::RotaryOptions{}}),
        gate_(scope.scope("gate"), 576, 1536, {.bias = false}),
        up_(scope.scope("up"), 576, 1536, {.bias = false}),
        down_(scope.scope("down"), 1536, 576, {.bias = false}) {}

  Expr operator()(Expr x, ebb::KeyValueCache* cache) const {
    x = x + attention_(attention_norm_(x), {.cache = cache});
    const Expr normed = feed_norm_(x);
    return x + down_(silu(gate_(normed)) * up_(normed));
  }

 private:
  ebb::RMSNorm attention_norm_, feed_norm_;
  ebb::MultiheadAttention attention_;
  ebb::Linear gate_, up_, down_;
};

class Llama {
 public:
  static constexpr int words = 49152, depth = 30;

  explicit Llama(const ebb::Model& model)
      : tokens_(small_embedding(model, words, 576)),
        norm_(model.scope("norm"), 576),
        output_(tokens_.weight()) {
    for (int i = 0; i < depth; ++i) blocks_.emplace_back(model.scope(std::to_string(i)));
  }

  Expr output(const Expr& x) const { return output_(x); }
  Expr body(const Expr& text, std::span<ebb::KeyValueCache> caches = {}) const {
    Expr x = tokens_(text);
    for (int i = 0; i < depth; ++i) x = blocks_[i](x, caches.empty() ? nullptr : &caches[i]);
    return norm_(x);
  }

 private:
  ebb::Embedding tokens_;
  ebb::RMSNorm norm_;
  ebb::Linear output_;
  std::vector<LlamaBlock> blocks_;
};

/// Sorts random sentences of 8 to 128 words into five classes.
class Encoder {
 public:
  static constexpr int sentences = 32, longest = 128;

  Encoder(bool varies, const ebb::Model& model)
      : varies_(varies),
        tokens_(model.scope("tokens"), 10'000, 384),
        blocks_(transformer_blocks(model, 6, 384, 12, false)),
        output_(model.scope("output"), 384, 5) {}

  Expr padded(ebb::Graph& graph) {
    const Expr lengths = graph.input({sentences, 1, 1, 1}, new_lengths());
    const Expr is_word = arange(graph, longest, {.dtype = ebb::DType::i32}) < lengths;
    const Expr text = graph.input({sentences, longest}, draw(sentences * longest, 0, 9999));
    return loss(text, is_word, graph.input({sentences}, draw(sentences, 0, 4)));
  }

  Expr one_by_one(ebb::Graph& graph) {
    std::vector<Expr> losses;
    for (const int length : new_lengths()) {
      const Expr text = graph.input({length}, draw(length, 0, 9999));
      losses.push_back(loss(text, {}, graph.input({}, draw(1, 0, 4))));
    }
    return mean(losses);
  }

 private:
  std::vector<int> draw(int count, int least, int most) {
    std::vector<int> numbers(count);
    for (int& number : numbers) number = std::uniform_int_distribution(least, most)(random_);
    return numbers;
  }
  std::vector<int> new_lengths() {
    if (!varies_) random_.seed();
    return draw(sentences, 8, longest);
  }

  Expr loss(const Expr& text, const std::optional<Expr>& mask, const Expr& labels) const {
    Expr x = tokens_(text);
    for (const ebb::TransformerBlock& block : blocks_) x = block(x, {.mask = mask});
    return wide_cross_entropy(output_(select(x, -2, 0)), labels);
  }

  bool varies_;
  std::mt19937 random_;
  ebb::Embedding tokens_;
  std::vector<ebb::TransformerBlock> blocks_;
  ebb::Linear output_;
};

ebb::Shape text_shape(bool full) { return full ? ebb::Shape{16, 1024} : ebb::Shape{1, 256}; }

}  // namespace

Loss gpt2(bool full, const ebb::Context& context, const ebb::Model& model) {
  constexpr int words = 50257;
  const ebb::Shape shape = text_shape(full);
  const ebb::Embedding tokens = small_embedding(model, words, 768);
  const ebb::Parameter places = model.add("places", {shape[1], 768}, ebb::init::constant(0));
  ebb::Sequential body;
  for (const auto& block : transformer_blocks(model, 12, 768, 12, true)) body.push_back(block);
  body.push_back(ebb::LayerNorm(model.scope("norm"), 768));
  body.push_back(ebb::Linear(tokens.weight()));
  const ebb::Tensor text = random_symbols(context, shape, words, 1);
  const ebb::Tensor labels = random_symbols(context, shape, words, 2);
  return [=](ebb::Graph& graph) {
    const Expr scores = body(tokens(graph.input(text)) + graph.parameter(places));
    return wide_cross_entropy(scores, graph.input(labels));
  };
}

Loss llama(bool full, const ebb::Context& context, const ebb::Model& model) {
  return llama_on(text_shape(full), context, model);
}

Loss llama_on(const ebb::Shape& shape, const ebb::Context& context, const ebb::Model& model) {
  const ebb::Tensor text = random_symbols(context, shape, Llama::words, 1);
  const ebb::Tensor labels = random_symbols(context, shape, Llama::words, 2);
  return [=, network = Llama(model)](ebb::Graph& graph) {
    return wide_cross_entropy(network.output(network.body(graph.input(text))), graph.input(labels));
  };
}

Loss vit(bool full, const ebb::Context& context, const ebb::Model& model) {
  const int batch = full ? 128 : 4;
  const ebb::Conv2d patches(model.scope("patches"), 3, 384, 16, {.stride = 16});
  const ebb::Parameter places = model.add("places", {14 * 14, 384}, ebb::init::constant(0));
  ebb::Sequential body;
  for (const auto& block : transformer_blocks(model, 12, 384, 6, false)) body.push_back(block);
  const ebb::Linear output(model.scope("output"), 384, 1000);
  const ebb::Tensor images = ebb::Tensor::normal(context.device(), {batch, 3, 224, 224});
  const ebb::Tensor labels = random_symbols(context, {batch}, 1000, 1);
  return [=](ebb::Graph& graph) {
    const Expr pieces = transpose(flatten(patches(graph.input(images)), 2));
    const Expr scores = output(mean(body(pieces + graph.parameter(places)), 1));
    return wide_cross_entropy(scores, graph.input(labels));
  };
}

Loss masked(bool full, const ebb::Context& /*context*/, const ebb::Model& model) {
  return
      [encoder = Encoder(full, model)](ebb::Graph& graph) mutable { return encoder.padded(graph); };
}

Loss ragged(bool full, const ebb::Context& /*context*/, const ebb::Model& model) {
  return [encoder = Encoder(full, model)](ebb::Graph& graph) mutable {
    return encoder.one_by_one(graph);
  };
}

Loss generation(int prompt_length, int tokens, int bits, const ebb::Context& context,
                const ebb::Model& model) {
  const ebb::Tensor prompt = random_symbols(context, {prompt_length}, Llama::words, 1);
  const Llama network(bits == 16 ? ebb::Model(context, {.dtype = ebb::DType::bf16}) : model);
  if (bits < 16) quantize(model, bits);
  return [=](ebb::Graph& graph) {
    graph.set_training(false);
    std::vector<ebb::KeyValueCache> caches(Llama::depth);
    Expr text = graph.input(prompt), scores;
    for (int i = 0; i < tokens; ++i) {
      scores = network.output(select(network.body(text, caches), 0, -1));
      const auto best = static_cast<int>(argmax(scores).item());
      // In a check, a near tie must not change what follows.
      text = graph.input({1}, std::vector{tokens == decoded_tokens ? best : i});
    }
    return mean(square(scores));
  };
}

}  // namespace bench
