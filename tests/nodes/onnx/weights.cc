// Which initializers are trained.
#include <doctest/doctest.h>
#include <ebb/optimizer.h>
#include <ebb/reductions.h>

#include <cmath>

#include "tests/nodes/onnx/trainee.h"

namespace ebb::testing::wire {
namespace {

TEST_CASE_FIXTURE(Trainee, "weight decay leaves masks alone") {
  const OnnxFunction network(
      model,
      file(floats("w", {3}, {1, 2, 3}) + floats("causal", {3}, {0, -INFINITY, 0}) +
           floats("lowest", {3}, {0, 0, -3.4e38F}) + node("Sum", {"w", "causal", "lowest"}, "h") +
           node("Softmax", {"h"}, "y") + output("y")));
  CHECK(names_of(model.parameters()) == "w ");
  SGD optimizer(model, {.weight_decay = 0.1});
  for (int step = 0; step < 3; ++step) {
    const Expr y = network(graph, {})[0];
    CHECK(y.to_vector() == std::vector<float>{1, 0, 0});
    optimizer.minimize(sum(y));
    graph.clear();
  }
}

TEST_CASE_FIXTURE(Trainee,
                  "a mask stays a mask, whatever it is called and wherever it is applied") {
  const Text network =
      input("x", f32, {2, 2}) + floats("w", {2, 2}, {3, 3, 3, 3}) +
      floats("m", {2, 2}, {1, 0, 1, 1}) + floats("attention.bias", {2, 2}, {1, 0, 1, 1}) +
      floats("far", {2}, {0, -10000}) + floats("t", {}, {2}) + node("Mul", {"w", "m"}, "a") +
      node("MatMul", {"x", "a"}, "b") + node("Add", {"b", "far"}, "c") +
      node("Mul", {"c", "attention.bias"}, "d") + node("Mul", {"d", "t"}, "y") + output("y");
  CHECK(roles(file(network)) == "w | attention.bias far m ");
  CHECK(OnnxFunction(model, file(network)).frozen() ==
        std::vector<Text>{"m", "attention.bias", "far", "t"});
}

TEST_CASE_FIXTURE(Trainee, "what scales a network's input and output is not trained") {
  Text network = input("x", f32, {1, 2}) + floats("w", {2, 2}, {1, 2, 3, 4}) + output("y");
  for (const char* name : {"mean", "std", "b", "shift", "scale", "layer.gamma"}) {
    network += floats(name, {2}, {0.5, 0.25});
  }
  network += node("Add", {"x", "mean"}, "1") + node("Div", {"1", "std"}, "2") +
             node("Gemm", {"2", "w", "b"}, "3") + node("Add", {"3", "shift"}, "4") +
             node("Mul", {"4", "scale"}, "5") + node("Mul", {"5", "layer.gamma"}, "y");
  CHECK(roles(file(network)) == "b layer.gamma w | mean scale shift std ");
}

TEST_CASE_FIXTURE(Trainee, "the gain and bias of a norm that is spelt out are trained") {
  const Text start = input("x", f32, {1, 2, 1}) + floats("gain", {2, 1}, {1, 1}) +
                     floats("shift", {2, 1}, {0, 0}) + floats("small", {1}, {1e-6F}),
             end = node("Mul", {"gain", "n"}, "g") + node("Add", {"g", "shift"}, "y") + output("y");
  CHECK(roles(file(start + node("Mul", {"x", "x"}, "a") + node("ReduceMean", {"a"}, "b") +
                   node("Add", {"b", "small"}, "c") + node("Sqrt", {"c"}, "d") +
                   node("Div", {"x", "d"}, "n") + end)) == "gain shift | small ");
  CHECK(roles(file(start + floats("ones", {1}, {1}) + floats("zeros", {1}, {0}) +
                   integers("groups", {3}, {1, 1, 2}) + node("Reshape", {"x", "groups"}, "a") +
                   node("InstanceNormalization", {"a", "ones", "zeros"}, "n") + end)) ==
        "gain shift | ones zeros ");
}

TEST_CASE_FIXTURE(Trainee, "frequencies and tables of sines are not trained") {
  Reals waves;
  for (const float angle : {0.0F, 0.0F, 1.0F, 0.1F}) {
    waves.insert(waves.end(), {std::sin(angle), std::cos(angle)});
  }
  const Text network =
      input("ids", i64, {1}) + input("at", f32, {1, 1}) + floats("rates", {1, 4}, {8, 4, 2, 1}) +
      floats("words", {2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}) + floats("positions", {2, 4}, waves) +
      floats("cached", {2, 4}, {1, 1, 1, 1, 0.5, 0.6F, 0.7F, 0.8F}) +
      node("MatMul", {"at", "rates"}, "angles") + node("Identity", {"angles"}, "a") +
      node("Sin", {"a"}, "sin") + node("Cos", {"a"}, "cos") +
      node("Gather", {"words", "ids"}, "w") + node("Gather", {"positions", "ids"}, "p") +
      node("Gather", {"cached", "ids"}, "c") + node("Sum", {"w", "p", "sin", "cos"}, "h") +
      node("Mul", {"h", "c"}, "y") + output("y");
  CHECK(roles(file(network)) == "words | cached positions rates ");
}

TEST_CASE_FIXTURE(Trainee, "a file that says what was a parameter is believed") {
  Text network = input("x", f32, {2, 2}) + floats("t", {}, {2}) + output("y") +
                 signature(
                     "p_t: PARAMETER target='t'\np_table: PARAMETER target='table'\n"
                     "b_filter: BUFFER target='filter' persistent=True") +
                 kind_of("fixed", "BUFFER") + folded_from("val_1", "['filter']") +
                 folded_from("rows", "['table', 'val_0']");
  for (float first = 5; const char* name : {"fixed", "val_1", "rows"}) {
    network += floats(name, {2, 2}, {first++, 2, 3, 4});
  }
  network += node("MatMul", {"x", "fixed"}, "a") + node("MatMul", {"a", "val_1"}, "b") +
             node("Add", {"b", "rows"}, "c") + node("Mul", {"c", "t"}, "y");
  CHECK(roles(file(network, 20, "pytorch")) == "rows t | fixed val_1 ");
}

TEST_CASE_FIXTURE(Trainee, "initial states are not trained, unless the user chooses by name") {
  Text network = input("x", f32, {1, 1, 1}) + floats("gain", {}, {2}) + floats("low", {1}, {0});
  for (const char* name : {"w", "r"}) network += floats(name, {1, 4, 1}, {1, 2, 3, 4});
  for (const char* name : {"h", "c"}) network += floats(name, {1, 1, 1}, {0});
  network += floats("p", {1, 3}, {1, 2, 3}) +
             node("LSTM", {"x", "w", "r", "", "", "h", "c", "p"}, "a") +
             node("Mul", {"a", "gain"}, "b") + node("Clip", {"b", "low"}, "y") + output("y");
  CHECK(roles(file(network)) == "p r w | c h ");
  const auto choice = [](const Text& name, bool by_default) {
    return name == "h" || name == "gain" || name == "low" || (by_default && name != "w");
  };
  CHECK(roles(file(network), {.trainable = choice}) == "gain h p r | c w ");
}

TEST_CASE_FIXTURE(Trainee, "initializers that an exporter has merged are separate again") {
  const OnnxFunction network(
      model, file(floats("x", {1, 1}, {3}) + floats("weight", {1}, {1}) + floats("bias", {1}, {0}) +
                  node("Identity", {"weight"}, "variance") + node("Identity", {"bias"}, "mean") +
                  node("Identity", {"mean"}, "shift") +
                  node("BatchNormalization", {"x", "weight", "bias", "mean", "variance"}, "n") +
                  node("Sub", {"n", "shift"}, "y") + output("y")));
  CHECK(names_of(model.parameters()) == "bias shift weight x ");
  CHECK(names_of(model.buffers()) == "mean variance ");
  graph.backward(sum(network(graph, {})[0]));
  CHECK(model.parameter("weight").gradient().to_vector()[0] == doctest::Approx(3));
  CHECK(model.parameter("bias").gradient().to_vector()[0] == 1);
  CHECK(model.parameter("shift").gradient().to_vector()[0] == -1);
}

TEST_CASE_FIXTURE(Trainee, "copies of an initializer take bounded memory") {
  Text network = floats("w", {1 << 16}, Reals(1 << 16));
  for (int i = 0; i < 500; ++i) {
    network += node("Identity", {"w"}, std::to_string(i)) + output(std::to_string(i));
  }
  CHECK_THROWS_WITH(OnnxFunction(model, file(network)), doctest::Contains("copies of its"));
  CHECK(model.parameters().empty());
}

TEST_CASE_FIXTURE(Trainee,
                  "an exponent is trained unless that could make a NaN of a negative base") {
  const Text x = input("x", f32, {2}) + floats("low", {}, {1}) + output("y");
  const OnnxFunction pooling(model,
                             file(x + floats("p", {1}, {3}) + node("Clip", {"x", "low"}, "c") +
                                  node("Pow", {"c", "p"}, "y")));
  graph.backward(sum(pooling(graph, {graph.input({2}, {-1, 2})})[0]));
  CHECK(model.parameter("p").gradient().to_vector()[0] == doctest::Approx(8 * std::log(2)));
  const Text power = x + node("Pow", {"x", "p"}, "y");
  CHECK(roles(file(power + floats("p", {1}, {2}))) == "| p ");
  CHECK(roles(file(power + floats("p", {1}, {2.5}))) == "| p ");
}

}  // namespace
}  // namespace ebb::testing::wire
