// Times a pretrained model's fine-tuning or its tokenizer, on one CPU thread, with the lines of a
// text. torch_pretrained.py does the same with transformers, and prints both.
#include <ebb/ebb.h>
#include <ebb/pretrained.h>
#include <fmt/core.h>

#include <chrono>
#include <sstream>

namespace {

/// The mean seconds of a call, after two that are not timed.
double seconds_of(std::size_t calls, const std::function<void(std::size_t)>& call) {
  call(0);
  call(1);
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < calls; ++i) call(2 + i);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(calls);
}

double time_work(const std::string& work, const std::string& folder, const std::string& text,
                 std::size_t size) {
  const ebb::Tokenizer tokenizer(folder);
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  if (work == "tokenize") {
    return seconds_of(3, [&](std::size_t) {
      for (const std::string& line : lines) tokenizer.encode(line);
    });
  }
  const ebb::Context context({.device = "cpu", .threads = 1});
  ebb::Graph graph(context);
  const bool classifies = work == "classify";
  const ebb::Pretrained model(context, folder,
                              {classifies ? ebb::Head::classifier : ebb::Head::language_model, 2});
  ebb::AdamW optimizer(work == "lora" ? model.adapt().adapters() : model.model(),
                       {.learning_rate = 1e-5});
  const std::vector<int> all = tokenizer.encode(text);
  return seconds_of(classifies ? 20 : 6, [&](std::size_t step) {
    std::vector<ebb::Expr> losses;
    if (classifies) {
      for (std::size_t i = step * size; i < (step + 1) * size; ++i)
        losses.push_back(cross_entropy(model(graph, tokenizer.encode(lines.at(i))), i % 2));
    } else {
      const std::span ids(&all.at((step + 1) * size) - size, size + 1);
      losses.push_back(
          cross_entropy(model(graph, ids.first(size)), graph.input({size}, ids.last(size))));
    }
    optimizer.minimize(mean(losses));
    graph.clear();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5)
    throw ebb::Error(
        "the arguments are tokenize, classify, lora or language, a folder, a text file and a size");
  fmt::print("{}\n", time_work(argv[1], argv[2], ebb::read_text(argv[3]), std::stoul(argv[4])));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
