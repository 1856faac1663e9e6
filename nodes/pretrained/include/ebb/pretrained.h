// Models from folders of Hugging Face's transformers: the Llama family, GPT-2, BERT, RoBERTa,
// DistilBERT and ViT.
#pragma once

#include <ebb/attention.h>
#include <ebb/creation.h>
#include <ebb/lora.h>
#include <ebb/tokenizer.h>

namespace ebb {
namespace pretrained {
struct LoadedModel;
}

/// What a model gives for [..., positions] tokens, or for images.
enum class Head : std::uint8_t {
  as_saved,
  none,            ///< the last states, [..., positions, width]
  language_model,  ///< scores of the next or the masked token, [..., positions, vocabulary]
  classifier,      ///< [..., labels]
  tagger,          ///< [..., positions, labels]
  span,            ///< scores of an answer's start and end, [..., positions, 2]
};

struct PretrainedOptions {
  /// One that the folder lacks starts with random weights.
  Head head = Head::as_saved;
  /// Of a classifier or a tagger; by default as saved. With another count, the head is new.
  Integer labels = 0;
  /// The weights are converted to its type. With 16 bits, only adapters can be trained.
  ModelOptions model = {};
  /// If 8 or 4, linear layers are quantized as they are read, and embeddings to 8 bits.
  int bits = 0;
  /// Settings of config.json that are not understood, and that you know to change no result.
  std::vector<std::string> ignored_settings = {};
  /// Gets the model before the weights are read. Shard it fully here, and it is never whole.
  std::function<void(const Model&)> before_loading = {};
};

struct PretrainedInputs {
  /// For a padded batch: [..., positions], with 0 for padding. It covers cached positions too.
  std::optional<Expr> mask = {};
  /// For BERT on a pair of texts: TokenPair::types. By default all 0.
  std::optional<Expr> types = {};
  /// For Llama and GPT-2: the tokens follow those in it, and are added to it. It starts empty.
  std::vector<KeyValueCache>* caches = nullptr;
};

struct GenerateOptions {
  Integer max_tokens = 128;
  CategoricalOptions sampling = {.temperature = 0};
  /// Called with each new token. If it returns false, that is the last.
  std::function<bool(int token)> on_token = {};
};

/// Copies share the parameters.
class Pretrained {
 public:
  /// `folder` has config.json and weights. It may also be the name of a model in the hub's cache,
  /// such as "openai-community/gpt2". Nothing is downloaded.
  Pretrained(const Context& context, const std::string& folder,
             const PretrainedOptions& options = {});
  // A move makes a copy, so that none is ever empty.
  Pretrained(const Pretrained&) = default;
  Pretrained& operator=(const Pretrained&) = default;

  /// `input` is ids [..., positions], or for ViT images [channels, height, width] or a batch of
  /// them.
  Expr operator()(Graph& graph, Operand input, const PretrainedInputs& inputs = {}) const;
  Expr operator()(Graph& graph, std::span<const int> ids, const PretrainedInputs& inputs = {},
                  Location where = Location::here()) const;
  /// What the head is given: [..., positions, width].
  Expr states(Graph& graph, Operand input, const PretrainedInputs& inputs = {}) const;

  /// The tokens that follow the prompt, without one that ends the text. It stops at
  /// max_positions(), and leaves the graph as it was.
  std::vector<int> generate(Graph& graph, std::span<const int> prompt,
                            const GenerateOptions& options = {}) const;

  /// All parameters, and those but for the head's.
  const Model& model() const;
  const Scope& body() const;
  /// The names of the parameters that the folder did not have.
  const std::vector<std::string>& new_parameters() const;
  const std::vector<std::string>& labels() const;
  std::int64_t width() const;
  /// The most that it was made for.
  std::int64_t max_positions() const;

  /// Adapters for the body, whose targets are named as in transformers. It freezes all parameters
  /// but a classifier's, a tagger's, a span's and new ones.
  Lora adapt(LoraOptions options = {}) const;
  /// Writes a folder for PEFT, with the adapters, and the parameters that are not frozen or that
  /// load_adapter() has replaced.
  void save_adapter(const std::string& folder, const Lora& lora) const;
  /// Reads such a folder. After a failure nothing has changed.
  Lora load_adapter(const std::string& folder) const;

  /// Writes a folder for transformers, by default in the model's type, with copies of the
  /// tokenizer's files. Adapters must be merged or removed first.
  void save(const std::string& folder, std::optional<DType> dtype = {}) const;

 private:
  std::shared_ptr<const pretrained::LoadedModel> state_;
};

// These two are for a model of your own. PEFT loads the folder into a twin with the same names.
void save_adapter(const std::string& folder, const Lora& lora);
Lora load_adapter(const std::string& folder, const Scope& scope);

}  // namespace ebb
