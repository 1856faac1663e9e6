// The short ways to write common things, and what must not compile.
#include "tests/framework/training/checks.h"

namespace ebb::test {
namespace {

template <class T>
constexpr int count_accepting = [] {
  const auto count = [](auto... calls) {
    return (std::is_invocable_v<decltype(calls), Expr, T> + ...);
  };
#define CALL(call) [](auto x, auto n) -> decltype(void(call)) {}
  return count(CALL(softmax(x, n)), CALL(x[n]), CALL(slice(x, 0, 0, n)), CALL(topk(x, n)),
               CALL(sort(x, n, {.descending = true})), CALL(one_hot(x, n)), CALL(unsqueeze(x, n)),
               CALL(roll(x, n, 0)), CALL(normalize(x, n)), CALL(stack({x, x}, n)));
#undef CALL
}();

enum Unscoped { rows };
static_assert(count_accepting<int> == 10 && count_accepting<std::size_t> == 10);
static_assert(count_accepting<Unscoped> == 10);
static_assert(count_accepting<double> == 0 && count_accepting<float> == 0);
static_assert(!std::is_assignable_v<decltype(Expr()[0]), Expr>);

}  // namespace

TEST_ON_DEVICES("subscripts, scalars, host indices and the operators of masks") {
  Graph graph(exact_context(device));
  const Expr x = graph.input({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(numbers(x[1]) == Numbers{4, 5, 6});
  CHECK(x[-2][std::size_t{2}].item() == 3);
  CHECK_ERROR(x[2], "spellings.cc");
  CHECK_ERROR(softmax(x, std::int64_t{1} << 32), "axis");

  CHECK(graph.input(3.0F).shape() == Shape{});
  CHECK((graph.input(3.0F) * graph.input(0.5)).item() == 1.5);
  CHECK(graph.input(7).dtype() == DType::i32);
  check_close(numbers(pow(2.0, x[0])), {2, 4, 8}, 1e-6);
  check_close(numbers(grad(sum(pow(2.0, x)), x)[0]),
              {2 * std::log(2), 4 * std::log(2), 8 * std::log(2)}, 1e-6);

  CHECK(numbers(index_select(x, 1, std::vector<std::size_t>{2, 0})) == Numbers{3, 1, 6, 4});
  CHECK(numbers(index_select(x, 0, {1})) == Numbers{4, 5, 6});
  CHECK_ERROR(index_select(x, 0, std::vector{2}), "outside");

  CHECK(numbers(x > 2 && x < 5) == Numbers{0, 0, 1, 1, 0, 0});
  CHECK(numbers(x < 2 || !(x < 6)) == Numbers{1, 0, 0, 0, 0, 1});
}

TEST_ON_DEVICES("a parameter is an operand of arithmetic, and gets its gradient") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter p = model.add("p", {2}, init::constant(4));
  Graph graph(context);
  const Expr x = graph.input({2}, {1, 2});
  CHECK(numbers(stack({x + p, x - p, x * p, x / p})) == Numbers{5, 6, -3, -2, 4, 8, 0.25, 0.5});
  CHECK(numbers(stack({p + x, p - x, p * x, p / x})) == Numbers{5, 6, 3, 2, 4, 8, 4, 2});
  graph.backward(sum(x * p));
  CHECK(numbers(p.gradient()) == Numbers{1, 2});
}

TEST_ON_DEVICES("a parameter is an operand of products, and gets its gradient") {
  const Context context = exact_context(device);
  const Model model(context);
  const Parameter w = model.add("w", {2, 2}, init::constant(0)),
                  b = model.add("b", {2}, init::constant(10));
  w.set({1, 2, 3, 4});
  Graph graph(context);
  const Expr x = graph.input({2}, {1, 2});
  CHECK(numbers(stack({matmul(x, w), matmul(w, x), linear(x, w), linear(x, w, b)})) ==
        Numbers{7, 10, 5, 11, 5, 11, 15, 21});
  CHECK_ERROR(matmul(w, graph.zeros({3})), "matmul", "spellings.cc");
  graph.backward(sum(matmul(x, w)));
  CHECK(numbers(w.gradient()) == Numbers{1, 1, 2, 2});
}

TEST_ON_DEVICES("% has the sign of its divisor, and linspace reaches both ends") {
  Graph graph(exact_context(device));
  const Expr i = arange(graph, 4) - 2;
  CHECK(numbers(i % 2) == Numbers{0, 1, 0, 1});
  CHECK((i % 2).dtype() == DType::i64);
  CHECK(numbers((i * 1.5) % (i - 2)) == Numbers{-3, -1.5, 0, -0.5});

  CHECK(numbers(linspace(graph, 1, -1, 5)) == Numbers{1, 0.5, 0, -0.5, -1});
  const Expr fine = linspace(graph, 0.1, 0.7, 50, {.dtype = DType::f64});
  CHECK(numbers(stack({fine[0], fine[-1]})) == Numbers{0.1, 0.7});
  CHECK(numbers(linspace(graph, 0, 9, 3, {.dtype = DType::i64})) == Numbers{0, 4, 9});
  CHECK(numbers(linspace(graph, 3, 4, 1)) == Numbers{3});
  CHECK(linspace(graph, 3, 4, 0).shape() == Shape{0});
  CHECK_ERROR(linspace(graph, 0, infinity, 3), "linspace:", "spellings.cc");
  CHECK_ERROR(linspace(graph, 0, 1, -1), "linspace:", "-1");
}

TEST_CASE("a cell takes expressions in braces as a list") {
  Graph graph(exact_context("cpu"));
  const Expr a = graph.input(1.0), b = graph.input(2.0);
  using List = const std::vector<Expr>&;
  const auto total = cell([](List all) { return sum(all); });
  CHECK(total({a, b, b}).item() == 5);
  CHECK(total({b}).item() == 2);
  const auto mixed = cell([](const Expr& x, List first, double factor, List second, const Expr& y) {
    return x + factor * first[1] - second[0] * y;
  });
  CHECK(mixed(a, {a, b}, 10.0, {b}, b).item() == 17);
}

TEST_ON_DEVICES("where keeps a number that integers or a mask cannot hold, and takes two numbers") {
  Graph graph(exact_context(device));
  const Expr i = arange(graph, 4);
  CHECK(numbers(where(i > 1, i, 0.5)) == Numbers{0.5, 0.5, 2, 3});
  CHECK(numbers(where(i > 1, 5, i > 0)) == Numbers{0, 1, 5, 5});
  CHECK(where(i > 1, i, 7).dtype() == DType::i64);
  CHECK(numbers(where(i > 1, 1, -1)) == Numbers{-1, -1, 1, 1});
  CHECK(numbers(where((i > 0) & ~(i > 2), 0, 0.25)) == Numbers{0.25, 0, 0, 0.25});
  CHECK(numbers((i < 1) | (i > 2)) == Numbers{1, 0, 0, 1});
  CHECK_ERROR(masked_fill(i, i > 1, 0.5), "masked_fill: i64 cannot hold the number 0.5");
  CHECK_ERROR(~i, "needs masks");
}

TEST_CASE(
    "a gradient through singular vectors is never finite and wrong where their values are equal") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Graph graph(exact_context("cpu"), {.precision = dtype});
    const Expr a = graph.input({3, 3}, {2, 3, 6, 3, -6, 2, 6, 2, -3});  // 7 times a rotation
    const auto [u, s, vh] = svd(a);
    const Expr loss = sum(matmul(u, vh) * graph.input({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 10}));
    const Numbers row = numbers(grad(loss, a)[0]);
    CHECK((!std::isfinite(row[2]) || std::abs(row[2] - 0.243) < 1e-3));
  }
}

TEST_ON_DEVICES("a recurrent layer takes the rows of a matrix as its sequence") {
  const Context context = exact_context(device);
  const Model model(context);
  const RNN adder(model, 1, 1, {.bias = false}, Nonlinearity::relu);
  for (const Parameter& weight : model.parameters()) weight.set({1});
  Graph graph(context);
  const Expr x = graph.input({3, 1}, {1, 2, 3});
  CHECK(numbers(stack(adder(x).outputs)) == Numbers{1, 3, 6});
  CHECK(numbers(adder(x, adder(x).state).state.output()) == Numbers{12});
  CHECK(adder({x}).outputs.size() == 1);
}

}  // namespace ebb::test
