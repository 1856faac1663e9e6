// Random ops: their distributions, and that a seed fixes them on every device and in every batch.
#include <numbers>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

constexpr int draw_count = 20000;

/// Kolmogorov's test, at a level of about one in a million.
void check_distribution(Numbers draws, double (*cumulative)(double)) {
  std::ranges::sort(draws);
  double distance = 0;
  for (std::size_t i = 0; i < draws.size(); ++i) {
    distance =
        std::max(distance, std::abs(cumulative(draws[i]) - static_cast<double>(i) / draw_count));
  }
  CHECK(std::ssize(draws) == draw_count);
  CHECK(distance < 2.7 / std::sqrt(draw_count));
}

/// Each share must be within five deviations, so a class of chance 0 never comes up.
void check_shares(const Numbers& classes, const Numbers& chances) {
  const auto count = static_cast<double>(classes.size());
  for (std::size_t k = 0; k < chances.size(); ++k) {
    const auto share =
        static_cast<double>(std::ranges::count(classes, static_cast<double>(k))) / count;
    CHECK(std::abs(share - chances[k]) <= 5 * std::sqrt(chances[k] * (1 - chances[k]) / count));
  }
}

}  // namespace

TEST_ON_DEVICES("uniform, normal and Gumbel draws have their distributions") {
  Graph graph(exact_context(device));
  const Expr x = graph.zeros({draw_count});
  check_distribution(numbers(rand(graph, {draw_count})), [](double u) { return u; });
  check_distribution(numbers(randn(graph, {2, draw_count / 2}, {.dtype = DType::f64})),
                     [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; });
  check_distribution(numbers(gumbel_like(x)), [](double g) { return std::exp(-std::exp(-g)); });
  CHECK(numbers(randn_like(x)) != numbers(randn_like(x)));
  for (const DType dtype : {DType::bf16, DType::f16})
    CHECK(max(rand_like(cast(x, dtype))).item() < 1);
}

TEST_ON_DEVICES("classes are drawn by their probabilities") {
  Graph graph(exact_context(device));
  const Numbers chances{0.2, 0, 0.7, 0.1};
  const Expr weights = 3 * graph.input({4}, chances), rows = broadcast_to(weights, {draw_count, 4});
  check_shares(numbers(categorical(log(rows))), chances);
  check_shares(numbers(multinomial(weights, draw_count, {.replacement = true})), chances);
  check_shares(numbers(argmax(gumbel_softmax(log(rows), {.temperature = 3}), -1)), chances);
  check_shares(numbers(bernoulli(full_like(graph.zeros({draw_count}), 0.3))), {0.7, 0.3});
  check_close(numbers(bernoulli(graph.input({2}, {0, 1}))), {0, 1});

  const std::vector<Expr> two = unbind(multinomial(rows, 2), -1);
  CHECK(ebb::any(two[0] == two[1]).item() == 0);
  check_shares(numbers(two[0]), chances);
  check_shares(numbers(two[1]),
               {0.7 * 0.2 / 0.3 + 0.1 * 0.2 / 0.9, 0, 0.2 * 0.7 / 0.8 + 0.1 * 0.7 / 0.9,
                0.2 * 0.1 / 0.8 + 0.7 * 0.1 / 0.3});
}

TEST_ON_DEVICES("a draw applies its temperature, then top_k, then top_p") {
  Graph graph(exact_context(device));
  const Expr scores = broadcast_to(log(graph.input({4}, {0.2, 0.1, 0.4, 0.3})), {draw_count, 4});
  const auto draws = [&](const CategoricalOptions& options) {
    return numbers(categorical(scores, options));
  };
  check_shares(draws({.temperature = 0}), {0, 0, 1, 0});
  check_shares(draws({.temperature = 0.5}), {4 / 30.0, 1 / 30.0, 16 / 30.0, 9 / 30.0});
  check_shares(draws({.top_k = 3}), {2 / 9.0, 0, 4 / 9.0, 3 / 9.0});
  check_shares(draws({.top_p = 0.75}), {2 / 9.0, 0, 4 / 9.0, 3 / 9.0});
  check_shares(draws({.top_k = 3, .top_p = 0.75}), {0, 0, 4 / 7.0, 3 / 7.0});
  check_shares(draws({.temperature = 0.5, .top_k = 9, .top_p = 0.5}), {0, 0, 1, 0});
  check_shares(draws({.temperature = 1e-60, .top_p = 1e-50}), {0, 0, 1, 0});
  CHECK_THROWS_AS(categorical(scores, {.top_p = 0}), Error);
}

TEST_ON_DEVICES("the noise of a draw goes on below 2^-24") {
  // Gumbel noise g is made of a uniform u = 1 - exp(-exp(-g)), whose smallest decide the rare
  // classes. With 24 bits, each would be a multiple of 2^-24.
  for (const DType dtype : {DType::f32, DType::f64}) {
    Graph graph(exact_context(device), {.precision = dtype});
    Numbers parts;
    for (const double g : numbers(topk(gumbel_like(graph.zeros({1 << 18})), 200).values)) {
      parts.push_back(std::floor(4 * std::fmod(-std::expm1(-std::exp(-g)) * 0x1p24, 1)));
    }
    check_shares(parts, Numbers(4, 0.25));
  }
}

TEST_ON_DEVICES("a draw whose first 24 bits are 0 is not below every probability") {
  constexpr int count = 1 << 16, seed = 283;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Graph coarse(exact_context(device, seed));
    REQUIRE(min(rand(coarse, {count})).item() == 0);
    Graph graph(exact_context(device, seed), {.precision = dtype});
    CHECK(max(bernoulli(full_like(graph.zeros({count}), 1e-12))).item() == 0);
  }
}

