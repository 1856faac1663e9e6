// What gets batched, what that costs, and what the report says.
#include <sstream>

#include "framework/batching/components.h"
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

struct Tagger {
  explicit Tagger(const Model& model)
      : words(model.scope("words"), 50, 8),
        input(model.scope("input"), 8, 8),
        hidden(model.scope("hidden"), 8, 8),
        output(model.scope("output"), 8, 8) {}

  Expr step(const Expr& x, const Expr& h) const { return tanh(input(x) + hidden(h)); }

  /// Sentence k has `length - k % 3` words.
  template <class Step>
  Expr loss(Graph& graph, int sentences, int length, const Step& next) const {
    std::vector<Expr> losses;
    for (int k = 0; k < sentences; ++k) {
      Expr h = graph.input({8}, Numbers(8, 0.1 * k));
      for (int t = 0; t < length - k % 3; ++t) {
        h = next(words(graph, (7 * k + t) % 50), h);
        losses.push_back(cross_entropy(tanh(output(h)), t % 8));
      }
    }
    return sum(losses);
  }

  Embedding words;
  Linear input, hidden, output;
};

}  // namespace

TEST_EVERYWHERE("only the recurrence of plain per-sample code runs step by step") {
  const Context context = context_on(device);
  const Tagger tagger((Model(context)));
  const auto report = [&](int sentences, int length) {
    Graph graph(context);
    graph.backward(tagger.loss(graph, sentences, length,
                               [&](const Expr& x, const Expr& h) { return tagger.step(x, h); }));
    return graph.report();
  };
  // Each further step costs a product, an addition and a tanh, whatever the number of sentences.
  CHECK(report(6, 20).batches == report(6, 10).batches + 30);
  CHECK(report(60, 10).batches == report(6, 10).batches);
  CHECK(report(6, 10).batches < 42);
}

TEST_EVERYWHERE("a shallow model takes under twice the memory that it does unbatched") {
  const auto run = [&](bool batching, int lengths) {
    const Context context = context_on(device);
    const Model model(context);
    const Linear layer(model, 32, 32);
    Graph graph(context, {.passes = {.batching = batching}});
    std::vector<Expr> losses;
    for (int i = 0; i < 400; ++i) {
      const int rows = 80 + i % lengths;
      const Expr x = layer(graph.input({rows, 32}, std::vector(32 * std::size_t(rows), 0.01F * i)));
      losses.push_back(mean(x) * mean(x * 2, 0)[3]);
    }
    graph.backward(mean(losses));
    CHECK((graph.report().batches < 400) == batching);
    return std::pair(total(context.device(), &PoolUsage::peak), model.parameters()[0].gradient());
  };
  for (const int lengths : {1, 20}) {
    const auto [bytes, gradient] = run(true, lengths);
    const auto [bytes_alone, expected] = run(false, lengths);
    CHECK(bytes < 2 * bytes_alone);
    check_values(gradient, expected.to_vector<double>(), 1e-4);
  }
}

TEST_CASE("a tall value stays out of the pack of short ones that share its weight") {
  const Context context = context_on("cpu");
  const Linear layer(Model(context), 2, 2);
  Graph graph(context);
  std::vector<Expr> sums;
  for (const int rows : {3, 4, 5, 6, 7, 2000})
    sums.push_back(sum(layer(graph.input({rows, 2}, Numbers(2 * std::size_t(rows), 1))), 0));
  graph.backward(sum(sum(sums)));
  // The layer and its sum for the pack and for the tall one, and then the two last sums.
  CHECK(graph.report().batches == 6);
}

TEST_EVERYWHERE("a recurrence of cells takes few kernels at any length") {
  const Context context = context_on(device);
  const Tagger tagger((Model(context)));
  const auto step = cell([&](const Expr& x, const Expr& h) { return tagger.step(x, h); });
  const auto kernels = [&](int sentences, int length) {
    Graph graph(context);
    graph.backward(tagger.loss(graph, sentences, length, step));
    return graph.report().kernels;
  };
  CHECK(kernels(6, 10) < 40);
  // Padding takes a few more, to keep it out of each weight's gradient.
  CHECK(kernels(6, 20) < 55);
  CHECK(kernels(30, 200) <= kernels(6, 20));
}

