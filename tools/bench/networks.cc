// torch_networks.py has the same ones for PyTorch.
#include "networks.h"

#include <random>

namespace bench {
namespace {

ebb::Sequential::Step bottleneck(const ebb::Scope& scope, int inputs, int width, int stride) {
  const ebb::Sequential main{normed_conv(scope.scope("1"), inputs, width, 1, 1), ebb::relu,
                             normed_conv(scope.scope("2"), width, width, 3, stride), ebb::relu,
                             normed_conv(scope.scope("3"), width, 4 * width, 1, 1)};
  ebb::Sequential shortcut;
  if (inputs != 4 * width)
    shortcut = normed_conv(scope.scope("shortcut"), inputs, 4 * width, 1, stride);
  return [=](const ebb::Expr& x) { return relu(main(x) + shortcut(x)); };
}

}  // namespace

ebb::Tensor random_symbols(const ebb::Context& context, const ebb::Shape& shape, int kinds,
                           unsigned seed) {
  std::mt19937 random(seed);
  std::vector<int> symbols(static_cast<std::size_t>(shape.size()));
  for (int& symbol : symbols) symbol = std::uniform_int_distribution(0, kinds - 1)(random);
  return {context.device(), shape, symbols};
}

ebb::Sequential normed_conv(const ebb::Scope& scope, int inputs, int outputs, int window,
                            int stride, int groups) {
  return {ebb::Conv2d(scope.scope("conv"), inputs, outputs, window,
                      {.stride = stride, .padding = window / 2, .groups = groups, .bias = false}),
          ebb::BatchNorm2d(scope.scope("norm"), outputs)};
}

std::vector<ebb::TransformerBlock> transformer_blocks(const ebb::Model& model, int count, int width,
                                                      int heads, bool causal) {
  const ebb::TransformerBlockOptions options{
      .dropout = 0, .activation = ebb::gelu, .norm_first = true, .causal = causal};
  std::vector<ebb::TransformerBlock> blocks;
  blocks.reserve(count);
  for (int i = 0; i < count; ++i)
    blocks.emplace_back(model.scope("blocks." + std::to_string(i)), width, heads, options);
  return blocks;
}

ebb::Expr wide_cross_entropy(const ebb::Expr& scores, const ebb::Expr& labels) {
  return cross_entropy(cast(scores, ebb::DType::f32), labels);
}

Loss image_classifier(int batch, const Body& body, int features, const ebb::Context& context,
                      const ebb::Model& model) {
  const ebb::Linear output(model.scope("output"), features, 1000);
  const ebb::Tensor images = ebb::Tensor::normal(context.device(), {batch, 3, 224, 224});
  const ebb::Tensor labels = random_symbols(context, {batch}, 1000, 1);
  return [=](ebb::Graph& graph) {
    return wide_cross_entropy(output(mean(body(graph, graph.input(images)), {2, 3})),
                              graph.input(labels));
  };
}

Loss char_gpt_for(int batch, const ebb::Context& context, const ebb::Model& model) {
  const ebb::Embedding tokens(model.scope("tokens"), 65, 384);
  const ebb::Parameter places = model.add("places", {256, 384}, ebb::init::constant(0));
  ebb::Sequential body;
  for (const auto& block : transformer_blocks(model, 6, 384, 6, true)) body.push_back(block);
  body.push_back(ebb::LayerNorm(model.scope("norm"), 384));
  body.push_back(ebb::Linear(model.scope("output"), 384, 65));
  const ebb::Tensor text = random_symbols(context, {batch, 256}, 65, 1);
  const ebb::Tensor labels = random_symbols(context, {batch, 256}, 65, 2);
  return [=](ebb::Graph& graph) {
    const ebb::Expr scores = body(tokens(graph.input(text)) + graph.parameter(places));
    return wide_cross_entropy(scores, graph.input(labels));
  };
}

Loss resnet50_for(int batch, const ebb::Context& context, const ebb::Model& model) {
  ebb::Sequential body{
      normed_conv(model.scope("stem"), 3, 64, 7, 2), ebb::relu,
      [](const ebb::Expr& x) { return max_pool2d(x, {.window = 3, .stride = 2, .padding = 1}); }};
  int inputs = 64, width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int i = 0; i < blocks; ++i, inputs = 4 * width) {
      const ebb::Scope scope = model.scope("block" + std::to_string(body.size()));
      body.push_back(bottleneck(scope, inputs, width, i == 0 && width > 64 ? 2 : 1));
    }
    width *= 2;
  }
  return image_classifier(batch, without_graph(body), inputs, context, model);
}

}  // namespace bench
