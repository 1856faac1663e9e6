// What the planner and a CPU do only for large values, against the reference executor in f64.
#include <ebb/profiler.h>

#include "tests/framework/expectations.h"

namespace ebb::test {
namespace {

/// Makes a parameter of a shape.
using Add = std::function<Expr(const Shape&)>;
using Build = std::function<Expr(const Add&)>;

struct Outcome {
  std::vector<Numbers> gradients;  ///< of two backward passes, added up
  std::string kernels;
};

Outcome outcome_of(const Build& build, int threads, const GraphOptions& options) {
  const Context context({.device = "cpu", .threads = threads});
  const Model model(context);
  const Profiler profiler(context);
  Graph graph(context, options);
  std::vector<Parameter> parameters;
  for (int pass = 0; pass < 2; ++pass) {
    std::size_t used = 0;
    graph.backward(sum(sin(build([&](const Shape& shape) {
      if (pass == 0)
        parameters.push_back(model.add(std::to_string(used), shape, init::normal(0, 0.3)));
      return graph.parameter(parameters[used++]);
    }))));
    graph.clear();
  }
  Outcome outcome{{}, profiler.table(100)};
  for (const Parameter& one : parameters)
    outcome.gradients.push_back(one.gradient().to_vector<double>());
  return outcome;
}

/// Gives the kernels that ran on one thread in f32.
std::string check_gradients_of(const Build& build) {
  const Outcome exact = outcome_of(build, 1, {DType::f64, Passes::none()});
  const auto check = [&](int threads, DType dtype, double tolerance) {
    const Outcome got = outcome_of(build, threads, {dtype});
    for (std::size_t i = 0; i < got.gradients.size(); ++i) {
      double errors = 0, sizes = 0;
      for (std::size_t j = 0; j < got.gradients[i].size(); ++j) {
        errors += std::pow(got.gradients[i][j] - exact.gradients[i][j], 2);
        sizes += std::pow(exact.gradients[i][j], 2);
      }
      INFO("parameter ", i, " on ", threads, " threads");
      CHECK(std::sqrt(errors / sizes) < tolerance);
    }
    return got.kernels;
  };
  check(3, DType::f64, 1e-7);  // Parameters and their gradients are f32.
  return check(1, DType::f32, 1e-5);
}

TEST_CASE("a product runs the program after it on each block of its rows") {
  const auto layer = [](const Add& add, const Expr& x, std::int64_t width) {
    const Expr weight = add({width, x.shape()[-1]});
    return linear(x, weight, add({width}));
  };
  const std::vector<Build> builds{
      // Backward, the epilogue sums columns for a bias.
      [&](const Add& add) {
        return layer(add, tanh(layer(add, add({7, 301, 5}), 70)), 64);
      },
      [&](const Add& add) {
        return log_softmax(layer(add, add({3001, 9}), 50));
      },
      // It reads a value for each row, and a slice.
      [&](const Add& add) {
        const Expr scales = add({2100, 1}), other = slice(sin(add({2100, 80})), 1, 3, 67);
        return layer(add, add({2100, 4}), 64) * scales + other;
      }};
  for (const Build& build : builds)
    CHECK(check_gradients_of(build).find("chain of 2") != std::string::npos);

  SUBCASE("even if it reads a factor, but not if it reads the result in another order") {
    check_gradients_of([&](const Add& add) {
      const Expr x = sin(add({2100, 64}));
      return x * layer(add, x, 64);
    });
    check_gradients_of([&](const Add& add) {
      const Expr x = add({600, 3}), y = matmul(x, add({3, 600}));
      return y * transpose(y);
    });
  }
}

TEST_CASE("samples that run in shifts gather their inputs again outside any chain") {
  const Context context({.device = "cpu", .threads = 1});
  const Model model(context);
  const Linear first(model.scope("first"), 64, 64), second(model.scope("second"), 64, 64);
  const Parameter scale = model.add("scale", {64}, init::constant(1));
  Numbers values(std::size_t{64} * 64);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<double>(i * i));
  // All samples are equal, so their mean has the gradient of one.
  const auto gradient = [&](int samples, const Passes& passes) {
    Graph graph(context, {.passes = passes});
    std::vector<Expr> losses;
    for (int sample = 0; sample < samples; ++sample) {
      const Expr x = graph.input({64, 64}, values);
      losses.push_back(mse_loss(second(tanh(first(layer_norm(x, graph.parameter(scale))))), x));
    }
    SGD(model).zero_grad();
    graph.backward(mean(losses) * 100);
    return scale.gradient();
  };
  const Numbers expected = gradient(1, Passes::none()).to_vector<double>();
  check_values(gradient(512, {}), expected, 1e-4);
}

TEST_CASE("the pieces of a large parameter's gradient are written in place, and then added to") {
  const Build columns = [](const Add& add) { return select(add({200, 300}), 1, 7); };
  check_gradients_of(columns);
  check_gradients_of([](const Add& add) {
    const Expr w = add({200, 300}), x = add({5, 200});
    const Expr first = matmul(x, w), part = slice(w, 1, 20, 250);
    return sum(first) * 0.01 + matmul(x, part) + sum(square(w)) * 1e-4;
  });
}

TEST_CASE("reductions and programs are right where tiles and blocks span several short axes") {
  check_gradients_of([](const Add& add) {
    const Expr x = add({41, 50, 7, 5}), shifts = add({7, 5});
    return softmax((x + shifts) * add({41, 1, 7, 1}));
  });
  check_gradients_of([](const Add& add) {
    const Expr x = permute(add({3, 37, 41, 24}), {0, 3, 1, 2}), weight = add({24});
    return group_norm(x, 4, weight, add({24}));
  });
  check_gradients_of([](const Add& add) {
    const Expr x = transpose(add({300, 250}));
    return log_softmax(x) * add({250, 300});
  });
}

}  // namespace
}  // namespace ebb::test
