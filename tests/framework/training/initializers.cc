// Parameters' first values, and the parameters that layers add.
#include <numeric>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

/// Within four standard errors. A kurtosis of 1.8 is a uniform's, and 3 a normal's.
void check_moments(const Parameter& parameter, double mean, double deviation, double kurtosis) {
  INFO(parameter.name());
  const Numbers values = numbers(parameter.value());
  const auto count = static_cast<double>(values.size());
  std::array<double, 5> moments{};
  double with_next = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double z = (values[i] - mean) / deviation;
    for (const int power : {1, 2, 4}) moments[power] += std::pow(z, power) / count;
    with_next += z * (values[(i + 1) % values.size()] - mean) / deviation / count;
  }
  const double error = 4 / std::sqrt(count);
  CHECK(std::abs(moments[1]) < error);
  CHECK(std::abs(with_next) < error);
  CHECK(std::abs(moments[2] - 1) < error * std::sqrt(kurtosis - 1));
  CHECK(std::abs(moments[4] - kurtosis) < error * (kurtosis < 2 ? 2.4 : 9.8));
}

void check_uniform(const Parameter& parameter, double low, double high) {
  check_moments(parameter, (low + high) / 2, (high - low) / std::sqrt(12), 1.8);
  const auto [least, most] = std::ranges::minmax(parameter.value().to_vector());
  CHECK(least >= static_cast<float>(low));
  CHECK(most <= static_cast<float>(high));
}

std::string listing(const Scope& scope) {
  std::string text;
  for (const Parameter& p : scope.parameters()) text += p.name() + to_string(p.shape()) + ' ';
  return text;
}

}  // namespace

TEST_CASE("the initialisers with PyTorch's names have its distributions") {
  const Model model(exact_context("cpu"));
  const Parameter p = model.add("p", {100, 20, 3, 3}, init::xavier_normal(2));
  check_moments(p, 0, 2 * std::sqrt(2.0 / 1080), 3);
  p.initialize(init::kaiming_normal({.fan_out = true}));
  check_moments(p, 0, std::sqrt(2.0 / 900), 3);
  p.initialize(init::kaiming_uniform({.slope = std::sqrt(5)}));
  check_uniform(p, -1 / std::sqrt(180), 1 / std::sqrt(180));
  // Moments from the closed forms for a truncated normal.
  p.initialize(init::trunc_normal(1, 0.5, 0, 2));
  check_moments(p, 1, 0.5 * 0.879626, 2.3655);
  p.initialize(init::trunc_normal(0, 1, 6, infinity));
  const Numbers tail = numbers(p.value());
  CHECK(std::ranges::min(tail) >= 6);
  CHECK(std::abs(std::accumulate(tail.begin(), tail.end(), 0.0) / 18000 - 6.15848) < 0.005);

  check_close(numbers(model.add("eye", {2, 3}, init::eye()).value()), {1, 0, 0, 0, 1, 0});
  check_close(numbers(model.add("dirac", {2, 2, 3}, init::eye()).value()),
              {0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0});
  CHECK_ERROR(model.add("vector", {3}, init::orthogonal()), "two axes", "[3]");
}

TEST_CASE("an orthogonal weight has orthonormal rows or columns, whichever are fewer") {
  const Context context = exact_context("cpu");
  for (const Shape& shape : {Shape{3, 3}, Shape{3, 4, 3000}, Shape{7, 3}}) {
    const Model model(context);
    Graph graph(context);
    Expr w = flatten(graph.parameter(model.add("w", shape, init::orthogonal(2))), 1);
    if (shape[0] > 3) w = transpose(w);
    check_close(numbers(matmul(w, transpose(w))), {4, 0, 0, 0, 4, 0, 0, 0, 4}, 1e-5);
  }
}

