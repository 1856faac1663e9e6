// Exports the op table's rows and the examples' networks, for tools/release/onnx-runtime.
//
// Each case is NAME.onnx and, for each set of sizes, NAME.K.npz with inputs and expected outputs.
#include <ebb/ebb.h>
#include <ebb/onnx.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <numbers>
#include <numeric>
#include <random>
#include <set>
#include <sstream>

#include "examples/support/loop.h"
#include "examples/support/mnist.h"
#include "examples/support/treebank_program.h"
#include "tools/op_table/table.h"

// The examples themselves, whose headers have all been included above.
namespace cnn {
#include "examples/cnn.cc"
}
namespace gpt {
#include "examples/char_gpt.cc"
}
namespace resnet {
#include "examples/resnet.cc"
}
namespace tagger {
#include "examples/tagger.cc"
}

namespace ebb::test {
namespace {

using Function = std::function<std::vector<Expr>(Graph&, Exprs)>;
using AxisSizes = std::map<std::string, std::int64_t>;

struct Cases {
  std::string path(const std::string& name, const std::string& ending) const {
    return fmt::format("{}/{}.{}", folder, name, ending);
  }

  /// Each input repeats its `values`. By default the outputs are what Ebb computes.
  void add_data(const std::string& name, const Function& function, const OnnxExportOptions& options,
                const AxisSizes& sizes, Arrays values, const Array* expected = nullptr) {
    Graph graph(context);
    graph.set_training(false);
    TensorMap data;
    std::vector<Expr> inputs;
    for (const auto& [input, axes, dtype] : options.inputs) {
      Shape shape;
      for (const OnnxAxis& axis : axes)
        shape.push_back(axis.size < 0 ? sizes.at(axis.name) : axis.size);
      const Numbers& cycle = values[inputs.size()].values;
      Numbers all(shape.size());
      for (std::size_t i = 0; i < all.size(); ++i) all[i] = cycle[i % cycle.size()];
      data[input] = inputs.emplace_back(graph.input(shape, all, {dtype})).to_tensor();
    }
    for (std::size_t k = 0; const Expr& y : function(graph, inputs)) {
      data[options.outputs[k++]] =
          expected ? Tensor(context.device(), expected->shape, expected->values, y.dtype())
                   : y.to_tensor();
    }
    write_tensors(path(name, fmt::format("{}.npz", ++count)), data);
  }

  /// Floating inputs are drawn from [-1, 1), and integers from [0, 5).
  void add_model(const std::string& name, const Function& function,
                 const OnnxExportOptions& options, const std::vector<AxisSizes>& runs) {
    export_onnx(path(name, "onnx"), context, function, options);
    std::vector<Array> values;
    for (const OnnxExportInput& input : options.inputs) {
      Numbers& cycle = values.emplace_back().values;
      while (cycle.size() < 1009) {
        const auto drawn = static_cast<double>(random() % 1000);
        cycle.push_back(is_floating(input.dtype) ? drawn / 500 - 1 : std::fmod(drawn, 5));
      }
    }
    for (const AxisSizes& sizes : runs) add_data(name, function, options, sizes, values);
  }

  /// First values would leave norms and tables too plain to show a mistake.
  void disturb(const Model& model) const {
    for (const Parameter& each : model.parameters()) {
      if (each.shape().rank() == 1) each.initialize(init::uniform(-0.5, 1));
    }
    for (const Parameter& each : model.buffers()) {
      if (is_floating(each.dtype())) each.initialize(init::uniform(0.5, 1.5));
    }
  }

