// Jacobians and Hessians against derivatives worked out by hand.
#include "tests/framework/training/checks.h"

namespace ebb::test {

TEST_ON_DEVICES("a Jacobian and its products with vectors are those worked out by hand") {
  Graph graph(exact_context(device), {.precision = DType::f64});
  const Expr x = graph.input({3}, {1, 2, 3}), other = graph.input({2}, {0, 0});
  const Expr y = matmul(graph.input({2, 3}, {1, 0, 2, -1, 3, 0}), square(x));
  CHECK(jacobian(y, x).shape() == Shape{2, 3});
  check_close(numbers(jacobian(y, x)), {2, 0, 12, -2, 12, 0});
  check_close(numbers(jacobian(y, other)), {0, 0, 0, 0});
  check_close(numbers(vector_jacobian_product(y, x, graph.input({2}, {1, 10}))), {-18, 120, 12});
  // The vector is a constant, even if it depends on x.
  check_close(numbers(jacobian_vector_product(y, x, x)), {38, 22});
  check_close(numbers(jacobian_vector_product(y * other, {x, other}, {x, other + 2})), {38, 22});
  check_close(numbers(vector_jacobian_product(y, x, y)), {16, 132, 228});
  check_close(numbers(grad(sum(jacobian(y, x)), x)), {0, 6, 4});
  CHECK(jacobian(slice(y, 0, 0, 0), x).shape() == Shape{0, 3});
  CHECK_ERROR(vector_jacobian_product(y, x, x), "the vector must be f64 [2]", "derivatives.cc");
  CHECK_ERROR(jacobian_vector_product(y, x, y), "the vector must be f64 [3]");
  CHECK_ERROR(jacobian(y, argmax(x)), "i64 has no gradient");
}

TEST_ON_DEVICES("a Hessian and its products with vectors are those worked out by hand") {
  Graph graph(exact_context(device), {.precision = DType::f64});
  const Expr x = graph.input({2}, {1, 2}), k = graph.input({}, {3});
  const Expr y = k * square(pick(x, 0)) * pow(pick(x, 1), 3);
  check_close(numbers(hessian(y, x)), {48, 72, 72, 36}, 1e-13);
  const Expr v = graph.input({2}, {1, -1});
  check_close(numbers(hessian_vector_product(y, x, v)), {-24, 36}, 1e-13);
  const std::vector<Expr> both = hessian_vector_product(y, {x, k}, {v, graph.input({}, {2})});
  check_close(numbers(both[0]), {8, 60}, 1e-13);
  check_close(numbers(both[1]), {4}, 1e-13);
  CHECK_ERROR(hessian(x, x), "hessian: needs one floating element");
  CHECK_ERROR(hessian_vector_product(y, {x, k}, std::vector<Expr>{v}), "not 1 for 2");
}

TEST_ON_DEVICES("per-sample gradients are those of each loss alone, and run as one batch") {
  const Context context = exact_context(device);
  const Model model(context, {.dtype = DType::f64});
  const Embedding table(model.scope("table"), 5, 40);
  const Conv2d grouped(
      model.scope("grouped"), 4, 4, {2, 3},
      {.stride = {2, 1}, .padding = {1, 0, 2, 1}, .dilation = {1, 2}, .groups = 2});
  const ConvTranspose2d back(model.scope("back"), 4, 2, 2,
                             {.stride = 2, .padding = 1, .output_padding = 1});
  const Linear output(model.scope("output"), 2, 3);
  model.parameter("back.bias").set_trainable(false);
  Graph graph(context, {.precision = DType::f64});
  const auto loss_of = [&](int i) {
    const Expr rows = table(graph.input({4}, std::vector{i % 5, 2, i * i % 5, 4}));
    const Expr maps = back(tanh(grouped(reshape(rows, {2, 4, 4, 5}))));
    return cross_entropy(output(mean(square(maps), {0, 2, 3})), i % 3);
  };
  const auto run = [&](int count) {
    std::vector<Expr> losses(count);
    for (int i = 0; i < count; ++i) losses[i] = loss_of(i);
    std::vector<Expr> gradients = per_sample_gradients(losses, model);
    for (Expr& each : gradients) each = flatten(each, 1);
    return numbers(concatenate(gradients, 1));
  };
  const Numbers together = run(12);
  const std::uint64_t batches = graph.report().batches;
  run(24);
  CHECK(graph.report().batches == batches);

  Numbers alone;
  for (int i = 0; i < 12; ++i) {
    graph.backward(loss_of(i));
    for (const Parameter& each : model.parameters()) {
      if (each.trainable()) std::ranges::copy(numbers(each.gradient()), std::back_inserter(alone));
    }
    SGD(model).zero_grad();
  }
  check_close(together, alone, 1e-12);
  CHECK_ERROR(per_sample_gradients(std::vector<Expr>(), model), "there are no losses");
  CHECK_ERROR(per_sample_gradients({graph.zeros({2})}, model),
              "per_sample_gradients: needs one floating element");
}

TEST_ON_DEVICES("the second derivative of max pooling goes to each window's first winner") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({1, 1, 4}, {-3, -3, -1, -2});
  const Expr y = max_pool2d(x, {.window = {1, 2}, .stride = 1, .padding = {0, 0, 1, 1}});
  const Expr v = graph.input({1, 1, 4}, {1, 10, 100, 1000});
  check_close(numbers(hessian_vector_product(sum(square(y)), x, v)), {4, 0, 400, 2000});
}

}  // namespace ebb::test
