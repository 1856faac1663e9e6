// ConvNeXt-T, Swin-T and Whisper-tiny. torch_later_models.py has the same models for PyTorch.
#include "later_models.h"

#include "networks.h"

namespace bench {
namespace {

using ebb::Expr;
using ebb::Scope;
using ebb::Sequential;

/// Like a Sequential, but its blocks may need the graph.
class Stack {
 public:
  explicit Stack(const ebb::Model& model) : model_(model) {}

  Scope next() const { return model_.scope(std::to_string(blocks_.size())); }
  void add_block(Body block) { blocks_.push_back(std::move(block)); }
  void add(const Sequential& layers) { add_block(without_graph(layers)); }
  Expr operator()(ebb::Graph& graph, Expr x) const {
    for (const Body& block : blocks_) x = block(graph, x);
    return x;
  }

 private:
  Scope model_;
  std::vector<Body> blocks_;
};

Expr channels_last(const Expr& x) { return permute(x, {0, 2, 3, 1}); }
Expr channels_first(const Expr& x) { return permute(x, {0, 3, 1, 2}); }

Sequential feed_forward(const Scope& scope, int width) {
  return {ebb::LayerNorm(scope.scope("norm"), width),
          ebb::Linear(scope.scope("up"), width, 4 * width), ebb::gelu,
          ebb::Linear(scope.scope("down"), 4 * width, width)};
}

Body convnext_block(const Scope& scope, int width) {
  const ebb::Conv2d mix(scope.scope("mix"), width, width, 7, {.padding = 3, .groups = width});
  const Sequential feed = feed_forward(scope, width);
  const ebb::Parameter gain = scope.add("gain", {width}, ebb::init::constant(0.1));
  return [=](ebb::Graph& graph, const Expr& x) {
    return x + channels_first(feed(channels_last(mix(x))) * graph.parameter(gain));
  };
}

/// Attends within windows of 7 by 7, which may be shifted. Images have their channels last.
class SwinBlock {
 public:
  SwinBlock(const ebb::Context& context, const Scope& scope, int width, int side, int shift)
      : shift_(shift),
        norm_(scope.scope("attention_norm"), width),
        attention_(scope.scope("attention"), width, width / 32),
        biases_(scope.scope("biases"), 13 * 13, width / 32),
        feed_(feed_forward(scope, width)) {
    std::vector<int> offsets;
    std::vector<float> apart;
    const auto part = [&](int place) { return place >= side - shift; };
    for (int window = 0, across = side / 7; window < across * across; ++window) {
      const auto region = [&](int cell) {
        return 2 * part(window / across * 7 + cell / 7) + part(window % across * 7 + cell % 7);
      };
      for (int i = 0; i < 49; ++i) {
        for (int j = 0; j < 49; ++j) {
          if (window == 0) offsets.push_back((i / 7 - j / 7 + 6) * 13 + i % 7 - j % 7 + 6);
          apart.push_back(region(i) == region(j) ? 0 : -100);
        }
      }
    }
    offsets_ = ebb::Tensor(context.device(), {49, 49}, offsets);
    apart_ = ebb::Tensor(context.device(), {side * side / 49, 1, 49, 49}, apart);
  }

  Expr operator()(ebb::Graph& graph, Expr x) const {
    const std::int64_t batch = x.shape()[0], across = x.shape()[1] / 7, width = x.shape()[3];
    const auto rolled = [](const Expr& a, int by) { return roll(roll(a, by, 1), by, 2); };
    Expr mask = permute(biases_(graph.input(offsets_)), {2, 0, 1});
    if (shift_ > 0) mask += graph.input(apart_);
    Expr y =
        transpose(reshape(rolled(norm_(x), -shift_), {batch, across, 7, across, 7, width}), 2, 3);
    y = attention_(reshape(y, {batch, across * across, 49, width}), {.mask = mask});
    y = transpose(reshape(y, {batch, across, across, 7, 7, width}), 2, 3);
    x += rolled(reshape(y, x.shape()), shift_);
    return x + feed_(x);
  }

 private:
  int shift_;
  ebb::LayerNorm norm_;
  ebb::MultiheadAttention attention_;
  ebb::Embedding biases_;
  Sequential feed_;
  ebb::Tensor offsets_, apart_;
};

Expr merge_patches(const Expr& x) {
  const std::int64_t batch = x.shape()[0], side = x.shape()[1] / 2;
  return reshape(transpose(reshape(x, {batch, side, 2, side, 2, -1}), 2, 3),
                 {batch, side, side, -1});
}

class DecoderBlock {
 public:
  explicit DecoderBlock(const Scope& scope)
      : own_norm_(scope.scope("own_norm"), 384),
        cross_norm_(scope.scope("cross_norm"), 384),
        own_(scope.scope("own"), 384, 6, {.causal = true}),
        cross_(scope.scope("cross"), 384, 6),
        feed_(feed_forward(scope, 384)) {}

