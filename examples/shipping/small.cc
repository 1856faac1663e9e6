// Runs the network with the weights in circle.safetensors, and does nothing else.
#include "network.h"

int main() try {
  const ebb::Context context;
  const ebb::Model model(context);
  const Network network(model);
  ebb::load_safetensors("circle.safetensors", model);
  ebb::Graph graph(context);
  network.show(graph);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
