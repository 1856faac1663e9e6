// Export: files come back through the importer as the same function, and the rest is refused.
#include <ebb/ebb.h>

#include <numeric>

#include "tests/devices/test_devices.h"
#include "tests/nodes/onnx/rig.h"
#include "tools/op_table/numbers.h"

namespace ebb::testing::wire {
namespace {

using Exprs = const std::vector<Expr>&;
using OneOutput = std::function<Expr(Graph&, Exprs)>;

struct Exporter : Rig {
  Exporter() { graph.set_training(false); }

  void write(const std::vector<OnnxExportInput>& inputs, const OneOutput& function,
             const std::map<std::string, OnnxSizes>& sizes = {}) {
    last = function;
    export_onnx(path, context, [&](Graph& own, Exprs x) { return std::vector{function(own, x)}; },
                {inputs, {"y"}, sizes});
  }
  Expr imported(Exprs inputs) {
    return OnnxFunction(Model(context), OnnxFile(path))(graph, inputs)[0];
  }
  /// The file against the function itself.
  void check_on(Exprs inputs) {
    const Expr y = imported(inputs), expected = last(graph, inputs);
    CHECK(y.shape() == expected.shape());
    CHECK(test::difference(test::numbers(y), test::numbers(expected), 2e-5) == "");
  }
  Expr symbols(const Shape& shape) { return cast(floor(rand(graph, shape) * 5), DType::i64); }
  /// The number of nodes with that operator, which is field 4 of a node.
  int count_of(const Text& op) const {
    const Text bytes = contents_of(path), field = part(4, op);
    int count = 0;
    for (auto at = bytes.find(field); at != Text::npos; at = bytes.find(field, at + 1)) ++count;
    return count;
  }
  void check_names(const Scope& scope) const {
    const TensorMap stored = OnnxFile(path).initializers(context.device());
    for (const Parameter& each : scope.parameters())
      CHECK(stored.at(each.name()).to_vector() == each.value().to_vector());
  }