TEST_CASE("a weight is shared however each sample refers to it") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter w = model.add("w", {4, 4}, init::normal());
  Graph graph(context);
  std::vector<Expr> ys;
  for (int i = 0; i < 50; ++i) {
    const Expr scaled = transpose(graph.parameter(w)) * 0.5;
    ys.push_back(sum(matmul(scaled, graph.input({4}, Numbers(4, i)))));
  }
  graph.backward(sum(ys));
  CHECK(graph.report().batches == 5);
  check_values(w.gradient(), Numbers(16, 0.5 * 49 * 50 / 2));
}

TEST_EVERYWHERE("an infinite derivative off the gradient's path does not spoil its batch") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {4});
  Graph graph(context);
  const auto root = [&](double x) { return sqrt(graph.parameter(w) * graph.input({1}, {x})); };
  graph.backward(root(1) + root(4) + detach(root(0)));
  check_values(w.gradient(), {0.75});
}

TEST_EVERYWHERE("batches survive pool growth, a mark and a revert") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", Numbers(256, 0.5));
  Graph graph(context);
  std::vector<Expr> nodes, shuffled;
  nodes.reserve(2000);
  for (int i = 0; i < 2000; ++i) {
    nodes.push_back(tanh(graph.parameter(w) * graph.input({256}, Numbers(256, i / 2000.0))));
  }
  const Mark mark = graph.mark();
  double slope = 0;
  for (int i = 0; i < 2000; ++i) {
    shuffled.push_back(nodes[i * 7 % 2000]);
    slope += i / 2000.0 * (1 - std::pow(std::tanh(i / 4000.0), 2));
  }
  graph.backward(sum(sum(shuffled)));
  CHECK(graph.report().batches == 4);
  graph.revert(mark);
  const std::uint64_t evaluated = graph.statistics().nodes_evaluated;
  check_values(w.gradient(), Numbers(256, slope));
  check_values(nodes[1000], Numbers(256, std::tanh(0.25)));
  CHECK(graph.statistics().nodes_evaluated == evaluated);
}

TEST_CASE("ten times the nodes takes at most twelve times the pool memory") {
  const auto peak = [](int sentences) {
    const Context context = context_on("cpu");
    const Tagger tagger((Model(context)));
    Graph graph(context);
    graph.backward(tagger.loss(graph, sentences, 20,
                               [&](const Expr& x, const Expr& h) { return tagger.step(x, h); }));
    return context.device().usage(Pool::gradients).peak + context.device().usage(Pool::values).peak;
  };
  CHECK(peak(300) <= 12 * peak(30));
}

TEST_CASE("the report names what did not batch, the costliest first, and nothing harmless") {
  Graph graph(context_on("cpu"));
  const auto record = [&] {
    graph.clear();
    std::vector<Expr> ends;
    for (const int size : {2, 3, 4, 5}) {
      ends.push_back(sum(cumsum(graph.input({size}, Numbers(size, 1)), 0)));
      ends.push_back(sum(exp(sort(graph.input({size, 100}, Numbers(size * 100, 1)), 0).values)));
    }
    return stack(ends).to_vector();
  };
  record();
  CHECK_FALSE(graph.report().reused);
  record();
  const PlanReport report = graph.report();
  REQUIRE(report.unbatched.size() == 2);
  CHECK(report.unbatched[0].op == "sort");
  CHECK(report.unbatched[0].bytes > 2 * 1400 * 4);
  CHECK(report.unbatched[0].seconds > report.unbatched[1].seconds);
  std::ostringstream text;
  text << report;
  CHECK(text.str().find("the plan was reused\n  sort (batches.cc:") != std::string::npos);
  CHECK(
      text.str().ends_with(": 4 nodes in 4 batches and 4 kernels, on 112 bytes: their sizes differ "
                           "in a way that the op cannot pack\n"));
}

TEST_CASE("the report and the profiler charge a batch's copies to the line that needs them") {
  const Context context = context_on("cpu");
  const Linear layer(Model(context), 1000, 2);
  Graph graph(context);
  const Profiler profiler(context);
  std::vector<Expr> ends(300);
  const std::uint32_t line = Location::here().line + 1;
  for (Expr& end : ends) end = layer(graph.input({1000}, Numbers(1000, 1)));
  stack(ends).to_vector();
  const PlanReport::Unbatched copies = graph.report().unbatched.at(0);
  CHECK(copies.where.line == line);
  CHECK(copies.copied_bytes == 2 * 300 * 4000);
  CHECK(copies.reason == "their operands are copied into a batch");
  CHECK(profiler.table().find("batching for linear") != std::string::npos);
}

