// Losses with masked classes, and sums of logarithms over long sequences.
#include <numbers>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

using std::numbers::ln2;
constexpr double masked = -infinity;

void check_loss(const Expr& loss, const Expr& x, double value, const Numbers& gradient,
                Location where = Location::here()) {
  check_close(numbers(loss), {value}, 1e-6, where);
  check_close(numbers(grad(loss, x)), gradient, 1e-6, where);
}

}  // namespace

TEST_ON_DEVICES("a masked class with a target or weight of 0 adds nothing to a loss over classes") {
  Graph graph(exact_context(device));
  graph.set_anomaly_mode(true);
  const Expr x = graph.input({1, 3}, {1, masked, 1}), logs = log_softmax(x);
  const Expr target = graph.input({1, 3}, {0.75, 0, 0.25}), weight = graph.input({3}, {1, 0, 1});
  const Numbers slopes{-0.25, 0, 0.25};
  const double divergence = 0.75 * std::log(1.5) + 0.25 * std::log(0.5);
  check_loss(cross_entropy(x, target), x, ln2, slopes);
  check_loss(cross_entropy(x, target), target, ln2, {ln2, 0, ln2});
  check_loss(kl_div(logs, target, {Reduce::sum}), x, divergence, slopes);

  const Expr teacher = graph.input({1, 3}, {std::log(3), masked, 0});
  const double pull = 0.75 * (std::log(1.5) - divergence);
  for (const Expr& loss : {kl_div(logs, softmax(teacher), {Reduce::sum}),
                           kl_div(logs, log_softmax(teacher), {Reduce::sum, true})}) {
    check_loss(loss, x, divergence, slopes);
    check_loss(loss, teacher, divergence, {pull, 0, -pull});
  }

  const ClassLossOptions smooth{.weight = weight, .label_smoothing = 0.3};
  check_loss(cross_entropy(x, target, smooth), x, 0.9 * ln2, {-0.175, 0, 0.175});
  check_loss(cross_entropy(x, graph.input({1}, std::vector{0}), smooth), x, 0.9 * ln2,
             {-0.35, 0, 0.35});
  const Expr out = graph.input({1}, std::vector{1});
  check_loss(cross_entropy(x, out, {Reduce::sum, weight}), x, 0, {0, 0, 0});
  check_loss(nll_loss(logs, out, {Reduce::sum, weight}), x, 0, {0, 0, 0});
  CHECK(cross_entropy(x, graph.input({1, 3}, {0.5, 0.5, 0})).item() == infinity);
}

TEST_ON_DEVICES("a row that is wholly masked and has no target adds nothing") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({2, 2}, {0, 0, masked, masked});
  const Expr labels = graph.input({2}, std::vector{0, -1});
  const Numbers slopes{-0.5, 0.5, 0, 0};
  check_loss(cross_entropy(x, labels, {.ignore_index = -1}), x, ln2, slopes);
  check_loss(cross_entropy(x, labels, {.ignore_index = -1, .label_smoothing = 0.5}), x, ln2,
             {-0.25, 0.25, 0, 0});
  check_loss(nll_loss(log_softmax(x), labels, {.ignore_index = -1}), x, ln2, slopes);
  check_loss(cross_entropy(x, graph.input({2, 2}, {1, 0, 0, 0}), {Reduce::sum}), x, ln2, slopes);
}

TEST_ON_DEVICES("an infinite score that agrees with its target, or weighs 0, adds nothing") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({4}, {masked, infinity, masked, 0});
  const Expr target = graph.input({4}, {0, 1, 1, 1}), weight = graph.input({4}, {1, 1, 0, 1});
  check_loss(binary_cross_entropy_with_logits(x, target, {Reduce::sum, weight}), x, ln2,
             {0, 0, 0, -0.5});
  check_loss(binary_cross_entropy_with_logits(x, target, {Reduce::sum, {}, weight}), x, ln2,
             {0, 0, 0, -0.5});
  const Expr rate = graph.input({2}, {masked, 0});
  check_loss(poisson_nll_loss(rate, graph.input({2}, {0, 3}), {Reduce::sum}), rate, 1, {0, -2});
}

TEST_ON_DEVICES("a sum of masked logarithms adds nothing to a further one") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({2, 2}, {0, 0, masked, masked});
  check_loss(logsumexp(logsumexp(x, 1)), x, ln2, {0.5, 0.5, 0, 0});
  check_loss(logsumexp(logaddexp(select(x, 1, 0), select(x, 1, 1))), x, ln2, {0.5, 0.5, 0, 0});
}

