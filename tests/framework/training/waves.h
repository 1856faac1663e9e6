// The weights and the losses of make_rule_trajectories.py.
#pragma once

#include "tests/framework/simulated_gpu.h"
#include "tests/framework/training/checks.h"
#include "tests/framework/training/rule_trajectories.h"

namespace ebb::test {

struct Waves {
  Waves(const std::string& device, const std::vector<Shape>& shapes, DType dtype = DType::f64)
      : context(context_on(device)), model(context, {.dtype = dtype}), graph(context) {
    double position = 0;
    for (const Shape& shape : shapes) {
      Numbers start(shape.size());
      for (double& value : start) value = std::sin(1.7 * std::pow(position++, 2) + 0.3);
      const std::string name = "w" + std::to_string(model.parameters().size());
      model.add(name, shape, init::constant(0)).set(start);
    }
  }

  /// All of them in one vector, on a cleared graph.
  Expr weights() {
    graph.clear();
    std::vector<Expr> parts;
    for (const Parameter& part : model.parameters())
      parts.push_back(flatten(graph.parameter(part)));
    return concatenate(parts);
  }
  Expr loss() {
    const Expr w = weights();
    return sum(sin(3 * w) + w * w);
  }
  Expr rosenbrock() {
    const Expr w = weights(), head = slice(w, 0, 0, -1), tail = slice(w, 0, 1, w.shape()[0]);
    return sum(100 * square(tail - square(head)) + square(1 - head));
  }
  Numbers after(int steps, Optimizer& optimizer, const StepOptions& options = {}) {
    for (int step = 0; step < steps; ++step) optimizer.minimize(loss(), options);
    return numbers(weights());
  }

  Context context;
  Model model;
  Graph graph;
};

}  // namespace ebb::test
