// Custom ops give what the same built-in ops do: alone, batched, in cells and differentiated twice.
#include "tests/framework/training/checks.h"
#include "tests/nodes/checking/cuda_kernel.h"

namespace ebb::test {
namespace {

using List = std::vector<Expr>;
using Product = std::function<Expr(const Expr&, const Expr&)>;

template <class T>
void multiply_elements(const KernelArguments& k) {
  for (std::int64_t call = 0; call < k.calls; ++call) {
    const T *a = k.x[0].data<T>(call), *b = k.x[1].data<T>(call);
    T* y = k.y.data<T>(call);
    for (std::int64_t i = 0; i < k.y.shape.size(); ++i) y[i] = a[i] * b[i];
  }
}

void multiply_on_cpu(const KernelArguments& k) {
  (k.y.dtype == DType::f64 ? multiply_elements<double> : multiply_elements<float>)(k);
}

List product_rule(const List& x, const Expr& /*y*/, const Expr& dy) {
  return {dy * x[1], dy * x[0]};
}

CustomOp product_kernel(const GradientRule& rule, bool takes_batches) {
  return kernel_op({.name = "times",
                    .operands = 2,
                    .cpu = multiply_on_cpu,
                    .cuda = multiply_on_gpu,
                    .gradient = rule,
                    .takes_batches = takes_batches,
                    .replayable = true});
}

/// a * b, made in each way.
std::vector<CustomOp> custom_products() {
  const CustomOp inner = product_kernel(product_rule, true);
  const auto by_kernels = [inner](const List& x, const Expr&, const Expr& dy) -> List {
    return {inner(dy, x[1]), inner(x[0], dy)};
  };
  return {composed_op({"times", 2, [](const List& x) { return x[0] * x[1]; }, product_rule}),
          elementwise_op({"times", 2, [](const auto& x) { return x[0] * x[1]; }, product_rule}),
          product_kernel(product_rule, false), product_kernel(by_kernels, true)};
}

/// Sequences of several lengths through a recurrence that multiplies by a weight and by its state.
struct Gated {
  explicit Gated(const Context& context)
      : model(context),
        layer(model.scope("layer"), 3, 3),
        gain(model.add("gain", {3}, init::normal())) {}

  Expr loss(Graph& graph, const Product& times, bool in_cell) const {
    const auto step = [&](Graph& g, const Expr& x, const Expr& h) {
      return tanh(times(layer(x), h) + times(g.parameter(gain), x + h));
    };
    const auto traced = cell(step);
    List losses;
    for (int length = 1; length <= 4; ++length) {
      Expr h = graph.input({3}, {0.5, -0.25, 0.125 * length});
      for (int t = 0; t < length; ++t) {
        const Expr x = graph.input({3}, {0.25 * t, 1, -0.5 * length});
        h = in_cell ? traced(graph, x, h) : step(graph, x, h);
      }
      losses.push_back(sum(square(h)));
    }
    return sum(losses);
  }

  Numbers loss_and_gradients(Graph& graph, const Product& times, bool in_cell) const {
    graph.clear();
    const Expr total = loss(graph, times, in_cell);
    graph.backward(total);
    Numbers all = numbers(total);
    for (const Parameter& parameter : model.parameters()) {
      for (const double value : numbers(parameter.gradient())) all.push_back(value);
    }
    SGD(model).zero_grad();
    return all;
  }

  Model model;
  Linear layer;
  Parameter gain;
};

Expr built_in_product(const Expr& a, const Expr& b) { return a * b; }

}  // namespace

TEST_ON_DEVICES("custom ops give the built-in values and gradients, batched, in cells and alone") {
  const Context context = exact_context(device);
  const Gated network(context);
  Graph batched(context), plain(context, {.passes = Passes::none()});
  const Numbers expected = network.loss_and_gradients(plain, built_in_product, false);
  for (const CustomOp& op : custom_products()) {
    for (const bool in_cell : {false, true}) {
      check_close(network.loss_and_gradients(plain, op, in_cell), expected, 1e-5);
      check_close(network.loss_and_gradients(batched, op, in_cell), expected, 1e-5);
      CHECK(batched.report().batches < batched.report().nodes);
    }
  }
}

TEST_ON_DEVICES("custom ops pass a check of their second derivatives") {
  const Gated network(exact_context(device));
  for (const CustomOp& op : custom_products()) {
    const GradientReport report =
        check_gradients(network.model, [&](Graph& g) { return network.loss(g, op, true); },
                        {.max_elements = 0, .order = 2});
    CHECK_MESSAGE(report.passed(), report);
    CHECK(report.entries.back().order == 2);
  }
}

TEST_ON_DEVICES("a custom kernel stays right as its plan is reused and replayed, and in bf16") {
  const Context context = exact_context(device);
  const CustomOp times = product_kernel(product_rule, true);
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Graph graph(context, {.precision = dtype});
    for (int step = 0; step < 8; ++step) {
      const Expr x = graph.input({2}, {1.0 * step, 2}), sign = graph.input({2}, {-1, 1});
      check_close(numbers(times(times(times(x, x), sign), sign)), {1.0 * step * step, 4});
      graph.clear();
    }
    if (device == "gpu" && dtype == DType::f32) CHECK(graph.statistics().replays > 0);
  }
}

