// What cells promise, and what they refuse.
#include "tests/framework/expectations.h"

namespace ebb::test {

TEST_EVERYWHERE("a cell is traced once for each shape and mode, and a call is one node") {
  const Context context = context_on(device);
  Graph graph(context);
  int calls = 0;
  const auto affine = cell([&](const Expr& x, const Expr& y) {
    ++calls;
    return std::pair{2 * x + y, x - y};
  });
  for (int step = 0; step < 3; ++step) {
    const Expr x = graph.input({2}, {1, 2}), y = graph.input({2}, {10, 20});
    const auto [first, second] = affine(x, y);
    CHECK(graph.statistics().nodes == 4);
    check_values(affine(first, second).first, {15, 30});
    graph.clear();
  }
  CHECK(calls == 1);
  const Expr scalar = graph.input({}, {1});
  CHECK(affine(scalar, scalar).first.item() == 3);
  graph.set_training(false);
  affine(scalar, scalar);
  CHECK(calls == 3);
  CHECK(graph.statistics().cells_traced == 3);
}

TEST_EVERYWHERE("a cell takes integers and the graph, and may call other cells") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding words(model, 3, 2);
  words.weight().set({1, 2, 3, 4, 5, 6});
  const Parameter scale = add_parameter(model, "scale", {10});
  const auto look_up =
      cell([&](Graph& g, const Expr& word) { return words(word) * g.parameter(scale); });
  const auto both = cell([&](Graph& g, const Expr& word) {
    return std::vector{look_up(g, word), look_up(g, 0), pick(look_up(g, word), 1)};
  });
  Graph graph(context);
  const std::vector<Expr> a = both(graph, 2), b = both(graph, std::size_t{1});
  graph.backward(a[2] + b[2] + sum(a[1]));
  check_values(stack({a[0], b[0], b[1]}), {50, 60, 30, 40, 10, 20});
  check_values(scale.gradient(), {13});
  check_values(words.weight().gradient(), {10, 10, 0, 10, 0, 10});
  CHECK_ERROR(both(graph, 3), "the index 3 is outside the range [0, 3) (cells.cc:");
  CHECK_ERROR(both(graph, -1), "the index -1");
}

TEST_EVERYWHERE("dropout in a cell draws a new mask for each call, and stops in eval mode") {
  const Context context = context_on(device);
  Graph graph(context);
  const auto drop = cell([](const Expr& x) { return dropout(x, 0.5); });
  const Expr ones = graph.input({64}, Numbers(64, 1));
  const Expr a = drop(ones), b = drop(ones);
  const double differing = sum(abs(a - b)).item() / 2;
  CHECK(differing > 16);
  CHECK(differing < 48);
  graph.set_training(false);
  check_values(drop(ones), Numbers(64, 1));
}

TEST_EVERYWHERE("a number is data if the cell takes it as an expression, and else is traced anew") {
  Graph graph(context_on(device));
  int traces = 0;
  const auto blend = cell([&](const Expr& share, const Expr& x, double offset, int copies) {
    ++traces;
    return tile(share * x + offset, {copies});
  });
  const Expr x = graph.input({1}, {4}, {.dtype = DType::f64});
  for (const double share : {0.5, 0.1, 3.0}) check_values(blend(share, x, 1.0, 1), {4 * share + 1});
  CHECK(traces == 1);
  check_values(blend(0.5F, x, 2.0, 1), {4});
  check_values(blend(0.5, x, 1.0, 2), {3, 3});
  check_values(blend(0.25, x, 2.0, 1), {3});
  CHECK(traces == 3);
  check_values(cell([&](const Expr& a) { return blend(0.5, a, 1.0, 2); })(x), {3, 3});
  check_values(cell([](Graph&, const auto& a) { return a * a; })(graph, 1.5), {2.25});
}