TEST_ON_DEVICES("a sum of masked logarithms alone has first and second derivatives of 0") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({3, 2}, {0, 0, masked, masked, 5, masked});
  const Expr of_first = graph.input({3, 2}, {1, 0, 1, 0, 1, 0});
  for (const Expr& sums : {logsumexp(x, 1), logaddexp(select(x, 1, 0), select(x, 1, 1))}) {
    CHECK(numbers(sums)[1] == masked);
    const Expr slopes = grad(sum(sums), x);
    check_close(numbers(slopes), {0.5, 0.5, 0, 0, 1, 0}, 1e-6);
    check_close(numbers(grad(sum(slopes * of_first), x)), {0.25, -0.25, 0, 0, 0, 0}, 1e-6);
    // The sum of exp(sums) is that of exp(x), which is its own derivative.
    const Expr once = grad(sum(exp(sums)), x);
    check_close(numbers(grad(sum(once), x)), {1, 1, 0, 0, std::exp(5), 0}, 1e-4);
  }
  graph.clear();
  graph.set_anomaly_mode(true);
  const Expr finite = graph.input({2}, {0, 0});
  check_loss(logaddexp(select(finite, 0, 0), select(finite, 0, 1)), finite, ln2, {0.5, 0.5});
}

TEST_ON_DEVICES("ctc_loss keeps its gradient's digits over thousands of frames") {
  // If all classes are alike, so are the n (n + 1) / 2 runs of frames that one label can fill.
  constexpr int frames = 2000;
  constexpr double runs = frames * (frames + 1) / 2.0;
  Numbers slopes;
  for (int t = 0; t < frames; ++t) {
    const double share = (t + 1) * (frames - t) / runs;
    slopes.insert(slopes.end(), {share - 1, -share});
  }
  Graph graph(exact_context(device));
  const Expr x = graph.input({frames, 2}, Numbers(slopes.size(), -8));
  check_loss(ctc_loss(x, graph.input({1}, std::vector{1})), x, 8 * frames - std::log(runs), slopes);
}

TEST_CASE("ctc_loss refuses labels that are padded with the blank") {
  Graph graph(exact_context("cpu"));
  const Expr labels = graph.input({3}, std::vector{2, 1, 0});
  CHECK_ERROR(ctc_loss(graph.zeros({9, 3}), labels), "ctc_loss", "blank, 0");
}

TEST_ON_DEVICES("a CRF keeps its digits over thousands of positions, in 16 bits too") {
  // With no scores for transitions, each position is a softmax of its own.
  constexpr int length = 2000;
  const Context context = exact_context(device);
  const Model model(context);
  const CRF crf(model, 2);
  for (const Parameter& parameter : model.parameters())
    parameter.set(Numbers(parameter.shape().size()));
  const double likely = 1 / (1 + std::exp(-3));
  Numbers scores, slopes;
  for (int t = 0; t < length; ++t) {
    scores.insert(scores.end(), {1, 4});
    slopes.insert(slopes.end(), {-likely, likely});
  }
  for (const auto& [dtype, tolerance] : {std::pair{DType::f32, 1e-5}, {DType::bf16, 0x1p-8}}) {
    Graph graph(context, {.precision = dtype});
    const Expr x = graph.input({length, 2}, scores);
    const Expr loss = crf.loss(unbind(x), std::vector(length, 0));
    check_close(numbers(loss), {-length * std::log(1 - likely)}, tolerance);
    check_close(numbers(grad(loss, x)), slopes, tolerance);
  }
}

TEST_ON_DEVICES("a million small terms count beside a large one") {
  constexpr int count = 1 << 20;
  Numbers values(count + 1, -20);
  values[0] = 0;
  const double tail = count * std::exp(-20);
  Graph graph(exact_context(device));
  const Expr x = graph.input({count + 1}, values), columns = stack({x, x}, 1);
  check_close(numbers(logsumexp(x)), {std::log1p(tail)}, 3e-7);
  check_close(numbers(logsumexp(columns, 0)), Numbers(2, std::log1p(tail)), 3e-7);
  check_close(numbers(cross_entropy(x, 0)), {std::log1p(tail)}, 3e-7);
  check_close(numbers(select(cumsum(exp(x), 0), 0, -1)), {1 + tail}, 1e-7);
}

}  // namespace ebb::test
