// The random operators, against the moments of their distributions.
#include <algorithm>
#include <cmath>

#include "tests/nodes/onnx/rig.h"

namespace ebb::testing::wire {
namespace {

constexpr int draws = 4000;

/// The mean and the share below it must be within five standard errors.
void check_draws(const Expr& y, DType dtype, double mean, double deviation, double cut,
                 double share_below) {
  CHECK(y.dtype() == dtype);
  REQUIRE(y.shape() == Shape{1, draws});
  double total = 0, below = 0;
  for (const double value : y.to_vector<double>()) total += value, below += value < cut;
  CHECK(std::abs(total / draws - mean) <= 5 * deviation / std::sqrt(draws));
  CHECK(std::abs(below / draws - share_below) <=
        5 * std::sqrt(share_below * (1 - share_below) / draws));
}

TEST_CASE_FIXTURE(Rig, "random operators draw from their distributions, in their types") {
  constexpr int f64 = 11;
  const auto drawn = [&](const Text& op, const std::vector<Text>& inputs, const Text& attributes) {
    const Text values = floats("p", {1, draws}, Floats(draws, 0.25)) +
                        floats("logs", {1, 3}, {100 + std::log(3.F), -INFINITY, 100});
    return OnnxFunction(Model(context), file(values + node(op, inputs, "y", attributes) +
                                             output("y")))(graph, {})[0];
  };
  const Text shape = integers_attribute("shape", {1, draws}),
             wide = integer_attribute("dtype", f64),
             normal = float_attribute("mean", 3) + float_attribute("scale", 2),
             uniform = float_attribute("low", -2) + float_attribute("high", 6),
             samples = integer_attribute("sample_size", draws);
  check_draws(drawn("RandomNormal", {}, shape + normal), DType::f32, 3, 2, 5, 0.8413);
  check_draws(drawn("RandomNormalLike", {"p"}, wide), DType::f64, 0, 1, 1, 0.8413);
  check_draws(drawn("RandomUniform", {}, shape + wide), DType::f64, 0.5, 0.2887, 1, 1);
  check_draws(drawn("RandomUniformLike", {"p"}, uniform), DType::f32, 2, 2.309, 0, 0.25);
  check_draws(drawn("Bernoulli", {"p"}, integer_attribute("dtype", boolean)), DType::boolean, 0.25,
              0.433, 1, 0.75);
  check_draws(drawn("Multinomial", {"logs"}, samples), DType::i32, 0.5, 0.866, 2, 0.75);

  check_refused("shape is missing", [&] { drawn("RandomNormal", {}, ""); });
  check_refused("-1", [&] { drawn("RandomNormal", {}, integers_attribute("shape", {-1})); });
  check_refused("must be floating, not i64",
                [&] { drawn("RandomUniform", {}, shape + integer_attribute("dtype", i64)); });
  check_refused("must be i32 or i64, not f64", [&] { drawn("Multinomial", {"logs"}, wide); });
}

TEST_CASE("a random operator draws anew in each call, and the context's seed decides what") {
  const OnnxFile noise = file(
      node("RandomNormal", {}, "y", integers_attribute("shape", {4}) + float_attribute("seed", 1)) +
      output("y"));
  const auto two_calls = [&](std::uint64_t seed) {
    const Context context({.device = "cpu", .threads = 1, .seed = seed});
    const OnnxFunction function(Model(context), noise);
    Graph graph(context);
    graph.set_training(false);
    const Floats first = function(graph, {})[0].to_vector();
    return std::pair(first, function(graph, {})[0].to_vector());
  };
  const auto calls = two_calls(1);
  CHECK(calls.first != calls.second);
  CHECK(calls == two_calls(1));
  CHECK(calls != two_calls(2));
}

}  // namespace
}  // namespace ebb::testing::wire
