// Models from the hub against what make_published.py has stored. Each is looked for in the folder
// that EBB_MODELS names, under its name without its owner's.
#include "tests/nodes/pretrained/tiny_tokenizers.h"

namespace ebb::test {
namespace {

std::string published_folder(const std::string& name) {
  const char* models = std::getenv("EBB_MODELS");
  const std::string folder = models ? std::string(models) + '/' + name : "";
  return std::filesystem::exists(folder + "/config.json") ? folder : "";
}

Json published_results(const std::string& name) {
  return json_at(EBB_PRETRAINED_RESULTS "/published.json").at(name);
}

std::uint64_t digest_of(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  std::uint64_t value = 0;
  for (const std::string& text : texts) {
    for (const int id : tokenizer.encode(text)) value = value * 1000003 + id + 2;
    value = value * 1000003 + 1;
  }
  return value;
}

std::vector<std::string> treebank_sentences() {
  std::vector<std::string> texts;
  for (const std::string split : {"train", "dev", "test"}) {
    for (const Tree& tree : read_trees(testing::reference_folder() + "/sst/" + split +
                                       (split == "train" ? ".txt.gz" : ".txt"))) {
      std::string& text = texts.emplace_back();
      for (const TreeNode& node : tree.nodes)
        text += (node.is_leaf() && !text.empty() ? " " : "") + node.word;
    }
    std::istringstream lines(read_file(testing::reference_folder() + "/ud_english_ewt/en_ewt-ud-" +
                                       split + ".conllu.gz"));
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("# text = ")) texts.push_back(line.substr(9));
    }
  }
  return texts;
}

void check_published_model(const std::string& name, const std::string& device) {
  const Context context = exact_context(device);
  const Pretrained model(context, published_folder(name));
  const Json results = published_results(name);
  Graph graph(context);
  graph.set_training(false);
  Numbers all, some;
  if (results.contains("texts")) {
    const Tokenizer tokenizer(published_folder(name));
    CHECK(digest_of(tokenizer, awkward_texts()) == results["texts"]);
    all = numbers(model(graph, tokenizer.encode(awkward_texts()[2])));
  } else {
    const Expr waves = sin(arange(graph, 3 * 224 * 224, {.dtype = DType::f64}) * 0.01);
    all = numbers(model(graph, reshape(cast(waves, DType::f32), {3, 224, 224})));
  }
  for (std::size_t i = 0; i < all.size(); i += all.size() / 64 + 1) some.push_back(all[i]);
  check_close(some, results["output"].get<Numbers>(), 1e-4);
}

}  // namespace

#define PUBLISHED_MODEL(name)                                              \
  TEST_CASE("published: " name " gives transformers' results [cpu]" *      \
            doctest::skip(published_folder(name).empty())) {               \
    check_published_model(name, "cpu");                                    \
  }                                                                        \
  TEST_CASE("published: " name " gives transformers' results [gpu]" *      \
            doctest::skip(published_folder(name).empty() || !has_gpu())) { \
    check_published_model(name, "gpu");                                    \
  }

#define PUBLISHED_TOKENIZER(name)                                                             \
  TEST_CASE(                                                                                  \
      "published: " name " gives Hugging Face's ids on SST and EWT" *                         \
      doctest::skip(published_folder(name).empty() || testing::reference_folder().empty())) { \
    CHECK(digest_of(Tokenizer(published_folder(name)), treebank_sentences()) ==               \
          published_results(name)["corpus"]);                                                 \
  }

PUBLISHED_MODEL("all-MiniLM-L6-v2")
PUBLISHED_TOKENIZER("all-MiniLM-L6-v2")
PUBLISHED_MODEL("SmolLM2-135M-Instruct")
PUBLISHED_TOKENIZER("SmolLM2-135M-Instruct")
PUBLISHED_MODEL("gpt2")
PUBLISHED_TOKENIZER("gpt2")
PUBLISHED_MODEL("bert-base-cased")
PUBLISHED_TOKENIZER("bert-base-cased")
PUBLISHED_MODEL("roberta-base")
PUBLISHED_TOKENIZER("roberta-base")
PUBLISHED_MODEL("distilbert-base-uncased")
PUBLISHED_TOKENIZER("distilbert-base-uncased")
PUBLISHED_MODEL("vit-base-patch16-224")

}  // namespace ebb::test
