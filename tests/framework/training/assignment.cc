// Setting parameters and gradients from tensors and expressions.
#include "tests/framework/simulated_gpu.h"
#include "tests/framework/training/checks.h"

namespace ebb::test {

TEST_EVERYWHERE("a parameter takes a tensor or an expression of any floating type and device") {
  const Context context = context_on(device);
  const Model model(context);
  const Parameter p = model.add("p", {2, 2}, init::normal());
  Graph graph(context);
  const auto check = [&](const Numbers& expected) { check_close(numbers(p.value()), expected); };
  p.set(Tensor(context.device(), {2, 2}, {1, 2, 3, 4}));
  check({1, 2, 3, 4});
  const Expr stale = 2 * graph.parameter(p);
  p.set(transpose(graph.parameter(p)));
  check({1, 3, 2, 4});
  CHECK_ERROR(p.set(stale), "updated since");
  p.set(graph.parameter(p));
  check({1, 3, 2, 4});
  for (const DType dtype : {DType::f64, DType::bf16, DType::f32}) {
    p.set(Tensor(context.device("cpu"), {2, 2}, {5, 6, 7, 8}, dtype));
    check({5, 6, 7, 8});
    p.set(to_device(cast(graph.parameter(p) - 5, dtype), context.device("cpu")));
    check({0, 1, 2, 3});
  }
  const Expr kept = graph.parameter(p) + 1;
  graph.keep(kept);
  p.set(Tensor::zeros(context.device(), {2, 2}));
  check_close(numbers(kept), {1, 2, 3, 4});

  CHECK_ERROR(p.set(Tensor::zeros(context.device(), {4})), "set", "\"p\"", "[2, 2]", "[4]");
  CHECK_ERROR(p.set(graph.zeros({2})), "[2, 2]", "[2]", "assignment.cc");
  CHECK_ERROR(p.set(kept > 0), "f32", "bool");
  check({0, 0, 0, 0});
  const Parameter count = model.add_buffer("count", {}, init::constant(7), {.dtype = DType::i64});
  count.set({0});
  count.set(graph.input(std::int64_t{3}));
  CHECK(count.value().item() == 3);
  CHECK_ERROR(count.set_gradient(count.value()), "\"count\"", "buffer");
}

TEST_CASE("a quantized weight takes a tensor as it takes numbers") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Linear first(model.scope("first"), 64, 2), second(model.scope("second"), 64, 2);
  quantize(model, 8);
  const Tensor values = Tensor::normal(context.device(), {2, 64});
  first.weight().set(values);
  second.weight().set(values.to_vector());
  check_close(numbers(first.weight().value()), numbers(second.weight().value()));
}

TEST_EVERYWHERE("a gradient that is set replaces the last, is added to, and reaches every row") {
  const Context context = context_on(device);
  const Model model(context);
  const Embedding table(model.scope("table"), 3, 1, {.sparse = true});
  const Parameter& p = table.weight();
  p.set({0, 0, 0});
  SGD optimizer(model, {.learning_rate = 1});
  Graph graph(context);
  graph.backward(100 * sum(table(graph, 0)));
  p.set_gradient(graph.input({3, 1}, {1, 2, 3}));
  CHECK_ERROR(p.set_gradient(graph.zeros({3})), "set_gradient", "[3, 1]", "[3]");
  optimizer.minimize(10 * sum(table(graph, 1)));
  check_close(numbers(p.value()), {-1, -12, -3});

  optimizer.minimize(sum(table(graph, 2)));
  check_close(numbers(p.value()), {-1, -12, -4});
  p.set_gradient(p.value());
  optimizer.step();
  check_close(numbers(p.value()), {0, 0, 0});
}

}  // namespace ebb::test
