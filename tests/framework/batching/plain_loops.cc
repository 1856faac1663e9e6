// Recurrences written without cells, which the planner turns into loops.
#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

/// A model of per-sample code, whose loss and gradients must not depend on the passes.
template <class Loss>
PlanReport check_against_reference(const Context& context, const Model& model, const Loss& loss) {
  Graph reference(context, {.precision = DType::f64, .passes = Passes::none()});
  const Expr expected = loss(reference);
  reference.backward(expected);
  std::vector<Numbers> gradients;
  for (const Parameter& parameter : model.parameters()) {
    gradients.push_back(parameter.gradient().to_vector<double>());
  }
  SGD(model).zero_grad();

  Graph graph(context, {.precision = DType::f64});
  const Expr actual = loss(graph);
  graph.backward(actual);
  PlanReport report = graph.report();
  check_values(actual, {expected.item()}, 1e-10);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    check_values(model.parameters()[i].gradient(), gradients[i], 1e-10);
  }
  SGD(model).zero_grad();
  return report;
}

Expr some_input(Graph& graph, int place) {
  return graph.input({4}, {std::sin(place), std::cos(place), 0.01 * place, -0.5});
}

/// Long samples must take no more kernels than short ones. `step` gives the next state.
template <class Step>
void check_is_a_loop(const Context& context, const Model& model, const Step& step) {
  const auto kernels = [&](const std::vector<int>& lengths) {
    const auto loss = [&](Graph& graph) {
      std::vector<Expr> losses;
      for (const int length : lengths) {
        Expr h = graph.zeros({4});
        for (int t = 0; t < length; ++t) {
          h = step(some_input(graph, t + length), h);
          losses.push_back(sum(square(h)));
        }
      }
      return sum(losses);
    };
    return check_against_reference(context, model, loss).kernels;
  };
  CHECK(kernels({30, 7, 19}) <= kernels({9, 7, 8}));
  CHECK(kernels({30, 30}) <= kernels({9, 9}));
  CHECK(kernels({30}) <= kernels({9}));
}

}  // namespace

TEST_EVERYWHERE("plain recurrences of any length take the same kernels") {
  const Context context = context_on(device);
  const Model model(context, {.dtype = DType::f64});
  const Linear wide(model.scope("wide"), 8, 4), a(model.scope("a"), 4, 4),
      b(model.scope("b"), 4, 4);
  SUBCASE("with input and state joined") {
    check_is_a_loop(context, model, [&](const Expr& x, const Expr& h) {
      return tanh(wide(concatenate({x, h})));
    });
  }
  SUBCASE("with two products side by side") {
    check_is_a_loop(context, model, [&](const Expr& x, const Expr& h) {
      const Expr gate = sigmoid(a(h) + x);
      return gate * tanh(b(h) + x) + (1 - gate) * h;
    });
  }
  SUBCASE("with one weight twice") {
    check_is_a_loop(context, model,
                    [&](const Expr& x, const Expr& h) { return tanh(a(sigmoid(a(h)) + x)); });
  }
  SUBCASE("with plain ops between the calls of a cell") {
    const auto inner = cell([&](const Expr& x, const Expr& h) { return tanh(a(h) + x); });
    check_is_a_loop(context, model,
                    [&](const Expr& x, const Expr& h) { return softmax(b(inner(x, h))); });
  }
}

TEST_EVERYWHERE("plain trees of any height take the same kernels") {
  const Context context = context_on(device);
  const Model model(context, {.dtype = DType::f64});
  const Linear join(model, 8, 4);
  const std::function<Expr(Graph&, int)> encode = [&](Graph& graph, int leaves) {
    if (leaves == 1) return some_input(graph, static_cast<int>(graph.statistics().nodes));
    const Expr left = encode(graph, 1 + leaves / 4), right = encode(graph, leaves - 1 - leaves / 4);
    return tanh(join(concatenate({left, right}))) + left * right;
  };
  const auto kernels = [&](int leaves) {
    const auto loss = [&](Graph& graph) { return sum(encode(graph, leaves) * encode(graph, 11)); };
    return check_against_reference(context, model, loss).kernels;
  };
  CHECK(kernels(200) <= kernels(20));
}

namespace {

/// An LSTM in plain ops, over enough nodes for its step to become a motif.
struct PlainLstm {
  enum class Use : std::uint8_t { hidden, last_memory, one_gate, read_first };

  explicit PlainLstm(const Model& model)
      : input(model.scope("input"), 4, 16), hidden(model.scope("hidden"), 4, 16) {}

  Expr loss(Graph& graph, int seed, Use use) const {
    std::vector<Expr> losses;
    for (int sample = 0; sample < 6; ++sample) {
      Expr h = cast(graph.zeros({4}), DType::f64), c = h;
      for (int t = 0; t < 8 + (seed + 3 * sample) % 11; ++t) {
        const std::vector<Expr> gate =
            chunk(input(cast(some_input(graph, t + seed), DType::f64)) + hidden(h), 4);
        const Expr forget = sigmoid(gate[1]);
        c = forget * c + (1 - forget) * tanh(gate[2]);
        h = sigmoid(gate[3]) * tanh(c);
        if (use != Use::last_memory) losses.push_back(sum(square(h)));
        if (use == Use::one_gate && t == 5) losses.push_back(sum(forget));
      }
      if (use == Use::last_memory) losses.push_back(sum(c));
    }
    Expr total = sum(losses);
    if (use == Use::read_first) total.item();
    return total;
  }

  Linear input, hidden;
};

Numbers gradients_of(const Model& model, Graph& graph, const Expr& loss) {
  SGD(model).zero_grad();
  graph.backward(loss);
  Numbers all{loss.item()};
  for (const Parameter& parameter : model.parameters())
    std::ranges::copy(parameter.gradient().to_vector<double>(), std::back_inserter(all));
  graph.clear();
  return all;
}

}  // namespace

