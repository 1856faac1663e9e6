// Trains the network, and writes circle.safetensors and circle.onnx.
#include <ebb/onnx.h>

#include "network.h"

int main() try {
  const ebb::Context context;
  const ebb::Model model(context);
  const Network network(model);
  ebb::Adam optimizer(model, {.learning_rate = 0.02});
  ebb::Graph graph(context);
  for (int step = 0; step < 1000; ++step) {
    const ebb::Expr points = randn(graph, {256, 2});
    const ebb::Expr is_inside = cast(sum(square(points), 1) < 1, ebb::DType::f32);
    optimizer.minimize(binary_cross_entropy_with_logits(network.scores(points), is_inside));
    graph.clear();
  }
  network.show(graph);

  ebb::save("circle.safetensors", model);
  const auto function = [&](ebb::Graph& /*graph*/, const std::vector<ebb::Expr>& inputs) {
    return std::vector{sigmoid(network.scores(inputs[0]))};
  };
  ebb::export_onnx("circle.onnx", context, function,
                   {.inputs = {{"points", {"batch", 2}}}, .outputs = {"inside"}});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