TEST_EVERYWHERE("a cell takes and gives lists, and is traced for each way of dividing them") {
  Graph graph(context_on(device));
  int traces = 0;
  const auto split = cell([&](const std::vector<Expr>& added, std::span<const Expr> doubled) {
    ++traces;
    std::vector<Expr> others;
    for (const Expr& each : doubled) others.push_back(2 * each);
    return std::pair{others, sum(added)};
  });
  const Expr a = graph.input(1.0), b = graph.input(10.0), c = graph.input(100.0);
  const std::vector<Expr> two{a, b}, one{c}, none;
  check_values(split(two, one).second, {11});
  check_values(split(std::vector{b, c}, one).first.at(0), {200});
  CHECK(traces == 1);
  const auto [others, total] = split(one, std::span(two));
  check_values(stack(others), {2, 20});
  check_values(grad(others[1] + total, b), {2});
  CHECK(split(two, none).first.empty());
  const auto outer = cell(
      [&](const std::array<Expr, 2>& both) { return split(std::vector{both[0]}, both).first; });
  check_values(stack(outer(std::array{b, c})), {20, 200});
  CHECK_ERROR(split(none, none), "needs the graph");
  CHECK_ERROR(split(two, std::vector<Expr>(1)), "cell: the expression is empty");
}

TEST_EVERYWHERE("a cell carries a recurrent state, with its dropout masks") {
  const Context context = context_on(device);
  const Model model(context);
  const LSTM lstm(model.scope("lstm"), 2, 3, {.layers = 2});
  const GRU gru(model.scope("gru"), 16, 3, {.input_dropout = 0.5});
  Graph graph(context);
  int traces = 0;
  const auto step = cell([&](const Expr& x, const RecurrentState& state) {
    ++traces;
    const RecurrentState next = lstm.step(x, state);
    return std::pair{next, sum(next.output())};
  });
  const Expr xs = graph.input({4, 2}, {1, 2, -1, 0, 3, 1, 0.5, -2});
  RecurrentState state;
  Expr last;
  for (const Expr& x : unbind(xs)) std::tie(state, last) = step(x, state);
  CHECK(traces == 2);
  const RecurrentState plain = lstm(xs).state;
  check_values(stack(state.memory()), stack(plain.memory()).to_vector<double>());
  check_values(grad(last, xs), grad(sum(plain.output()), xs).to_vector<double>());

  // One mask serves a whole sequence, so the same inputs have no effect at each step.
  const auto dropping =
      cell([&](const Expr& x, const RecurrentState& own) { return gru.step(x, own); });
  const Expr ones = graph.input({3, 16}, Numbers(48, 1));
  state = {};
  for (const Expr& x : unbind(ones)) state = dropping(x, state);
  const Expr kept = sum(grad(sum(state.output()), ones) != 0, 0);
  CHECK(all(kept == 0 || kept == 3).item() == 1);
  CHECK((any(kept == 0) && any(kept == 3)).item() == 1);
}

TEST_CASE("misuse inside a cell is an error that leaves the graph usable") {
  const Context context = context_on("cpu");
  Graph graph(context);
  const Expr x = graph.input({}, {2}), outer = graph.input({}, {3});
  const auto call = [&](const std::function<Expr(const Expr&)>& body) { return cell(body)(x); };
  CHECK_ERROR(call([](const Expr& a) { return a * a.item(); }), "read: not possible inside a cell");
  CHECK_ERROR(call([&](const Expr& a) { return a * outer.item(); }), "not possible inside a cell");
  CHECK_ERROR(call([&](const Expr& a) { return a * outer; }), "an expression from outside");
  CHECK_ERROR(call([&](const Expr& a) { return outer * a; }), "an expression from outside");
  CHECK_ERROR(call([&](const Expr&) { return Expr(outer); }), "an expression from outside");
  CHECK_ERROR(call([&](const Expr& a) { return a * graph.input({}, {1}); }), "inside a cell");
  CHECK_ERROR(call([&](const Expr& a) { return graph.clear(), a; }), "clear: not possible");
  CHECK_ERROR(call([&](const Expr& a) { return graph.backward(a), a; }), "backward: not possible");
  CHECK_ERROR(call([](const Expr& a) { return pick(flatten(a), cast(a, DType::i64)); }),
              "indices must be an argument");
  CHECK_ERROR(call([](const Expr& a) { return matmul(a, a); }), "(cells.cc:");
  CHECK_ERROR(cell([](const Expr& word) { return word; })(1), "needs the graph");
  CHECK_ERROR(cell([](const Expr&) { return std::vector<Expr>(); })(x), "at least one");

  Expr leaked;
  CHECK(call([&](const Expr& a) { return leaked = a * a; }).item() == 4);
  CHECK_ERROR(leaked.item(), "inside a cell");
}

