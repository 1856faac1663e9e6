// The pieces that several families share.
#include "nodes/pretrained/families/network.h"

#include <ebb/ebb.h>

#include <numeric>

namespace ebb::pretrained {

void Network::add_blocks(const std::string& list, int count, int heads,
                         const TransformerBlockOptions& options, const BlockNames& names) {
  if (count > 1024) fail("it has {} layers, and the limit is 1024", count);
  const std::int64_t head_width =
      options.head_width != 0 ? std::int64_t{options.head_width} : width / heads;
  const std::int64_t key_rows =
      head_width * (options.key_heads != 0 ? std::int64_t{options.key_heads} : heads);
  const std::array<std::int64_t, 3> joined_rows{head_width * heads, key_rows, key_rows};
  const std::map<std::string, std::vector<std::string>> layers{
      {"self_attn.in_proj_", names.attention_in},
      {"self_attn.out_proj.", {names.attention_out}},
      {"linear1.", names.up},
      {"linear2.", {names.down}},
      {"norm1.", {names.first_norm}},
      {"norm2.", {names.second_norm}}};
  block_list = list;
  for (int i = 0; i < count; ++i) {
    const std::string block = fmt::format("{}.{}", list, i);
    const Scope scope = body.scope(block);
    blocks.emplace_back(scope, width, heads, options);
    for (const Parameter& parameter : scope.parameters()) {
      const std::string own = parameter.name().substr(scope.prefix().size());
      const std::size_t last_word = own.find_last_of("._") + 1;
      const std::vector<std::string>& theirs = layers.at(own.substr(0, last_word));
      for (std::size_t part = 0; part < theirs.size(); ++part) {
        links.push_back({fmt::format("{}.{}.{}", block, theirs[part], own.substr(last_word)),
                         fmt::format("{}.{}", block, own),
                         theirs.size() == 3 ? joined_rows[part] : 0,
                         names.transposed && parameter.shape().rank() == 2});
      }
    }
  }
}

Linear Network::head_layer(const std::string& name, int outputs, bool has_bias) const {
  const Scope scope = model.scope(name);
  const Parameter weight = scope.add("weight", {outputs, width}, init::normal(0, deviation));
  return has_bias ? Linear(weight, scope.add("bias", {outputs}, init::constant(0)))
                  : Linear(weight);
}

void Network::add_dropout(double rate) {
  head_layers.push_back([rate](Operand x) { return dropout(x, rate); });
}

Sequential Network::pooler() const {
  return {head_layer(body.prefix() + "pooler.dense", width), ebb::tanh};
}

void Network::refuse_head() const {
  constexpr std::array names{"as_saved", "none", "language_model", "classifier", "tagger", "span"};
  fail("this kind of model has no Head::{}", names.at(static_cast<std::size_t>(head)));
}

Expr (*activation_of(Settings& config, const std::string& key,
                     const std::string& otherwise))(Operand) {
  constexpr std::array<Expr (*)(Operand), 7> functions{gelu, gelu_tanh, gelu_tanh, gelu_tanh,
                                                       relu, silu,      silu};
  return functions.at(config.choice(
      key, {"gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu", "silu", "swish"},
      otherwise));
}

Expr positions_of(Graph& graph, Operand ids, int first) {
  std::vector<int> positions(Expr(ids).shape()[-1]);
  std::iota(positions.begin(), positions.end(), first);
  return graph.input({positions.size()}, positions, {.device = Expr(ids).device()}, ids.where);
}

Expr first_state(Graph& /*graph*/, Operand states, Operand /*input*/) {
  return select(states, -2, 0);
}

void add_decoder_head(Network& network, Settings& config, const Embedding& tokens,
                      bool ties_by_default) {
  const bool ties = config.flag("tie_word_embeddings", ties_by_default);
  const double rate = config.number("classifier_dropout", config.number("hidden_dropout", 0.1));
  const int padding = config.count("pad_token_id", -1, -1);
  const bool is_gpt2 = config.text("model_type") == "gpt2";
  const auto words = static_cast<int>(tokens.weight().shape()[0]);
  network.is_causal = true;
  if (network.head == Head::language_model) {
    network.head_layers = {ties ? Linear(tokens.weight())
                                : network.head_layer("lm_head", words, false)};
    if (ties) network.tied.emplace("lm_head.weight", tokens.weight());
  } else if (network.head == Head::classifier) {
    // It reads the last token that is not padding.
    network.pool = [padding](Graph& graph, Operand states, Operand ids) {
      if (padding < 0) return select(states, -2, -1);
      const Expr last = argmax(
          where(ids != padding, cast(positions_of(graph, ids, 0), DType::f32), 0), -1, {true});
      Shape shape = Expr(states).shape();
      shape[-2] = 1;
      return squeeze(gather(states, -2, broadcast_to(unsqueeze(last, -1), shape)), -2);
    };
    network.head_layers = {network.head_layer("score", network.labels, false)};
  } else if (network.head == Head::tagger) {
    network.add_dropout(rate);
    network.head_layers.push_back(
        network.head_layer(is_gpt2 ? "classifier" : "score", network.labels));
  } else if (network.head != Head::none) {
    network.refuse_head();
  }
}

}  // namespace ebb::pretrained