TEST_ON_DEVICES("scores far from 0 are drawn by their differences") {
  Graph graph(exact_context(device));
  check_shares(numbers(categorical(full_like(graph.zeros({draw_count, 2}), -1e9))), {0.5, 0.5});
}

TEST_ON_DEVICES("many draws from a million classes keep their tail, in little memory") {
  constexpr int classes = 1000000;
  Numbers weights(classes, 1e-8);
  weights[0] = weights.back() = 0;
  weights[1] = 0.99;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Graph graph(exact_context(device), {.precision = dtype});
    Numbers kinds =
        numbers(multinomial(graph.input({classes}, weights), draw_count, {.replacement = true}));
    for (double& kind : kinds) kind = kind < 2 ? kind : kind < classes / 2.0 ? 2 : 3;
    check_shares(kinds, {0, 0.99, 0.005, 0.005});
  }
}

TEST_ON_DEVICES("many draws from each of several rows can be indices in a cell") {
  Graph graph(exact_context(device));
  Numbers weights(400);
  weights[99] = 2;
  weights[100 + 7] = weights[100 + 8] = 1;
  weights[200 + 5] = not_a_number;
  const auto draw = cell([](const Expr& rows) {
    return argmax(one_hot(multinomial(rows, 1000, {.replacement = true}), 100, DType::f32), -1);
  });
  const std::vector<Expr> rows = unbind(draw(graph.input({4, 100}, weights)));
  check_close(numbers(rows[0]), Numbers(1000, 99));
  check_shares(numbers(rows[1]), {0, 0, 0, 0, 0, 0, 0, 0.5, 0.5});
  check_close(numbers(rows[2]), Numbers(1000, 5));
  check_close(numbers(rows[3]), Numbers(1000, 0));
}

TEST_ON_DEVICES("a hard Gumbel draw is one-hot, with the gradient of the soft one") {
  const auto draw_with = [&](bool hard) {
    Graph graph(exact_context(device, 5));
    const Expr scores = graph.input({3}, {0.5, -1, 1}), y = gumbel_softmax(scores, {.hard = hard});
    return std::pair(numbers(y), numbers(grad(dot(y, graph.input({3}, {1, 2, 4})), scores)));
  };
  const auto [soft, soft_gradient] = draw_with(false);
  const auto [hard, hard_gradient] = draw_with(true);
  for (std::size_t k = 0; k < 3; ++k) CHECK(hard[k] == (soft[k] == std::ranges::max(soft) ? 1 : 0));
  check_close(hard_gradient, soft_gradient, 1e-6);
}

TEST_ON_DEVICES("channel dropout keeps or drops whole channels, and only in training") {
  Graph graph(exact_context(device));
  const Expr x = ones_like(graph.zeros({50, 40, 2, 3}));
  const Expr y = dropout2d(x, 0.75) / 4;
  CHECK(numbers(max(y, {2, 3})) == numbers(min(y, {2, 3})));
  check_shares(numbers(max(y, {2, 3})), {0.75, 0.25});
  check_shares(numbers(mean(dropout1d(x, 0.5), 3) / 2), {0.5, 0.5});
  check_shares(numbers(mean(dropout3d(x, 0.5), {1, 2, 3}) / 2), {0.5, 0.5});
  graph.set_training(false);
  CHECK(numbers(dropout2d(x, 0.75)) == numbers(x));
}

TEST_ON_DEVICES("a seed gives the same draws in batches and recurrences as one by one on the CPU") {
  const auto step = cell([](const Expr& h) {
    const Expr noisy = tanh(h + randn_like(h)) + dropout1d(rand_like(h), 0.5);
    return noisy + one_hot(categorical(noisy), 3, h.dtype());
  });
  const auto run = [&](const std::string& where, const Passes& passes) {
    Graph graph(exact_context(where, 9), {.passes = passes});
    std::vector<Expr> states;
    for (int length = 1; length <= 3; ++length) {
      Expr h = gumbel_like(graph.zeros({2, 3}));
      for (int i = 0; i < length; ++i) states.push_back(h = step(h));
    }
    return numbers(stack(states));
  };
  check_close(run(device, {}), run("cpu", Passes::none()), 1e-5);
}

TEST_CASE("a weight of 0 or less is not drawn, and is no anomaly") {
  Graph graph(exact_context("cpu"));
  graph.set_anomaly_mode(true);
  CHECK(multinomial(graph.input({2}, {0, 1}), 1).item() == 1);
  const Expr weights = graph.input({4}, {-1, 0, 2, -3});
  check_close(numbers(multinomial(weights, 8, {.replacement = true})), Numbers(8, 2));
  CHECK(numbers(multinomial(weights, 2))[0] == 2);
  CHECK(multinomial(graph.zeros({3}), 1).item() == 0);
}

TEST_ON_DEVICES("arange and eye count") {
  Graph graph(exact_context(device));
  check_close(numbers(eye(graph, 2)), {1, 0, 0, 1});
  CHECK(arange(graph, 3).dtype() == DType::i64);
  for (const int count : {0, 1, 4096, 4097, 10000}) {
    Numbers expected;
    for (int i = 0; i < count; ++i) expected.push_back(i);
    check_close(numbers(arange(graph, count)), expected);
    check_close(numbers(arange(graph, count, {.dtype = DType::f32})), expected);
  }
}

}  // namespace ebb::test
