// What reads, marks and reverts compute, and what they keep.
#include <numeric>

#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_EVERYWHERE("a read computes only what its value still needs") {
  Graph graph(context_on(device));
  const Expr x = graph.input({2}, {1, 2});
  const Expr a = square(x), unused = exp(x), b = a + x;
  CHECK(graph.statistics().kernels_run == 0);
  check_values(a, {1, 4});
  CHECK(graph.statistics().nodes_evaluated == 1);
  check_values(b, {2, 6});
  check_values(b, {2, 6});
  CHECK(graph.statistics().nodes_evaluated == 2);
}

TEST_EVERYWHERE("what was fused away is computed again, and then kept") {
  Graph graph(context_on(device));
  const Expr x = graph.input({2}, {1, 2});
  const Expr a = square(x), b = a + x, c = b * x;
  check_values(c, {2, 12});
  check_values(b, {2, 6});
  const auto kernels = graph.statistics().kernels_run;
  check_values(a, {1, 4});
  CHECK(graph.statistics().kernels_run == kernels);
}

TEST_EVERYWHERE("a concatenation is whole after a read that used one of its pieces") {
  Graph graph(context_on(device));
  const Expr whole = concatenate({-graph.input({2}, {1, 2}), -graph.input({3}, {3, 4, 5})});
  check_values(slice(whole, 0, 2, 5) * 2, {-6, -8, -10});
  check_values(whole, {-1, -2, -3, -4, -5});
}

TEST_EVERYWHERE("a recurrence read step by step costs linear work") {
  Graph graph(context_on(device));
  const Expr weight = graph.input({3, 1}, {0.5, -0.25, 1});
  Expr h = graph.input({1}, {0}), cell = h;
  double expected_h = 0, expected_cell = 0;
  const auto logistic = [](double x) { return 1 / (1 + std::exp(-x)); };
  for (int step = 0; step < 1000; ++step) {
    const double x = std::sin(step);
    const std::vector<Expr> gates = chunk(matmul(weight, h) + x, 3);
    cell = sigmoid(gates[0]) * cell + tanh(gates[1]);
    h = sigmoid(gates[2]) * tanh(cell);
    expected_cell = logistic(0.5 * expected_h + x) * expected_cell + std::tanh(x - expected_h / 4);
    expected_h = logistic(expected_h + x) * std::tanh(expected_cell);
    check_values(h, {expected_h});
  }
  CHECK(graph.statistics().nodes_evaluated <= 2 * graph.statistics().nodes);
  CHECK(graph.statistics().plans_built < 10);
}

TEST_EVERYWHERE("a tensor carries a recurrence across clears in flat memory") {
  const Context context = context_on(device);
  Graph graph(context);
  Tensor state = Tensor::zeros(context.device(), {64});
  std::size_t peak = 0;
  for (int step = 1; step <= 5000; ++step) {
    state = (graph.input(state) + 1).to_tensor();
    graph.clear();
    if (step == 10) peak = total(context.device(), &PoolUsage::peak);
  }
  check_values(state, Numbers(64, 5000));
  CHECK(total(context.device(), &PoolUsage::peak) == peak);
}

TEST_CASE("a graph a million nodes deep is read, differentiated and destroyed") {
  const Context context = context_on("cpu");
  const Parameter w = add_parameter(Model(context), "w", {3});
  Graph graph(context);
  Expr y = graph.parameter(w);
  for (int i = 0; i < 1'000'001; ++i) y = -y;
  graph.backward(y);
  CHECK(y.item() == -3);
  CHECK(w.gradient().item() == -1);
  w.set({0});
  CHECK_ERROR(graph.backward(y), "\"w\"");
}

TEST_EVERYWHERE("marks nest, and serve until the graph goes back past them") {
  const Context context = context_on(device);
  Graph graph(context);
  const Expr a = graph.input({}, {2}) * 3;
  const Mark outer = graph.mark();
  const Expr b = a + 1;
  const Mark inner = graph.mark();
  for (int i = 0; i < 3; ++i) {
    CHECK((b * i).item() == 7 * i);
    graph.revert(inner);
  }
  CHECK(b.item() == 7);
  graph.revert(outer);
  CHECK_ERROR(b.item(), "stale");
  CHECK((a * 5 + 1).item() == 31);
  CHECK_ERROR(graph.revert(inner), "no longer valid");
  CHECK_ERROR(graph.revert(Mark()), "not one of this graph's");
  CHECK_ERROR(graph.revert(Graph(context).mark()), "not one of this graph's");
  CHECK(a.item() == 6);
  graph.clear();
  CHECK_ERROR(graph.revert(outer), "no longer valid");
}

