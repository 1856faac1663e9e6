// GPT-2, whose files have the matrices of its blocks transposed.
#include <ebb/arithmetic.h>
#include <ebb/indexing.h>

#include "nodes/pretrained/families/network.h"

namespace ebb::pretrained {

void build_gpt2(Network& network, Settings& config) {
  config.ignore("n_ctx n_special predict_special_tokens summary_* reorder_and_upcast_attn");
  config.require("scale_attn_weights", true);
  config.require("scale_attn_by_inverse_layer_idx", false);
  const int width = network.width = config.count("n_embd", 768);
  network.max_positions = config.count("n_positions", 1024);
  const double epsilon = config.number("layer_norm_epsilon", 1e-5),
               rate = config.number("embd_pdrop", 0.1);

  const Embedding tokens(network.body.scope("wte"), config.count("vocab_size", 50257), width);
  const Embedding places(network.body.scope("wpe"), network.max_positions, width);
  network.embed = [=](Graph& graph, Operand ids, const PretrainedInputs&, int seen) {
    return dropout(tokens(ids) + places(positions_of(graph, ids, seen)), rate);
  };
  network.add_blocks(
      "h", config.count("n_layer", 12), config.count("n_head", 12),
      {.hidden = config.count("n_inner", 0),
       .dropout = config.number("resid_pdrop", 0.1),
       .activation = activation_of(config, "activation_function", "gelu_new"),
       .norm_first = true,
       .epsilon = epsilon,
       .causal = true,
       .hidden_dropout = 0,
       .attention_dropout = config.number("attn_pdrop", 0.1)},
      {{"attn.c_attn"}, "attn.c_proj", {"mlp.c_fc"}, "mlp.c_proj", "ln_1", "ln_2", true});
  network.last_norm = {LayerNorm(network.body.scope("ln_f"), width, {epsilon})};
  add_decoder_head(network, config, tokens, true);
}

}  // namespace ebb::pretrained
