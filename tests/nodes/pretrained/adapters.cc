// Adapters against PEFT's results and folders.
#include "tests/nodes/pretrained/tiny_models.h"

namespace ebb::test {

TEST_ON_DEVICES("adapters: those of PEFT give its results, are saved as it saves them, and merge") {
  const Context context = exact_context(device);
  for (const std::string name : {"llama", "gpt2", "bert_classifier", "roberta_classifier"}) {
    INFO(name);
    const Pretrained model(context, tiny_folder(name));
    TinyResults results(context, name);
    const std::string theirs = tiny_folder(name) + "/adapter",
                      weights = "/adapter_model.safetensors";
    const Lora lora = model.load_adapter(theirs);
    results.check(model, "adapted");

    const testing::ScratchFolder folder;
    model.save_adapter(folder.path(), lora);
    check_same_tensors(read_tensors(folder.path() + weights, context.device()),
                       read_tensors(theirs + weights, context.device()));
    const Pretrained again(context, tiny_folder(name));
    again.load_adapter(folder.path());
    results.check(again, "adapted");

    CHECK_ERROR(model.save(folder.path()), "merge or remove");
    lora.merge();
    model.save(folder.path());
    results.check(Pretrained(context, folder.path()), "adapted");
  }
}

TEST_CASE("adapters: new ones change nothing, and only they and a classifier are trained") {
  const Context context = exact_context("cpu");
  const Pretrained model(context, tiny_folder("bert_classifier"));
  const Lora lora = model.adapt();
  CHECK(lora.layers().size() == 6);
  TinyResults(context, "bert_classifier").check(model, "output");
  for (const Parameter& each : model.model().parameters())
    CHECK(each.trainable() == each.name().starts_with("classifier."));
  CHECK_ERROR(model.adapt({.targets = {"q_proj"}}), "\"q_proj\"", "dense, key, query, value");
  model.body().set_trainable(true);
  CHECK_ERROR(model.save_adapter(testing::ScratchFolder().path(), lora), "is not frozen");
  const Pretrained half(context, tiny_folder("bert"),
                        {.head = Head::tagger, .model = {DType::bf16}});
  CHECK_ERROR(half.adapt(), "cannot be trained in 16 bits");
}

TEST_CASE(
    "adapters: a ViT's have the names of transformers' modules, and load with the older too") {
  const Context context = exact_context("cpu");
  const testing::ScratchFolder folder;
  const Pretrained model(context, tiny_folder("vit"));
  const Lora lora = model.adapt();
  const std::vector<std::string> modules{"layers.0.attention.q_proj", "layers.0.attention.k_proj",
                                         "layers.0.attention.v_proj", "layers.0.attention.o_proj",
                                         "layers.0.mlp.fc1",          "layers.0.mlp.fc2"};
  CHECK(std::ranges::is_permutation(lora.layers(), modules));
  model.save_adapter(folder.path(), lora);
  CHECK(Pretrained(context, tiny_folder("vit")).load_adapter(folder.path()).layers().size() == 6);

  const std::string path =
      (std::filesystem::path(folder.path()) / "adapter_model.safetensors").string();
  const TensorMap saved = read_tensors(path, context.device());
  const std::string start = "base_model.model.vit.",
                    older = "encoder.layer.0.attention.attention.key";
  TensorMap renamed;
  for (const char* end : {".lora_A.weight", ".lora_B.weight"})
    renamed[start + older + end] = saved.at(start + modules[1] + end);
  write_tensors(path, renamed);
  CHECK(Pretrained(context, tiny_folder("vit")).load_adapter(folder.path()).layers() ==
        std::vector{older});
}

TEST_CASE("adapters: saving keeps the whole layers that were loaded, though they are frozen") {
  const Context context = exact_context("cpu");
  const testing::ScratchFolder folder;
  const std::string source = tiny_folder("bert_classifier/adapter"),
                    file = "/adapter_model.safetensors";
  const Pretrained model(context, tiny_folder("bert_classifier"));
  const Lora lora = model.load_adapter(source);
  model.model().set_trainable(false);
  model.save_adapter(folder.path(), lora);
  const TensorMap given = read_tensors(source + file, context.device());
  REQUIRE(given.contains("base_model.model.classifier.weight"));
  check_same_tensors(read_tensors(folder.path() + file, context.device()), given);
}

TEST_CASE("adapters: a tied embedding, which PEFT would untie, is neither saved nor loaded") {
  const Context context = exact_context("cpu");
  const testing::ScratchFolder folder;
  const Pretrained model(context, tiny_folder("gpt2"));
  const Lora lora = model.adapt();
  model.save_adapter(folder.path(), lora);
  const Parameter table = model.body().parameter("wte.weight");
  table.set_trainable(true);
  CHECK_ERROR(model.save_adapter(folder.path(), lora), "wte.weight", "tied");
  const std::string path = folder.path("adapter_model.safetensors");
  TensorMap tensors = read_tensors(path, context.device());
  tensors["base_model.model.transformer.wte.weight"] = table.value();
  write_tensors(path, tensors);
  CHECK_ERROR(Pretrained(context, tiny_folder("gpt2")).load_adapter(folder.path()), "tied");
}

TEST_CASE("adapters: a folder that does not fit is refused, and changes nothing") {
  const Context context = exact_context("cpu");
  const Pretrained model(context, tiny_folder("bert_classifier"));
  const auto load_with = [&](const Json& changes) {
    model.load_adapter(TinyCopy("bert_classifier/adapter").with(changes, "adapter_config.json"));
  };
  CHECK_ERROR(load_with({{"use_dora", true}}), "use_dora");
  CHECK_ERROR(load_with({{"init_lora_weights", "pissa"}}), "pissa");
  CHECK_ERROR(load_with({{"alpha_pattern", {{"key", 2}}}}), "alpha_pattern");
  CHECK_ERROR(load_with({{"r", 4}}), "mis-shaped");
  CHECK_ERROR(model.load_adapter(tiny_folder("llama/adapter")), "lora_A");
  CHECK_FALSE(has_adapters(model.model()));
  for (const Parameter& each : model.model().parameters()) CHECK(each.trainable());
  TinyResults(context, "bert_classifier").check(model, "output");
}

}  // namespace ebb::test
