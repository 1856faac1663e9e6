// check_gradients finds wrong gradients, and changes nothing.
#include <sstream>

#include "tests/framework/training/checks.h"

namespace ebb::test {

TEST_ON_DEVICES("check_gradients names the parameter and element whose gradient is wrong") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter right = model.add("right", {2}, init::constant(1));
  const Parameter wrong = model.add("net.wrong", {3}, init::constant(2));
  model.add("frozen", {1}, init::constant(0)).set_trainable(false);
  const auto hiding = [&](double share) {
    return [&, share](Graph& g) {
      const Expr w = g.parameter(wrong);
      return sum(exp(g.parameter(right))) + sum(w) + sum(detach(w) * g.input({3}, {0, share, 0}));
    };
  };
  const GradientReport report = check_gradients(model, hiding(0.5));
  CHECK_FALSE(report.passed());
  std::ostringstream text;
  text << report;
  check_mentions(text.str(), {"ok     right[", "FAILED net.wrong[1]: analytic 1, numeric 1.5"});
  CHECK(report.entries.size() == 2);
  CHECK(check_gradients(model.scope("net"), hiding(0.5)).entries.size() == 1);
  CHECK(check_gradients(model, hiding(0)).passed());
  CHECK_FALSE(check_gradients(model, hiding(1e-4)).passed());
  CHECK(check_gradients(model, hiding(1e-4), {.relative_tolerance = 1e-3}).passed());

  for (const double shift : {1.0, 2.0}) {  // An infinite gradient, then a NaN loss.
    const auto loss = [&](Graph& g) { return sum(sqrt(g.parameter(right) - shift)); };
    CHECK_FALSE(check_gradients(model, loss).passed());
  }
  CHECK_ERROR(check_gradients(model, {}), "check_gradients:");
  CHECK_ERROR(check_gradients(model, hiding(0), {.step = 0}), "check_gradients:");
  CHECK_ERROR(check_gradients(model.scope("none"), hiding(0)), "no trainable parameter");
}

TEST_ON_DEVICES("check_gradients leaves parameters, gradients and the random state alone") {
  const Context context = exact_context(device);
  const Model model(context);
  const Linear inside(model.scope("inside"), 3, 4), outside(model.scope("outside"), 4, 1);
  const auto loss = [&](Graph& g) {
    return outside(dropout(tanh(inside(g.input({3}, {1, -2, 0.5}))), 0.25));
  };
  Graph graph(context);
  graph.backward(loss(graph));
  const Expr pending = sum(graph.parameter(inside.weight()));
  const auto state = [&] {
    Numbers all = numbers(Tensor::uniform(context.device(), {4}));
    for (const Parameter& p : model.parameters()) {
      for (const Tensor& part : {p.value(), p.gradient()}) {
        for (const double value : numbers(part)) all.push_back(value);
      }
    }
    return all;
  };
  context.device().reseed(1);
  const Numbers before = state();
  context.device().reseed(1);
  CHECK(check_gradients(model.scope("inside"), loss).passed());
  check_close(state(), before);
  CHECK_NOTHROW(pending.item());
}

}  // namespace ebb::test