TEST_CASE("a composed op refuses to leave a parameter that is no operand untrained") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Parameter hidden = model.add("hidden", {1}, init::constant(3));
  const Parameter passed = model.add("outer.passed", {1}, init::constant(2));
  Graph graph(context);
  const auto scaling = [&](bool detached) {
    const auto value = [&, detached](const List& x) {
      return x[0] * (detached ? detach(graph.parameter(hidden)) : graph.parameter(hidden));
    };
    const auto rule = [](const List&, const Expr&, const Expr& dy) { return List{dy * 3}; };
    return composed_op({.name = "scale", .value = value, .gradient = rule});
  };
  const CustomOp scale = scaling(false);
  const auto in_cell = cell([&](const Expr& x) { return scale(x); });
  const auto x = [&] { return graph.parameter(passed) + graph.input({1}, {0}); };
  for (const Expr& y : {scale(x()) + scale(x()), in_cell(x()) + in_cell(x())}) {
    CHECK(y.item() == 12);
    CHECK_ERROR(graph.backward(y), "not an operand", "custom_ops.cc:");
    graph.backward(y, {.only = model.scope("outer")});
  }
  graph.backward(scaling(true)(x()));
  check_close(numbers(passed.gradient()), {15});
}

TEST_CASE("a kernel gets one launch for a batch if it takes batches, and else one for each call") {
  for (const bool takes_batches : {false, true}) {
    std::vector<std::int64_t> launches;
    const auto counted = [&](const KernelArguments& k) {
      launches.push_back(k.calls);
      CHECK(k.x[1].stride == 0);
      multiply_on_cpu(k);
    };
    const CustomOp times =
        kernel_op({.name = "times", .operands = 2, .cpu = counted, .takes_batches = takes_batches});
    Graph graph(exact_context("cpu"));
    const Expr shared = graph.input({2}, {10, 100});
    List rows;
    for (const double i : {1, 2, 3}) rows.push_back(times(graph.input({2}, {i, -i}), shared));
    check_close(numbers(stack(rows)), {10, -100, 20, -200, 30, -300});
    CHECK(launches ==
          (takes_batches ? std::vector<std::int64_t>{3} : std::vector<std::int64_t>(3, 1)));
  }
}

TEST_ON_DEVICES("a formula has the instructions' values, broadcasts in a batch, and fuses") {
  const auto formula = [](const std::vector<Real>& v) {
    const Real &a = v[0], &b = v[1], two = 2;
    return where(a < b, exp(a) + expm1(b) * log(b), -log1p(a) / sqrt(b)) + tanh(a) * sigmoid(b) +
           erf(a) - sin(a) * cos(b) + pow(abs(a), two * two) + minimum(a, b) * maximum(a, 1) +
           (a >= b) + (a > 1);
  };
  const auto naive = [](double a, double b) {
    return (a < b ? std::exp(a) + std::expm1(b) * std::log(b) : -std::log1p(a) / std::sqrt(b)) +
           std::tanh(a) / (1 + std::exp(-b)) + std::erf(a) - std::sin(a) * std::cos(b) +
           std::pow(a, 4) + std::fmin(a, b) * std::fmax(a, 1) + (a >= b) + (a > 1);
  };
  const CustomOp op = elementwise_op({"medley", 2, formula});
  Graph graph(exact_context(device), {.precision = DType::f64});
  List results;
  Numbers expected;
  for (const double a : {-0.5, 0.75, 1.5}) {
    results.push_back(op(graph.input({}, {a}), graph.input({2}, {0.75, 2})));
    for (const double b : {0.75, 2.0}) expected.push_back(naive(a, b));
  }
  check_close(numbers(stack(results)), expected, 1e-13);
  numbers(relu(op(results[0] + results[1], results[2])));
  CHECK(graph.report().kernels == 1);
}

