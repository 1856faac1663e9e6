// Two large workloads, and the parts that they share with the common models.
#pragma once

#include "workloads.h"

namespace bench {

ebb::Tensor random_symbols(const ebb::Context& context, const ebb::Shape& shape, int kinds,
                           unsigned seed);
ebb::Sequential normed_conv(const ebb::Scope& scope, int inputs, int outputs, int window,
                            int stride, int groups = 1);
std::vector<ebb::TransformerBlock> transformer_blocks(const ebb::Model& model, int count, int width,
                                                      int heads, bool causal);
/// In f32, as PyTorch's autocast computes it.
ebb::Expr wide_cross_entropy(const ebb::Expr& scores, const ebb::Expr& labels);
using Body = std::function<ebb::Expr(ebb::Graph&, const ebb::Expr&)>;
inline Body without_graph(const ebb::Sequential& layers) {
  return [=](ebb::Graph& /*graph*/, const ebb::Expr& x) { return layers(x); };
}
/// Sorts images of 224 by 224 into 1,000 classes, by the means of the body's features.
Loss image_classifier(int batch, const Body& body, int features, const ebb::Context& context,
                      const ebb::Model& model);

Loss char_gpt_for(int batch, const ebb::Context& context, const ebb::Model& model);
Loss resnet50_for(int batch, const ebb::Context& context, const ebb::Model& model);

template <int Batch>
Loss char_gpt(const ebb::Context& context, const ebb::Model& model) {
  return char_gpt_for(Batch, context, model);
}
template <int Batch>
Loss resnet50(const ebb::Context& context, const ebb::Model& model) {
  return resnet50_for(Batch, context, model);
}

}  // namespace bench
