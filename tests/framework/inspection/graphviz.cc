// Drawings of graphs and plans.
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

int occurrences(const std::string& text, const std::string& piece) {
  int count = 0;
  for (auto at = text.find(piece); at != std::string::npos; at = text.find(piece, at + 1)) ++count;
  return count;
}

}  // namespace

TEST_CASE("a graph is drawn as recorded, and its plan as batched, without computing either") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter w = model.add("the \"w\"", {3, 2}, init::constant(1));
  Graph graph(context);
  std::vector<Expr> samples(4);
  for (Expr& y : samples) y = tanh(matmul(graph.parameter(w), graph.input({2}, {1, 2})));
  exp(samples[0]);
  const Expr loss = sum(stack(samples));

  const std::string recorded = graph_to_dot(loss);
  CHECK(occurrences(recorded, "label=\"matmul\\nf32 [3]\\ngraphviz.cc:") == 4);
  CHECK(occurrences(recorded, "label=\"the \\\"w\\\"\\nf32 [3, 2]\"") == 1);
  CHECK(occurrences(recorded, "exp") == 0);
  CHECK(occurrences(recorded, "->") == 4 * 4 + 1);

  const std::string read = plan_to_dot(loss), backward = backward_plan_to_dot(loss);
  CHECK(occurrences(read, ". product") == 1);
  CHECK(occurrences(backward, ". product") == 2);
  CHECK(occurrences(backward, ".grad") == 1);
  CHECK(graph.statistics().kernels_run == 0);
  graph.backward(loss);
  CHECK(occurrences(backward, "label=") == graph.report().kernels);
  CHECK(occurrences(backward, "->") >= graph.report().kernels - 2);
  CHECK(occurrences(plan_to_dot(loss), "label=") == 0);
}

TEST_CASE("of a large graph only the end is drawn, with no arrow from the rest") {
  const Context context = context_on("cpu");
  Graph graph(context);
  Expr x = graph.input({2}, {1, 2});
  for (int i = 0; i < 20; ++i) x = cumsum(x, 0);
  for (const std::string& text :
       {graph_to_dot(x, {.max_nodes = 5}), plan_to_dot(x, {.max_nodes = 5})}) {
    CHECK(occurrences(text, "fillcolor") == 5);
    CHECK(occurrences(text, "->") == 4);
    CHECK(occurrences(text, "boxes are left out") == 1);
  }
  CHECK_ERROR(backward_plan_to_dot(x), "needs one floating element");
  graph.clear();
  CHECK_ERROR(graph_to_dot(x), "stale");
}

}  // namespace ebb::test
