// Decompositions and einsum beyond the op table: large and awkward matrices, and bad operands.
#include <random>

#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

struct Algebra {
  explicit Algebra(const std::string& device)
      : graph(exact_context(device), {.precision = DType::f64}) {}

  Expr given(const Shape& shape, const Numbers& values) { return graph.input(shape, values); }
  Expr drawn(const Shape& shape) {
    Numbers values(shape.size());
    for (double& value : values) value = static_cast<double>(random() % 2001) / 1000 - 1;
    return given(shape, values);
  }
  static void check_same(const Expr& a, const Expr& b, double tolerance = 1e-11) {
    // NaN fails too.
    CHECK(max(abs(a - b)).item() <= tolerance);
  }
  void check_orthonormal(const Expr& columns) {
    check_same(matmul(transpose(columns), columns), eye(graph, columns.shape()[-1]));
  }

  void check_qr(const Expr& a) {
    const auto [q, r] = qr(a);
    check_orthonormal(q);
    check_same(r, triu(r), 0);
    check_same(matmul(q, r), a);
  }
  void check_svd(const Expr& a) {
    const auto [u, s, vh] = svd(a);
    check_orthonormal(u);
    check_orthonormal(transpose(vh));
    check_same(s, sort(abs(s), -1, {.descending = true}).values, 0);
    check_same(matmul(u * unsqueeze(s, -2), vh), a);
  }
  void check_eigh(const Expr& a) {
    const auto [values, vectors] = eigh(tril(a));
    check_orthonormal(vectors);
    check_same(values, sort(values).values, 0);
    check_same(matmul(vectors * unsqueeze(values, -2), transpose(vectors)), a);
  }

  Graph graph;
  std::mt19937 random{1};
};

}  // namespace

TEST_ON_DEVICES("algebra: factors multiply back to their matrices, at sizes that are blocked") {
  Algebra test(device);
  for (const Shape& shape : {Shape{1, 1}, {5, 20, 17}, {2, 40, 70}, {150, 131}}) {
    INFO(to_string(shape));
    const Expr a = test.drawn(shape), gram = matmul(a, transpose(a)) / 16;
    test.check_qr(a);
    test.check_svd(a);
    test.check_eigh(gram);
    const Expr definite = gram + eye(test.graph, shape[-2]), factor = cholesky(tril(definite));
    Algebra::check_same(factor, tril(factor), 0);
    Algebra::check_same(matmul(factor, transpose(factor)), definite);
    Algebra::check_same(matmul(definite, cholesky_solve(a, factor)), a);
  }
}

TEST_ON_DEVICES("algebra: zero, low-rank and degenerate matrices get orthonormal vectors") {
  Algebra test(device);
  for (const Shape& shape : {Shape{3, 6, 6}, {1, 48, 48}}) {
    const Expr a = test.drawn(shape), thin = slice(a, -1, 0, 2);
    for (const Expr& x :
         {0 * a, 0 * a + 1, 0 * a + eye(test.graph, shape[-1]), matmul(thin, transpose(thin))}) {
      INFO(to_string(shape), " with the sum ", sum(x).item());
      test.check_qr(x);
      test.check_svd(x);
      test.check_eigh(x);
    }
  }
}

TEST_ON_DEVICES("algebra: huge and tiny matrices are decomposed as well as others") {
  Algebra test(device);
  for (const double scale : {1e-250, 1e250}) {
    const Expr a = test.given({2, 2}, {3, 4, 4, -3}) * scale;
    check_close(numbers(abs(qr(a).r) / scale), {5, 0, 0, 5}, 1e-14);
    check_close(numbers(eigh(a).values / scale), {-5, 5}, 1e-14);
    check_close(numbers(svd(a).s / scale), {5, 5}, 1e-14);
  }
  // The squares in the second column lie on both sides of the least normal number.
  test.check_qr(test.given({4, 2}, {1, 0, 0, 1e-154, 0, 2e-154, 0, 1e-154}));
}

