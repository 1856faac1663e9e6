// The benchmark workloads. tools/bench/torch_workloads.py has the same ones for PyTorch.
#include "workloads.h"

#include "common_models.h"
#include "networks.h"
#include "per_sample.h"

namespace bench {
namespace {

Loss chain(const ebb::Context& /*context*/, const ebb::Model& model) {
  return [parameter = model.add("start", {8}, ebb::init::normal())](ebb::Graph& graph) {
    const ebb::Expr start = graph.parameter(parameter);
    ebb::Expr x = start;
    for (int i = 0; i < 5000; ++i) x = tanh(x) + start;
    return sum(x);
  };
}

Loss mlp(const ebb::Context& context, const ebb::Model& model) {
  const ebb::Linear hidden(model.scope("hidden"), 784, 256), output(model.scope("output"), 256, 10);
  const ebb::Tensor image = ebb::Tensor::normal(context.device(), {1, 1, 28, 28});
  const ebb::Tensor label = random_symbols(context, {1}, 10, 1);
  return [=](ebb::Graph& graph) {
    return cross_entropy(output(relu(hidden(flatten(graph.input(image), 1)))), graph.input(label));
  };
}

Loss cnn(const ebb::Context& context, const ebb::Model& model) {
  const ebb::Conv2d conv1(model.scope("conv1"), 1, 32, 5, {.padding = 2});
  const ebb::Conv2d conv2(model.scope("conv2"), 32, 64, 5, {.padding = 2});
  const ebb::Linear hidden(model.scope("hidden"), 3136, 1024);
  const ebb::Linear output(model.scope("output"), 1024, 10);
  const ebb::Tensor images = ebb::Tensor::normal(context.device(), {128, 1, 28, 28});
  const ebb::Tensor labels = random_symbols(context, {128}, 10, 1);
  return [=](ebb::Graph& graph) {
    ebb::Expr x = max_pool2d(relu(conv1(graph.input(images))));
    x = max_pool2d(relu(conv2(x)));
    return cross_entropy(output(relu(hidden(flatten(x, 1)))), graph.input(labels));
  };
}

Loss small_vgg(const ebb::Context& context, const ebb::Model& model) {
  ebb::Sequential body;
  int inputs = 3;
  for (const int width : {24, 24, 48, 48, 96}) {
    body.push_back(ebb::Conv2d(model.scope(std::to_string(body.size())), inputs, width, 3,
                               {.padding = 1, .bias = false}));
    body.push_back(ebb::BatchNorm2d(model.scope(std::to_string(body.size())), width));
    body.push_back([pools = inputs == width](const ebb::Expr& x) {
      return pools ? max_pool2d(relu(x)) : relu(x);
    });
    inputs = width;
  }
  const ebb::Linear output(model.scope("output"), 96 * 8 * 8, 100);
  const ebb::Tensor images = ebb::Tensor::normal(context.device(), {48, 3, 32, 32});
  const ebb::Tensor labels = random_symbols(context, {48}, 100, 1);
  return [=](ebb::Graph& graph) {
    return cross_entropy(output(flatten(body(graph.input(images)), 1)), graph.input(labels));
  };
}

/// The negative log marginal likelihood of a Gaussian process with an RBF kernel, in f64.
template <bool by_cholesky>
Loss gaussian_process(const ebb::Context& context, const ebb::Model& model) {
  constexpr int points = 1000;
  const ebb::Tensor inputs = ebb::Tensor::normal(context.device(), {points}, ebb::DType::f64);
  const ebb::Parameter logs = model.add("logs", {3}, ebb::init::constant(0));
  return [=](ebb::Graph& graph) {
    const ebb::Expr x = cast(graph.input(inputs), ebb::DType::f64), y = sin(x);
    const ebb::Expr scales = exp(cast(graph.parameter(logs), ebb::DType::f64));
    const ebb::Expr kernel = scales[0] * exp(square(unsqueeze(x, 1) - x) * (-0.5 / scales[1])) +
                             scales[2] * eye(graph, points, {.dtype = ebb::DType::f64});
    if (!by_cholesky) return 0.5 * (dot(y, solve(kernel, y)) + logdet(kernel));
    const ebb::Expr factor = cholesky(kernel);
    return 0.5 * dot(y, cholesky_solve(y, factor)) + sum(log(diagonal(factor)));
  };
}

std::vector<Workload> list_workloads() {
  std::vector<Workload> all{
      {.name = "chain", .build = chain, .optimizes = false},
      {.name = "mlp-1", .build = mlp, .retime_after = 2000},
      {.name = "cnn-128", .build = cnn},
      {.name = "tree-lstm", .build = tree_lstm, .varies = true},
      {.name = "tree-lstm", .build = dense_tree_lstm, .mode = "ebb-dense", .varies = true},
      {.name = "tree-lstm", .build = plain_tree_lstm, .mode = "ebb-plain", .varies = true},
      {.name = "tagger", .build = tagger, .varies = true},
      {.name = "tagger", .build = dense_tagger, .mode = "ebb-dense", .varies = true},
      {.name = "tagger", .build = plain_tagger, .mode = "ebb-plain", .varies = true},
      {.name = "gru-words", .build = gru_words, .varies = true},
      {.name = "gat", .build = gat, .varies = true},
      {.name = "transitions", .build = transitions, .varies = true},
      {.name = "gp", .build = gaussian_process<true>},
      {.name = "gp", .build = gaussian_process<false>, .mode = "ebb-solve"},
      {.name = "small-vgg", .build = small_vgg},
      {.name = "char-gpt",
       .build = char_gpt<64>,
       .gpu_precision = ebb::DType::bf16,
       .build_small = char_gpt<8>},
      {.name = "resnet50",
       .build = resnet50<128>,
       .gpu_precision = ebb::DType::bf16,
       .build_small = resnet50<4>}};
  for (Workload& workload : common_models()) all.push_back(std::move(workload));
  return all;
}

}  // namespace

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all = list_workloads();
  return all;
}

}  // namespace bench