TEST_ON_DEVICES("initialisers have the stated moments, with PyTorch's fans") {
  const Model model(exact_context(device));
  check_close(numbers(model.add("constant", {3}, init::constant(-0.5)).value()), Numbers(3, -0.5));
  check_uniform(model.add("uniform", {20001}, init::uniform(-1, 3)), -1, 3);
  check_moments(model.add("standard", {20001}, init::normal()), 0, 1, 3);
  check_moments(model.add("normal", {20001}, init::normal(2, 0.5)), 2, 0.5, 3);
  check_moments(model.add("he", {50, 400}, init::kaiming_normal()), 0, std::sqrt(2.0 / 400), 3);
  check_moments(model.add("he4", {100, 20, 3, 3}, init::kaiming_normal()), 0, std::sqrt(2.0 / 180),
                3);
  const auto check_glorot = [&](const char* name, const Shape& shape, double gain, double fans) {
    const double bound = gain * std::sqrt(6 / fans);
    check_uniform(model.add(name, shape, init::glorot(gain)), -bound, bound);
  };
  check_glorot("vector", {20000}, 1, 40000);
  check_glorot("matrix", {50, 400}, 2, 450);
  check_glorot("filters", {100, 20, 3, 3}, 1, 180 + 900);
  CHECK(numbers(model.add("empty", {0, 3}, init::kaiming_normal()).value()).empty());
  CHECK(std::isfinite(model.add("scalar", {}, init::glorot()).value().item()));
}

TEST_ON_DEVICES("a seed gives the CPU's first values, and each parameter gets its own") {
  const auto draw = [](const Context& context, DType dtype = DType::f32) {
    return numbers(Model(context, {.dtype = dtype}).add("w", {101}, init::normal()).value());
  };
  const Numbers expected = draw(exact_context("cpu", 3));
  const Context context = exact_context(device, 3);
  check_close(draw(context), expected);
  CHECK(difference(draw(context), expected, 0.1) != "");
  context.device().reseed(3);
  check_close(draw(context, DType::f64), expected, 1e-7);
  context.device().reseed(4);
  CHECK(difference(draw(context), expected, 0.1) != "");
}

TEST_CASE("initialisers refuse impossible settings") {
  CHECK_ERROR(init::uniform(1, 0), "init::uniform");
  CHECK_ERROR(init::uniform(0, infinity), "init::uniform");
  CHECK_ERROR(init::normal(0, -1), "init::normal");
  CHECK_ERROR(init::normal(not_a_number), "init::normal");
  CHECK_ERROR(init::glorot(infinity), "init::glorot");
}

TEST_ON_DEVICES("layers have PyTorch's names, shapes and first values, and use them") {
  const Context context = exact_context(device);
  const Model model(context);
  const Linear dense(model.scope("dense"), 4, 5000);
  const Linear bare(model.scope("a").scope("b"), 2, 1, {.bias = false});
  const Conv2d maps(model.scope("maps"), 4, 2000, {2, 4}, {.groups = 2});
  const Conv2d wide(model.scope("wide"), 1, 1, {1, 2},
                    {.stride = 2, .padding = {0, 1}, .dilation = 2, .bias = false});
  CHECK(listing(model) ==
        "dense.weight[5000, 4] dense.bias[5000] a.b.weight[1, 2] maps.weight[2000, 2, 2, 4] "
        "maps.bias[2000] wide.weight[1, 1, 1, 2] ");
  for (const Parameter& p : model.scope("dense").parameters()) check_uniform(p, -0.5, 0.5);
  for (const Parameter& p : model.scope("maps").parameters()) check_uniform(p, -0.25, 0.25);

  bare.weight().set({10, 1});
  wide.weight().set({10, 1});
  Graph graph(context);
  CHECK(bare(graph.input({2}, {2, 3})).item() == 23);
  check_close(numbers(wide(graph.input({1, 1, 4}, {1, 2, 3, 4}))), {2, 24}, 1e-6);
  check_close(numbers(dense(graph.input({4}, Numbers(4)))),
              numbers(model.parameter("dense.bias").value()));
  check_close(numbers(maps(graph.input({4, 2, 4}, Numbers(32)))),
              numbers(model.parameter("maps.bias").value()));
}

TEST_CASE("a layer that cannot be made adds no parameter") {
  const Model model(exact_context("cpu"));
  model.add("taken.bias", {1}, init::constant(0));
  CHECK_ERROR(Linear(model.scope("taken"), 2, 1), "taken.bias");
  CHECK_ERROR(Linear(model.scope("a"), -2, 1), "Linear:", "-2");
  CHECK_ERROR(Conv2d(model.scope("a"), 4, 3, 3, {.groups = 2}), "Conv2d:", "2 groups");
  CHECK_ERROR(Conv2d(model.scope("a"), 4, 3, 0), "Conv2d:", "window");
  CHECK(listing(model) == "taken.bias[1] ");
}

}  // namespace ebb::test