TEST_CASE("a gradient rule may use its own op, and an op may die before its graph runs") {
  Graph graph(exact_context("cpu"));
  const Expr x = graph.input({2}, {2, 3});
  Expr y;
  {
    std::optional<CustomOp> times;
    const auto rule = [&](const List& v, const Expr&, const Expr& dy) -> List {
      return {(*times)(dy, v[1]), (*times)(v[0], dy)};
    };
    times = product_kernel(rule, true);
    y = (*times)((*times)(x, x), x);
  }
  check_close(numbers(grad(sum(grad(sum(y), x)), x)), {12, 18});
}

TEST_CASE("a gradient rule may pick by an operand, whose range is checked at each call") {
  const CustomOp at = composed_op({"at", 2, [](const List& x) { return sum(x[0]); },
                                   [](const List& x, const Expr&, const Expr& dy) -> List {
                                     return {broadcast_to(dy * pick(x[0], x[1]), x[0].shape()), {}};
                                   }});
  Graph graph(exact_context("cpu"));
  const Expr x = graph.input({2}, {5, 7});
  check_close(numbers(grad(at(x, graph.input({}, std::vector{1})), x)), {7, 7});
  CHECK_ERROR(at(x, graph.input({}, std::vector{2})), "at: the index 2");
}

TEST_CASE("a custom op's mistakes are errors that name it, and the graph stays usable") {
  Graph graph(exact_context("cpu"));
  const Expr x = graph.input({2, 3}, {1, 2, 3, 4, 5, 6}), row = graph.input({3}, {1, 2, 3});
  const auto with = [](const GradientRule& rule) {
    return composed_op({"mine", 2, [](const List& v) { return v[0] + v[1]; }, rule});
  };
  const auto giving = [&](auto list) {
    return with([list](const List&, const Expr&, const Expr& dy) -> List { return list(dy); });
  };
  CHECK_ERROR(with({})(x), "mine: takes 2 operands, not 1", "custom_ops.cc");
  CHECK_ERROR(grad(sum(with({})(x, row)), x), "mine: it has no gradient rule", "custom_ops.cc");
  CHECK_ERROR(giving([](auto& dy) { return List{dy}; })(x, row), "gives 1 expressions for 2");
  CHECK_ERROR(giving([](auto& dy) { return List{dy, dy}; })(x, row), "operand 1 is f32 [2, 3]");
  CHECK_ERROR(giving([&](auto& dy) {
                return List{dy * x, {}};
              })(x, row),
              "mine: in its gradient rule");
  CHECK_ERROR(giving([](auto& dy) { return List{dy * sum(dy).item(), {}}; })(x, row), "read");
  CHECK_ERROR(giving([](auto& dy) {
                return List{dropout(dy, 0.5), {}};
              })(x, row),
              "random numbers");
  CHECK_ERROR(composed_op({.name = "mine"}), "needs a function");
  CHECK_ERROR(kernel_op({.name = "mine"}), "needs a cpu or a cuda kernel");
  CHECK_ERROR(kernel_op({.cpu = multiply_on_cpu}), "needs a name");
  CHECK_ERROR(kernel_op({.name = "mine", .cuda = multiply_on_gpu})(x),
              "mine: it has no cpu kernel");
  CHECK_ERROR(numbers(kernel_op({"mine", 2, {}, multiply_elements<double>})(x, x)),
              "mine: the kernel asks for f64");
  const auto endless = [](const std::vector<Real>& v) {
    Real y = v[0];
    for (int i = 0; i < 200; ++i) y = sin(y);
    return y;
  };
  CHECK_ERROR(elementwise_op({"mine", 1, endless}), "64 operations");
  CHECK_ERROR(custom_products()[1](x, transpose(x)), "times: cannot broadcast [2, 3] with [3, 2]");
  check_close(numbers(sum(with({})(x, row))), {33});
}

TEST_CASE("anomaly mode numbers a composed op's operands as the user wrote them") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const CustomOp product = composed_op({"product", 2, [](const auto& x) { return x[0] * x[1]; },
                                        [](const auto& x, const Expr& y, const Expr& dy) {
                                          return std::vector{dy * x[1], dy * y / x[1]};
                                        }});
  Graph graph(context);
  graph.set_anomaly_mode(true);
  const Expr y = product(graph.parameter(model.add("a", {2}, init::constant(1))),
                         graph.parameter(model.add("b", {2}, init::constant(0))));
  CHECK_ERROR(graph.backward(sum(y)), "gives operand 1 NaN at [0]");
  CHECK_ERROR(graph.backward(sum(y)), "operand 0, the parameter \"a\"");
  CHECK_ERROR(graph.backward(sum(y)), "operand 1, the parameter \"b\"");
}

}  // namespace ebb::test