  ScratchFolder folder;
  std::string path = folder.path("model.onnx");
  OneOutput last;
};

TEST_CASE_FIXTURE(Exporter, "an export has its names, its dynamic axes and its values") {
  const Linear classifier(model.scope("classifier"), 2, 1);
  classifier.weight().set({1, 10});
  classifier.bias()->set({100});
  const auto scores = [&](ebb::Graph&, const std::vector<ebb::Expr>& inputs) {
    return std::vector{classifier(mean(inputs[0], 1))};
  };
  ebb::export_onnx(path, context, scores,
                   {.inputs = {{"features", {"batch", "sequence", 2}}},
                    .outputs = {"scores"},
                    .sizes = {{"sequence", {.most = 512}}}});
  const OnnxFile written(path);
  REQUIRE(written.inputs().size() == 1);
  CHECK(written.inputs()[0].name == "features");
  CHECK(written.inputs()[0].shape == Shape{-1, -1, 2});
  CHECK(written.outputs() == std::vector<Text>{"scores"});
  CHECK(imported({graph.input({1, 2, 2}, {1, 2, 3, 4})}).to_vector() == Floats{132});
  check_names(model);
}

TEST_CASE_FIXTURE(Exporter, "a model on a GPU exports, and runs on a CPU [gpu]" *
                                doctest::skip(!test::has_gpu())) {
  const Context gpu({.device = "gpu"});
  const Model trained(gpu);
  const Conv2d conv(trained.scope("conv"), 2, 4, 3);
  const BatchNorm2d norm(trained.scope("norm"), 4);
  const Linear head(trained.scope("head"), 4, 3);
  trained.parameter("norm.running_mean").initialize(init::uniform(0.5, 2));
  const auto scores = [&](Graph&, Exprs x) {
    return std::vector{head(mean(relu(norm(conv(x[0]))), {2, 3}))};
  };
  export_onnx(path, gpu, scores, {.inputs = {{"x", {"batch", 2, 6, 6}}}, .outputs = {"y"}});
  check_names(trained);
  Graph there(gpu);
  there.set_training(false);
  const Expr x = randn(graph, {5, 2, 6, 6});
  const Expr expected = scores(there, {there.input(x.shape(), x.to_vector())})[0];
  CHECK(test::difference(test::numbers(imported({x})), test::numbers(expected), 2e-5) == "");
}

TEST_CASE_FIXTURE(Exporter, "layers on images export as their operators, for any height") {
  const Conv2d conv(model.scope("conv"), 2, 4, 3, {.stride = 2, .padding = 1});
  const BatchNorm2d norm(model.scope("norm"), 4);
  const GroupNorm groups(model.scope("groups"), 2, 4);
  for (const char* name : {"norm.running_mean", "norm.running_var", "norm.weight", "groups.bias"})
    model.parameter(name).initialize(init::uniform(0.5, 2));
  write({{"x", {"batch", 2, "height", 6}}},
        [&](Graph&, Exprs x) {
          return flatten(groups(max_pool2d(dropout(relu(norm(conv(x[0]))), 0.5))), 1);
        },
        {{"height", {.least = 4}}});
  check_on({randn(graph, {1, 2, 71, 6})});
  for (const char* op : {"Conv", "BatchNormalization", "Relu", "MaxPool"}) CHECK(count_of(op) == 1);
  check_names(model);
}

TEST_CASE_FIXTURE(Exporter,
                  "indices may be computed from a mask, whatever its values in an export") {
  const Embedding places(model.scope("places"), 3, 1);
  places.weight().set({10, 20, 30});
  write({{"mask", {"length"}}},
        [&](Graph&, Exprs x) { return places(cast(cumsum(x[0], 0) - 1, DType::i64)); });
  CHECK(imported({graph.input({4}, {1, 0, 1, 1})}).to_vector() == Floats{10, 10, 20, 30});
}

TEST_CASE_FIXTURE(Exporter, "a causal transformer exports for any batch and length") {
  const Embedding tokens(model.scope("tokens"), 5, 8);
  const Parameter places = model.add("places", {128, 8}, init::normal(0, 1));
  const TransformerBlock block(model.scope("block"), 8, 2, {.causal = true});
  write({{"ids", {"batch", "length"}, DType::i64}},
        [&](Graph& own, Exprs x) {
          return block(tokens(x[0]) + slice(own.parameter(places), 0, 0, x[0].shape()[1]));
        },
        {{"length", {.most = 128}}});
  check_on({symbols({1, 1})});
  check_on({symbols({3, 9})});
  CHECK(count_of("LayerNormalization") == 2);
  check_names(model);
}

TEST_CASE_FIXTURE(Exporter, "recurrent layers export as ONNX's, with the code for each position") {
  const Embedding words(model.scope("words"), 5, 3);
  const LSTM lstm(model.scope("lstm"), 3, 2, {.layers = 2, .bidirectional = true});
  const GRU gru(model.scope("gru"), 4, 3);
  const RNN rnn(model.scope("rnn"), 3, 3, {.bias = false}, Nonlinearity::relu);
  const Linear output(model.scope("output"), 3, 2);
  write({{"ids", {"length"}, DType::i64}},
        [&](Graph&, Exprs x) {
          std::vector<Expr> values = unbind(x[0]);
          for (Expr& each : values) each = words(each);
          const RecurrentResult encoded = gru(lstm(values).outputs);
          values = rnn(encoded.outputs, encoded.state).outputs;
          for (Expr& each : values) each = log_softmax(output(each + encoded.outputs.back()) * 2);
          return stack(values);
        },
        {{"length", {.most = 6}}});
  check_on({symbols({1})});
  check_on({symbols({9})});
  CHECK(count_of("LSTM") == 2);
  CHECK(count_of("GRU") == 1);
  CHECK(count_of("RNN") == 1);
  check_names(model);
}

TEST_CASE_FIXTURE(Exporter, "numbers that follow from dynamic sizes are computed in the file") {
  write({{"x", {"n", "m"}}}, [](Graph& own, Exprs x) {
    const std::int64_t n = x[0].shape()[0], m = x[0].shape()[1];
    std::vector<float> counting(m);
    std::iota(counting.begin(), counting.end(), 1);
    return sum(x[0] * own.input({m}, counting), 1) * (1 / std::sqrt(n)) + double(2 * n * m - 1);
  });
  CHECK(imported({graph.zeros({4, 100}) + 1}).to_vector() == Floats(4, 5050 * 0.5 + 799));
}

TEST_CASE_FIXTURE(Exporter, "pooling to one cell and doubling take a dynamic axis") {
  write({{"x", {2, "height", 3}}}, [](Graph&, Exprs x) {
    const Expr larger = interpolate(x[0], {2 * x[0].shape()[1], 6}, {Interpolation::linear});
    return larger - adaptive_avg_pool2d(x[0], 1);
  });
  check_on({randn(graph, {2, 70, 3})});
}

TEST_CASE_FIXTURE(Exporter, "an imported model exports after fine-tuning with a new head") {
  const OnnxFunction trunk(
      model.scope("trunk"),
      file(input("ids", i64, {-1, 2}) + floats("table", {5, 1}, {1, -2, 3, 4, 0.5}) +
           floats("w", {2, 2}, {1, 2, -1, 0.5}) + node("Gather", {"table", "ids"}, "rows") +
           node("Flatten", {"rows"}, "flat") + node("MatMul", {"flat", "w"}, "z") +
           node("Tanh", {"z"}, "features") + output("features")));
  const Linear head(model.scope("head"), 2, 3);
  const auto network = [&](Graph& own, Exprs x) { return head(trunk(own, x)[0]); };
  graph.backward(sum(network(graph, {symbols({8, 2})})));
  Adam(model, {.learning_rate = 0.1}).step();
  graph.clear();
  write({{"ids", {"batch", 2}, DType::i64}}, network);
  check_on({graph.input({3, 2}, std::vector<std::int64_t>{0, 1, 2, 3, -1, -4})});
  check_names(model);
}

TEST_CASE_FIXTURE(Exporter, "cells, composed ops, adapters and weights in 16 bits export") {
  const Model narrow(context, {.dtype = DType::f16});
  const Embedding table(narrow.scope("table"), 5, 4);
  // It has the same names as `adapted`.
  const Linear plain(narrow.scope("layer"), 4, 4), adapted(model.scope("layer"), 4, 4);
  const Lora lora(model, {.rank = 2});
  for (const Parameter& each : lora.adapters().parameters()) each.initialize(init::normal(0, 1));
  const CustomOp squashed =
      composed_op({.name = "squashed", .value = [](Exprs x) { return tanh(x[0]); }});
  const auto step = cell([&](const Expr& x) { return squashed(adapted(x)); });
  write({{"ids", {"batch"}, DType::i64}},
        [&](Graph&, Exprs x) { return step(step(plain(table(x[0])))); });
  check_on({symbols({7})});
}

TEST_CASE_FIXTURE(Exporter, "one error lists all that cannot be exported, and the old file stays") {
  folder.write("model.onnx", "old");
  const Linear layer(model, 32, 1);
  quantize(model, 8);
  const CustomOp own_sum =
      elementwise_op({.name = "sum", .value = [](const auto& x) { return x[0]; }});
  const auto attempt = [&] {
    write({{"x", {"n", 32}}}, [&](Graph&, Exprs x) {
      const Expr y = lgamma(own_sum(x[0])) + rand_like(x[0]) + layer(x[0]);
      return max(x[0]).item() > 0 ? y : -y;
    });
  };
  for (const char* reason : {"lgamma (exporting.cc:", "no operator for lgamma", "custom op",
                             "rand (exporting.cc:", "quantized", "depends on an input"}) {
    check_file_error(path, reason, attempt);
  }
  CHECK(contents_of(path) == "old");
  CHECK(folder.names().size() == 1);
}

TEST_CASE_FIXTURE(Exporter, "a size that is baked in is caught at export") {
  const auto check = [&](const char* reason, const OneOutput& function) {
    check_refused(reason, [&] { write({{"x", {"n", 3}}}, function); });
  };
  check("fails with n = 64", [](Graph&, Exprs x) { return reshape(x[0], {2, 3}); });
  check("fails with n = 2", [](Graph&, Exprs x) { return reshape(x[0], {32, 3}); });
  check("other ops at other sizes", [](Graph&, Exprs x) { return sum(unbind(x[0])); });
  check("other ops at other sizes",
        [](Graph&, Exprs x) { return x[0].shape()[0] > 50 ? exp(x[0]) : x[0]; });
  check("other ops at other sizes", [](Graph&, Exprs x) {
    std::vector<Expr> rows = unbind(x[0]);
    std::swap(rows[0], rows[1]);
    return stack(rows);
  });
  check("a size changes", [](Graph&, Exprs x) {
    return slice(x[0], 0, 0, std::min<std::int64_t>(x[0].shape()[0], 10));
  });
  check("a number changes", [](Graph&, Exprs x) { return x[0] * std::log(x[0].shape()[0]); });
  check("numbers from the host", [](Graph& own, Exprs x) {
    std::vector<float> first(x[0].shape()[0]);
    first[0] = 1;
    return x[0] * own.input({first.size(), 1}, first);
  });
  check("its padding changes", [](Graph&, Exprs x) {
    return max_pool1d(transpose(x[0]), {.window = 3, .stride = 2, .padding = Padding::same});
  });
  CHECK(folder.names().empty());
}

TEST_CASE_FIXTURE(Exporter, "a key-value cache and arithmetic in 16 bits are refused") {
  const MultiheadAttention attention(model, 4, 2, {.causal = true});
  const auto attempt = [&] {
    write({{"x", {3, 4}}}, [&](Graph&, Exprs x) {
      KeyValueCache cache;
      attention(x[0], {.cache = &cache});
      return exp(cast(attention(x[0], {.cache = &cache}), DType::bf16));
    });
  };
  for (const char* reason : {"no export of its part append", "it computes in bf16"})
    check_refused(reason, attempt);
}

TEST_CASE_FIXTURE(Exporter, "export refuses bad options") {
  const auto check = [&](const char* reason, const OnnxExportOptions& options) {
    check_refused(reason, [&] {
      export_onnx(
          path, context, [](Graph&, Exprs x) { return x; }, options);
    });
  };
  const std::vector<OnnxExportInput> one{{"x", {"n"}}};
  check("at least one output", {one, {}});
  check("needs a name", {one, {""}});
  check("the name \"x\"", {one, {"x"}});
  check("gives 1 outputs, but the options name 2", {one, {"y", "z"}});
  check("either a size or a name", {{{"x", {-1}}}, {"y"}});
  check("no input's axis", {one, {"y"}, {{"m", {}}}});
  check("three sizes", {one, {"y"}, {{"n", {.most = 3}}}});
  check("from 1 to 2^31", {one, {"y"}, {{"n", {.step = 0}}}});
}

}  // namespace
}  // namespace ebb::testing::wire
