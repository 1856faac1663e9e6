// The model of docs/shipping.md: the probability that a point lies within the unit circle.
#pragma once

#include <ebb/ebb.h>

#include <cstdio>

struct Network {
  explicit Network(const ebb::Scope& model)
      : hidden(model.scope("hidden"), 2, 32), output(model.scope("output"), 32, 1) {}

  /// For points [batch, 2].
  ebb::Expr scores(const ebb::Expr& points) const {
    return squeeze(output(tanh(hidden(points))), 1);
  }

  /// Prints the probabilities of the points that each program in this folder tries.
  void show(ebb::Graph& graph) const {
    const ebb::Expr points = graph.input({3, 2}, {0.0, 0.0, 0.7, 0.7, 1.5, -1.0});
    const std::vector<float> inside = sigmoid(scores(points)).to_vector();
    std::printf("inside: %.4f %.4f %.4f\n", inside[0], inside[1], inside[2]);
  }

  ebb::Linear hidden, output;
};
