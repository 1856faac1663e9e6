// Dropout's rate, scale and masks.
#include <set>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

Expr ones(Graph& graph, const Shape& shape = {20, 25}) {
  return graph.input(shape, Numbers(shape.size(), 1));
}

Numbers first_mask(const Context& context, const GraphOptions& options = {}) {
  Graph graph(context, options);
  return numbers(dropout(ones(graph), 0.5));
}

}  // namespace

TEST_ON_DEVICES("dropout zeroes at its rate and scales the rest") {
  Graph graph(exact_context(device));
  constexpr int count = 40000;
  for (const double rate : {0.1, 0.5, 0.9}) {
    const Numbers y = numbers(dropout(ones(graph, {count}), rate));
    CHECK(std::abs(static_cast<double>(std::ranges::count(y, 0)) - rate * count) <
          4 * std::sqrt(count * rate * (1 - rate)));
    const std::set<double> distinct(y.begin(), y.end());
    check_close({distinct.begin(), distinct.end()}, {0, 1 / (1 - rate)}, 1e-7);
  }
}

TEST_ON_DEVICES("dropout draws a new mask for each call and step, and its gradient shares it") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter x = model.add("x", {20, 25}, init::constant(1));
  SGD optimizer(model);
  Graph graph(context);
  std::set<Numbers> masks;
  for (int step = 0; step < 6; ++step) {
    const Expr a = dropout(graph.parameter(x), 0.5), b = dropout(graph.parameter(x), 0.5);
    graph.backward(sum(a + b));
    check_close(numbers(x.gradient()), numbers(a + b));
    masks.insert({numbers(a), numbers(b)});
    optimizer.zero_grad();
    graph.clear();
  }
  CHECK(masks.size() == 12);
  CHECK(graph.statistics().plans_reused > 0);

  const auto loss = [&](Graph& g) { return sum(sin(dropout(transpose(g.parameter(x)), 0.3))); };
  const auto slopes = [&](Graph& g) {
    const Expr p = g.parameter(x);
    return sum(square(grad(sum(sin(dropout(p, 0.3))), p)));
  };
  CHECK(check_gradients(model, loss, {.max_elements = 16}).passed());
  CHECK(check_gradients(model, slopes, {.max_elements = 16}).passed());
}

TEST_ON_DEVICES("dropout acts only on what is recorded while training") {
  Graph graph(exact_context(device));
  const Expr x = ones(graph), before = dropout(x, 0.5);
  graph.set_training(false);
  const Expr during = dropout(x, 0.5);
  CHECK(min(before).item() == 0);
  graph.set_training(true);
  check_close(numbers(during), numbers(x));
  CHECK(min(dropout(x, 0.5)).item() == 0);
}

TEST_ON_DEVICES("dropout's mask depends on the seed, not the device, type, layout or passes") {
  const Numbers mask = first_mask(exact_context("cpu", 5));
  const Context context = exact_context(device, 5);
  check_close(first_mask(context), mask);
  for (const GraphOptions& options : {GraphOptions{.precision = DType::f64},
                                      {.precision = DType::bf16},
                                      {.passes = Passes::none()}}) {
    context.device().reseed(5);
    check_close(first_mask(context, options), mask);
  }
  Graph graph(context);
  for (const Expr& view :
       {transpose(ones(graph, {25, 20})), broadcast_to(ones(graph, {25}), {20, 25})}) {
    context.device().reseed(5);
    check_close(numbers(dropout(view, 0.5)), mask);
  }
  context.device().reseed(6);
  CHECK(difference(first_mask(context), mask, 0) != "");
}

}  // namespace ebb::test
