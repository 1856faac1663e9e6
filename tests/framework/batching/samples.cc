// Graph::for_each_sample.
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

/// The steps that the Collatz rule takes to reach 1, with each number read from the graph.
int collatz_steps(Graph& graph, std::int64_t start) {
  int steps = 0;
  for (Expr x = graph.input({}, {static_cast<double>(start)}) + 0; x.item() != 1; ++steps)
    x = std::fmod(x.item(), 2) == 0 ? x / 2 : 3 * x + 1;
  return steps;
}

struct Counted {
  explicit Counted(int& count) : live(++count) {}
  ~Counted() { --live; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  int& live;
};

std::uint64_t runs_of(const Graph& graph) {
  return graph.statistics().plans_built + graph.statistics().plans_reused;
}

}  // namespace

TEST_EVERYWHERE("samples branch on what they read, and read together") {
  Graph graph(context_on(device));
  std::vector<int> steps(10);
  graph.for_each_sample(10, [&](std::int64_t i) { steps[i] = collatz_steps(graph, i + 1); });
  CHECK(steps == std::vector{0, 1, 7, 2, 5, 8, 16, 3, 19, 6});
  CHECK(runs_of(graph) == 20);
}

TEST_EVERYWHERE("samples may have samples, and be more than can take turns") {
  Graph graph(context_on(device));
  std::vector<double> sums(3);
  graph.for_each_sample(3, [&](std::int64_t i) {
    graph.for_each_sample(600, [&](std::int64_t j) {
      const std::vector<float> both =
          (graph.input({2}, std::vector{i, j}, {.dtype = DType::f32}) * 2).to_vector();
      sums[i] += both[0] + both[1];
    });
    sums[i] = (graph.input({}, {sums[i]}) + 1).item();
  });
  CHECK(sums == Numbers{359401, 360601, 361801});
  CHECK(runs_of(graph) <= 4);
}

TEST_CASE("a sample's exception unwinds the others and reaches the caller") {
  Graph graph(context_on("cpu"));
  int live = 0, ended = 0;
  const auto work = [&](std::int64_t i) {
    const Counted counted(live);
    collatz_steps(graph, i == 2 ? 2 : 27);
    if (i == 2) throw std::out_of_range("the third");
    ++ended;
  };
  CHECK_THROWS_WITH_AS(graph.for_each_sample(5, work), "the third", std::out_of_range);
  CHECK_THROWS_AS(graph.for_each_sample(2, [&](std::int64_t) { graph.for_each_sample(5, work); }),
                  std::out_of_range);
  CHECK(live == 0);
  CHECK(ended == 0);
  graph.for_each_sample(2, work);
  CHECK(ended == 2);
}

TEST_CASE("a sample that reads inside a handler keeps its own exception and mode") {
  Graph graph(context_on("cpu"));
  std::vector<std::string> seen(3);
  graph.for_each_sample(3, [&](std::int64_t i) {
    graph.set_training(i == 1);
    try {
      try {
        throw std::runtime_error(std::to_string(i));
      } catch (...) {
        collatz_steps(graph, 3 + i);
        throw;
      }
    } catch (const std::runtime_error& error) {
      seen[i] = error.what() + std::string(graph.training() ? " training" : "");
    }
  });
  CHECK(seen == std::vector<std::string>{"0", "1 training", "2"});
  CHECK(graph.training());
}

TEST_CASE("a read that fails does so in its own sample only") {
  Graph graph(context_on("cpu"));
  graph.set_anomaly_mode(true);
  Numbers roots(3);
  graph.for_each_sample(3, [&](std::int64_t i) {
    try {
      roots[i] = sqrt(graph.input({}, {i == 1 ? -1.0 : 4.0})).item();
    } catch (const Error&) {
      roots[i] = -1;
    }
  });
  CHECK(roots == Numbers{2, -1, 2});
}

TEST_EVERYWHERE("gradients flow through what the samples recorded") {
  const Context context = context_on(device);
  const Parameter w = add_parameter(Model(context), "w", {2});
  Graph graph(context);
  std::vector<Expr> ends(3);
  graph.for_each_sample(3, [&](std::int64_t i) {
    for (ends[i] = graph.input({1}, {1.0 + 2.0 * static_cast<double>(i)}); ends[i].item() < 8;)
      ends[i] *= graph.parameter(w);
  });
  graph.backward(sum(sum(ends)));
  check_values(w.gradient(), {12 + 12 + 5});  // of w^3 + 3 w^2 + 5 w
}

TEST_CASE("a sample may hold samples of another graph, which use both") {
  const Context context = context_on("cpu");
  Graph outer(context), inner(context);
  double total = 0;
  outer.for_each_sample(2, [&](std::int64_t i) {
    inner.for_each_sample(3, [&](std::int64_t j) {
      const double own = (inner.zeros({1}) + static_cast<double>(j)).item();
      outer.for_each_sample(2, [&](std::int64_t) {
        total += (outer.zeros({1}) + own + static_cast<double>(10 * i)).item();
      });
    });
  });
  CHECK(total == 4 * 3 + 6 * 10);
}

TEST_CASE("samples cannot take the graph from under each other") {
  Graph graph(context_on("cpu"));
  const Mark mark = graph.mark();
  CHECK_ERROR(graph.for_each_sample(1, [&](std::int64_t) { graph.clear(); }),
              "clear: not possible inside for_each_sample");
  CHECK_ERROR(graph.for_each_sample(1, [&](std::int64_t) { graph.revert(mark); }),
              "revert: not possible inside");
  CHECK_ERROR(graph.for_each_sample(-1, [](std::int64_t) {}), "cannot have -1 samples");
  double total = 0;
  graph.for_each_sample(3, [&](std::int64_t i) {
    total += (graph.zeros({}) + 1).item();
    if (i == 0) graph = Graph(context_on("cpu"));
  });
  CHECK(total == 3);
}

}  // namespace ebb::test
