// Building a model from its folder, and writing such a folder.
#include <ebb/read_file.h>
#include <ebb/tensor_files.h>

#include <cstring>

#include "nodes/pretrained/files/folder.h"
#include "nodes/pretrained/loaded_model.h"

namespace ebb {
namespace pretrained {
namespace {

struct Family {
  std::string_view type, prefix;  ///< the model_type, and the name of the body under a head
  std::string_view name;          ///< with which transformers' classes start
  std::string_view language_model, classifier;  ///< with which those of these heads end
  void (*build)(Network&, Settings&);

  std::string architecture(Head head) const {
    const std::array<std::string_view, 6> endings{
        "", "Model", language_model, classifier, "ForTokenClassification", "ForQuestionAnswering"};
    return fmt::format("{}{}", name, endings.at(static_cast<std::size_t>(head)));
  }
};

constexpr std::string_view for_sequences = "ForSequenceClassification";
constexpr auto families = std::to_array<Family>({
    {"llama", "model", "Llama", "ForCausalLM", for_sequences, build_llama},
    {"mistral", "model", "Mistral", "ForCausalLM", for_sequences, build_llama},
    {"qwen2", "model", "Qwen2", "ForCausalLM", for_sequences, build_llama},
    {"gpt2", "transformer", "GPT2", "LMHeadModel", for_sequences, build_gpt2},
    {"bert", "bert", "Bert", "ForMaskedLM", for_sequences, build_bert},
    {"roberta", "roberta", "Roberta", "ForMaskedLM", for_sequences, build_bert},
    {"distilbert", "distilbert", "DistilBert", "ForMaskedLM", for_sequences, build_distilbert},
    {"vit", "vit", "ViT", "", "ForImageClassification", build_vit},
});

const Family& family_of(Settings& config) {
  std::vector<std::string> types(families.size());
  std::ranges::transform(families, types.begin(), &Family::type);
  return families.at(config.choice("model_type", types));
}

/// Head::as_saved if it is none of Ebb's.
Head saved_head(const Family& family, Settings& config) {
  const Json& names = config.list("architectures");
  if (names.empty()) return Head::none;
  if (names[0] == "BertForPreTraining") return Head::language_model;
  for (const Head head :
       {Head::none, Head::language_model, Head::classifier, Head::tagger, Head::span}) {
    if (names[0] == family.architecture(head)) return head;
  }
  return Head::as_saved;
}

std::vector<std::string> numbered_labels(std::int64_t count) {
  std::vector<std::string> labels(count);
  for (std::int64_t i = 0; i < count; ++i) labels[i] = fmt::format("LABEL_{}", i);
  return labels;
}

std::vector<std::string> saved_labels(Settings& config) {
  if (!config.has("id2label")) return numbered_labels(config.count("num_labels", 2));
  Settings names = config.object("id2label");
  std::vector<std::string> labels(names.json().size());
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = names.text(std::to_string(i));
  return labels;
}

/// What every family's config.json may have.
void read_common_settings(Settings& config) {
  // Records of how it was made, choices of what transformers returns, and defaults for generating.
  config.ignore(
      "_* transformers_version transformers.js_config "
      "torch_dtype dtype label2id num_labels finetuning_task problem_type sbert_* "
      "tokenizer_class unsloth_* "
      "use_cache gradient_checkpointing output_* return_dict* torchscript use_bfloat16 "
      "tf_legacy_loss chunk_size_feed_forward "
      "bos_token_id pad_token_id sep_token_id task_specific_params max_length min_length do_sample "
      "early_stopping num_beam* "
      "num_return_sequences temperature top_k top_p typical_p repetition_penalty length_penalty "
      "diversity_penalty "
      "no_repeat_ngram_size encoder_no_repeat_ngram_size remove_invalid_values");
  for (const char* key :
       {"is_decoder", "is_encoder_decoder", "add_cross_attention", "tie_encoder_decoder"})
    config.require(key, false);
  config.require("pruned_heads", Json::object());
}

void add_end_tokens(Settings& config, std::set<int>& tokens) {
  if (!config.has("eos_token_id")) return;
  // A number is iterated as a list of itself.
  for (const Json& id : *config.find("eos_token_id")) tokens.insert(id_in(id, "eos_token_id"));
}

bool is_pooler(const std::string& name) { return name.find("pooler.dense.") != std::string::npos; }

/// Tables and a language model's last layer lose much in 4 bits, and other heads stay trainable.
void quantize_network(const Network& network, int bits) {
  quantize(network.body.scope(network.block_list), bits);
  for (const Parameter& parameter : network.model.parameters()) {
    const std::string& name = parameter.name();
    const bool is_in_body = name.starts_with(network.body.prefix()) && !is_pooler(name);
    if (name.ends_with(".weight") && (is_in_body || name == "lm_head.weight"))
      quantize(network.model.scope(name.substr(0, name.rfind('.'))), 8);
  }
}

/// Tensors that hold no weights, and the layers of heads, which are left out unless they are
/// linked.
bool is_spare(const std::string& name) {
  const auto ends = [&](const char* ending) { return name.ends_with(ending); };
  const auto starts = [&](const char* start) { return name.starts_with(start); };
  return is_pooler(name) ||
         std::ranges::any_of(
             std::array{".position_ids", ".attn.bias", ".attn.masked_bias", ".inv_freq"}, ends) ||
         std::ranges::any_of(
             std::array{"cls.", "lm_head.", "vocab_", "classifier.", "pre_classifier.", "score.",
                        "qa_outputs.", "multiple_choice_head."},
             starts);
}

/// transformers would untie the two.
void require_equal(const std::string& path, const std::string& one, const std::string& other) {
  const Context host({.device = "cpu", .threads = 1});
  const TensorMap both = read_tensors(path, host.device(), {one, other});
  const Tensor &a = both.at(one), &b = both.at(other);
  if (a.dtype() != b.dtype() || a.shape() != b.shape() ||
      std::memcmp(a.data(), b.data(), a.shape().size() * size_of(a.dtype())) != 0) {
    fail("Pretrained: {} and {} differ in '{}', though tie_word_embeddings makes them one", one,
         other, path);
  }
}

/// Without `reads_head`, a head's tensors are left out even where their names fit.
void load_weights(LoadedModel& loaded, const Family& family, bool reads_head, bool needs_head) {
  const Network& network = loaded.network;
  std::map<std::string, Parameter> wanted;
  LoadOptions options{.links = loaded.all_links()};
  for (const TensorLink& link : options.links)
    wanted.emplace(link.tensor, network.model.parameter(link.parameter));
  const std::string prefix = fmt::format("{}.", family.prefix);
  const auto own_name = [&](std::string name) {
    if (name.ends_with("LayerNorm.gamma")) name.replace(name.size() - 5, 5, "weight");
    if (name.ends_with("LayerNorm.beta")) name.replace(name.size() - 4, 4, "bias");
    // A file's body may or may not be under the prefix, whatever its head.
    const std::string bare = name.starts_with(prefix) ? name.substr(prefix.size()) : name;
    if (wanted.contains(network.body.prefix() + bare)) return network.body.prefix() + bare;
    return wanted.contains(name) ? (reads_head ? name : "") : is_spare(name) ? "" : name;
  };
  const std::string path =
      find_file(loaded.folder, {"model.safetensors", "model.safetensors.index.json",
                                "pytorch_model.bin", "pytorch_model.bin.index.json"});
  // Copies are compared as the names are listed, when the model takes no memory yet.
  std::map<std::string, std::string> first_stored;
  options.rename = [&](const std::string& stored) {
    std::string name = own_name(stored);
    const auto tie = network.tied.find(stored);
    const std::string& shared = tie != network.tied.end() ? tie->second.name() : name;
    const std::string& first = first_stored.emplace(shared, stored).first->second;
    if (first != stored && (tie != network.tied.end() || network.tied.contains(first)))
      require_equal(path, first, stored);
    return name;
  };
  options.allow_missing = true;
  loaded.new_parameters = load(path, network.model, options).missing;
  for (const std::string& name : loaded.new_parameters) {
    const bool is_extra = loaded.is_in_head(wanted.at(name)) || is_pooler(name);
    if (!is_extra || needs_head)
      fail("Pretrained: '{}' lacks {}, which its config.json calls for", path, name);
  }
}

}  // namespace

std::vector<TensorLink> LoadedModel::all_links() const {
  std::vector<TensorLink> links = network.links;
  std::set<std::string> linked;
  for (TensorLink& link : links) {
    link.tensor.insert(0, network.body.prefix());
    linked.insert(link.parameter.insert(0, network.body.prefix()));
  }
  for (const std::vector<Parameter>& some : {network.model.parameters(), network.model.buffers()}) {
    for (const Parameter& parameter : some) {
      if (!linked.contains(parameter.name())) links.push_back({parameter.name(), parameter.name()});
    }
  }
  return links;
}

}  // namespace pretrained

using namespace pretrained;

Pretrained::Pretrained(const Context& context, const std::string& folder,
                       const PretrainedOptions& options) {
  if (options.labels < 0 || options.labels > 1 << 24)
    fail("Pretrained: cannot have {} labels", std::int64_t{options.labels});
  if (options.bits != 0 && options.bits != 8 && options.bits != 4)
    fail("Pretrained: needs 0, 8 or 4 bits, not {}", options.bits);
  const Model model(context, options.model);
  const std::filesystem::path found = find_folder(folder);
  std::shared_ptr<LoadedModel> loaded;
  const Family* family = nullptr;
  bool has_saved_head = false;
  read_json(find_file(found, {"config.json"}), [&](const Json& json) {
    Settings config(json);
    family = &family_of(config);
    const Head saved = saved_head(*family, config),
               head = options.head == Head::as_saved ? saved : options.head;
    if (head == Head::as_saved)
      config.refuse("architectures", "names a head that is not supported; choose one");
    const bool has_labels = head == Head::classifier || head == Head::tagger;
    std::vector<std::string> labels = saved_labels(config);
    has_saved_head = head == saved &&
                     (!has_labels || options.labels == 0 || options.labels == std::ssize(labels));
    if (!has_saved_head && options.labels != 0) labels = numbered_labels(options.labels);
    if (!has_labels) labels.clear();

    Network network{model, head == Head::none ? Scope(model) : model.scope(family->prefix), head,
                    static_cast<int>(labels.size()), config.number("initializer_range", 0.02)};
    read_common_settings(config);
    family->build(network, config);
    loaded = std::make_shared<LoadedModel>(
        LoadedModel{network, found, json, options.model.dtype, options.model.device, labels});
    add_end_tokens(config, loaded->end_tokens);
    for (const std::string& key : options.ignored_settings) config.find(key);
    config.finish();
  });
  if (std::error_code ignored; std::filesystem::exists(found / "generation_config.json", ignored)) {
    read_json(found / "generation_config.json", [&](const Json& json) {
      Settings settings(json);
      add_end_tokens(settings, loaded->end_tokens);
    });
  }
  const Head head = loaded->network.head;
  loaded->config["architectures"] = {family->architecture(head)};
  if (!has_saved_head && !loaded->labels.empty()) {
    for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels", "problem_type"})
      loaded->config.erase(key);
    for (std::size_t i = 0; i < loaded->labels.size(); ++i) {
      loaded->config["id2label"][std::to_string(i)] = loaded->labels[i];
      loaded->config["label2id"][loaded->labels[i]] = i;
    }
  }
  if (options.bits != 0) quantize_network(loaded->network, options.bits);
  if (options.before_loading) options.before_loading(model);
  load_weights(*loaded, *family, has_saved_head || head == Head::language_model,
               has_saved_head && head != Head::none);
  state_ = loaded;
}

void Pretrained::save(const std::string& folder, std::optional<DType> dtype) const {
  if (has_adapters(model()))
    fail(
        "save: the model has adapters, which its folder cannot hold; merge or remove them first, "
        "or use save_adapter");
  const DType type = dtype.value_or(state_->dtype);
  const std::filesystem::path to = folder_to_write(folder);
  ebb::save(to / "model.safetensors", model(), {type, state_->all_links(), true});
  Json config = state_->config;
  config["dtype"] = config["torch_dtype"] =
      type == DType::bf16 ? "bfloat16" : "float" + to_string(type).substr(1);
  write_file(to / "config.json", config.dump(2) + '\n');
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
        "vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja",
        "generation_config.json", "preprocessor_config.json"}) {
    if (std::error_code ignored; std::filesystem::exists(state_->folder / name, ignored))
      write_file(to / name, read_file(state_->folder / name));
  }
}

}  // namespace ebb