TEST_CASE("a cell sees updates and freezing of its parameters") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {2});
  Graph graph(context);
  const auto scaled = cell([&](const Expr& x) { return x * graph.parameter(w); });
  const Expr x = graph.input({1}, {3}), before = scaled(x);
  w.set({5});
  CHECK_ERROR(before.item(), "has been updated");
  w.set_trainable(false);
  graph.backward(scaled(x));
  check_values(w.gradient(), {0});
  w.set_trainable(true);
  const Expr y = scaled(scaled(x));
  graph.backward(y);
  CHECK(y.item() == 75);
  check_values(w.gradient(), {30});
}

TEST_CASE("cells that come and go do not keep their models alive") {
  const Context context = context_on("cpu");
  Graph graph(context);
  for (int i = 0; i < 20; ++i) {
    const Linear layer(Model(context), 100, 100);
    const Expr y = cell([layer](const Expr& x) { return layer(x); })(graph.zeros({100}));
    check_values(y, [&] { return layer.bias()->value().to_vector<double>(); }());
    graph.clear();
  }
  CHECK(context.device().usage(Pool::parameters).peak < 300'000);
}

TEST_EVERYWHERE("a cell's result that is not used passes no gradient back") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter x = add_parameter(model, "x", {0, 4}), head = add_parameter(model, "head", {1});
  // The slope of the root is infinite at 0.
  const auto body = [&](Graph& g, const Expr& a) {
    return std::pair{3 * a, sqrt(a) * g.parameter(head)};
  };
  const auto plain = cell(body), recomputed = cell(body, {.recompute = true});
  const auto outer = cell([&](Graph& g, const Expr& a) { return plain(g, a).first; });
  const std::array<std::function<Expr(Graph&, const Expr&)>, 3> forms{
      [&](Graph& g, const Expr& a) { return plain(g, a).first; },
      [&](Graph& g, const Expr& a) { return recomputed(g, a).first; }, outer};
  for (const Passes& passes : {Passes{}, Passes::none()}) {
    for (const auto& form : forms) {
      Graph graph(context, {.passes = passes});
      const Expr a = graph.parameter(x) + graph.input({2}, {0, 0});
      const Expr loss = sum(form(graph, form(graph, form(graph, a))));
      check_values(grad(loss, a), {27, 27});
      graph.backward(loss);
      check_values(x.gradient(), {27, 27});
      SGD(model, {.learning_rate = 1, .weight_decay = 0.5}).step();
      check_values(head.value(), {1});
      x.set({0, 4});
    }
  }
}

TEST_EVERYWHERE("calls of a cell that use different results each get their own gradient") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter x = add_parameter(model, "x", {1});
  const auto both = cell([](const Expr& a) { return std::pair{3 * a, sqrt(a)}; });
  Graph graph(context);
  const auto shifted = [&](double by) { return graph.parameter(x) + graph.input({1}, {by}); };
  graph.backward(sum(both(shifted(-1)).first + both(shifted(3)).second + both(shifted(-1)).first +
                     both(shifted(15)).second));
  check_values(x.gradient(), {3 + 0.25 + 3 + 0.125});
}

