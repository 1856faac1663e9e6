// The blocks of a transformer's encoder and decoder.
#include <ebb/attention.h>

#include <variant>

#include "nodes/layers/layer_operands.h"

namespace ebb {

using namespace detail;

namespace {

TransformerBlockOptions checked_block(const char* name, TransformerBlockOptions options,
                                      std::int64_t width) {
  for (const auto& own :
       {options.hidden_dropout, options.attended_dropout, std::optional<double>()})
    require_fraction(name, "a dropout", own.value_or(options.dropout));
  const bool valid = options.activation && options.hidden >= 0 && options.epsilon >= 0;
  if (!valid)
    fail("{}: needs an activation, and a hidden width and an epsilon of at least 0", name);
  if (options.hidden == 0) options.hidden = 4 * width;
  return options;
}

std::vector<MultiheadAttention> block_attentions(const Scope& scope, Integer width, Integer heads,
                                                 const TransformerBlockOptions& block,
                                                 bool crosses) {
  MultiheadAttentionOptions options{block.key_heads,
                                    block.attention_dropout.value_or(block.dropout),
                                    block.attention_bias.value_or(block.bias),
                                    block.causal,
                                    block.rotary,
                                    block.fused,
                                    block.head_width,
                                    block.input_bias};
  std::vector attentions{MultiheadAttention(scope.scope("self_attn"), width, heads, options)};
  options.causal = false;
  options.rotary = {};
  if (crosses) attentions.emplace_back(scope.scope("multihead_attn"), width, heads, options);
  return attentions;
}

}  // namespace

/// What both kinds of block hold.
class detail::TransformerLayers {
 public:
  TransformerLayers(const char* name, const Scope& scope, Integer width, Integer heads,
                    const TransformerBlockOptions& options, bool crosses,
                    const ParameterTransaction& transaction);

  /// Self-attention, cross-attention if there is a memory, and the two linear layers.
  Expr apply(const Operand& x, const AttendOptions& own, const Operand* memory,
             const AttendOptions& other) const;

 private:
  const char* name_;
  TransformerBlockOptions options_;
  std::vector<MultiheadAttention> attentions_;
  Linear up_, down_;
  std::vector<std::variant<LayerNorm, RMSNorm>> norms_;
};

TransformerLayers::TransformerLayers(const char* name, const Scope& scope, Integer width,
                                     Integer heads, const TransformerBlockOptions& options,
                                     bool crosses, const ParameterTransaction& /*transaction*/)
    : name_(name),
      options_(checked_block(name, options, width)),
      attentions_(block_attentions(scope, width, heads, options, crosses)),
      up_(scope.scope("linear1"), width, Shape{options.gated ? 2 : 1, options_.hidden}.size(),
          {options.bias}),
      down_(scope.scope("linear2"), options_.hidden, width, {options.bias}) {
  for (std::size_t i = 0; i <= attentions_.size(); ++i) {
    const Scope own = scope.scope("norm" + std::to_string(i + 1));
    if (options.rms_norm) {
      norms_.emplace_back(RMSNorm(own, width, {options.epsilon}));
    } else {
      norms_.emplace_back(LayerNorm(own, Shape{width}, {options.epsilon, true, options.bias}));
    }
  }
}

Expr TransformerLayers::apply(const Operand& x, const AttendOptions& own, const Operand* memory,
                              const AttendOptions& other) const {
  const Tape::Site site(x, name_);
  Expr state = x;
  auto next_norm = norms_.begin();
  const auto add_branch = [&](const std::optional<double>& rate, const auto& branch) {
    const auto norm = [&](const Expr& h) {
      return std::visit([&](const auto& layer) { return layer({h, x.where}); }, *next_norm++);
    };
    state += dropout(branch({options_.norm_first ? norm(state) : state, x.where}),
                     rate.value_or(options_.dropout));
    if (!options_.norm_first) state = norm(state);
  };
  add_branch(options_.attended_dropout, [&](const Operand& h) { return attentions_[0](h, own); });
  if (memory)
    add_branch(options_.attended_dropout,
               [&](const Operand& h) { return attentions_[1].cross(h, *memory, other); });
  add_branch({}, [&](const Operand& h) {
    Expr hidden = up_(h);
    if (options_.gated) {
      const auto [gate, values] = split_last_axis<2>(hidden, {options_.hidden, options_.hidden});
      hidden = options_.activation(gate) * values;
    } else {
      hidden = options_.activation(hidden);
    }
    return down_(dropout(hidden, options_.hidden_dropout.value_or(options_.dropout)));
  });
  return state;
}

TransformerBlock::TransformerBlock(const Scope& scope, Integer width, Integer heads,
                                   const TransformerBlockOptions& options)
    : layers_(std::make_shared<TransformerLayers>("TransformerBlock", scope, width, heads, options,
                                                  false, ParameterTransaction(scope))) {}

Expr TransformerBlock::operator()(Operand x, const AttendOptions& options) const {
  return layers_->apply(x, options, nullptr, {});
}

TransformerDecoderBlock::TransformerDecoderBlock(const Scope& scope, Integer width, Integer heads,
                                                 const TransformerBlockOptions& options)
    : layers_(std::make_shared<TransformerLayers>("TransformerDecoderBlock", scope, width, heads,
                                                  options, true, ParameterTransaction(scope))) {}

Expr TransformerDecoderBlock::operator()(Operand x, Operand memory, const AttendOptions& own,
                                         const AttendOptions& other) const {
  if (own.cache && own.cache == other.cache)
    fail_at(x.where, "TransformerDecoderBlock: its two attentions need a cache each");
  return layers_->apply(x, own, &memory, other);
}

}  // namespace ebb
