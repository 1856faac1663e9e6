// Imported models against outside references: ONNX's own cases, ONNX Runtime and real models.
#include <ebb/arithmetic.h>
#include <ebb/check_gradients.h>
#include <ebb/creation.h>
#include <ebb/idx.h>
#include <ebb/layers.h>
#include <ebb/losses.h>
#include <ebb/onnx.h>
#include <ebb/optimizer.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/devices/test_devices.h"
#include "tests/framework/files/scratch_folder.h"

namespace ebb::testing {
namespace {

namespace fs = std::filesystem;

/// Empty if there is none.
std::string difference(const Expr& y, const Tensor& expected, double relative, double absolute) {
  if (y.shape() != expected.shape() || y.dtype() != expected.dtype()) {
    return to_string(y.dtype()) + to_string(y.shape()) + " for " + to_string(expected.dtype()) +
           to_string(expected.shape());
  }
  if (!is_floating(y.dtype())) {
    return y.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>() ? ""
                                                                             : "other integers";
  }
  const std::vector<double> a = y.to_vector<double>(), b = expected.to_vector<double>();
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isinf(b[i]) || !(std::abs(a[i] - b[i]) <= absolute + relative * std::abs(b[i]))) {
      return fmt::format("{} for {} at {}", a[i], b[i], i);
    }
  }
  return "";
}

/// Debian's libonnx-testdata, or a folder laid out like it.
fs::path cases_folder() {
  const char* given = std::getenv("EBB_ONNX_CASES");
  return given ? given : "/usr/share/libonnx-testdata/data";
}

/// Throws if the case is refused.
void run_case(const Context& context, const fs::path& folder) {
  const OnnxFile file(folder / "model.onnx");
  const OnnxFunction function(Model(context, {.dtype = file.dtype()}), file);
  const auto tensor = [&](const char* kind, std::size_t i) {
    return read_onnx_tensor(folder / fmt::format("test_data_set_0/{}_{}.pb", kind, i),
                            context.device());
  };
  Graph graph(context);
  std::vector<Expr> inputs(file.inputs().size());
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = graph.input(tensor("input", i));
  const std::vector<Expr> outputs = function(graph, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor expected = tensor("output", i);
    // These cases hold one run of NumPy's generator, so only their shapes and types count.
    const bool is_random = folder.filename().string().starts_with("test_bernoulli");
    CHECK(difference(outputs[i], expected, 1e-3, is_random ? 1 : 1e-7) == "");
  }
}

/// How many cases pass. The others must be refused for a reason that has a name.
int passing_cases(const std::string& device, const std::string& kind) {
  // Whatever is refused of these, it is for its types.
  const std::vector<std::string> required{"averagepool",
                                          "basic_conv_",
                                          "batchnorm",
                                          "concat",
                                          "constant",
                                          "conv_",
                                          "convtranspose",
                                          "depthtospace",
                                          "expand",
                                          "flatten",
                                          "gather",
                                          "gemm",
                                          "global",
                                          "gru",
                                          "instancenorm",
                                          "layer_norm",
                                          "lrn",
                                          "lstm",
                                          "matmul_",
                                          "maxpool",
                                          "mvn",
                                          "reshape",
                                          "resize",
                                          "rnn",
                                          "shape",
                                          "simple_rnn",
                                          "size",
                                          "slice",
                                          "spacetodepth",
                                          "split_",
                                          "squeeze",
                                          "tile",
                                          "transpose",
                                          "unsqueeze",
                                          "upsample",
                                          "bernoulli",
                                          "dequantizelinear",
                                          "dynamicquantize",
                                          "gridsample",
                                          "matmulinteger",
                                          "nonmax",
                                          "quantize"};
  const Context context({.device = device, .threads = 1, .tf32 = false});
  int passed = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(cases_folder() / kind)) {
    const std::string name = folder.path().filename();
    INFO(name);
    try {
      run_case(context, folder);
      ++passed;
    } catch (const Error& error) {
      const std::string message = error.what();
      INFO(message);
      CHECK(message.find("not supported") != std::string::npos);
      const auto names_it = [&](const std::string& op) { return name.starts_with("test_" + op); };
      if (std::ranges::any_of(required, names_it))
        CHECK(message.find(" type") != std::string::npos);
    }
  }
  MESSAGE(passed, " cases of ", kind, " pass");
  return passed;
}

void check_cases(const std::string& device) {
  CHECK(passing_cases(device, "node") >= 821);
  CHECK(passing_cases(device, "pytorch-converted") >= 82);
  CHECK(passing_cases(device, "pytorch-operator") >= 35);
  CHECK(passing_cases(device, "simple") >= 7);
}

TEST_CASE("ONNX's own cases pass or are refused by name [cpu]" *
          doctest::skip(!fs::exists(cases_folder()))) {
  check_cases("cpu");
}

