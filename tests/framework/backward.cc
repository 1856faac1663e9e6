// Backward passes, gradients as expressions, and what an update does to older expressions.
#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_EVERYWHERE("backward accumulates, on one loss or as the graph grows") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {1, 2});
  Graph graph(context);
  const Expr h = square(graph.parameter(w)), loss = sum(h);
  graph.backward(loss);
  check_values(w.gradient(), {2, 4});
  graph.backward(loss);
  check_values(w.gradient(), {4, 8});
  graph.backward(loss + sum(h * graph.parameter(w)));
  check_values(w.gradient(), {9, 24});
  SGD(model).zero_grad();
  graph.backward(loss);
  check_values(w.gradient(), {2, 4});
}

TEST_EVERYWHERE("backward visits only the paths to what is trainable") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter early = add_parameter(model.scope("early"), "w", {2});
  const Parameter late = add_parameter(model.scope("late"), "w", {3});
  Graph graph(context);
  BackwardOptions options;
  bool detaches = false;
  SUBCASE("frozen") { early.set_trainable(false); }
  SUBCASE("only") { options.only = model.scope("late"); }
  SUBCASE("detached") { detaches = true; }
  Expr h = graph.parameter(early);
  for (int i = 0; i < 50; ++i) h = -h;
  graph.backward((detaches ? detach(h) : h) * graph.parameter(late), options);
  CHECK(graph.statistics().nodes_differentiated == 1);
  check_values(early.gradient(), {0});
  check_values(late.gradient(), {2});
}

TEST_EVERYWHERE("backward truncated by detach costs linear work in a growing graph") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {0.5});
  SGD optimizer(model, {.learning_rate = 0.01});
  bool updates = false;
  SUBCASE("accumulating") {}
  SUBCASE("updating") { updates = true; }
  Graph graph(context);
  Expr h = graph.input({1}, {1});
  double state = 1, weight = 0.5, gradient = 0;
  constexpr int steps = 300;
  for (int step = 0; step < steps; ++step) {
    h = tanh(detach(h) * graph.parameter(w) + 1);
    if (updates) graph.keep(h);
    graph.backward(square(h));
    const double before = std::exchange(state, std::tanh(state * weight + 1));
    gradient += 2 * state * (1 - state * state) * before;
    if (!updates) continue;
    optimizer.step();
    weight -= 0.01 * std::exchange(gradient, 0);
  }
  check_values(w.gradient(), {gradient}, 1e-4);
  check_values(w.value(), {weight}, 1e-4);
  CHECK(graph.statistics().nodes_differentiated == 4 * steps);
  CHECK(graph.statistics().nodes_evaluated <= 2 * graph.statistics().nodes);
}

TEST_EVERYWHERE("grad can be differentiated again and again") {
  const Context context = context_on(device);
  const Parameter p = add_parameter(Model(context, {.dtype = DType::f64}), "p", {0.3, -1.2});
  Graph graph(context);
  const Expr x = graph.parameter(p);
  const Expr first = grad(sum(x * sin(x)), x), second = grad(sum(first), x);
  const auto each = [](double (*f)(double)) { return Numbers{f(0.3), f(-1.2)}; };
  const Numbers third = each([](double t) { return -3 * std::sin(t) - t * std::cos(t); });
  check_values(grad(sum(second), x), third, 1e-12);
  check_values(second, each([](double t) { return 2 * std::cos(t) - t * std::sin(t); }), 1e-12);
  check_values(first, each([](double t) { return std::sin(t) + t * std::cos(t); }), 1e-12);
  graph.backward(sum(second));
  check_values(p.gradient(), third, 1e-12);
  check_values(grad(sum(first), graph.input({1}, {1})), {0});
  check_values(grad(sum(detach(x)), x), {0, 0});
}

TEST_EVERYWHERE("a gradient penalty's gradient matches finite differences") {
  const Context context = context_on(device);
  const Parameter w = Model(context, {.dtype = DType::f64}).add("w", {2, 3}, init::normal());
  Graph graph(context, {.precision = DType::f64});
  const auto penalty = [&] {
    const Expr x = graph.input({3}, {0.2, -0.5, 0.9});
    return sum(square(grad(cross_entropy(tanh(linear(x, graph.parameter(w))), 1), x)));
  };
  graph.backward(penalty());
  const Numbers start = w.value().to_vector<double>();
  Numbers slopes(start.size());
  for (std::size_t i = 0; i < start.size(); ++i) {
    for (const double step : {1e-6, -1e-6}) {
      Numbers moved = start;
      moved[i] += step;
      w.set(moved);
      slopes[i] += penalty().item() / (2 * step);
    }
  }
  check_values(w.gradient(), slopes, 1e-7);
}

