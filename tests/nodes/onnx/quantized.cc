// Quantized models: exact products, where their weights live, and what is refused.
#include <ebb/arithmetic.h>
#include <ebb/model_file.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>

#include "tests/devices/test_devices.h"
#include "tests/nodes/onnx/rig.h"

namespace ebb::testing::wire {
namespace {

Text bytes(const Text& name, int type, const Numbers& shape, const Text& data) {
  return initializer(name, type, shape, part(9, data));
}

TEST_ON_DEVICES("MatMulInteger is exact beyond the digits of f32, and wraps around as i32 does") {
  const Context context({.device = device, .threads = 1});
  const OnnxFunction product(
      Model(context),
      file(input("a", u8, {-1}) + input("b", i8, {-1}) + bytes("zero", i8, {}, "\x80") +
           node("MatMulInteger", {"a", "b", "", "zero"}, "y") + output("y")));
  Graph graph(context);
  for (const std::int64_t terms : {0, 259, 1001, 33025, 33027}) {
    const Expr y = product(graph, {graph.input({terms}, std::vector<std::uint8_t>(terms, 255)),
                                   graph.input({terms}, std::vector<std::int8_t>(terms, 127))})[0];
    CHECK(y.dtype() == DType::i32);
    CHECK(y.item() == static_cast<std::int32_t>(terms * 255 * 255));
  }
}

TEST_ON_DEVICES("MatMulInteger takes a zero point for each row and column, and new weights") {
  constexpr int rows = 3, terms = 40, columns = 70;
  const auto pattern = [](int count, int factor) {
    std::vector<std::uint8_t> numbers(count);
    for (int i = 0; i < count; ++i) numbers[i] = static_cast<std::uint8_t>(i * i + factor * i);
    return numbers;
  };
  const Context context({.device = device, .threads = 1});
  const Model model(context);
  const auto of_columns = pattern(columns, 3);
  const OnnxFunction product(
      model, file(input("a", u8, {1, rows, terms}) + input("x", u8, {rows}) +
                  bytes("w", u8, {terms, columns}, Text(std::size_t{terms} * columns, 0)) +
                  bytes("z", u8, {columns}, raw(of_columns)) +
                  node("MatMulInteger", {"a", "w", "x", "z"}, "sums") +
                  node("Cast", {"sums"}, "y", integer_attribute("to", f32)) + output("sums") +
                  output("y")));
  Graph graph(context);
  for (const int version : {5, 6}) {
    const auto w = pattern(terms * columns, version);
    model.parameter("w").set(w);
    std::vector<Expr> sums, floats;
    std::vector<int> expected;
    for (const int sample : {1, 2}) {
      const auto a = pattern(rows * terms, sample), of_rows = pattern(rows, 90 * sample);
      const auto outputs =
          product(graph, {graph.input({1, rows, terms}, a), graph.input({rows}, of_rows)});
      sums.push_back(outputs[0]);
      floats.push_back(outputs[1]);
      for (int at = 0; at < rows * columns; ++at) {
        const int i = at / columns, j = at % columns;
        int& sum = expected.emplace_back();
        for (int k = 0; k < terms; ++k)
          sum += (a[i * terms + k] - of_rows[i]) * (w[k * columns + j] - of_columns[j]);
      }
    }
    CHECK(stack(sums).to_vector<int>() == expected);
    CHECK(stack(floats).to_vector() == Floats(expected.begin(), expected.end()));
    graph.clear();
  }
}

TEST_ON_DEVICES("QuantizeLinear rounds ties to even, and saturates") {
  const Context context({.device = device, .threads = 1});
  const OnnxFunction quantizer(
      Model(context),
      file(input("x", f32, {-1}) + floats("scale", {}, {2}) + bytes("zero", i8, {}, "\x03") +
           node("QuantizeLinear", {"x", "scale", "zero"}, "y") + output("y")));
  Graph graph(context);
  const Floats x{1, 3, -1, -3, 1.0000001F, 249, 251, -261, -265, 1e7, -3e7, 1e30, -HUGE_VALF};
  CHECK(quantizer(graph, {graph.input({x.size()}, x)})[0].to_vector<int>() ==
        std::vector{3, 5, 3, 1, 4, 127, 127, -127, -128, 127, -128, 127, -128});
}

TEST_CASE_FIXTURE(Rig, "a quantized weight is a buffer of bytes, and what follows it is trained") {
  const auto layer = [](char weight) {
    return file(input("x", f32, {1, 1025}) + bytes("w", i8, {1025, 1}, Text(1025, weight)) +
                floats("bias", {1}, {1}) +
                node("DynamicQuantizeLinear", {"x"}, "q", part(2, "scale") + part(2, "zero")) +
                node("MatMulInteger", {"q", "w", "zero"}, "sums") +
                node("Cast", {"sums"}, "f", integer_attribute("to", f32)) +
                node("Mul", {"f", "scale"}, "h") + node("Add", {"h", "bias"}, "y") + output("y"));
  };
  const OnnxFunction network(model, layer(-2));
  CHECK(model.parameter("w").dtype() == DType::i8);
  const Expr x = graph.input({1, 1025}, Floats(1025, 255)), y = network(graph, {x})[0];
  CHECK(graph.statistics().nodes_evaluated == 0);
  // Each of two calls that run as a batch has its own scale.
  const Expr negated = network(graph, {x * -2})[0];
  CHECK(concatenate({y, negated}).to_vector() == Floats{1 - 2 * 255 * 1025, 1 + 4 * 255 * 1025});
  graph.backward(sum(y));
  CHECK(model.parameter("bias").gradient().item() == 1);

  Graph half(context, {.precision = DType::f16});
  check_refused("would overflow", [&] { network(half, {half.zeros({1, 1025})}); });

  const ScratchFolder folder;
  save(folder.path("layer.safetensors"), model);
  const Model other(context);
  const OnnxFunction again(other, layer(0));
  load(folder.path("layer.safetensors"), other);
  CHECK(again(graph, {x})[0].item() == y.item());
}

TEST_CASE_FIXTURE(Rig, "4-bit integers are read in both forms, for DequantizeLinear alone") {
  constexpr int i4 = 22;
  const Text rest = floats("s", {}, {2}) + output("y"), packed = bytes("q", i4, {3}, "\x78\x0f"),
             listed = initializer("q", i4, {3}, number(5, 0x78) + number(5, 0x0f)),
             scaling = node("DequantizeLinear", {"q", "s"}, "y");
  CHECK(run(file(packed + rest + scaling)) == Floats{-16, 14, -2});
  CHECK(run(file(listed + rest + scaling)) == Floats{-16, 14, -2});
  check_refused("types are not supported: INT4", [&] {
    run(file(packed + rest + node("QuantizeLinear", {"s", "s", "q"}, "y")));
  });
  check_refused("it has 1 bytes", [&] { file(bytes("y", i4, {3}, "a") + output("y")); });
}

TEST_CASE_FIXTURE(Rig, "scales and zero points that do not fit are refused") {
  const Text values = bytes("q", i8, {2, 3}, "abcdef") + bytes("p", i8, {3, 2}, "abcdef") +
                      bytes("zeros", i8, {3}, "abc") + bytes("unsigned", u8, {}, "a") +
                      floats("one", {}, {1}) + floats("two", {2}, {1, 2}) + output("y");
  const auto blocks = [](int size) { return integer_attribute("block_size", size); };
  for (const auto& row : std::vector<std::pair<Text, Text>>{
           {"must be [3] for the axis 1 of [2, 3], not [2]",
            node("DequantizeLinear", {"q", "two"}, "y")},
           {"must be [2, 2] for the axis 1",
            node("DequantizeLinear", {"q", "two"}, "y", blocks(2))},
           {"is negative", node("DequantizeLinear", {"q", "two"}, "y", blocks(-1))},
           {"zero point of i8 cannot be u8",
            node("DequantizeLinear", {"q", "one", "unsigned"}, "y")},
           {"not f32 into f32", node("DequantizeLinear", {"two", "one"}, "y")},
           {"must be i8 or u8, not f32", node("QuantizeLinear", {"two", "one", "one"}, "y")},
           {"must be floating", node("DynamicQuantizeLinear", {"q"}, "y")},
           {"must be i8 or u8, not f32", node("MatMulInteger", {"two", "q"}, "y")},
           {"cannot multiply [2, 3] by [2, 3]", node("MatMulInteger", {"q", "q"}, "y")},
           {"do not fit the rows of [2, 3]", node("MatMulInteger", {"q", "p", "zeros"}, "y")},
           {"do not fit the columns of [3, 2]", node("MatMulInteger", {"q", "p", "", "p"}, "y")}}) {
    check_refused(row.first, [&] { run(file(values + row.second)); });
  }
}

}  // namespace
}  // namespace ebb::testing::wire
