// The code of docs/pretrained.md, on tiny models.
#include "tests/nodes/pretrained/tiny_models.h"

namespace ebb::test {
namespace {

struct ManualFolder : TinyCopy {
  explicit ManualFolder(const char* name) : TinyCopy(name) {
    with({{"eos_token_id", nullptr}});
    Json words;
    for (int id = 0; const char* word :
                     {"?", "the", "cat", "sat", "on", "a", "mat", "dog", "ran", "to", "me", "now"})
      words[word] = id++;
    write("tokenizer.json", Json{{"model", {{"vocab", words}, {"unk_token", "?"}}},
                                 {"pre_tokenizer", {{"type", "Whitespace"}}}}
                                .dump());
  }
};

}  // namespace

TEST_CASE("pretrained: the manual's encoder runs, trains and is saved") {
  const Context context = exact_context("cpu");
  const ManualFolder copy("bert");
  const std::string &folder = copy.path(), output = copy.path("output");
  const std::map<std::string, int> batch{{"the cat sat", 0}, {"a dog", 1}};
  const ebb::Tokenizer tokenizer(folder);
  const ebb::Pretrained model(context, folder);
  ebb::Graph graph(context);
  graph.set_training(false);                                               // turns dropout off
  const ebb::Expr states = model(graph, tokenizer.encode("the cat sat"));  // [positions, width]
  const std::vector<float> embedding = mean(states, 0).to_vector();
  CHECK(embedding.size() == 8);
  const ebb::Pretrained classifier(context, folder, {.head = ebb::Head::classifier, .labels = 2});
  ebb::AdamW optimizer(classifier.model(), {.learning_rate = 5e-5});
  std::vector<ebb::Expr> losses;
  losses.reserve(batch.size());
  for (const auto& [text, label] : batch)
    losses.push_back(cross_entropy(classifier(graph, tokenizer.encode(text)), label));
  optimizer.minimize(mean(losses));
  graph.clear();
  classifier.save(output);
  CHECK(Pretrained(context, output).labels().size() == 2);
}

TEST_CASE("pretrained: the manual's language model is adapted, merged and generates") {
  const Context context = exact_context("cpu");
  const ManualFolder copy("llama");
  const std::string &folder = copy.path(), output = copy.path("output");
  const Tokenizer tokenizer(folder);
  const std::vector ids{1, 2, 3}, next{2, 3, 4};
  Graph graph(context);
  const ebb::Pretrained model(context, folder, {.bits = 8});
  const ebb::Lora lora = model.adapt({.targets = {"q_proj", "v_proj"}, .rank = 8, .alpha = 16});
  ebb::AdamW optimizer(lora.adapters(), {.learning_rate = 1e-3});
  optimizer.minimize(cross_entropy(model(graph, ids), graph.input({next.size()}, next)));
  graph.clear();
  model.save_adapter(output + "/adapter", lora);  // for PeftModel.from_pretrained
  lora.merge();
  model.save(output + "/merged");
  std::ostringstream out;
  ebb::TextStream stream(tokenizer);
  const auto show = [&](int token) { return static_cast<bool>(out << stream.add(token)); };
  model.generate(graph, tokenizer.encode("the cat"),
                 {.max_tokens = 8, .sampling = {.temperature = 0.8}, .on_token = show});
  out << stream.finish();
  CHECK(tokenizer.encode(out.str()).size() == 8);
}

}  // namespace ebb::test
