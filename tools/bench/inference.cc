// ebb-bench-inference: Ebb's side of `tools/compare --inference`. It prints one JSON line.
#include <ebb/ebb.h>
#include <ebb/onnx.h>
#include <ebb/pretrained.h>
#include <ebb/traced_step.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>

#include "timing.h"

namespace {

/// As a JSON object, for each of the `count` things that a step does.
std::string timing_of(const ebb::Context& context, const std::function<void()>& step,
                      double count = 1) {
  const std::array<double, 5> times = bench::StepTimer(context.device(), step).five_runs();
  return fmt::format(R"({{"ms": {:.5g}, "min": {:.5g}, "max": {:.5g}}})", times[2] / count,
                     times[0] / count, times[4] / count);
}

/// `folder` has input_0.npy and so on, and gets output_0.npy.
void time_onnx(const ebb::Context& context, const std::string& path, const std::string& folder,
               bool profiles) {
  const ebb::OnnxFile file(path);
  const ebb::Model model(context);
  const ebb::OnnxFunction function(model, file, {.outputs = {file.outputs().at(0)}});
  std::vector<ebb::Tensor> tensors;
  for (std::size_t i = 0; i < file.inputs().size(); ++i)
    tensors.push_back(ebb::read_npy(fmt::format("{}/input_{}.npy", folder, i), context.device()));
  ebb::Graph graph(context);
  graph.set_training(false);
  std::vector<float> output;
  ebb::Shape shape;
  const auto step = [&] {
    std::vector<ebb::Expr> inputs;
    inputs.reserve(tensors.size());
    for (const ebb::Tensor& tensor : tensors) inputs.push_back(graph.input(tensor));
    const ebb::Expr y = function(graph, inputs)[0];
    shape = y.shape();
    output.resize(shape.size());
    y.evaluate_into(output);
    graph.clear();
  };
  fmt::print("{}\n", timing_of(context, step));
  ebb::write_npy(folder + "/output_0.npy", ebb::Tensor(context.device(), shape, output));
  if (!profiles) return;
  const ebb::Profiler profiler(context);
  for (int i = 0; i < 10; ++i) step();
  fmt::print("{}", profiler.table(200));
}

void time_sample(const ebb::Context& context) {
  constexpr int width = 16, samples = 1000;
  const ebb::Model model(context);
  const ebb::LSTM lstm(model.scope("lstm"), 1, width);
  const ebb::Linear level(model.scope("level"), width, 1);
  const auto function = [&](ebb::Graph&, const ebb::Expr& x, std::vector<ebb::Expr>& state) {
    const ebb::RecurrentState next = lstm.step(x, ebb::RecurrentState({state[0]}, {state[1]}));
    state = {next.hidden()[0], next.memory()[0]};
    return level(state[0]);
  };
  ebb::TracedStep filter(context, {1}, function, {.state = {{width}, {width}}});
  const auto step = [&] {
    for (int i = 0; i < samples; ++i) {
      std::array<float, 1> in{static_cast<float>(i % 50) / 25 - 1}, out{};
      filter(in, out);
    }
  };
  fmt::print("{}\n", timing_of(context, step, samples));
}

/// `ids` is [pieces, length], and tools/bench/inference.py says what is measured on it.
void time_language(const ebb::Context& context, const std::string& folder, const std::string& ids,
                   int bits) {
  constexpr std::size_t short_prompt = 32, long_prompt = 512, generated = 128;
  const ebb::Pretrained model(context, folder,
                              {.model = {.dtype = bits == 16 ? ebb::DType::bf16 : ebb::DType::f32},
                               .bits = bits < 16 ? bits : 0});
  const ebb::Tensor pieces = ebb::read_npy(ids, context.device());
  const std::vector<int> all = pieces.to_vector<int>();
  const std::span text(all);
  ebb::Graph graph(context);
  graph.set_training(false);

  const auto prompt = [&] { model.generate(graph, text.first(long_prompt), {.max_tokens = 1}); };
  std::vector<ebb::KeyValueCache> start;
  argmax(model(graph, text.first(short_prompt), {.caches = &start})).to_vector<int>();
  const auto tokens = [&] {
    const auto mark = graph.mark();
    {
      std::vector<ebb::KeyValueCache> caches = start;
      for (const int& id : text.subspan(short_prompt, generated))
        argmax(model(graph, {&id, 1}, {.caches = &caches})).to_vector<int>();
    }
    graph.revert(mark);
  };
  const auto median_of_three = [&](const std::function<void()>& step) {
    const bench::StepTimer timer(context.device(), step);
    std::array times{timer.time(1), timer.time(1), timer.time(1)};
    std::ranges::sort(times);
    return times[1];
  };
  const double token_ms = median_of_three(tokens) / generated, prompt_ms = median_of_three(prompt);

  const auto length = static_cast<std::size_t>(pieces.shape()[1]), count = text.size() / length;
  double loss = 0;
  for (std::size_t i = 0; i < count; ++i) {
    graph.clear();
    const std::span piece = text.subspan(i * length, length);
    loss += cross_entropy(model(graph, piece.first(length - 1)),
                          graph.input({length - 1}, piece.last(length - 1)))
                .item();
  }
  fmt::print(R"({{"token_ms": {:.4g}, "prompt_ms": {:.4g}, "perplexity": {:.4f}}})"
             "\n",
             token_ms, prompt_ms, std::exp(loss / static_cast<double>(count)));
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Times inference on a CPU, for tools/compare --inference.");
  ebb::ContextOptions options{.device = "cpu", .threads = 1};
  std::string model, inputs;
  int bits = 32;
  bool profiles = false;
  app.add_option("--threads", options.threads)->capture_default_str();
  app.require_subcommand(1);
  CLI::App* const onnx = app.add_subcommand("onnx", "One call of an ONNX model");
  onnx->add_option("file", model)->required();
  onnx->add_option("folder", inputs, "Has input_0.npy and so on")->required();
  onnx->add_flag("--profile", profiles, "Also prints a table of kernels");
  CLI::App* const language = app.add_subcommand("language", "A pretrained language model");
  language->add_option("folder", model)->required();
  language->add_option("ids", inputs, "A .npy file of pieces of text")->required();
  language->add_option("--bits", bits)->check(CLI::IsMember({32, 16, 8, 4}));
  app.add_subcommand("sample", "An LSTM of width 16 through a TracedStep");
  CLI11_PARSE(app, argc, argv);

  const ebb::Context context(options);
  if (*onnx) {
    time_onnx(context, model, inputs, profiles);
  } else if (*language) {
    time_language(context, model, inputs, bits);
  } else {
    time_sample(context);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