TEST_ON_DEVICES("algebra: a matrix that is not finite, or not definite, alone gives NaN") {
  Algebra test(device);
  for (const std::int64_t size : {3, 140}) {
    const Expr ones = eye(test.graph, size);
    const auto beside_good = [&](std::int64_t place, double value) {
      return stack(
          {masked_fill(ones, reshape(arange(test.graph, size * size), {size, size}) == place,
                       value),
           ones});
    };
    const auto check_first_is_nan = [](const Expr& y) {
      CHECK(all(isnan(y[0])).item() == 1);
      CHECK(all(isfinite(y[1])).item() == 1);
    };
    for (const double value : {not_a_number, infinity}) {
      const Expr a = beside_good(size * size - 2, value), wide = slice(transpose(a), 1, 1, size);
      const auto [u, s, vh] = svd(a);
      const auto [values, vectors] = eigh(a);
      for (const Expr& y : {diagonal(cholesky(a)), qr(a).q, diagonal(qr(a).r), qr(wide).q, values,
                            vectors, u, s, vh})
        check_first_is_nan(y);
    }
    check_first_is_nan(det(beside_good(size, not_a_number)));
    for (const double last : {0.0, -1.0})
      check_first_is_nan(diagonal(cholesky(beside_good(size * size - 1, last))));
  }
}

TEST_ON_DEVICES("algebra: anomaly mode names a cholesky that fails") {
  Algebra test(device);
  test.graph.set_anomaly_mode(true);
  CHECK_ERROR(sum(cholesky(test.given({2, 2}, {1, 2, 2, 1}))).item(), "cholesky (algebra.cc",
              "NaN");
}

TEST_CASE("algebra: a column of a million in f32 gets its length") {
  Graph graph(exact_context("cpu"));
  check_close(numbers(svd(full_like(graph.zeros({1'000'000, 1}), 3) +
                          (unsqueeze(arange(graph, 1'000'000), 1) == 0) * 4)
                          .s),
              {std::sqrt(9e6 + 40)}, 2e-6);
}

TEST_ON_DEVICES("algebra: a large determinant has its sign, and is 0 for a singular matrix") {
  Algebra test(device);
  const Expr upper = triu(test.drawn({160, 160}), 1) / 8 + eye(test.graph, 160);
  check_close(numbers(det(roll(upper, 1, 0))), {-1}, 1e-12);
  check_close(numbers(det(roll(upper, 2, 0))), {1}, 1e-12);
  check_close(numbers(det(masked_fill(upper, arange(test.graph, 160) == 70, 0))), {0});
}

TEST_ON_DEVICES("algebra: equal eigenvalues and singular values still have gradients") {
  Algebra test(device);
  const Expr a = test.given({2, 2}, {2, 0, 0, 2});
  check_close(numbers(grad(sum(square(eigh(a).values)), a)), {4, 0, 0, 4}, 1e-14);
  const auto [u, s, vh] = svd(a);
  check_close(numbers(grad(sum(s) + 0 * sum(u), a)), {1, 0, 0, 1}, 1e-14);
}

TEST_ON_DEVICES("algebra: steps that repeat give the same results, replayed or not") {
  Algebra test(device);
  for (const Shape& shape : {Shape{4, 8, 8}, {150, 150}}) {
    const Tensor matrices = test.drawn(shape).to_tensor();
    for (const bool iterates : {false, true}) {
      Numbers first;
      for (int step = 0; step < 5; ++step) {
        test.graph.clear();
        const Expr a = test.graph.input(matrices),
                   definite = a + shape[-1] * eye(test.graph, shape[-1]);
        Expr y = solve_triangular(shape.rank() == 2 ? definite : cholesky(definite), a);
        y = irfft(rfft(y)) + irfft(rfft(a, {.length = 97}), {.length = shape[-1]});
        if (iterates) y = y + solve(definite, a) + qr(a).q + sum(eigh(a).values) + sum(svd(a).s);
        const Numbers now = numbers(y);
        check_close(now, first.empty() ? first = now : first, 1e-12);
      }
    }
  }
}

