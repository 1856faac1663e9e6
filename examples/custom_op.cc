// An op of our own whose gradient has a slip. check_gradients finds it, and passes it once fixed.
#include <ebb/ebb.h>

#include <iostream>

namespace {

using ebb::Expr;
using Exprs = std::vector<Expr>;

/// The snake activation, x + sin(a x)^2 / a, whose frequencies a are learned.
ebb::CustomOp make_snake(const ebb::GradientRule& gradient) {
  return ebb::elementwise_op({.name = "snake",
                              .operands = 2,
                              .value =
                                  [](const std::vector<ebb::Real>& v) {
                                    const ebb::Real wave = sin(v[1] * v[0]);
                                    return v[0] + wave * wave / v[1];
                                  },
                              .gradient = gradient});
}

/// Forgets that a is a divisor too.
Exprs wrong_gradient(const Exprs& v, const Expr& /*y*/, const Expr& dy) {
  const Expr &x = v[0], &a = v[1], slope = sin(2 * a * x);
  return {dy * (1 + slope), dy * x * slope / a};
}

Exprs right_gradient(const Exprs& v, const Expr& y, const Expr& dy) {
  const Expr &x = v[0], &a = v[1], slope = sin(2 * a * x);
  return {dy * (1 + slope), dy * (x * slope - (y - x)) / a};
}

ebb::GradientReport check_network_with(const ebb::CustomOp& snake) {
  const ebb::Context context({.device = "auto"});
  const ebb::Model model(context);
  const ebb::Linear hidden(model.scope("hidden"), 2, 8), output(model.scope("output"), 8, 2);
  const ebb::Parameter frequency = model.add("frequency", {8}, ebb::init::constant(1.5));
  return ebb::check_gradients(model, [&](ebb::Graph& graph) {
    const Expr points = graph.input({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1});
    const Expr features = snake(hidden(points), graph.parameter(frequency));
    return cross_entropy(output(dropout(features, 0.25)),
                         graph.input({4}, std::vector{0, 1, 1, 0}));
  });
}

}  // namespace

int main() try {
  const ebb::GradientReport before = check_network_with(make_snake(wrong_gradient));
  std::cout << "With the slip:\n" << before;
  const ebb::GradientReport after = check_network_with(make_snake(right_gradient));
  std::cout << "\nFixed:\n" << after;
  return before.culprit && after.passed() ? 0 : 1;
} catch (const ebb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
