// Llama, and Mistral and Qwen2, which differ from it only in settings.
#include <ebb/indexing.h>

#include <cmath>

#include "nodes/pretrained/families/network.h"

namespace ebb::pretrained {
namespace {

RotaryOptions rotary_of(Network& network, Settings& config) {
  RotaryOptions options{.base = config.number("rope_theta", 10000)};
  config.require("rope_interleaved", false);
  config.require("partial_rotary_factor", 1);
  const std::string key = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  if (!config.has(key)) return options;
  Settings rope = config.object(key);
  options.base = rope.number("rope_theta", options.base);
  rope.require("partial_rotary_factor", 1);
  const std::string name = rope.has("rope_type") ? "rope_type" : "type";
  rope.ignore("type");
  rope.choice(name, {"default", "linear", "dynamic", "llama3", "yarn"}, "default");
  const std::string kind = rope.text(name, "default");
  const double factor = kind == "default" ? 1 : rope.number("factor");
  const int length = rope.count("original_max_position_embeddings", network.max_positions);
  if (kind == "dynamic") {
    network.reads_longer = false;  // Up to that length, it scales nothing.
  } else if (kind == "llama3") {
    options.scaling = {RotaryScaling::Kind::llama3, factor, length, rope.number("low_freq_factor"),
                       rope.number("high_freq_factor")};
  } else if (kind == "yarn") {
    rope.require("truncate", true);
    options.scaling = {RotaryScaling::Kind::yarn,
                       factor,
                       length,
                       rope.number("beta_slow", 1),
                       rope.number("beta_fast", 32),
                       rope.number("attention_factor", 1 + 0.1 * std::log(std::max(factor, 1.0)))};
  } else {
    options.scaling.factor = factor;
  }
  rope.finish();
  return options;
}

/// A sliding window changes nothing until the text is longer, which is then refused.
void limit_to_window(Network& network, Settings& config, const std::string& type) {
  config.ignore("max_window_layers layer_types");
  const bool slides = type == "mistral" || config.flag("use_sliding_window", false);
  const int window =
      config.count("sliding_window", config.json().contains("sliding_window") ? 0 : 4096);
  if (!slides || window == 0) return;
  network.max_positions = std::min(network.max_positions, window);
  network.reads_longer = false;
}

}  // namespace

void build_llama(Network& network, Settings& config) {
  const std::string type = config.text("model_type");
  config.ignore("pretraining_tp is_llama_config");
  config.require("use_mrope", false);
  const int width = network.width = config.count("hidden_size");
  network.max_positions = config.count("max_position_embeddings", type == "llama"   ? 2048
                                                                  : type == "qwen2" ? 32768
                                                                                    : 131072);
  network.reads_longer = true;
  const double epsilon = config.number("rms_norm_eps", 1e-6);
  const bool is_llama = type == "llama",
             attention_bias = is_llama && config.flag("attention_bias", false);
  const int padding = config.count("pad_token_id", -1, -1);

  const Embedding tokens(network.body.scope("embed_tokens"), config.count("vocab_size"), width,
                         {.padding_idx = padding < 0 ? std::optional<Integer>() : padding});
  network.embed = [tokens](Graph&, Operand ids, const PretrainedInputs&, int) {
    return tokens(ids);
  };
  network.add_blocks("layers", config.count("num_hidden_layers"),
                     config.count("num_attention_heads"),
                     {.hidden = config.count("intermediate_size"),
                      .dropout = 0,
                      .activation = activation_of(config, "hidden_act", "silu"),
                      .norm_first = true,
                      .bias = is_llama && config.flag("mlp_bias", false),
                      .epsilon = epsilon,
                      .causal = true,
                      .key_heads = config.count("num_key_value_heads", 0),
                      .rotary = rotary_of(network, config),
                      .rms_norm = true,
                      .gated = true,
                      .head_width = config.count("head_dim", 0),
                      .attention_bias = attention_bias,
                      .input_bias = attention_bias || type == "qwen2",
                      .attention_dropout = config.number("attention_dropout", 0)},
                     {{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                      "self_attn.o_proj",
                      {"mlp.gate_proj", "mlp.up_proj"},
                      "mlp.down_proj",
                      "input_layernorm",
                      "post_attention_layernorm"});
  network.last_norm = {RMSNorm(network.body.scope("norm"), width, {epsilon})};
  if (!is_llama) limit_to_window(network, config, type);
  add_decoder_head(network, config, tokens, false);
}

}  // namespace ebb::pretrained