TEST_ON_DEVICES("algebra: a diagonal matrix keeps values that are far apart") {
  Algebra test(device);
  const Numbers values{1e-25, 1e-9, 1};
  const Expr a = diag_embed(test.given({3}, values));
  check_close(numbers(eigh(a).values / diagonal(a)), {1, 1, 1}, 1e-14);
  check_close(numbers(flip(svd(a).s, 0) / diagonal(a)), {1, 1, 1}, 1e-14);
}

TEST_ON_DEVICES("algebra: solve, logdet and their gradients share one elimination") {
  const Context context = exact_context(device);
  const Model model(context, {.dtype = DType::f64});
  Graph graph(context, {.precision = DType::f64});
  // The inverse of I + u transpose(v) is I - u transpose(v) / (1 + u . v). Rolled, it needs pivots.
  constexpr int n = 201;
  const Expr places = arange(graph, n, {.dtype = DType::f64}), u = sin(places),
             v = cos(places / 3) / 8;
  const Expr whole = 1 + dot(u, v), inverted = roll(eye(graph, n) - outer(u, v) / whole, 5, 1);
  const Parameter a = model.add("a", {n, n}, init::constant(0));
  a.set(roll(eye(graph, n) + outer(u, v), 5, 0));
  const Expr loss = sum(solve(graph.parameter(a), u)) + logdet(graph.parameter(a));
  const std::string text = backward_plan_to_text(loss);
  const std::size_t start = text.find("== eliminate_common_reductions");
  const std::string steps = text.substr(start, text.find("\n== ", start) - start);
  CHECK(steps.find("elimination(") != std::string::npos);
  CHECK(steps.find("elimination(") == steps.rfind("elimination("));
  graph.backward(loss);
  const Expr x = matmul(inverted, u);
  Algebra::check_same(loss, sum(x) + log(whole));
  Algebra::check_same(graph.input(a.gradient()), transpose(inverted) - outer(sum(inverted, 0), x));
}

TEST_ON_DEVICES("algebra: pinv and lstsq cut small singular values, and are smooth at equal ones") {
  Algebra test(device);
  const Expr flat =
      test.given({3, 2}, {1, 2, 2, 4, 2, 4});  // 3 sqrt(5) times a pair of unit vectors
  Algebra::check_same(pinv(flat), transpose(flat) / 45);
  check_close(numbers(lstsq(flat, test.given({3}, {9, 0, 0}))), {0.2, 0.4}, 1e-14);
  check_close(numbers(pinv(0 * flat)), Numbers(6));
  check_close(numbers(pinv(test.given({2, 2}, {4, 0, 0, 0.5}), {.rtol = 0.2})), {0.25, 0, 0, 0},
              1e-14);
  const Expr doubling = test.given({2, 2}, {2, 0, 0, 2});
  check_close(numbers(grad(pinv(doubling)[0][1], doubling)), {0, -0.25, 0, 0}, 1e-14);
}

TEST_ON_DEVICES("algebra: matrix_exp turns by large angles, decays to tiny numbers, or is NaN") {
  Algebra test(device);
  check_close(numbers(matrix_exp(test.given({2, 2}, {0, -1000, 1000, 0}))),
              {std::cos(1000), -std::sin(1000), std::sin(1000), std::cos(1000)}, 1e-11);
  check_close(numbers(log(diagonal(matrix_exp(test.given({2, 2}, {-300, 1, 0, 500}))))),
              {-300, 500}, 1e-11);
  check_close(numbers(matrix_exp(test.given({2, 2}, {0, 0, 0, 0}))), {1, 0, 0, 1});
  const Numbers huge = numbers(matrix_exp(test.given({2, 2}, {1000, 0, 0, 0})));
  CHECK(huge == Numbers{HUGE_VAL, 0, 0, 1});
  CHECK(all(isnan(matrix_exp(test.given({2, 2}, {0, -1e10, 1e10, 0})))).item() == 1);
}

