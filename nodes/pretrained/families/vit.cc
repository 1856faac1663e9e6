// The vision transformer, ViT.
#include <ebb/arithmetic.h>
#include <ebb/shaping.h>

#include "nodes/pretrained/families/network.h"

namespace ebb::pretrained {

void build_vit(Network& network, Settings& config) {
  config.ignore("encoder_stride pooler_act");
  const int width = network.width = config.count("hidden_size", 768);
  config.require("pooler_output_size", width);
  const int side = config.count("image_size", 224), patch = config.count("patch_size", 16),
            channels = config.count("num_channels", 3);
  const double epsilon = config.number("layer_norm_eps", 1e-12),
               rate = config.number("hidden_dropout_prob", 0);
  const std::int64_t positions = std::int64_t{side / patch} * (side / patch) + 1;

  const Scope scope = network.body.scope("embeddings");
  const Conv2d patches(scope.scope("patch_embeddings.projection"), channels, width, patch,
                       {.stride = patch});
  const Parameter first = scope.add("cls_token", {1, 1, width}, init::constant(0));
  const Parameter places =
      scope.add("position_embeddings", {1, positions, width}, init::constant(0));
  network.embed = [=](Graph& graph, Operand images, const PretrainedInputs&, int /*seen*/) {
    Shape shape = Expr(images).shape();
    if (shape.rank() < 3 || Shape{shape[-3], shape[-2], shape[-1]} != Shape{channels, side, side})
      fail("Pretrained: needs images [{0}, {1}, {1}], not {2}", channels, side, shape);
    const Expr pieces = transpose(flatten(patches(images), -2));
    shape = pieces.shape();
    shape[-2] = 1;
    const Expr all =
        concatenate({broadcast_to(squeeze(graph.parameter(first), 0), shape), pieces}, -2);
    return dropout(all + squeeze(graph.parameter(places), 0), rate);
  };
  network.add_blocks(
      "encoder.layer", config.count("num_hidden_layers", 12),
      config.count("num_attention_heads", 12),
      {.hidden = config.count("intermediate_size", 3072),
       .dropout = rate,
       .activation = activation_of(config, "hidden_act", "gelu"),
       .norm_first = true,
       .epsilon = epsilon,
       .hidden_dropout = 0,
       .input_bias = config.flag("qkv_bias", true),
       .attention_dropout = config.number("attention_probs_dropout_prob", 0)},
      {{"attention.attention.query", "attention.attention.key", "attention.attention.value"},
       "attention.output.dense",
       {"intermediate.dense"},
       "output.dense",
       "layernorm_before",
       "layernorm_after"});
  network.module_names = {{"encoder.layer", "layers"},
                          {"attention.query", "q_proj"},
                          {"attention.key", "k_proj"},
                          {"attention.value", "v_proj"},
                          {"attention.output.dense", "attention.o_proj"},
                          {"intermediate.dense", "mlp.fc1"},
                          {"output.dense", "mlp.fc2"}};
  network.last_norm = {LayerNorm(network.body.scope("layernorm"), width, {epsilon})};

  if (network.head == Head::none) {
    network.pooler();  // Its weights are part of such a model's files.
  } else if (network.head == Head::classifier) {
    network.pool = first_state;
    network.head_layers = {network.head_layer("classifier", network.labels)};
  } else {
    network.refuse_head();
  }
}

}  // namespace ebb::pretrained
