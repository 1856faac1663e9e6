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
  CHECK(kernels(30, 200) < 40);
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
  CHECK(graph.report().batches == 5);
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

TEST_CASE("the report names what did not batch, where and why") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const auto record = [&] {
    graph.clear();
    std::vector<Expr> ends;
    for (int sample = 0; sample < 4; ++sample) {
      Expr x = graph.input({2}, {1, 2});
      for (int t = 0; t < 3; ++t) x = sin(x);
      ends.push_back(exp(x));
    }
    return stack(ends).to_vector();
  };
  record();
  CHECK_FALSE(graph.report().reused);
  record();
  std::ostringstream text;
  text << graph.report();
  CHECK(text.str().starts_with("17 nodes in 5 batches and "));
  CHECK(text.str().find("the plan was reused\n  sin (batches.cc:") != std::string::npos);
  CHECK(text.str().find("12 nodes in 3 batches: they depend on each other") != std::string::npos);
  CHECK(text.str().find("exp") == std::string::npos);
}

TEST_CASE("the report says when a line's nodes also differ in shape") {
  Graph graph(context_on("cpu"));
  std::vector<Expr> ends;
  for (const int size : {2, 3, 4}) {
    Expr x = graph.input({size}, Numbers(size, 1));
    for (int t = 0; t < 2; ++t) x = sin(x);
    ends.push_back(x);
  }
  concatenate(ends).to_vector();
  CHECK(graph.report().unbatched.at(0).reason ==
        "they depend on each other, and shapes, options or weights make 3 kinds of them");
}

TEST_CASE("components are the cycles, numbered after all that they lead to") {
  const detail::List<std::uint32_t> found =
      detail::find_components({{1}, {2, 4}, {1, 3}, {3}, {}, {0, 4}});
  CHECK(found == detail::List<std::uint32_t>{3, 2, 2, 0, 1, 4});
}

}  // namespace ebb::test