TEST_EVERYWHERE("a graph that has seen other plain recurrences gives what a new one does") {
  const Context context = context_on(device);
  const Model model(context, {.dtype = DType::f64});
  const PlainLstm lstm(model);
  Graph used(context), reference(context, {.passes = Passes::none()});
  using enum PlainLstm::Use;
  for (int seed = 0; const auto use : {hidden, hidden, last_memory, one_gate, one_gate, hidden,
                                       read_first, hidden}) {
    ++seed;
    INFO("step ", seed);
    Graph fresh(context);
    const Numbers actual = gradients_of(model, used, lstm.loss(used, seed, use)),
                  expected = gradients_of(model, reference, lstm.loss(reference, seed, use));
    for (std::size_t i = 0; i < actual.size(); ++i)
      CHECK(actual[i] == doctest::Approx(expected[i]).epsilon(1e-10));
    // A GPU's loops add in another order once they are compiled, and a new graph's read keeps less.
    if (device != "gpu" && use != read_first)
      CHECK(actual == gradients_of(model, fresh, lstm.loss(fresh, seed, use)));
  }
}

TEST_CASE("the planner sees a step of a plain recurrence as one op") {
  std::size_t values = 0;
  const Context context({.device = "cpu", .log = [&](LogLevel, std::string_view message) {
                           if (message.starts_with("planned"))
                             values =
                                 std::stoul(std::string(message.substr(message.rfind("of ") + 3)));
                         }});
  const Model model(context, {.dtype = DType::f64});
  Graph graph(context);
  graph.backward(PlainLstm(model).loss(graph, 0, PlainLstm::Use::hidden));
  // Of a step's 21 values, 7 are left: h, c, the input, its cast and product, a square and a sum.
  CHECK(values < graph.statistics().nodes * 2 / 5);
  CHECK(graph.report().nodes > 2 * values);
}

TEST_CASE("the kernels between the loops of changing sentences are replayed") {
  const Context context = context_on("simulated");
  const Model model(context, {.dtype = DType::f64});
  const PlainLstm lstm(model);
  Graph graph(context), reference(context, {.passes = Passes::none()});
  for (int seed = 0; seed < 22; ++seed) {
    const Numbers actual = gradients_of(model, graph, lstm.loss(graph, seed, {})),
                  expected = gradients_of(model, reference, lstm.loss(reference, seed, {}));
    for (std::size_t i = 0; i < actual.size(); ++i)
      CHECK(actual[i] == doctest::Approx(expected[i]).epsilon(1e-10));
  }
  CHECK(graph.statistics().replays > 11);
}

TEST_EVERYWHERE("no gradient enters a loop through a value that is only detached") {
  const Context context = context_on(device);
  const Model model(context, {.dtype = DType::f64});
  const Linear layer(model, 4, 4);
  check_against_reference(context, model, [&](Graph& graph) {
    Expr h = some_input(graph, 1), root = graph.zeros({4});
    for (int t = 0; t < 6; ++t) {
      h = tanh(layer(h + detach(root)));
      root = sqrt(h - h);  // Its derivative is infinite.
    }
    return sum(h);
  });
}

TEST_EVERYWHERE("no gradient reaches a detached op through a look-alike on data") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter w = add_parameter(model, "w", {0, 1});
  const auto root = cell([](const Expr& x) { return sqrt(x); });
  Graph graph(context);
  const Expr x = graph.input({2}, {1, 2}), z = x * graph.parameter(w);
  graph.backward(sum(z * root(x) * detach(root(z))));
  check_values(w.gradient(), {0, 4});
}

TEST_CASE("a weight that each step converts and scales stays one weight") {
  const Context context = context_on("cpu");
  const Model model(context);
  const Parameter w = model.add("w", {4, 4}, init::normal());
  Graph graph(context, {.precision = DType::f64});
  const auto kernels = [&](int length) {
    Expr h = some_input(graph, 0);
    for (int t = 0; t < length; ++t) {
      h = tanh(linear(h, transpose(graph.parameter(w)) * 0.5) + some_input(graph, t) / (t + 3.0));
    }
    h.to_vector();
    return graph.report().kernels;
  };
  const std::uint64_t few = kernels(6);
  // The converted weight is stored by now.
  CHECK(kernels(60) <= few);
}

TEST_CASE("packed weights follow their parameter") {
  const Context context = context_on("cpu");
  constexpr int width = 64, rows = 5;
  Graph graph(context);
  const auto check = [&](const Parameter& w, double value) {
    graph.clear();
    const Expr x = graph.input({rows, width}, Numbers(rows * width, 1));
    check_values(linear(x, graph.parameter(w)), Numbers(rows * width, width * value));
    Expr h = x;
    for (int t = 0; t < 4; ++t) h = matmul(h, graph.parameter(w)) / width;
    check_values(h, Numbers(rows * width, std::pow(value, 4)));
  };
  const auto held = [&] { return context.device().usage(Pool::scratch).used; };
  // Each model takes the place of the last in memory, and starts from the same version.
  for (const double first : {1, 2, 3}) {
    const Model model(context);
    const Parameter w = model.add("w", {width, width}, init::constant(first));
    check(w, first);
    check(w, first);
    CHECK(held() == 2 * width * width * sizeof(float));
    w.set(Numbers(width * width, -1));
    check(w, -1);
    graph.backward(sum(graph.parameter(w)));
    SGD(model, {.learning_rate = 1}).step();
    check(w, -2);
    graph.clear();
  }
}

}  // namespace ebb::test
