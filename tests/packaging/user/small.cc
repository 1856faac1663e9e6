// A user's program that only runs a model, to be linked statically and weighed.
// Its argument, if any, is a file of the model's weights.
#include <ebb/ebb.h>

#include <iostream>

int main(int count, char** arguments) try {
  const ebb::Context context;
  const ebb::Model model(context);
  const ebb::Conv2d filters(model.scope("filters"), 1, 8, 3);
  const ebb::LayerNorm norm(model.scope("norm"), 72);
  const ebb::Linear output(model.scope("output"), 72, 10);
  if (count > 1) ebb::load_safetensors(arguments[1], model);

  ebb::Graph graph(context);
  graph.set_training(false);
  const ebb::Expr image = graph.input({1, 1, 8, 8}, std::vector<float>(64, 0.5F));
  const ebb::Expr features = reshape(max_pool2d(relu(filters(image))), {72});
  const double total = sum(softmax(output(norm(features)))).item();
  std::cout << "the probabilities add up to " << total << '\n';
  return total > 0.999 && total < 1.001 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
