// Embeddings, their sparse gradients and the sparse update.
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

Embedding counting_table(const Model& model, bool sparse) {
  Embedding table(model, 4, 2, {.sparse = sparse});
  table.weight().set({0, 1, 2, 3, 4, 5, 6, 7});
  return table;
}

}  // namespace

TEST_EVERYWHERE("an embedding's gradient adds up repeated rows, over several backward passes") {
  const Context context = context_on(device);
  for (const bool sparse : {false, true}) {
    const Model model(context);
    const Embedding table = counting_table(model, sparse);
    Graph graph(context);
    const Expr rows = table(graph.input({3}, std::vector{3, 1, 3}));
    check_values(rows, {6, 7, 2, 3, 6, 7});
    graph.backward(sum(rows) + 10 * sum(table(graph, 1)));
    graph.backward(sum(table(graph, 0)));
    check_values(table.weight().gradient(), {1, 1, 11, 11, 0, 0, 2, 2});
    CHECK_ERROR(table(graph, 4),
                "embedding: the index 4 is outside the range [0, 4) (embeddings.cc:");
    CHECK_ERROR(table(graph.input({2}, std::vector{0, -1})), "the index -1");
    CHECK_ERROR(table(graph.input({1}, {0})), "i32 or i64");
  }
}

TEST_EVERYWHERE("a sparse update moves only the rows that got a gradient") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding table = counting_table(model, true);
  const auto look_up = cell([&](Graph&, const Expr& word) { return sum(table(word)); });
  SGD optimizer(model, {.learning_rate = 1, .momentum = 0.5});
  Graph graph(context);
  const auto step = [&](const std::function<Expr()>& loss) {
    graph.backward(loss());
    optimizer.step();
    graph.clear();
  };
  step([&] { return sum(table(graph, 0)) + look_up(graph, 2); });
  check_values(table.weight().value(), {-1, 0, 2, 3, 3, 4, 6, 7});
  // Row 0 has momentum, but is neither looked up for the loss nor reached through detach.
  step([&] { return table(graph, 0), look_up(graph, 2) + sum(detach(table(graph, 0))); });
  check_values(table.weight().value(), {-1, 0, 2, 3, 1.5, 2.5, 6, 7});
  check_values(table.weight().gradient(), Numbers(8, 0));

  graph.backward(sum(table(graph, 3)));
  optimizer.zero_grad();
  step([&] { return look_up(graph, 1); });
  check_values(table.weight().value(), {-1, 0, 1, 2, 1.5, 2.5, 6, 7});
  step([&] { return sum(table(graph.input(Tensor(context.device(), {2}, std::vector{3, 3})))); });
  check_values(table.weight().value(), {-1, 0, 1, 2, 1.5, 2.5, 4, 5});

  // A tied use reaches every row.
  step([&] { return sum(graph.parameter(table.weight())); });
  check_values(table.weight().value(), {-2.5, -1.5, -0.5, 0.5, -0.25, 0.75, 2, 3});
  step([&] { return look_up(graph, 0); });
  check_values(table.weight().value(), {-4.25, -3.25, -0.5, 0.5, -0.25, 0.75, 2, 3});
}

TEST_EVERYWHERE("a warm sparse step needs no memory that grows with the table") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding table(model, 100'000, 8, {.sparse = true, .initializer = init::constant(1)});
  Adam optimizer(model, {.learning_rate = 0.25});
  Graph graph(context);
  for (int step = 0; step < 3; ++step) {
    graph.backward(sum(table(graph, 5) + table(graph, 99'000 + step)));
    optimizer.step();
    graph.clear();
  }
  CHECK(context.device().usage(Pool::gradients).peak < 10'000);
  check_values(table(graph, 5), Numbers(8, 0.25));
  check_values(table(graph, 99'000), Numbers(8, 0.75));
}

TEST_EVERYWHERE("pick, embedding and logsumexp give the right values and gradients") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = model.add("w", {3, 2, 2}, init::normal());
  CHECK(check_gradients(model, [&](Graph& g) {
          const Expr rows = embedding(g.parameter(w), g.input({2}, std::vector{2, 2}));
          const Expr y = sum(pick(logsumexp(rows, 1), g.input({2}, std::vector{1, 0})));
          return y + sum(square(grad(y * y, g.parameter(w))));
        }).passed());
  Graph graph(context);
  const double infinity = std::numeric_limits<double>::infinity();
  const Expr x = graph.input({4, 2}, {1000, 1000, -infinity, 0, -infinity, -infinity, infinity, 0});
  const Numbers sums = logsumexp(x, 1).to_vector<double>();
  CHECK(sums[0] == doctest::Approx(1000 + std::log(2)));
  CHECK(Numbers(sums.begin() + 1, sums.end()) == Numbers{0, -infinity, infinity});
}

}  // namespace ebb::test
