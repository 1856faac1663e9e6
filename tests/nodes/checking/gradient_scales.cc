// check_gradients at very small and very large scales, and with kinks elsewhere in the model.
#include <random>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

/// `size` times sin, with a gradient that is `factor` times the right one.
CustomOp skewed_sine(double factor, double size = 1) {
  return elementwise_op({"sine", 1, [=](const auto& x) { return size * sin(x[0]); },
                         [=](const auto& x, const Expr&, const Expr& dy) {
                           return std::vector{dy * cos(x[0]) * (factor * size)};
                         }});
}

/// The op at fault, or else whether the check passed.
std::string outcome(const GradientReport& report) {
  return report.culprit ? report.culprit->op : report.passed() ? "passed" : "failed";
}

std::string outcome_for(const Numbers& values, const std::function<Expr(const Expr&)>& loss,
                        const GradientCheckOptions& options = {}) {
  const Model model(exact_context("cpu"));
  const Parameter p = model.add("p", {values.size()}, init::constant(0));
  p.set(values);
  return outcome(check_gradients(
      model, [&](Graph& g) { return loss(g.parameter(p)); }, options));
}

Numbers scattered(std::size_t count, double center, unsigned seed) {
  std::mt19937 random(seed);
  Numbers values(count);
  for (double& value : values) value = center + static_cast<double>(random()) * 0x1p-31 - 1;
  return values;
}

}  // namespace

TEST_CASE("a wrong custom op is found however small its share of the gradient") {
  const Numbers values{0.3, -1.1, 0.8};
  for (const double factor : {1.0, 1.01, -1.0}) {
    CAPTURE(factor);
    const CustomOp op = skewed_sine(factor);
    const std::string expected = factor == 1 ? "passed" : "sine";
    CHECK(outcome_for(values, [&](const Expr& x) { return sum(x * x + 1e-5 * op(x)); }) ==
          expected);
    CHECK(outcome_for(values, [&](const Expr& x) { return 1e-12 * sum(op(x)); }) == expected);
    CHECK(outcome_for(values, [&](const Expr& x) { return 1e9 + sum(op(x)); }) == expected);
    const auto buried = [&](const Expr& x) {
      Expr y = op(x);
      for (int layer = 0; layer < 14; ++layer) y = sigmoid(y);
      return sum(y);
    };
    CHECK(outcome_for(values, buried) == expected);
    const CustomOp faint = skewed_sine(factor, 1e-9);
    CHECK(outcome_for(values, [&](const Expr& x) { return sum(faint(x)); },
                      {.absolute_tolerance = 0}) == expected);
  }
}

TEST_CASE("a custom op is judged rightly at tiny and at huge operands") {
  for (const double factor : {1.0, 1.01, -1.0, 0.0}) {
    CAPTURE(factor);
    const CustomOp logarithm =
        elementwise_op({"logarithm", 1, [](const auto& x) { return log(x[0]); },
                        [=](const auto& x, const Expr&, const Expr& dy) {
                          return std::vector{factor * dy / x[0]};
                        }});
    for (const double size : {1e-7, 1e-10, 1e-14, 1e9, 1e30}) {
      CAPTURE(size);
      // The slope at a huge operand is below the usual absolute tolerance.
      CHECK(outcome_for({0.3, -1.1}, [&](const Expr& x) { return sum(logarithm(size * exp(x))); },
                        {.absolute_tolerance = size > 1 ? 0 : 1e-8}) ==
            std::string(factor == 1 ? "passed" : "logarithm"));
    }
    const CustomOp sine = skewed_sine(factor);
    const std::string expected = factor == 1 ? "passed" : "sine";
    for (const double size : {1e5, 1e7, 1e9}) {
      CAPTURE(size);
      CHECK(outcome_for(scattered(16, 0, 1), [&](const Expr& x) { return sum(sine(size * x)); }) ==
            expected);
    }
  }
}

TEST_CASE("a kink excuses only the parameters on whose path it lies, and the report says so") {
  const Model model(exact_context("cpu"));
  const Parameter w = model.add("w", {2}, init::constant(1.5)),
                  z = model.add("z", {2}, init::constant(0));
  const auto check = [&](bool on_path) {
    const auto loss = [&](Graph& g) {
      const Expr x = g.parameter(w), zero = g.parameter(z);
      return sum(x * detach(x) + relu(on_path ? x * zero : zero));
    };
    return check_gradients(model, loss, {.hold_cuts = false}).table();
  };
  check_mentions(check(false), {"FAILED  w"});
  check_mentions(check(true), {"w disagrees with its differences, but a kink", "\npassed\n"});
}

TEST_CASE("exact zeros at a kink do not hide one wrong element among many") {
  Numbers values(1000);
  for (std::size_t i = 0; i < values.size(); i += 2) values[i] = 1;
  values[10] = 7;
  for (const double clip : {6.0, 100.0}) {
    const CustomOp relu6 =
        elementwise_op({"relu6", 1, [](const auto& x) { return minimum(maximum(x[0], 0), 6); },
                        [=](const auto& x, const Expr&, const Expr& dy) {
                          return std::vector{where(x[0] > 0, where(x[0] < clip, dy, 0.0), 0.0)};
                        }});
    CHECK(outcome_for(values, [&](const Expr& x) { return sum(relu6(x)); }, {.max_elements = 4}) ==
          std::string(clip == 6 ? "passed" : "relu6"));
  }
}

TEST_CASE("rounding inside a loss with large targets or a padded row raises no false alarm") {
  for (const unsigned seed : {1, 2}) {
    const Model model(exact_context("cpu", seed));
    const Linear first(model.scope("first"), 4, 4), second(model.scope("second"), 4, 1);
    const auto features = [&](Graph& g) { return first(g.input({3, 4}, scattered(12, 0, seed))); };
    for (const double offset : {1e4, 1e5}) {
      const GradientReport report = check_gradients(model, [&](Graph& g) {
        return mse_loss(second(tanh(features(g))) + offset,
                        g.input({3, 1}, scattered(3, offset, 7)));
      });
      CHECK_MESSAGE(report.passed(), offset, ":\n", report);
    }
    const auto padded = [&](Graph& g) {
      const Expr h = features(g), mask = -1e9 * g.input({3, 3}, {0, 0, 1, 0, 0, 1, 1, 1, 1});
      return mean(square(matmul(softmax(matmul(h, transpose(h)) + mask), h)));
    };
    const GradientReport report = check_gradients(model, padded, {.own_type = false});
    CHECK_MESSAGE(report.passed(), report);
    // In f32 the mask swallows the last row's scores, so training gets another gradient indeed.
    CHECK_FALSE(check_gradients(model, padded).passed());
  }
}

}  // namespace ebb::test
