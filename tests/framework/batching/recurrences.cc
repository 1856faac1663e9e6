// Recurrences with unusual states, and sparse rows that are reached indirectly.
#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_EVERYWHERE("a gradient runs back through a recurrence that starts from a computed index") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter scores = add_parameter(model, "scores", {1, 2});
  const Parameter w = add_parameter(model, "w", {2, 3});
  const auto choose = cell([&](Graph& graph) {
    return std::pair{argmax(graph.parameter(scores)), graph.parameter(scores) * 2};
  });
  const auto step = cell([&](Graph& graph, const Expr& index, const Expr& h) {
    return h * pick(graph.parameter(w), index);
  });
  Graph graph(context);
  const auto [index, doubled] = choose(graph);
  Expr h = graph.input({}, {1});
  for (int i = 0; i < 3; ++i) h = step(graph, index, h);
  graph.backward(h + sum(doubled));
  check_values(h, {27});
  check_values(w.gradient(), {0, 27});
}

TEST_EVERYWHERE("a replayed recurrence follows its inputs and weights") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = model.add("w", {1, 1}, init::constant(0));
  const auto step =
      cell([&](Graph& graph, const Expr& h) { return linear(h, graph.parameter(w)); });
  Graph graph(context);
  for (const double x : {1, 2, 3, 4}) {
    w.set({x});
    SGD(model).zero_grad();
    const Expr h = step(graph, step(graph, step(graph, graph.input({1}, {x}))));
    graph.backward(h);
    check_values(h, {x * x * x * x});
    check_values(w.gradient(), {3 * x * x * x});
    graph.clear();
  }
}

TEST_EVERYWHERE("a sparse update moves the rows that only a cell's derivative uses") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding table(model, 3, 1, {.sparse = true, .initializer = init::constant(4)});
  const auto energy = cell([&](const Expr& kind, const Expr& x) { return sum(table(kind) * x); });
  SGD optimizer(model, {.learning_rate = 0.125});
  Graph graph(context);
  for (const int kind : {1, 2, 1}) {
    const Expr x = graph.input({1}, {5});
    graph.backward(square(grad(energy(kind, x), x)));
    optimizer.step();
    graph.clear();
  }
  check_values(table.weight().value(), {4, 2.25, 3});
}

TEST_EVERYWHERE("a fixed row that a cell looks up leaves the update sparse") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding table(model, 3, 1, {.sparse = true, .initializer = init::constant(4)});
  const auto start = cell([&](Graph& graph) { return table(graph, 1); });
  SGD optimizer(model, {.learning_rate = 1, .weight_decay = 0.5});
  Graph graph(context);
  graph.backward(start(graph));
  optimizer.step();
  check_values(table.weight().value(), {4, 1, 4});
}

TEST_EVERYWHERE("an argmax that a cell feeds back is not evaluated until it is read") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding table(model, 3, 3);
  table.weight().set({0, 1, 0, 0, 0, 1, 1, 0, 0});
  const auto next = cell([&](Graph&, const Expr& word) { return argmax(table(word)); });
  Graph graph(context);
  std::vector<Expr> words{next(graph, 0), next(graph, 1)};
  for (std::size_t i = 0; i < 6; ++i) words.push_back(next(graph, words[i]));
  CHECK(graph.statistics().kernels_run == 0);
  check_values(stack(words), {1, 2, 2, 0, 0, 1, 1, 2});
  CHECK_ERROR(pick(graph.zeros({2}), words[1]), "the index 2 is outside the range [0, 2)");
}

TEST_EVERYWHERE("reading a recurrence over the pieces of one value costs linear work") {
  const Context context = context_on(device);
  const Model model(context);
  constexpr int steps = 200;
  const Parameter w = model.add("w", {steps}, init::constant(1));
  Graph graph(context);
  Expr total = graph.zeros({1});
  int count = 0;
  for (const Expr& piece : chunk(graph.parameter(w) * 2, steps)) {
    total += piece;
    CHECK(total.item() == 2 * ++count);
  }
  CHECK(graph.statistics().nodes_evaluated < 5 * steps);
  graph.backward(total);
  check_values(w.gradient(), Numbers(steps, 2));
}

TEST_EVERYWHERE("steps that gather from strided batches do not copy them again each time") {
  const Context context = context_on(device);
  Graph graph(context, {.passes = {.placement = false}});
  constexpr int steps = 100;
  std::vector<Expr> totals;
  for (const int length : {steps, steps + 1, steps + 4}) {
    Expr total = graph.zeros({2, 1});
    for (int i = 0; i < length; ++i) {
      const std::vector<Expr> columns = chunk(-graph.input({2, 2}, {-1, -2, -1, -3}), 2, 1);
      total = total * columns[0] + columns[1];
    }
    totals.push_back(total);
  }
  check_values(stack(totals), {200, 300, 202, 303, 208, 312});
  // Without placement every copy takes memory of its own.
  CHECK(total(context.device(), &PoolUsage::peak) < 2000 * steps);
}

}  // namespace ebb::test