TEST_ON_DEVICES("algebra: exact distances are 0 between equal points, and pass no gradient there") {
  Graph graph(exact_context(device));
  const Expr points = unsqueeze(linspace(graph, 1000, 1029, 30), 1);
  const Expr distances = cdist(points, points, {.exact = true});
  CHECK(all(distances == abs(points - transpose(points))).item() == 1);
  CHECK(numbers(grad(sum(diagonal(distances)), points)) == Numbers(30));
  CHECK(all(isfinite(grad(sum(cdist(points, points)), points))).item() == 1);
}

TEST_CASE("algebra: einsum multiplies a chain in a cheap order") {
  Graph graph(exact_context("cpu"));
  // From the left, the first product would take 160 GB.
  const Expr tall = ones_like(graph.zeros({200'000, 1})), ones = squeeze(tall, 1);
  CHECK(einsum("ia,ja,j->i", tall, tall, ones)[7].item() == 200'000);
}

TEST_CASE("algebra: bad operands are refused by name") {
  Graph graph(exact_context("cpu"));
  const Expr a = graph.zeros({2, 3}), line = graph.zeros({3}), whole = arange(graph, 3);
  CHECK_ERROR(cholesky(a), "cholesky:", "square", "[2, 3]", "algebra.cc");
  CHECK_ERROR(eigh(a), "eigh:", "square", "algebra.cc");
  CHECK_ERROR(qr(line), "qr:", "[3]");
  CHECK_ERROR(svd(unsqueeze(whole, 0)), "svd:", "i64");
  CHECK_ERROR(solve_triangular(eye(graph, 2), line), "solve_triangular:", "[3]", "[2, 2]");
  CHECK_ERROR(cholesky_solve(line, a), "cholesky_solve:", "square");
  CHECK_ERROR(cross(a, a, 0), "cross:", "3 along axis 0", "algebra.cc");
  CHECK_ERROR(cross(a, line, 2), "cross:", "[2, 3] and [3]");
  CHECK_ERROR(cross(a, graph.zeros({4, 3})), "cross:", "must broadcast");
  CHECK_ERROR(cdist(a, line), "cdist:", "[2, 3]", "[3]");
  CHECK_ERROR(cdist(a, a, {.p = -1}), "cdist:", "p must be");
  CHECK_ERROR(matrix_exp(a), "matrix_exp:", "square");
  CHECK_ERROR(pinv(a, {.rtol = -1}), "pinv:", "rtol", "algebra.cc");
  CHECK_ERROR(pinv(line), "pinv:", "[3]");
  CHECK_ERROR(lstsq(a, line), "lstsq:", "[3]", "[2, 3]");
  CHECK_ERROR(einsum("ij,j", a), "einsum: 'ij,j'", "2 operands", "algebra.cc");
  CHECK_ERROR(einsum("i", a), "'i' does not fit [2, 3]");
  CHECK_ERROR(einsum("ij,i", a, line), "'i' has the sizes 2 and 3");
  CHECK_ERROR(einsum("ii", a), "'i' has the sizes 2 and 3");
  CHECK_ERROR(einsum("...j,...", a, line), "'...' has the sizes 2 and 3");
  CHECK_ERROR(einsum("ij->k", a), "no operand has 'k'");
  CHECK_ERROR(einsum("ij->ii", a), "'i' twice");
  CHECK_ERROR(einsum("i1", a), "only letters");
  CHECK_ERROR(einsum("i,i", line, whole), "f32 and i64");
  CHECK_ERROR(einsum("", std::vector<Expr>()), "einsum:", "not 0");
}

}  // namespace ebb::test
