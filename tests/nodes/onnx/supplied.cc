// Operators that the user supplies.
#include <ebb/activations.h>
#include <ebb/arithmetic.h>
#include <ebb/reductions.h>

#include <cmath>

#include "tests/nodes/onnx/rig.h"

namespace ebb::testing::wire {
namespace {

Text in_domain(const Text& domain) { return part(7, domain); }

TEST_CASE_FIXTURE(Rig, "a supplied operator fills the gap that the error names, with a gradient") {
  const OnnxFile file = wire::file(
      floats("x", {2}, {0, 1}) + output("y") +
      node("QuickGelu", {"x"}, "y", in_domain("com.microsoft") + float_attribute("alpha", 2)));
  check_refused("com.microsoft.QuickGelu; OnnxOptions::operators can supply",
                [&] { OnnxFunction(model, file); });
  const auto quick_gelu = [](const ebb::OnnxNode& node) {
    const ebb::Expr x = node.input(0);
    return std::vector{x * sigmoid(node.number("alpha", 1.702) * x)};
  };
  const ebb::OnnxFunction network(model, file,
                                  {.operators = {{"com.microsoft", "QuickGelu", quick_gelu}}});
  const Expr y = network(graph, {})[0];
  CHECK(y.to_vector()[1] == doctest::Approx(1 / (1 + std::exp(-2))));
  graph.backward(sum(y));
  CHECK(model.parameter("x").gradient().to_vector()[0] == 0.5);
}

TEST_CASE_FIXTURE(Rig, "a supplied operator sees its node's inputs, attributes and version") {
  const Text table = number(1, 1) + number(2, f32) + part(9, raw(Floats{7})),
             attributes = integer_attribute("seed", 1LL << 40) + text_attribute("mode", "fast") +
                          integers_attribute("pads", {1, 2}) + float_attribute("gain", 0.5) +
                          part(5, part(1, "table") + number(20, 4) + part(5, table));
  const Text bytes =
      wire::model(integers("n", {1}, {3}) + output("b") + output("a") +
                  node("Probe", {"", "n"}, "a", part(2, "b") + in_domain("org.x") + attributes)) +
      part(8, part(1, "org.x") + number(2, 4));
  const auto probe = [&](const OnnxNode& node) {
    CHECK(&node.graph() == &graph);
    CHECK(node.version() == 4);
    CHECK(node.inputs() == 2);
    CHECK(node.outputs() == 2);
    CHECK(!node.has_input(0));
    CHECK(node.integer("seed") == 1LL << 40);
    CHECK(node.integer("absent", 5) == 5);
    CHECK(node.text("mode", "slow") == "fast");
    CHECK(node.texts("mode") == std::vector<Text>{"fast"});
    CHECK(node.integers("pads") == Numbers{1, 2});
    CHECK(node.numbers("gain") == std::vector{0.5});
    check_refused("input 0 is missing", [&] { node.input(0); });
    check_refused("absent is missing", [&] { node.number("absent"); });
    check_refused("mode has the wrong type", [&] { node.integer("mode"); });
    check_refused("pads needs one value, not 2", [&] { node.integer("pads"); });
    return std::vector{node.input(1), node.tensor("table")};
  };
  const std::vector<Expr> outputs =
      OnnxFunction(model, OnnxFile::from_bytes(std::as_bytes(std::span(bytes))),
                   {.operators = {{"org.x", "Probe", probe}}})(graph, {});
  CHECK(outputs[0].item() == 7);
  CHECK(outputs[1].item() == 3);
}

TEST_CASE_FIXTURE(Rig, "a supplied operator replaces Ebb's own, and its faults name the node") {
  using List = std::vector<Expr>;
  const auto with = [&](const std::vector<OnnxOperator>& operators, const Text& attributes = "") {
    const OnnxFile relu =
        file(floats("x", {}, {2}) + node("Relu", {"x"}, "y", attributes) + output("y"));
    return OnnxFunction(Model(context), relu, {.operators = operators})(graph, {})[0].item();
  };
  const auto negate = [](const OnnxNode& node) { return List{-node.input(0)}; };
  CHECK(with({{"", "Relu", negate}}, integer_attribute("leak", 1)) == -2);
  CHECK(with({{"org.x", "Relu", negate}}) == 2);
  check_refused("Relu is supplied twice", [&] {
    with({{"", "Relu", negate}, {"ai.onnx", "Relu", negate}});
  });
  check_refused("needs both a name and a function", [&] { with({{.name = "Relu"}}); });
  check_refused("attributes are not supported: body of Relu", [&] {
    with({{"", "Relu", negate}}, graph_attribute("body", output("x")));
  });
  check_refused("Relu 'y': the supplied function gave no result for output 0", [&] {
    with({{"", "Relu", [](const OnnxNode&) { return List(); }}});
  });
  check_refused("Relu 'y': ", [&] {
    with({{"", "Relu", [](const OnnxNode&) { return List(1); }}});
  });
  check_refused("supplied.cc:", [&] {
    with({{"", "Relu", [](const OnnxNode& node) { return List{sum(node.input(0), 3)}; }}});
  });
}

}  // namespace
}  // namespace ebb::testing::wire