  Expr operator()(Expr x, const Expr& memory) const {
    x += own_(own_norm_(x));
    x += cross_.cross(cross_norm_(x), memory);
    return x + feed_(x);
  }

 private:
  ebb::LayerNorm own_norm_, cross_norm_;
  ebb::MultiheadAttention own_, cross_;
  Sequential feed_;
};

}  // namespace

Loss convnext(bool full, const ebb::Context& context, const ebb::Model& model) {
  Stack body(model);
  const auto add_norm = [&](int width) {
    body.add({channels_last, ebb::LayerNorm(body.next(), width), channels_first});
  };
  body.add({ebb::Conv2d(body.next(), 3, 96, 4, {.stride = 4})});
  add_norm(96);
  for (int width = 96; width <= 768; width *= 2) {
    if (width > 96) body.add({ebb::Conv2d(body.next(), width / 2, width, 2, {.stride = 2})});
    for (int i = 0; i < (width == 384 ? 9 : 3); ++i)
      body.add_block(convnext_block(body.next(), width));
    add_norm(width);
  }
  return image_classifier(full ? 128 : 2, body, 768, context, model);
}

Loss swin(bool full, const ebb::Context& context, const ebb::Model& model) {
  Stack body(model);
  body.add({ebb::Conv2d(body.next(), 3, 96, 4, {.stride = 4}), channels_last});
  body.add({ebb::LayerNorm(body.next(), 96)});
  for (int width = 96, side = 56; width <= 768; width *= 2, side /= 2) {
    if (width > 96) {
      body.add({merge_patches, ebb::LayerNorm(body.next(), 2 * width)});
      body.add({ebb::Linear(body.next(), 2 * width, width, {.bias = false})});
    }
    for (int i = 0; i < (width == 384 ? 6 : 2); ++i)
      body.add_block(SwinBlock(context, body.next(), width, side, i % 2 == 1 && side > 7 ? 3 : 0));
  }
  body.add({ebb::LayerNorm(body.next(), 768), channels_first});
  return image_classifier(full ? 128 : 2, body, 768, context, model);
}

Loss whisper(bool full, const ebb::Context& context, const ebb::Model& model) {
  constexpr int words = 51865, length = 128;
  const int batch = full ? 32 : 1, frames = full ? 3000 : 1200;
  const Sequential front{
      ebb::Conv1d(model.scope("first"), 80, 384, 3, {.padding = 1}), ebb::gelu,
      ebb::Conv1d(model.scope("second"), 384, 384, 3, {.stride = 2, .padding = 1}), ebb::gelu};
  Sequential encoder;
  for (const auto& block : transformer_blocks(model, 4, 384, 6, false)) encoder.push_back(block);
  encoder.push_back(ebb::LayerNorm(model.scope("encoder_norm"), 384));
  const ebb::Embedding tokens(model.scope("tokens"), words, 384,
                              {.initializer = ebb::init::normal(0, 0.02)});
  const ebb::Parameter times = model.add("times", {frames / 2, 384}, ebb::init::constant(0));
  const ebb::Parameter places = model.add("places", {length, 384}, ebb::init::constant(0));
  std::vector<DecoderBlock> decoder;
  decoder.reserve(4);
  for (int i = 0; i < 4; ++i) decoder.emplace_back(model.scope("decoder" + std::to_string(i)));
  const Sequential output{ebb::LayerNorm(model.scope("norm"), 384), ebb::Linear(tokens.weight())};
  const ebb::Tensor sound = ebb::Tensor::normal(context.device(), {batch, 80, frames});
  const ebb::Tensor text = random_symbols(context, {batch, length}, words, 1);
  const ebb::Tensor labels = random_symbols(context, text.shape(), words, 2);
  return [=](ebb::Graph& graph) {
    const Expr memory = encoder(transpose(front(graph.input(sound))) + graph.parameter(times));
    Expr x = tokens(graph.input(text)) + graph.parameter(places);
    for (const DecoderBlock& block : decoder) x = block(x, memory);
    return wide_cross_entropy(output(x), graph.input(labels));
  };
}

}  // namespace bench
