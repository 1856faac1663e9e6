// Composite ops: one node when recorded, and their parts when planned.
#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_CASE("a composite is one node, besides the numbers that it is given") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const Expr x = cast(graph.input({2, 4, 4}, std::vector<float>(32, 0.5F)), DType::bf16);
  const Expr filters = ones_like(reshape(x, {4, 2, 2, 2})), bias = ones_like(sum(x, {0, 1}));
  const Expr labels = graph.input({2, 4}, std::vector<int>(8, 1));
  const auto nodes_of = [&](const auto& record) {
    const std::uint64_t before = graph.statistics().nodes;
    record();
    return graph.statistics().nodes - before;
  };
  CHECK(nodes_of([&] { mean(x, {0, 2}); }) == 1);
  CHECK(nodes_of([&] { selu(x); }) == 1);
  CHECK(nodes_of([&] { layer_norm(x); }) == 1);
  CHECK(nodes_of([&] { cross_entropy(x, labels, {.weight = bias, .ignore_index = 0}); }) == 1);
  CHECK(nodes_of([&] { conv2d(x, filters, bias); }) == 1);
  CHECK(nodes_of([&] { interpolate(x, {7, 7}, {.mode = Interpolation::linear}); }) == 1);
  CHECK(nodes_of([&] { scaled_dot_product_attention(x, x, x, {.causal = true}); }) == 1);
  CHECK(nodes_of([&] { flip(x, {0, 2}); }) == 1);
  CHECK(nodes_of([&] { roll(x, 1, 1); }) == 1);
  CHECK(nodes_of([&] { tile(x, {2, 1, 3}); }) == 1);
  CHECK(nodes_of([&] { pad(x, {1, 2, 0, 1}, {.mode = PadMode::reflect}); }) == 1);
  CHECK(nodes_of([&] { one_hot(labels, 3); }) == 1);
  CHECK(nodes_of([&] { gather(labels, 0, labels); }) == 1);
  CHECK(nodes_of([&] { normalize(x, -1, 0.125); }) == 2);
  CHECK(nodes_of([&] { x * 0.25; }) == 2);
  CHECK(nodes_of([&] { interpolate(x, {4, 4}); }) == 0);
}

TEST_CASE("grad passes through a composite, to any order") {
  const Context context = context_on("cpu");
  Graph graph(context);
  // The gradient of logsumexp is the softmax p, and that of p[0] is p[0] (e[0] - p).
  const Expr x = graph.input({2}, {0.0, std::log(3)});
  const Expr slope = grad(logsumexp(x), x), curvature = grad(select(slope, 0, 0), x);
  CHECK(select(slope, 0, 1).item() == doctest::Approx(0.75));
  CHECK(select(curvature, 0, 0).item() == doctest::Approx(0.1875));
  CHECK(select(curvature, 0, 1).item() == doctest::Approx(-0.1875));
}

TEST_CASE("profiles and errors name a composite, at the line of each call") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const Expr x = graph.input({2}, {0, 0});
  logsumexp(x);
  const auto [y, line] = std::pair(logsumexp(x), Location::here().line);
  const Profiler profiler(context);
  CHECK(y.item() == doctest::Approx(std::log(2)));
  CHECK(graph.report().nodes == 1);
  for (const ProfileRow& row : profiler.rows()) {
    if (row.kernel == "planning") continue;
    CHECK(row.op == "logsumexp");
    CHECK(row.where == "composites.cc:" + std::to_string(line));
  }

  // A trace that fails is not kept, so the second call fails in the same way.
  const Expr wide = cast(x, DType::f64);
  for (int call = 0; call < 2; ++call) {
    const std::string place = "(composites.cc:" + std::to_string(Location::here().line + 1) + ")";
    CHECK_ERROR(dot(x, wide), place.c_str());
    CHECK_ERROR(dot(x, wide), "dot: the operands are f32 and f64");
  }

  graph.set_anomaly_mode(true);
  const auto inner = cell([](const Expr& a) { return normalize(a, 0, 0); });
  CHECK_ERROR(normalize(x, 0, 0).to_vector(), "divide within normalize (composites.cc:");
  CHECK_ERROR(inner(x).to_vector(), "divide within normalize (composites.cc:");
  CHECK_ERROR(inner(x).to_vector(), "in the cell (composites.cc:");
}

TEST_EVERYWHERE("a composite's numbers may change at every step without a new plan") {
  const Context context = context_on(device);
  Graph graph(context);
  for (int step = 0; step < 5; ++step) {
    const double delta = 0.25 + 0.125 * step, p = 3 + delta, turn = step;
    const Expr x = graph.input({1, 2}, {1, 0}), zeros = zeros_like(x);
    const Expr keys = graph.input({2, 2}, {1, 0, 0, 0});
    const Expr all = stack({huber_loss(x, zeros, {.reduction = Reduce::sum, .delta = delta}),
                            sum(norm(x + 1, -1, {.p = p})), sum(var(x, -1, {.correction = delta})),
                            sum(rotary_embedding(x, {.offset = step})),
                            sum(scaled_dot_product_attention(x, keys, keys, {.scale = delta}))});
    check_values(all,
                 {delta * (1 - delta / 2), std::pow(std::pow(2, p) + 1, 1 / p), 0.5 / (2 - delta),
                  std::cos(turn) + std::sin(turn), 1 / (1 + std::exp(-delta))});
    // At step 0, the offset is the same node as another number.
    if (step > 1) CHECK(graph.report().reused);
    graph.clear();
  }
}

TEST_CASE("calls of a composite with different numbers are one batch") {
  const Context context = context_on("cpu");
  Graph graph(context);
  std::vector<Expr> units;
  for (const double floor : {10, 20, 1}) {
    units.push_back(normalize(graph.input({2}, {3, 4}), 0, floor));
  }
  check_values(stack(units), {0.3, 0.4, 0.15, 0.2, 0.6, 0.8});
  CHECK(graph.report().batches == 2);
}

TEST_CASE("composites in one plan make a table that depends only on sizes once") {
  const Context context = context_on("cpu");
  const auto kernels_for = [&](int calls) {
    Graph graph(context, {.passes = {.fusion = false}});
    Expr x = graph.input({3, 3}, std::vector<float>(9, 1));
    for (int call = 0; call < calls; ++call) x = tril(x);
    check_values(x, {1, 0, 0, 1, 1, 0, 1, 1, 1});
    return graph.report().kernels;
  };
  CHECK(kernels_for(3) == kernels_for(1) + 2);
}

TEST_EVERYWHERE("composites inside a recurrence run in its loop, with or without a cell") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter weight = model.add("weight", {2, 2}, init::constant(0));
  weight.set({0, 2, 2, 0});
  const auto step = [&](Graph& graph, const Expr& h) {
    return normalize(linear(h, graph.parameter(weight)));
  };
  const auto traced = cell(step);
  for (const bool as_cell : {false, true}) {
    const auto kernels_for = [&](int steps) {
      Graph graph(context);
      Expr h = graph.input({2}, {3, 4});
      for (int i = 0; i < steps; ++i) h = as_cell ? traced(graph, h) : step(graph, h);
      check_values(h, {0.8, 0.6});
      return graph.report().kernels;
    };
    CHECK(kernels_for(9) == kernels_for(21));
  }
}

}  // namespace ebb::test
