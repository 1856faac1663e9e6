// Teaches a Hugging Face language model the style of a text with LoRA, and has it write.
#include <ebb/ebb.h>
#include <ebb/pretrained.h>
#include <fmt/core.h>

#include <filesystem>
#include <random>

#include "support/loop.h"
#include "support/progress.h"

namespace {

constexpr std::size_t window = 128, batch_size = 2, test_windows = 16;

struct Settings {
  std::string folder = "HuggingFaceTB/SmolLM2-135M-Instruct", output, prompt = "ROMEO:\nI";
  int steps = 100, bits = 0;
};

/// Of predicting each token of text[first...] from those before it.
ebb::Expr loss_at(ebb::Graph& graph, const ebb::Pretrained& model, std::span<const int> text,
                  std::size_t first) {
  const ebb::Expr next = graph.input({window}, text.subspan(first + 1, window));
  return cross_entropy(model(graph, text.subspan(first, window)), next);
}

double held_out_loss(ebb::Graph& graph, const ebb::Pretrained& model, std::span<const int> text) {
  graph.set_training(false);
  double total = 0;
  for (std::size_t i = 0; i < test_windows; ++i) {
    total += loss_at(graph, model, text, i * (text.size() - window) / test_windows).item();
    graph.clear();
  }
  return total / test_windows;
}

void train(example::Setup& setup, const ebb::Pretrained& model, std::span<const int> text,
           std::size_t steps) {
  ebb::Graph& graph = setup.graph;
  graph.set_training(true);
  ebb::AdamW optimizer(setup.model);
  example::Loop loop(setup);
  loop.add("optimizer", optimizer);
  std::optional<example::Progress> progress;
  loop.run_steps(steps, [&](std::size_t step) {
    if (!progress) progress.emplace("training", steps * batch_size, step * batch_size);
    std::mt19937_64 random(setup.flags.context.seed << 32 | step);
    std::vector<ebb::Expr> losses(batch_size);
    for (ebb::Expr& each : losses)
      each = loss_at(graph, model, text, random() % (text.size() - window));
    const ebb::Expr loss = mean(losses);
    optimizer.set_learning_rate(1e-3 * static_cast<double>(steps - step) /
                                static_cast<double>(steps));
    optimizer.minimize(loss, {.clip_norm = 1});
    progress->advance(batch_size, loss.item());
    graph.clear();
  });
}

void program(const example::Flags& flags, const Settings& settings) {
  example::Setup setup(flags);
  const ebb::Tokenizer tokenizer(settings.folder);
  const ebb::Pretrained model(setup.context, settings.folder,
                              {.head = ebb::Head::language_model, .bits = settings.bits});
  std::string path = flags.data;
  if (std::filesystem::is_directory(path))
    path += std::filesystem::exists(path + "/input.txt") ? "/input.txt" : "/input.txt.gz";
  const std::vector<int> all = tokenizer.encode(ebb::read_text(path), {.parse_special = false});
  const std::span<const int> held_out = std::span(all).last(all.size() / 10);
  if (held_out.size() <= window)
    throw ebb::Error(fmt::format("{} needs at least {} tokens", path, 10 * window + 10));
  fmt::print("loss_before={:.4f}\n", held_out_loss(setup.graph, model, held_out));

  const ebb::Lora lora = model.adapt({.rank = 8, .alpha = 16});
  setup.model = lora.adapters();
  setup.load();
  train(setup, model, std::span(all).first(all.size() - held_out.size()), settings.steps);
  setup.save();
  if (!settings.output.empty()) model.save_adapter(settings.output, lora);

  std::vector<int> text = tokenizer.encode(settings.prompt);
  const std::vector<int> more = model.generate(
      setup.graph, text, {.max_tokens = 100, .sampling = {.temperature = 0.8, .top_k = 40}});
  text.insert(text.end(), more.begin(), more.end());
  fmt::print("{}\n\ntest_loss={:.4f}\n", tokenizer.decode(text),
             held_out_loss(setup.graph, model, held_out));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  return example::run(
      argc, argv, "Fine-tunes a Hugging Face language model on a text, with LoRA.",
      {.data = "data/tinyshakespeare",
       .epochs = example::no_epochs,
       .extra = {{"--model", "The model's folder", &settings.folder},
                 {"--steps", "Of training", &settings.steps},
                 {"--bits", "8 or 4 quantizes the model's weights", &settings.bits},
                 {"--prompt", "The start of the text that it writes", &settings.prompt},
                 {"--output", "Writes the adapters to this folder, for PEFT", &settings.output}}},
      [&](const example::Flags& flags) { program(flags, settings); });
}
