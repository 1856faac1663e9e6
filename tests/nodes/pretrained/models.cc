// Each family and head against transformers, and folders in the forms that people have them.
#include "tests/nodes/pretrained/tiny_models.h"

namespace ebb::test {
namespace {

std::vector<std::string> tiny_names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(tiny_folder("")))
    names.push_back(entry.path().filename());
  REQUIRE(names.size() == 14);
  return names;
}

TensorMap weights_in(const std::string& folder, const Context& context) {
  const std::string path = folder + "/model.safetensors";
  return read_tensors(std::filesystem::exists(path) ? path : path + ".index.json",
                      context.device());
}

}  // namespace

TEST_ON_DEVICES("pretrained: results are transformers', also after a step of training") {
  const Context context = exact_context(device);
  for (const std::string& name : tiny_names()) {
    INFO(name);
    const Pretrained model(context, tiny_folder(name));
    TinyResults results(context, name);
    CHECK(model.new_parameters().empty());
    results.check(model, "output");
    SGD(model.model(), {.learning_rate = 0.05}).minimize(mean(square(results.run(model))));
    results.check(model, "stepped");
  }
}

TEST_ON_DEVICES("pretrained: a text alone gives what it does in a padded batch") {
  const Context context = exact_context(device);
  for (const std::string name :
       {"llama_classifier", "roberta_classifier", "distilbert_classifier"}) {
    const Pretrained model(context, tiny_folder(name));
    TinyResults results(context, name);
    const Expr both = stack({model(results.graph, std::vector{3, 0, 7, 11, 4, 9, 5}),
                             model(results.graph, std::vector{6, 10, 4, 8})});
    check_close(numbers(both), numbers(results.tensors.at("output")), 2e-5);
  }
}

TEST_ON_DEVICES("pretrained: generating gives transformers' tokens, and stops where it should") {
  const Context context = exact_context(device);
  const std::vector prompt{3, 0, 7};
  for (const std::string name : {"llama", "qwen2", "gpt2"}) {
    INFO(name);
    const TinyCopy copy(name);
    const Pretrained model(context, copy.with({{"eos_token_id", nullptr}}));
    const std::vector<int> expected =
        TinyResults(context, name).tensors.at("generated").to_vector<int>();
    Graph graph(context);
    CHECK(model.generate(graph, prompt, {.max_tokens = 9}) == expected);
    CHECK((graph.training() && graph.statistics().nodes == 0));
    CHECK(model.generate(graph, prompt, {.on_token = [](int) { return false; }}).size() == 1);
    if (name == "gpt2") CHECK(model.generate(graph, prompt).size() == 16 - 3);
    copy.write("generation_config.json", Json{{"eos_token_id", {99, expected[2]}}}.dump());
    CHECK(Pretrained(context, copy.path()).generate(graph, prompt) ==
          std::vector(expected.begin(), std::ranges::find(expected, expected[2])));
  }
}

TEST_CASE("pretrained: a saved folder has what transformers saves") {
  const Context context = exact_context("cpu");
  for (const std::string& name : tiny_names()) {
    INFO(name);
    const testing::ScratchFolder folder;
    Pretrained(context, tiny_folder(name)).save(folder.path("new"));
    check_same_tensors(weights_in(folder.path("new"), context),
                       weights_in(tiny_folder(name), context));
    Json config = json_at(folder.path("new/config.json"));
    CHECK(config.erase("torch_dtype") == 1);
    CHECK(config == json_at(tiny_folder(name) + "/config.json"));
    CHECK(read_file(folder.path("new/model.safetensors")).find(R"("format":"pt")") !=
          std::string::npos);
  }
}

TEST_CASE("pretrained: another head keeps the body, starts anew, and is saved as such") {
  const Context context = exact_context("cpu");
  const TinyCopy copy("bert");
  copy.write("tokenizer.json", "{}");
  const Pretrained base(context, copy.path()),
      model(context, copy.path(), {.head = Head::classifier, .labels = 5});
  CHECK(model.new_parameters() == std::vector<std::string>{"classifier.weight", "classifier.bias"});
  CHECK(numbers(model.body().parameter("pooler.dense.weight").value()) ==
        numbers(base.model().parameter("pooler.dense.weight").value()));
  model.save(copy.path("new"));
  CHECK(json_at(copy.path("new/config.json"))["architectures"] ==
        Json{"BertForSequenceClassification"});
  CHECK(read_file(copy.path("new/tokenizer.json")) == "{}");
  const Pretrained again(context, copy.path("new"));
  CHECK((again.labels().size() == 5 && again.new_parameters().empty()));
  TinyResults(context, "bert")
      .check(Pretrained(context, copy.path("new"), {.head = Head::none}), "output");
  // A classifier's last layer has a tagger's name and shape, but is not one.
  CHECK(Pretrained(context, copy.path("new"), {.head = Head::tagger}).new_parameters().size() == 2);
  CHECK(Pretrained(context, copy.path("new"), {.labels = 4}).new_parameters().size() == 2);
  CHECK_ERROR(Pretrained(context, tiny_folder("vit"), {.head = Head::span}), "no Head::span");
}

