// L-BFGS against PyTorch; its failures, and resuming it.
#include "tests/framework/files/scratch_folder.h"
#include "tests/framework/training/waves.h"

namespace ebb::test {

TEST_EVERYWHERE("L-BFGS follows PyTorch, with as many evaluations") {
  const auto check = [&](const char* name, Expr (Waves::*loss)(), const LBFGSOptions& options) {
    INFO(name);
    Waves waves(device, {{2, 2}, {2}});
    LBFGS optimizer(waves.model, options);
    double evaluations = 0, result = 0;
    waves.graph.backward(waves.loss());  // This gradient must not count.
    for (int call = 0; call < 3; ++call) {
      result = optimizer.minimize([&] {
        ++evaluations;
        return (waves.*loss)();
      });
    }
    Numbers seen = numbers(waves.weights());
    seen.insert(seen.end(), {result, evaluations});
    check_close(seen, rule_trajectories().at(name), 1e-9);
  };
  check("fixed steps", &Waves::rosenbrock, {0.5, 6, 0, 1e-7, 1e-9, 4});
  check("converging", &Waves::loss, {});
  check("Wolfe", &Waves::rosenbrock, {1, 10, 0, 1e-7, 1e-9, 3, true});
  check("Wolfe from short steps", &Waves::loss, {1e-3, 2, 30, 1e-7, 1e-9, 100, true});
  check("Wolfe from long steps", &Waves::loss, {30, 2, 30, 1e-7, 1e-9, 100, true});
  check("Wolfe with few evaluations", &Waves::rosenbrock, {1e-2, 20, 3, 1e-7, 1e-9, 100, true});
}

TEST_EVERYWHERE("L-BFGS steps back from where the loss is not finite, in f32 too") {
  Waves waves(device, {{3}}, DType::f32);
  waves.model.parameter("w0").set({3, 0.01, 20});
  LBFGS optimizer(waves.model, {.learning_rate = 50, .max_iterations = 100, .strong_wolfe = true});
  optimizer.minimize([&] {
    const Expr w = waves.weights();
    return sum(w - log(w));
  });
  check_close(numbers(waves.weights()), {1, 1, 1}, 2e-3);
}

TEST_EVERYWHERE("L-BFGS finds the minimum for many weights, in parameters of odd sizes") {
  Waves waves(device, {{257, 259}, {3}});
  LBFGS optimizer(waves.model, {.max_iterations = 40, .history_size = 5, .strong_wolfe = true});
  optimizer.minimize([&] { return sum(cosh(waves.weights() - 1)); });
  check_close(numbers(waves.weights()), Numbers(257 * 259 + 3, 1), 1e-4);
}

TEST_EVERYWHERE("L-BFGS resumes from a checkpoint with the same bits") {
  const testing::ScratchFolder folder;
  const auto train = [&](bool resumes) {
    Waves waves(device, {{2, 2}, {2}});
    LBFGS optimizer(waves.model, {.max_iterations = 5, .history_size = 3, .strong_wolfe = true});
    const auto loss = [&] { return waves.rosenbrock(); };
    Checkpoint checkpoint(waves.model);
    checkpoint.add("optimizer", optimizer);
    optimizer.minimize(loss);
    if (resumes) {
      load(folder.path("run"), checkpoint);
    } else {
      optimizer.minimize(loss);
      save(folder.path("run"), checkpoint);
    }
    optimizer.minimize(loss);
    Numbers seen = numbers(waves.weights());
    seen.push_back(static_cast<double>(optimizer.iterations()));
    return seen;
  };
  const Numbers unbroken = train(false);
  CHECK(train(true) == unbroken);
}

TEST_CASE("L-BFGS takes the same step if its function calls backward, as PyTorch's does") {
  const Context context = exact_context("cpu");
  const Model model(context, {.dtype = DType::f64});
  const Parameter p = model.add("p", {1}, init::constant(1));
  Graph graph(context);
  LBFGS(model, {.learning_rate = 0.1, .max_iterations = 1}).minimize([&] {
    Expr loss = 0.1 * sum(square(graph.parameter(p)));
    graph.backward(loss);
    return loss;
  });
  check_close(numbers(p.value()), {0.98}, 1e-12);
}

TEST_CASE("L-BFGS goes on after a loss that throws, and after a parameter is frozen") {
  Waves waves("cpu", {{2, 2}, {2}});
  const Numbers start = numbers(waves.weights());
  LBFGS optimizer(waves.model, {.max_iterations = 50, .strong_wolfe = true});
  int evaluations = 0;
  double centre = 1;
  const auto loss = [&] {
    if (++evaluations == 2) throw Error("no data");
    return sum(cosh(waves.weights() - centre));
  };
  CHECK_ERROR(optimizer.minimize(loss), "no data");
  CHECK(numbers(waves.weights()) == start);
  optimizer.minimize(loss);
  check_close(numbers(waves.weights()), Numbers(6, 1), 1e-4);
  waves.model.parameter("w0").set_trainable(false);
  centre = 2;
  optimizer.minimize(loss);
  check_close(numbers(waves.weights()), {1, 1, 1, 1, 2, 2}, 1e-4);

  const std::string next_line = "(lbfgs.cc:" + std::to_string(__LINE__ + 1) + ")";
  CHECK_ERROR(optimizer.minimize([&] { return waves.weights(); }), "one floating", next_line);
  CHECK_ERROR(optimizer.minimize({}), "empty", "(lbfgs.cc");
  CHECK_ERROR(LBFGS(waves.model.scope("none")).minimize(loss), "none.", "nothing to train");
  CHECK_ERROR(LBFGS(waves.model, {.history_size = 0}), "history_size");
}

}  // namespace ebb::test