TEST_EVERYWHERE("an encoder recorded before a mark runs once, and reverts keep memory flat") {
  const Context context = context_on(device);
  Graph graph(context);
  const Expr weight = graph.input({2, 2}, {1, 2, 3, 4}), bias = graph.input({2}, {1, 1});
  const Expr code =
      relu(linear(relu(linear(graph.input({2}, {1, 1}), weight, bias)), weight, bias));
  const Mark mark = graph.mark();
  std::size_t used = 0;
  for (int beam = 0; beam < 300; ++beam) {
    const auto before = graph.statistics().nodes_evaluated;
    check_values(code * beam, {21.0 * beam, 45.0 * beam});
    graph.revert(mark);
    if (beam == 0) used = total(context.device(), &PoolUsage::used);
    REQUIRE(graph.statistics().nodes_evaluated - before == (beam == 0 ? 5 : 1));
    REQUIRE(total(context.device(), &PoolUsage::used) == used);
  }
}

TEST_EVERYWHERE("dropout draws its mask when recorded, whatever the order of reads") {
  const Context context = context_on(device);
  std::array<Numbers, 2> masks;
  for (const int first : {0, 1}) {
    context.device().reseed(5);
    Graph graph(context);
    const Expr x = graph.input({64}, Numbers(64, 1));
    const std::array dropped{dropout(x, 0.5), dropout(x, 0.5)};
    const Numbers doubled = (dropped[first] * 2).to_vector<double>();
    for (const int k : {first, 1 - first}) {
      if (first == 0) masks[k] = dropped[k].to_vector<double>();
      check_values(dropped[k], masks[k]);
    }
    check_values(dropped[first] + dropped[first], doubled);
  }
  CHECK(masks[0] != masks[1]);
}

TEST_EVERYWHERE("a chain of views that is read as it grows costs linear work") {
  constexpr int length = 400;
  const Context context = context_on(device);
  Numbers counting(length + 1);
  std::iota(counting.begin(), counting.end(), 0);
  const Parameter parameter = add_parameter(Model(context), "p", counting);
  for (const bool of_parameter : {false, true}) {
    Graph graph(context);
    Expr rest = of_parameter ? graph.parameter(parameter) : graph.input({length + 1}, counting);
    Expr turning = graph.input({2, 3}, {1, 2, 3, 4, 5, 6});
    for (int i = 0; i < length; ++i) {
      rest = slice(rest, 0, 1, length + 1 - i);
      REQUIRE(select(rest, 0, 0).item() == i + 1);
      turning = transpose(turning);
      REQUIRE(sum(select(turning, 0, 0)).item() == (i % 2 == 0 ? 5 : 6));
    }
    CHECK(graph.statistics().nodes_evaluated < 50 * length);
    CHECK(context.device().usage(Pool::values).used < 1500 * length);
  }
}

TEST_CASE("indices at the end of a long chain of views are still known, also after a revert") {
  Graph graph(context_on("cpu"));
  const Expr table = graph.input({3}, {10, 20, 30});
  const Expr good = graph.input({1, 2}, std::array{2, 0}),
             bad = graph.input({1, 2}, std::array{3, 0});
  const Mark mark = graph.mark();
  const auto turned = [](Expr x) {
    for (int i = 0; i < 40; ++i) x = transpose(x);
    return x;
  };
  check_values(embedding(table, turned(good)), {30, 10});
  graph.revert(mark);
  CHECK_ERROR(embedding(table, turned(bad)), "the index 3");
}

TEST_CASE("among many models, an update outdates just what depends on it and was not kept") {
  const Context context = context_on("cpu");
  Graph graph(context);
  std::vector<Parameter> weights;
  std::vector<Expr> kept, dropped;
  for (int i = 0; i < 200; ++i) {
    weights.push_back(add_parameter(Model(context), "w", {1.0 * i}));
    kept.push_back(graph.parameter(weights.back()) + 1);
    dropped.push_back(graph.parameter(weights.back()) + 2);
  }
  for (int i = 0; i < 200; ++i) {
    graph.keep(kept[i]);
    weights[i].set({-1});
    CHECK(kept[i].item() == i + 1);
    CHECK((kept[i] * graph.parameter(weights[i])).item() == -(i + 1));
    if (i % 50 == 0) CHECK_ERROR(dropped[i].item(), "has been updated");
    if (i % 50 == 1) CHECK_ERROR(graph.backward(sum(kept[i])), "has been updated");
    const Expr again = graph.parameter(weights[0]) * 2;
    graph.keep(again);
    weights[0].set({-1});
    CHECK(again.item() == -2);
  }
}

}  // namespace ebb::test
