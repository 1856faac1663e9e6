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

TEST_ON_DEVICES("the second derivative of max pooling goes to each window's first winner") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({1, 1, 4}, {-3, -3, -1, -2});
  const Expr y = max_pool2d(x, {.window = {1, 2}, .stride = 1, .padding = {0, 0, 1, 1}});
  const Expr v = graph.input({1, 1, 4}, {1, 10, 100, 1000});
  check_close(numbers(hessian_vector_product(sum(square(y)), x, v)), {4, 0, 400, 2000});
}

}  // namespace ebb::test