TEST_CASE("a misspelt scope and a bad compound assignment are errors with a clue") {
  const Context context = context_on("cpu");
  const Model model(context);
  Graph graph(context);
  const Expr w = graph.parameter(add_parameter(model.scope("critic"), "w", {1}));
  CHECK_ERROR(graph.backward(w, {.only = model.scope("critik")}), "starts with \"critik.\"");
  Expr empty;
  CHECK_ERROR(empty += 1, "(backward.cc:");
}

TEST_EVERYWHERE("after an update, only losses and values read or kept stay readable") {
  const Context context = context_on(device);
  for (const Passes& passes : {Passes{}, Passes::none()}) {
    const Model model(context);
    const Parameter w = add_parameter(model, "w", {2});
    const Parameter other = add_parameter(model, "other", {5});
    Graph graph(context, {.passes = passes});
    const Expr old = graph.parameter(w);
    const Expr inner = old * 3, read = inner + 1, kept = old * 10, never = old + 7;
    const Expr loss = square(inner), unrelated = graph.parameter(other) * 2;
    CHECK(read.item() == 7);
    graph.keep(kept);
    graph.backward(loss);
    SGD(model, {.learning_rate = 1}).step();

    CHECK(loss.item() == 36);
    CHECK(read.item() == 7);
    CHECK(kept.item() == 20);
    CHECK((kept + read).item() == 27);
    CHECK(unrelated.item() == 10);
    for (const Expr& outdated : {old, inner, never, never + kept}) {
      CHECK_ERROR(outdated.item(), "\"w\", which has been updated");
      CHECK_ERROR(graph.keep(outdated), "before the update");
    }
    CHECK_ERROR(graph.backward(loss), "record it again");
    CHECK_ERROR(graph.backward(kept * graph.parameter(w)), "detach");
    CHECK_ERROR(grad(loss, old), "record it again");
    check_values(w.gradient(), {0});

    CHECK(graph.parameter(w).item() == -34);
    graph.backward(detach(kept) * graph.parameter(w));
    check_values(w.gradient(), {20});
  }
}

TEST_EVERYWHERE("a parameter that was read or kept, or a view of it, holds its old values") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter a = add_parameter(model, "a", {1, 2}), b = add_parameter(model, "b", {3, 4});
  Graph graph(context);
  const Expr read = graph.parameter(a), view = reshape(graph.parameter(b), {2, 1});
  const Expr kept = graph.parameter(b);
  const Tensor copy = a.value();
  const Mark mark = graph.mark();
  check_values(read, {1, 2});
  check_values(view, {3, 4});
  graph.keep(kept);
  b.set({0, 0});
  a.set({0, 0});
  graph.revert(mark);
  check_values(graph.input({256}, Numbers(256, 9)) * 1, Numbers(256, 9));
  check_values(read, {1, 2});
  check_values(view, {3, 4});
  check_values(kept, {3, 4});
  check_values(copy, {1, 2});
}

TEST_EVERYWHERE("grad gives a view that y does not use its part of the gradient") {
  Graph graph(context_on(device));
  const Expr x = graph.input({2, 3}, {1, 2, 3, 4, 5, 6}), early = select(x, 0, 1), y = sum(x * x);
  check_values(grad(y, early), {8, 10, 12});
  check_values(grad(y, select(x, 1, 2)), {6, 12});
  check_values(grad(y, slice(flatten(transpose(x)), 0, 1, 4)), {8, 4, 10});
  check_values(grad(y, cast(x, DType::f64)), {2, 4, 6, 8, 10, 12});
  const std::vector<Expr> pieces = grad(y, split(x, {1, 2}, 1));
  check_values(pieces[0], {2, 8});
  check_values(pieces[1], {4, 6, 10, 12});
  check_values(hessian(y, select(x, 1, 0)), {2, 0, 0, 2});
  check_values(jacobian(x * x, select(early, 0, 0)), {0, 0, 0, 8, 0, 0});
  // One row does not depend on the other, and nothing on what is made from it afterwards.
  check_values(grad(sum(square(early)), select(x, 0, 0)), {0, 0, 0});
  check_values(grad(y, 2 * early), {0, 0, 0});
}

TEST_EVERYWHERE("grad for a parameter counts its lookups too, in every precision") {
  const Context context = context_on(device);
  const Embedding table(Model(context), 2, 1);
  table.weight().set({3, 5});
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    Graph graph(context, {.precision = dtype});
    const Expr row = sum(square(table(graph, 1))), weight = graph.parameter(table.weight());
    check_values(grad(row, weight), {0, 10});
    check_values(grad(row + sum(weight), weight), {1, 11});
  }
}

}  // namespace ebb::test