TEST_CASE("a run that does not fit names its largest values, and advises only what would help") {
  const Context context({.device = "cpu", .memory_limit = "8"});
  const Parameter w = add_parameter(Model(context), "w", Numbers(4000, 1));
  Graph graph(context);
  const Expr column = unsqueeze(graph.parameter(w), 1);
  const std::string line = std::to_string(Location::here().line + 1);
  const Expr loss = sum(tanh(matmul(column, transpose(column))));
  try {
    graph.backward(loss);
    FAIL("it fitted");
  } catch (const Error& error) {
    const std::string text = error.what();
    CHECK(text.find("The largest values are 61 MB [4000, 4000] from matmul (batches.cc:" + line) !=
          std::string::npos);
    CHECK(text.find("clear()") == std::string::npos);
    CHECK(text.find("samples") == std::string::npos);
  }
}

TEST_EVERYWHERE("a value that many nodes read a little of is not copied for each") {
  using Use = Expr (*)(const Expr& table, const Expr& cube, const Expr& index, int i);
  const std::array<Use, 9> uses{
      [](auto& t, auto&, auto&, int i) { return select(t, 0, i % 200); },
      [](auto& t, auto&, auto&, int i) { return select(t, 1, i % 64); },
      [](auto& t, auto&, auto&, int i) { return pick(flatten(t), i); },
      [](auto& t, auto&, auto&, int i) { return cross_entropy(flatten(t), i); },
      [](auto& t, auto&, auto& index, int) { return index_select(t, 0, index); },
      [](auto& t, auto&, auto& index, int) { return index_select(t, 1, index); },
      [](auto& t, auto& cube, auto& index, int) {
        return matmul(cube, squeeze(index_select(t, 0, index), 0));
      },
      [](auto& t, auto& cube, auto& index, int) { return matmul(index_select(t, 0, index), cube); },
      [](auto& t, auto& cube, auto& index, int) {
        return matmul(broadcast_to(index_select(t, 0, index), {4, 1, 64}), cube);
      }};
  for (const Use& use : uses) {
    INFO("use ", &use - uses.data());
    const auto run = [&](const Passes& passes) {
      const Context context = context_on(device);
      const Model model(context);
      const Parameter w = model.add("w", {200, 64}, init::normal()),
                      cube = model.add("cube", {4, 64, 64}, init::normal(0, 0.1));
      Graph graph(context, {DType::f64, passes});
      const std::array tables{tanh(graph.parameter(w)),
                              sin(graph.parameter(w) * graph.input({}, {2}))};
      std::vector<Expr> terms(600);
      for (int i = 0; i < 600; ++i)
        terms[i] = mean(sin(use(tables.at(i % 2), graph.parameter(cube),
                                graph.input({1}, std::vector{i % 64}), i)));
      graph.backward(sum(terms));
      return std::pair(w.gradient(), context.device().usage(Pool::gradients).peak);
    };
    const auto [gradient, bytes] = run({});
    // A table for each would be 61 MB.
    CHECK(bytes < 8 << 20);
    check_values(gradient, run({.batching = false}).first.to_vector<double>(), 1e-4);
  }
}

TEST_EVERYWHERE("work on many small parameters and constants alone batches") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter shared = add_parameter(model, "shared", {1, 2});
  Graph graph(context);
  std::vector<Expr> terms(200);
  for (int i = 0; i < 200; ++i) {
    const Parameter own = add_parameter(model, std::to_string(i).c_str(), {1.0 * i, 0});
    terms[i] = sum(square(graph.parameter(own) - graph.parameter(shared) * i));
  }
  graph.backward(sum(terms));
  CHECK(graph.report().batches == 5);
  check_values(shared.gradient(), {0, 4 * 199 * 200 * 399 / 6.0});
}

TEST_CASE("components are the cycles, numbered after all that they lead to") {
  const detail::List<std::uint32_t> found =
      detail::find_components({{1}, {2, 4}, {1, 3}, {3}, {}, {0, 4}});
  CHECK(found == detail::List<std::uint32_t>{3, 2, 2, 0, 1, 4});
}

}  // namespace ebb::test
