// `ebb generate`: a language model's text as it comes, and then its speed.
#include <ebb/pretrained.h>
#include <fmt/core.h>

#include <chrono>
#include <iostream>

#include "tools/ebb/subcommands.h"

namespace ebb::command {

void generate(const GenerateArguments& given) {
  const Context context({.device = given.device, .threads = given.threads, .seed = given.seed});
  const Pretrained model(context, given.folder,
                         {.model = {.dtype = given.bits == 16 ? DType::bf16 : DType::f32},
                          .bits = given.bits < 16 ? given.bits : 0});
  if (!given.adapter.empty()) model.load_adapter(given.adapter);
  const Tokenizer tokenizer(given.folder);
  const std::vector<int> prompt = tokenizer.encode(given.prompt);
  TextStream stream(tokenizer);
  std::string pending;
  for (const int id : prompt) pending += stream.add(id);

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::optional<Clock::time_point> first;
  Clock::time_point last;
  const auto show = [&](int token) {
    last = Clock::now();
    if (!first) first = last;
    return static_cast<bool>(std::cout << std::exchange(pending, "") << stream.add(token)
                                       << std::flush);
  };
  const bool is_narrow = given.bits < 32 && context.device().is_gpu();
  Graph graph(context, {.precision = is_narrow ? DType::bf16 : DType::f32});
  const std::size_t count =
      model
          .generate(graph, prompt,
                    {given.tokens, {given.temperature, given.top_k, given.top_p}, show})
          .size();
  std::cout << pending << stream.finish() << std::endl;

  const auto seconds = [](Clock::duration time) {
    return std::chrono::duration<double>(time).count();
  };
  fmt::print(stderr, "{}: a prompt of {} tokens in {:.2f} s, then {} tokens",
             context.device().name(), prompt.size(), seconds(first.value_or(Clock::now()) - start),
             count);
  if (first && count > 1)
    fmt::print(stderr, " at {:.1f} tokens/s",
               static_cast<double>(count - 1) / seconds(last - *first));
  fmt::print(stderr, "\n");
}

}  // namespace ebb::command