TEST_CASE("ONNX's own cases pass or are refused by name [gpu]" *
          doctest::skip(!fs::exists(cases_folder()) || !test::has_gpu())) {
  check_cases("gpu");
}

std::string reference_model(int opset, const char* extension) {
  return fmt::format("{}/opset_{}.{}", EBB_ONNX_REFERENCES, opset, extension);
}

TEST_ON_DEVICES(
    "operators of older and newer opsets give what ONNX Runtime or ONNX's evaluator does") {
  const Context context({.device = device, .tf32 = false});
  for (const int opset : {10, 18, 20, 21, 23, 29}) {
    const OnnxFile file(reference_model(opset, "onnx"));
    const TensorMap expected = read_tensors(reference_model(opset, "npz"), context.device());
    const OnnxFunction function(Model(context), file);
    Graph graph(context);
    const std::vector<Expr> outputs = function(graph, {});
    REQUIRE(outputs.size() == expected.size());
    for (std::size_t i = 0; const std::string& name : file.outputs()) {
      INFO(name, " of opset ", opset);
      CHECK(difference(outputs[i++], expected.at(name), 1e-5, 2e-6) == "");
    }
  }
}

TEST_CASE("imported operators pass the gradient check") {
  int opset = 0;
  SUBCASE("opset 20") { opset = 20; }
  SUBCASE("opset 21") { opset = 21; }
  SUBCASE("opset 29") { opset = 29; }
  const Context context({.device = "cpu"});
  const Model model(context);
  const OnnxFunction function(model, OnnxFile(reference_model(opset, "onnx")));
  const auto loss = [&](Graph& graph) {
    std::vector<Expr> terms;
    for (const Expr& y : function(graph, {})) {
      if (is_floating(y.dtype())) terms.push_back(sum(sin(y)));
    }
    return sum(terms);
  };
  const GradientReport report = check_gradients(model, loss, {.max_elements = 0});
  INFO(report.table());
  CHECK(report.passed());
  CHECK(report.entries.size() > (opset == 20 ? 15 : 50));
  CHECK(report.without_gradient.empty());
}

TEST_CASE("PyTorch's exports train the same parameters in the same way as PyTorch" *
          doctest::skip(!std::getenv("EBB_ONNX_EXPORTS"))) {
  const Context context({.device = "cpu"});
  for (const char* name : {"llama", "gpt2", "bert", "resnet"}) {
    for (const char* exporter : {"script", "dynamo"}) {
      const std::string stem =
          fmt::format("{}/{}_{}", std::getenv("EBB_ONNX_EXPORTS"), name, exporter);
      INFO(stem);
      const TensorMap expected = read_tensors(stem + ".npz", context.device());
      const Model model(context);
      const OnnxFunction network(model, OnnxFile(stem + ".onnx"));
      std::vector<std::int64_t> sizes;
      for (const Parameter& each : model.parameters()) sizes.push_back(each.shape().size());
      std::sort(sizes.begin(), sizes.end());
      CHECK(sizes == expected.at("sizes").to_vector<std::int64_t>());
      Graph graph(context);
      const auto output = [&] { return network(graph, {graph.input(expected.at("x"))})[0]; };
      SGD(model, {.learning_rate = 0.1}).minimize(mean(sin(output())));
      graph.clear();
      CHECK(difference(output(), expected.at("y"), 1e-5, 1e-5) == "");
    }
  }
}

/// A model from make_published.py, with what ONNX Runtime computed.
struct Published {
  explicit Published(const std::string& name)
      : stem(fs::path(std::getenv("EBB_ONNX_PUBLISHED")) / name) {}

  Expr run(const OnnxOptions& options = {}) {
    const OnnxFile file(stem + ".onnx");
    std::vector<Expr> inputs;
    for (const OnnxInput& input : file.inputs()) inputs.push_back(stored(input.name));
    return OnnxFunction(Model(context), file, options)(graph, inputs)[0];
  }
  Expr stored(const std::string& name) { return graph.input(tensors.at(name)); }

  std::string stem;
  Context context{{.tf32 = false}};
  TensorMap tensors = read_tensors(stem + ".npz", context.device());
  Graph graph{context};
};

TEST_CASE("a Piper voice without noise gives ONNX Runtime's sound" *
          doctest::skip(!std::getenv("EBB_ONNX_PUBLISHED"))) {
  Published piper("piper");
  CHECK(difference(piper.run(), piper.tensors.at("expected"), 0, 1e-4) == "");
}

