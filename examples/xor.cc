// The smallest program: a two-layer network learns exclusive or.
#include <ebb/ebb.h>

#include <iostream>

int main() try {
  const ebb::Context context({.device = "cpu"});
  const ebb::Model model(context);
  const ebb::Linear hidden(model.scope("hidden"), 2, 8), output(model.scope("output"), 8, 1);
  ebb::Adam optimizer(model, {.learning_rate = 0.05});

  ebb::Graph graph(context);
  const auto predict = [&](double a, double b) {
    return output(tanh(hidden(graph.input({2}, {a, b}))));
  };
  for (int step = 0; step < 300; ++step) {
    std::vector<ebb::Expr> losses;
    for (const int a : {0, 1}) {
      for (const int b : {0, 1}) losses.push_back(square(predict(a, b) - (a ^ b)));
    }
    graph.backward(mean(losses));
    optimizer.step();
    graph.clear();
  }
  for (const int a : {0, 1}) {
    for (const int b : {0, 1}) {
      std::cout << a << " xor " << b << " = " << (predict(a, b).item() > 0.5) << '\n';
    }
  }
} catch (const ebb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