  std::string folder;
  Context context{{.device = "cpu", .threads = 1}};
  std::minstd_rand random{};
  int count = 0;
};

/// With the row's shapes and reference, or else with all axes of the size `dynamic` made dynamic.
void add_row(Cases& cases, const std::string& name, const Row& row, std::int64_t dynamic) {
  OnnxExportOptions options{.outputs = {"y"}};
  if (dynamic > 0) options.sizes["n"] = {dynamic, dynamic + 8};
  for (const Input& given : row.inputs) {
    OnnxExportInput input{fmt::format("x{}", options.inputs.size()),
                          {},
                          is_floating(given.dtype) ? DType::f32 : given.dtype};
    for (const std::int64_t size : given.shape)
      input.shape.push_back(size == dynamic ? OnnxAxis("n") : OnnxAxis(size));
    options.inputs.push_back(input);
  }
  const auto function = [&](Graph&, Exprs x) { return std::vector{row.expression(x)}; };
  try {
    export_onnx(cases.path(name, "onnx"), cases.context, function, options);
  } catch (const Error& error) {
    const std::string reason = error.what();
    return write_file(cases.path(name, "refused"),
                      row.title() + reason.substr(reason.find("':") + 1));
  }
  write_file(cases.path(name, "title"), row.title());
  const std::vector<Array> values = draw(row.inputs);
  const Array expected = row.reference(values);
  // The table has dropout as it is in training.
  const bool is_for_training = row.name.starts_with("dropout");
  cases.add_data(name, function, options, {{"n", dynamic}}, values,
                 is_for_training ? nullptr : &expected);
  if (dynamic > 0) cases.add_data(name, function, options, {{"n", dynamic + 11}}, values);
}

void add_rows(Cases& cases) {
  for (const Family& family : op_families()) {
    for (int i = 0; const Row& row : family.rows()) {
      const std::string name = fmt::format("{}-{}", family.name, ++i);
      add_row(cases, "fixed-" + name, row, -1);
      const Shape& shape = row.inputs[0].shape;
      for (const std::int64_t size : std::set(shape.begin(), shape.end())) {
        // With many axes of one size, the operand would be huge.
        if (size > 1 && std::ranges::count(shape, size) < 4)
          add_row(cases, fmt::format("dynamic-{}-{}", name, size), row, size);
      }
    }
  }
}

void add_image_models(Cases& cases) {
  const Model small(cases.context), large(cases.context);
  const cnn::Network cnn(small);
  cases.add_model("model-cnn", [&](Graph&, Exprs x) { return std::vector{cnn(x[0])}; },
                  {{{"images", {"batch", 1, 28, 28}}}, {"scores"}},
                  {{{"batch", 1}}, {{"batch", 70}}});
  const resnet::ResNet resnet(large, 10);
  cases.disturb(large);
  cases.add_model("model-resnet", [&](Graph&, Exprs x) { return std::vector{resnet(x[0])}; },
                  {{{"images", {"batch", 3, "height", "width"}}},
                   {"scores"},
                   {{"height", {32, 128}}, {"width", {32, 128}}}},
                  {{{"batch", 1}, {"height", 224}, {"width", 224}},
                   {{"batch", 3}, {"height", 131}, {"width", 29}}});
}

void add_text_models(Cases& cases) {
  const Model transformer(cases.context), recurrent(cases.context);
  const gpt::Gpt gpt(transformer, 65, gpt::small);
  cases.disturb(transformer);
  cases.add_model("model-gpt", [&](Graph& graph, Exprs x) { return std::vector{gpt(graph, x[0])}; },
                  {{{"symbols", {"batch", "sequence"}, DType::i64}},
                   {"scores"},
                   {{"batch", {.most = 8}}, {"sequence", {.most = 32}}}},
                  {{{"batch", 1}, {"sequence", 1}},
                   {{"batch", 9}, {"sequence", 64}},
                   {{"batch", 1}, {"sequence", 37}}});

  example::Lexicon lexicon;
  for (const char* word : {"a", "b", "c", "d", "e"}) {
    lexicon.words.add(word);
    lexicon.characters.add(word);
  }
  const tagger::Network net(recurrent, lexicon);
  const auto tag = [&](Graph&, Exprs x) {
    const Expr spelt = net.spelling(unbind(net.characters(x[1]), 1)).state.output();
    std::vector<Expr> scores =
        net.context(unbind(concatenate({net.words(x[0]), spelt}, 1))).outputs;
    for (Expr& each : scores) each = net.output(dropout(each, 0.3));
    return std::vector{stack(scores)};
  };
  cases.add_model(
      "model-tagger", tag,
      {{{"words", {"length"}, DType::i64}, {"letters", {"length", "spelling"}, DType::i64}},
       {"scores"},
       {{"spelling", {.most = 12}}}},
      {{{"length", 1}, {"spelling", 1}}, {{"length", 83}, {"spelling", 15}}});
}

/// What those four lack: the other recurrent layers, states, and a block like Llama's.
void add_other_layers(Cases& cases) {
  const Model model(cases.context);
  const GRU gru(model.scope("gru"), 8, 4, {.layers = 2, .bidirectional = true});
  const RNN rnn(model.scope("rnn"), 8, 8, {.bias = false}, Nonlinearity::relu);
  const LSTM lstm(model.scope("lstm"), 8, 8);
  const RMSNorm norm(model.scope("norm"), 8);
  const MultiheadAttention attention(model.scope("attention"), 8, 4,
                                     {.key_heads = 2, .causal = true, .rotary = RotaryOptions{}});
  cases.disturb(model);
  const auto layers = [&](Graph&, Exprs x) {
    const RecurrentResult first = gru(unbind(attention(norm(x[0])), 1));
    const RecurrentResult last = lstm(rnn(first.outputs).outputs, RecurrentState({x[1]}, {x[1]}));
    return std::vector{stack(last.outputs, 1), last.state.memory()[0], stack(first.state.hidden()),
                       first.outputs.back()};
  };
  cases.add_model("model-layers", layers,
                  {{{"x", {"batch", "sequence", 8}}, {"start", {"batch", 8}}},
                   {"y", "memory", "hidden", "last"}},
                  {{{"batch", 1}, {"sequence", 1}}, {{"batch", 3}, {"sequence", 130}}});
}

}  // namespace
}  // namespace ebb::test

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: {} FOLDER\n", argv[0]);
    return 2;
  }
  ebb::test::Cases cases{argv[1]};
  add_rows(cases);
  add_image_models(cases);
  add_text_models(cases);
  add_other_layers(cases);
}
