// Low-rank adapters on layers of one's own, and an embedding's row for padding.
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

void fill_adapters(const Lora& lora) {
  for (double phase = 0; const Parameter& each : lora.adapters().parameters())
    each.set(wave(each.shape().size(), ++phase));
}

}  // namespace

TEST_ON_DEVICES(
    "lora: a layer adds alpha / rank times B A x, also in a cell that was traced before") {
  const Context context = exact_context(device);
  const Model model(context);
  const Linear layer(model.scope("layer"), 2, 2, {.bias = false});
  layer.weight().set({1, 2, 3, 4});
  const auto traced = cell([&](const Expr& x) { return layer(x); });
  Graph graph(context);
  const auto result = [&] {
    graph.clear();
    return traced(graph.input({2}, {1, 10}));
  };
  check_close(numbers(result()), {21, 43});
  const Lora lora(model, {.rank = 1, .alpha = 2});
  check_close(numbers(result()), {21, 43});
  const Parameter a = lora.adapters().parameter("layer.lora_A.weight"),
                  b = lora.adapters().parameter("layer.lora_B.weight");
  a.set({5, 1});
  b.set({1, -2});
  graph.backward(sum(result()));
  check_close(numbers(result()), {21 + 30, 43 - 60});
  check_close(numbers(a.gradient()), {-2, -20});
  check_close(numbers(b.gradient()), {30, 30});
  check_close(numbers(layer.weight().gradient()), {0, 0, 0, 0});
  lora.merge();
  lora.merge();
  check_close(numbers(layer.weight().value()), {11, 4, -17, 0});
  check_close(numbers(result()), {51, -17});
}

TEST_ON_DEVICES("lora: merging keeps the result, in attention and over weights of any size") {
  for (const int bits : {32, 8, 4}) {
    INFO(bits);
    const Context context = exact_context(device);
    const Model model(context);
    const TransformerDecoderBlock block(model, 32, 2, {.hidden = 32, .dropout = 0});
    if (bits < 32) quantize(model, bits);
    Graph graph(context);
    const auto result = [&] {
      graph.clear();
      return block(wave_input(graph, {3, 32}, 0), wave_input(graph, {2, 32}, 1));
    };
    const Numbers plain = numbers(result());
    const Lora dropped(model, {.targets = {"linear1"}}),
        lora(model, {.targets = {"in_proj", "linear2"}, .rank = 2, .alpha = 0.2});
    CHECK(lora.layers() ==
          std::vector<std::string>{"self_attn.in_proj", "multihead_attn.in_proj", "linear2"});
    fill_adapters(dropped);
    dropped.remove();
    check_close(numbers(result()), plain, 1e-6);
    fill_adapters(lora);
    const Numbers adapted = numbers(result());
    CHECK(relative_error(adapted, plain) > 0.05);
    CHECK(check_gradients(lora.adapters(), [&](Graph& own) {
            return sum(block(wave_input(own, {3, 32}, 0), wave_input(own, {2, 32}, 1)) *
                       wave_input(own, {3, 32}, 2));
          }).passed());
    lora.merge();
    CHECK_FALSE(has_adapters(model));
    check_close(numbers(result()), adapted, 2e-5);
    CHECK_NOTHROW(quantize(model, 8));
    CHECK(relative_error(numbers(result()), adapted) < 0.02);
  }
}

TEST_CASE("lora: wrong options, and a step that was traced before, are errors") {
  const Context context = exact_context("cpu");
  const Model model(context);
  const Linear tied(Embedding(model.scope("table"), 3, 2).weight());
  CHECK_ERROR(Lora{model}, "no linear layer");
  const Linear layer(model.scope("my_layer"), 2, 2);
  CHECK_ERROR(Lora(model, {.targets = {"layer"}}), "\"layer\"", "my_layer");
  CHECK_ERROR(Lora(model, {.rank = 0}), "rank");
  CHECK(layer.weight().trainable());
  TracedStep step(context, {2},
                  [&](Graph&, const Expr& x, std::vector<Expr>&) { return layer(x); });
  const Lora lora(model);
  std::array<float, 2> in{}, out{};
  CHECK_ERROR(step(in, out), "adapted since");
}

TEST_ON_DEVICES("embedding: the row for padding starts as zeros, and gets no gradient") {
  const Context context = exact_context(device);
  const Model model(context);
  const Embedding table(model, 3, 2, {.initializer = init::constant(7), .padding_idx = -2});
  check_close(numbers(table.weight().value()), {7, 7, 0, 0, 7, 7});
  table.weight().set({1, 2, 3, 4, 5, 6});
  Graph graph(context);
  const Expr total = sum(table(graph.input({4}, std::vector{1, 2, 2, 1}))) +
                     sum(table(graph, 1) + table(graph, 0));
  graph.backward(total);
  CHECK(total.item() == 46);
  check_close(numbers(table.weight().gradient()), {1, 1, 0, 0, 2, 2});
  CHECK_ERROR(Embedding(model.scope("other"), 3, 2, {.padding_idx = 3}), "padding_idx 3");
}

}  // namespace ebb::test
