// BERT, RoBERTa and DistilBERT.
#include <ebb/arithmetic.h>
#include <ebb/indexing.h>

#include "nodes/pretrained/families/network.h"

namespace ebb::pretrained {
namespace {

/// RoBERTa counts the tokens that are not padding, from the number after padding's id.
Expr positions_after(int padding, Graph& graph, const Expr& ids) {
  std::vector<int> positions = ids.to_vector<int>();
  const std::int64_t length = ids.shape()[-1];
  for (int i = 0, last = 0; int& each : positions) {
    if (i++ % length == 0) last = padding;
    each = each == padding ? padding : ++last;
  }
  return graph.input(ids.shape(), positions, {.device = ids.device()});
}

/// Returns the table of words.
Embedding add_embeddings(Network& network, Settings& config, int type_count, double epsilon,
                         double rate) {
  const bool is_roberta = config.text("model_type") == "roberta";
  const Scope scope = network.body.scope("embeddings");
  const int width = network.width, padding = config.count("pad_token_id", is_roberta ? 1 : 0, 0);
  const int rows = config.count("max_position_embeddings", 512);
  Embedding words(scope.scope("word_embeddings"), config.count("vocab_size"), width,
                  {.padding_idx = padding});
  const Embedding places(scope.scope("position_embeddings"), rows, width,
                         {.padding_idx = is_roberta ? padding : std::optional<Integer>()});
  std::optional<Embedding> types;
  if (type_count > 0) types.emplace(scope.scope("token_type_embeddings"), type_count, width);
  const LayerNorm norm(scope.scope("LayerNorm"), width, {epsilon});
  network.max_positions = is_roberta ? rows - padding - 1 : rows;
  network.has_types = types.has_value();
  network.embed = [=](Graph& graph, Operand ids, const PretrainedInputs& inputs, int /*seen*/) {
    Expr x = words(ids);
    if (types) x += inputs.types ? (*types)(*inputs.types) : (*types)(graph, 0);
    x += places(is_roberta ? positions_after(padding, graph, ids) : positions_of(graph, ids, 0));
    return dropout(norm(x), rate);
  };
  return words;
}

/// `names` are of the head's layer, of its norm, of what has its last bias, and of its last layer.
void add_masked_head(Network& network, const Embedding& words, Expr (*activation)(Operand),
                     double epsilon, const std::array<std::string, 4>& names) {
  const Linear first = network.head_layer(names[0], network.width);
  const LayerNorm norm(network.model.scope(names[1]), network.width, {epsilon});
  const Parameter bias =
      network.model.scope(names[2]).add("bias", {words.weight().shape()[0]}, init::constant(0));
  network.head_layers = {first, activation, norm, Linear(words.weight(), bias)};
  network.tied.emplace(names[3] + ".weight", words.weight());
  if (names[3] != names[2]) network.tied.emplace(names[3] + ".bias", bias);
}

void add_last_layer(Network& network, double rate, const std::string& name = "classifier") {
  network.add_dropout(rate);
  const bool is_span = network.head == Head::span;
  network.head_layers.push_back(
      network.head_layer(is_span ? "qa_outputs" : name, is_span ? 2 : network.labels));
}

}  // namespace

void build_bert(Network& network, Settings& config) {
  const bool is_roberta = config.text("model_type") == "roberta";
  config.ignore("directionality pooler_fc_size pooler_num_* pooler_size_per_head pooler_type");
  config.require("position_embedding_type", "absolute");
  config.require("tie_word_embeddings", true);
  network.width = config.count("hidden_size", 768);
  const double epsilon = config.number("layer_norm_eps", 1e-12),
               rate = config.number("hidden_dropout_prob", 0.1);
  const double head_rate = config.number("classifier_dropout", rate);
  const auto activation = activation_of(config, "hidden_act", "gelu");

  const Embedding words =
      add_embeddings(network, config, config.count("type_vocab_size", 2), epsilon, rate);
  network.add_blocks("encoder.layer", config.count("num_hidden_layers", 12),
                     config.count("num_attention_heads", 12),
                     {.hidden = config.count("intermediate_size", 3072),
                      .dropout = rate,
                      .activation = activation,
                      .epsilon = epsilon,
                      .hidden_dropout = 0,
                      .attention_dropout = config.number("attention_probs_dropout_prob", 0.1)},
                     {{"attention.self.query", "attention.self.key", "attention.self.value"},
                      "attention.output.dense",
                      {"intermediate.dense"},
                      "output.dense",
                      "attention.output.LayerNorm",
                      "output.LayerNorm"});

  if (network.head == Head::classifier) network.pool = first_state;
  if (network.head == Head::none) {
    network.pooler();  // Its weights are part of such a model's files.
  } else if (network.head == Head::language_model && is_roberta) {
    add_masked_head(network, words, gelu, epsilon,
                    {"lm_head.dense", "lm_head.layer_norm", "lm_head", "lm_head.decoder"});
  } else if (network.head == Head::language_model) {
    add_masked_head(network, words, activation, epsilon,
                    {"cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm",
                     "cls.predictions", "cls.predictions.decoder"});
  } else if (network.head == Head::classifier && is_roberta) {
    network.add_dropout(head_rate);
    network.head_layers.push_back(
        Sequential{network.head_layer("classifier.dense", network.width), ebb::tanh});
    add_last_layer(network, head_rate, "classifier.out_proj");
  } else {
    if (network.head == Head::classifier) network.head_layers = network.pooler();
    add_last_layer(network, network.head == Head::span ? 0 : head_rate);
  }
}

void build_distilbert(Network& network, Settings& config) {
  config.ignore("sinusoidal_pos_embds tie_weights_");  // Such a table is in the file too.
  config.require("tie_word_embeddings", true);
  network.width = config.count("dim", 768);
  constexpr double epsilon = 1e-12;
  const double rate = config.number("dropout", 0.1), span_rate = config.number("qa_dropout", 0.1),
               classifier_rate = config.number("seq_classif_dropout", 0.2);
  const auto activation = activation_of(config, "activation", "gelu");

  const Embedding words = add_embeddings(network, config, 0, epsilon, rate);
  network.add_blocks("transformer.layer", config.count("n_layers", 6), config.count("n_heads", 12),
                     {.hidden = config.count("hidden_dim", 3072),
                      .dropout = rate,
                      .activation = activation,
                      .epsilon = epsilon,
                      .hidden_dropout = 0,
                      .attention_dropout = config.number("attention_dropout", 0.1),
                      .attended_dropout = 0},
                     {{"attention.q_lin", "attention.k_lin", "attention.v_lin"},
                      "attention.out_lin",
                      {"ffn.lin1"},
                      "ffn.lin2",
                      "sa_layer_norm",
                      "output_layer_norm"});

  if (network.head == Head::language_model) {
    add_masked_head(network, words, activation, epsilon,
                    {"vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector"});
  } else if (network.head == Head::classifier) {
    network.pool = first_state;
    network.head_layers = {network.head_layer("pre_classifier", network.width), relu};
    add_last_layer(network, classifier_rate);
  } else if (network.head != Head::none) {
    add_last_layer(network, network.head == Head::span ? span_rate : rate);
  }
}

}  // namespace ebb::pretrained