TEST_CASE("pretrained: older names, buffers and the hub's cache load alike") {
  namespace fs = std::filesystem;
  const Context context = exact_context("cpu");
  TensorMap old{{"bert.embeddings.position_ids", Tensor::zeros(context.device(), {1, 16})}};
  for (const auto& [name, tensor] : weights_in(tiny_folder("bert"), context)) {
    const std::size_t norm = name.find("LayerNorm.");
    old["bert." + (norm == std::string::npos
                       ? name
                       : name.substr(0, norm + 10) + (name.ends_with("bias") ? "beta" : "gamma"))] =
        tensor;
  }
  const testing::ScratchFolder cache;
  for (const char* folder : {"blobs", "refs", "snapshots/abc"})
    fs::create_directories(cache.path(std::string("models--a--b/") + folder));
  write_tensors(cache.path("models--a--b/blobs/1.safetensors"), old);
  cache.write("models--a--b/blobs/2",
              "\xEF\xBB\xBF" + json_at(tiny_folder("bert/config.json")).dump(2) + "\r\n");
  cache.write("models--a--b/refs/main", "abc");
  fs::create_symlink("../../blobs/1.safetensors",
                     cache.path("models--a--b/snapshots/abc/model.safetensors"));
  fs::create_symlink("../../blobs/2", cache.path("models--a--b/snapshots/abc/config.json"));
  ::setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  const Pretrained model(context, "a/b");
  TinyResults(context, "bert").check(model, "output");
  CHECK_ERROR(Pretrained(context, "a/c"), "there is no folder 'a/c'", cache.path());
  CHECK_ERROR(model.save(cache.path("models--a--b/snapshots/abc")), "in the hub's cache");
  ::unsetenv("HF_HUB_CACHE");
}

TEST_CASE("pretrained: what is not understood, or does not fit, is an error that names it") {
  const Context context = exact_context("cpu");
  const auto load_with = [&](const char* name, const Json& changes,
                             const PretrainedOptions& options = {}) {
    return Pretrained(context, TinyCopy(name).with(changes), options);
  };
  CHECK_ERROR(load_with("llama", {{"novelty", 1}}), "config.json", "novelty = 1 is not understood");
  CHECK_NOTHROW(load_with("llama", {{"novelty", 1}}, {.ignored_settings = {"novelty"}}));
  CHECK_ERROR(load_with("llama", {{"model_type", "t5"}}), "model_type = \"t5\"", "llama, mistral");
  CHECK_ERROR(load_with("llama", {{"rope_parameters", {{"rope_type", "longrope"}}}}),
              "rope_parameters.rope_type");
  CHECK_ERROR(load_with("llama", {{"hidden_size", "8"}}), "hidden_size", "a whole number");
  CHECK_ERROR(load_with("llama", {{"hidden_size", nullptr}}), "hidden_size is missing");
  CHECK_ERROR(load_with("llama", {{"num_hidden_layers", 1 << 20}}), "the limit is 1024");
  CHECK_ERROR(load_with("llama", {{"num_hidden_layers", 2}}), "lacks model.layers.1.");
  CHECK_ERROR(load_with("llama", {{"intermediate_size", 10}}), "mis-shaped",
              "mlp.gate_proj.weight");
  CHECK_ERROR(load_with("qwen2", {{"tie_word_embeddings", false}}), "lacks lm_head.weight");
  CHECK_ERROR(load_with("gpt2", {{"n_layer", 1}}), "unexpected: transformer.h.1.");
  CHECK_ERROR(load_with("gpt2", {{"scale_attn_weights", false}}), "scale_attn_weights = false");
  CHECK_ERROR(load_with("bert", {{"position_embedding_type", "relative_key"}}), "relative_key");
  CHECK_ERROR(load_with("bert", {{"hidden_act", "mish"}}), "hidden_act");
  CHECK_ERROR(load_with("bert", {{"architectures", {"BertForMultipleChoice"}}}), "choose one");
  const TinyCopy copy("bert");
  copy.write("config.json", std::string(100000, '[') + std::string(100000, ']'));
  CHECK_ERROR(Pretrained(context, copy.path()), "nested");
  copy.write("config.json", "{\"model_type\": ");
  CHECK_ERROR(Pretrained(context, copy.path()), "config.json", "not JSON");

  Graph graph(context);
  const Pretrained bert(context, tiny_folder("bert"));
  CHECK_ERROR(bert(graph, std::vector(17, 3)), "at most 16 tokens, not 17");
  CHECK_ERROR(bert(graph, std::vector<int>()), "at least one token");
  CHECK_ERROR(bert.generate(graph, std::vector{1}), "Llama family or GPT-2");
  CHECK_ERROR(Pretrained(context, tiny_folder("mistral_tagger"))(graph, std::vector(9, 3)),
              "at most 8 tokens");
}

TEST_CASE("models: a file's copy of a tied parameter must equal it") {
  const Context context = exact_context("cpu");
  const auto check = [&](const char* name, const char* copy, const char* shared) {
    const TinyCopy folder(name);
    const std::string path = folder.path("model.safetensors");
    TensorMap tensors = read_tensors(path, context.device());
    tensors[copy] = tensors.at(shared);
    write_tensors(path, tensors);
    TinyResults(context, name).check(Pretrained(context, folder.path()), "output");
    tensors[copy] = Tensor::normal(context.device(), tensors.at(shared).shape());
    write_tensors(path, tensors);
    CHECK_ERROR(Pretrained(context, folder.path()), copy, shared, "tie_word_embeddings");
  };
  check("gpt2", "lm_head.weight", "transformer.wte.weight");
  check("bert_masked", "cls.predictions.decoder.bias", "cls.predictions.bias");
  check("roberta_masked", "lm_head.decoder.weight", "roberta.embeddings.word_embeddings.weight");
  check("distilbert_masked", "vocab_projector.weight",
        "distilbert.embeddings.word_embeddings.weight");
  CHECK_ERROR(Pretrained(context, TinyCopy("gpt2").with({{"transformers_weights", "other"}})),
              "transformers_weights");
}

}  // namespace ebb::test