TEST_EVERYWHERE("a state that a recurrence carries but no loss uses gets no gradient") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {2}), idle = add_parameter(model, "idle", {0});
  const auto step = cell([&](Graph& g, const Expr& h, const Expr& tally) {
    return std::pair{h * g.parameter(w), tally + sqrt(h * g.parameter(idle))};
  });
  Graph graph(context);
  Expr h = graph.input({1}, {1}), tally = graph.zeros({1});
  for (int t = 0; t < 6; ++t) std::tie(h, tally) = step(graph, h, tally);
  graph.backward(sum(h));
  check_values(w.gradient(), {6 * 32});
  idle.set({1});
  SGD(model, {.learning_rate = 1, .weight_decay = 0.5}).step();
  check_values(idle.value(), {1});
}

TEST_EVERYWHERE("grad through chained cells draws the masks that their values did") {
  const auto drop = cell([](const Expr& x) { return dropout(x, 0.5); });
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::f64}) {
    Graph graph(context_on(device), {.precision = dtype});
    const Expr x = graph.input({200}, Numbers(200, 1)), y = drop(drop(drop(x)));
    // It is linear in x, so at 1 it equals its slope.
    const Numbers slope = grad(sum(y), x).to_vector<double>();
    check_values(y, slope, 0);
    CHECK(std::ranges::count(slope, 8) > 10);
  }
}

TEST_EVERYWHERE("grad in a cell counts a parameter's lookups, beside its other uses") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding words(model, 3, 2);
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    for (const double whole : {0, 4}) {
      const auto slope = cell([&](Graph& g, const Expr& word, const Expr& x) {
        const Expr table = g.parameter(words.weight()), row = sum(words(word) * x);
        return grad(whole == 0 ? row : row + whole * sum(table), table);
      });
      Graph graph(context, {.precision = dtype});
      check_values(slope(graph, 1, graph.input({2}, {2, 3})),
                   {whole, whole, whole + 2, whole + 3, whole, whole}, 0);
    }
  }
}

TEST_CASE("grad in a cell holds the other arguments fixed, even in another cell") {
  Graph graph(context_on("cpu"));
  const auto by_first = cell([](const Expr& a, const Expr& b) { return grad(a * b, a); });
  const auto outer = cell([&](const Expr& a) { return by_first(a, 2 * a); });
  const Expr x = graph.input({}, {3});
  CHECK(by_first(x, 2 * x).item() == 6);
  CHECK(outer(x).item() == 6);
  CHECK(grad(outer(x), x).item() == 2);
}

TEST_EVERYWHERE("a sparse row that only a cell's unused result needs is not updated") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding words(model, 5, 1, {.sparse = true});
  const auto both = cell([&](const Expr& used, const Expr& idle, const Expr& passed) {
    return std::pair{words(used) + detach(words(idle)), words(idle) * passed};
  });
  for (const Passes& passes : {Passes{}, Passes::none()}) {
    words.weight().set({8, 8, 8, 8, 8});
    Graph graph(context, {.passes = passes});
    const auto index = [&](int row) { return graph.input({}, std::vector{row}); };
    graph.backward(sum(both(index(0), index(1), words(graph, 2)).first));
    SGD(model, {.learning_rate = 1, .weight_decay = 0.5}).step();
    check_values(words.weight().value(), {3, 8, 8, 8, 8});
  }
}

TEST_CASE("with loops switched off, a recurrence runs level by level to the same result") {
  const auto step = cell([](const Expr& h) { return 2 * h + 1; });
  std::vector<std::uint64_t> kernels;
  for (const bool loops : {true, false}) {
    Graph graph(context_on("cpu"), {.passes = {.fusion = false, .loops = loops}});
    Expr h = graph.input({1}, {0});
    for (int t = 0; t < 20; ++t) h = step(h);
    CHECK(h.item() == (1 << 20) - 1);
    kernels.push_back(graph.statistics().kernels_run);
  }
  CHECK(kernels[0] < 10);
  CHECK(kernels[1] >= 40);
}

}  // namespace ebb::test
