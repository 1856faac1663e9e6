// A physics-informed network: it learns the temperature u(x, t) of a rod from the heat equation
// u_t = u_xx / pi^2, with u(x, 0) = sin(pi x) and both ends at 0. The solution is exp(-t) sin(pi
// x).
#include <ebb/ebb.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/loop.h"

namespace {

using ebb::Expr;
using std::numbers::pi;

constexpr int width = 32, points = 1024, epoch_steps = 50;

struct Network {
  explicit Network(const ebb::Model& model)
      : first(model.scope("first"), 2, width),
        second(model.scope("second"), width, width),
        output(model.scope("output"), width, 1) {}

  /// Places and times [N, 1] to temperatures [N, 1].
  Expr operator()(const Expr& x, const Expr& t) const {
    return output(tanh(second(tanh(first(2 * ebb::concatenate({x, t}, 1) - 1)))));
  }

  /// How far it is from obeying the equation and the conditions. It never sees the solution.
  Expr loss(const Expr& x, const Expr& t) const {
    // Each temperature depends on its own point alone, so the sum's gradient holds all the slopes.
    const std::vector<Expr> slopes = grad(sum((*this)(x, t)), {x, t});
    const Expr residual = slopes[1] - grad(sum(slopes[0]), x) / (pi * pi);
    const Expr zero = 0 * t;
    return sum(square(residual) + square((*this)(x, zero) - sin(pi * x)) +
               square((*this)(zero, t)) + square((*this)(zero + 1, t)));
  }

  ebb::Linear first, second, output;
};

/// L-BFGS needs the same loss each time, so the points are drawn once.
void train(example::Setup& setup, const Network& network) {
  ebb::Graph& graph = setup.graph;
  const ebb::Tensor xs = rand(graph, {points, 1}).to_tensor();
  const ebb::Tensor ts = rand(graph, {points, 1}).to_tensor();
  ebb::LBFGS optimizer(setup.model,
                       {.max_iterations = 10, .history_size = 50, .strong_wolfe = true});
  example::Loop loop(setup);
  loop.add("optimizer", optimizer);
  loop.run_epochs({epoch_steps, 1}, [&](example::Samples /*unused*/) {
    return optimizer.minimize([&] {
      graph.clear();
      return network.loss(graph.input(xs), graph.input(ts));
    });
  });
}

/// On a grid over the unit square.
double largest_error(ebb::Graph& graph, const Network& network) {
  constexpr int intervals = 50;
  std::vector<double> xs, ts;
  for (int i = 0; i <= intervals; ++i) {
    for (int j = 0; j <= intervals; ++j) {
      xs.push_back(static_cast<double>(i) / intervals);
      ts.push_back(static_cast<double>(j) / intervals);
    }
  }
  const Expr x = graph.input({xs.size(), 1}, xs), t = graph.input({ts.size(), 1}, ts);
  return max(abs(network(x, t) - exp(-t) * sin(pi * x))).item();
}

void program(const example::Flags& flags) {
  example::Setup setup(flags);
  const Network network(setup.model);
  setup.load();
  train(setup, network);
  setup.save();
  fmt::print("largest_error={:.5f}\n", largest_error(setup.graph, network));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Solves the heat equation with a physics-informed network.",
                      {.data = {}, .epochs = 2}, program);
}