TEST_CASE(
    "quantized MiniLM gives ONNX Runtime's results, but for activations that round the other way" *
    doctest::skip(!std::getenv("EBB_ONNX_PUBLISHED"))) {
  Published minilm("minilm");
  const Expr y = minilm.run(), expected = minilm.stored("expected");
  CHECK((sum(y * expected) / sqrt(sum(y * y) * sum(expected * expected))).item() > 0.99);

  // A last bit can tip a rounding, which then tips more. So each quantizer is now given ONNX
  // Runtime's result, once that is known to be a rounding of Ebb's operand.
  int count = 0;
  const auto same_rounding = [&](const OnnxNode& node) {
    const auto part = [&](int k) { return minilm.stored(fmt::format("{}.{}", count, k)); };
    std::vector<Expr> parts{part(0), part(1), part(2)};
    const Expr steps = node.input(0) / parts[1] + cast(parts[2], DType::f32);
    CHECK(max(abs(steps - cast(parts[0], DType::f32))).item() < 0.501);
    ++count;
    return parts;
  };
  const Expr guided = minilm.run({.operators = {{"", "DynamicQuantizeLinear", same_rounding}}});
  CHECK(count == 24);
  CHECK(difference(guided, minilm.tensors.at("expected"), 0, 1e-5) == "");
}

TEST_CASE("the MNIST model gives its reference logits and passes the gradient check" *
          doctest::skip(reference_folder().empty())) {
  const std::string folder = reference_folder() + "/onnx_mnist/";
  const Context context({.tf32 = false});
  const Model model(context);
  const OnnxFunction network(model, OnnxFile(folder + "mnist-8.onnx"));
  const auto pixels = read_idx<float>(folder + "t10k-200-images-idx3-ubyte").values;
  const auto logits = [&](Graph& graph, std::size_t i) {
    const Expr image = graph.input({1, 1, 28, 28}, std::span(pixels).subspan(i * 784, 784));
    return network(graph, {image / 255})[0];
  };
  Graph graph(context);
  std::vector<Expr> rows(200);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = logits(graph, i);
  const Tensor expected = read_npy(folder + "logits-200.npy", context.device());
  CHECK(difference(concatenate(rows), expected, 0, 1e-4) == "");

  CHECK(model.parameters().size() == 6);
  const auto loss = [&](Graph& own) { return cross_entropy(logits(own, 62), 9); };
  const GradientReport report = check_gradients(model, loss, {.max_elements = 4, .inputs = false});
  INFO(report.table());
  CHECK(report.passed());
  CHECK(report.without_gradient.empty());
}

TEST_CASE("the MNIST model's own last layer, put on its trunk as a new head, gives its logits" *
          doctest::skip(reference_folder().empty())) {
  const std::string path = reference_folder() + "/onnx_mnist/mnist-8.onnx";
  const Context context({.tf32 = false});
  const Model model(context);
  Graph graph(context);
  const Expr image = rand(graph, {1, 1, 28, 28});
  const ebb::OnnxFile file(path);  // or ebb::OnnxFile::from_bytes(bytes)
  const ebb::OnnxFunction network(model.scope("mnist"), file);
  const std::vector<ebb::Expr> outputs = network(graph, {image});
  const Tensor logits = outputs[0].to_tensor();
  const ebb::OnnxFunction trunk(model.scope("trunk"), file, {.outputs = {"Pooling160_Output_0"}});
  const ebb::Linear head(model.scope("head"), 256, 10);
  const ebb::Expr scores = head(flatten(trunk(graph, {image})[0], 1));
  CHECK(scores.shape() == logits.shape());
  CHECK(model.scope("trunk").parameters().size() == 4);

  const Expr weight = reshape(graph.parameter(model.parameter("mnist.Parameter193")), {256, 10});
  head.weight().set(transpose(weight).to_vector());
  head.bias()->set(model.parameter("mnist.Parameter194").value().to_vector());
  const Tensor pixels = image.to_tensor();
  graph.clear();
  const Expr again = head(flatten(trunk(graph, {graph.input(pixels)})[0], 1));
  CHECK(difference(again, logits, 0, 1e-4) == "");
}

TEST_CASE("UltraFace gives its reference scores and boxes" *
          doctest::skip(reference_folder().empty())) {
  const std::string folder = reference_folder() + "/onnx_ultraface/";
  const Context context({.tf32 = false});
  const Model model(context);
  const OnnxFunction network(model, OnnxFile(folder + "version-RFB-320.onnx"));
  CHECK(model.buffers().size() == 2 * 35);
  std::vector<double> image(3 * 240 * 320);
  for (std::size_t i = 0; i < image.size(); ++i) {
    const std::size_t x = i % 320, y = i / 320 % 240, c = i / 320 / 240;
    image[i] = (static_cast<double>((3 * x + 5 * y + 85 * c + x * y / 64) % 256) - 127) / 128;
  }
  Graph graph(context);
  const std::vector<Expr> outputs = network(graph, {graph.input({1, 3, 240, 320}, image)});
  CHECK(graph.statistics().nodes_evaluated == 0);
  CHECK(difference(outputs[0], read_npy(folder + "scores.npy", context.device()), 0, 1e-5) == "");
  CHECK(difference(outputs[1], read_npy(folder + "boxes.npy", context.device()), 0, 1e-5) == "");
}

}  // namespace
}  // namespace ebb::testing
