// Multi-head attention and the transformer block.
#include <ebb/attention.h>
#include <ebb/products.h>

#include <cmath>

#include "nodes/attention/stores.h"
#include "nodes/layers/layer_operands.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* multihead_name = "MultiheadAttention";

MultiheadAttentionOptions checked_heads(std::int64_t width, std::int64_t heads,
                                        MultiheadAttentionOptions options) {
  require_positive(multihead_name, "the width", width, {});
  if (heads < 1 || width % heads != 0) {
    fail("{}: {} heads do not divide the width {}", multihead_name, heads, width);
  }
  if (options.key_heads == 0) options.key_heads = heads;
  if (const std::int64_t key_heads = options.key_heads; key_heads < 0 || heads % key_heads != 0) {
    fail("{}: {} key heads do not divide {} heads", multihead_name, key_heads, heads);
  }
  require_fraction(multihead_name, "a dropout", options.dropout);
  return options;
}

const TransformerBlockOptions& checked_block(const TransformerBlockOptions& options) {
  require_fraction("TransformerBlock", "a dropout",
                   options.hidden_dropout.value_or(options.dropout));
  const bool valid = options.activation && options.hidden >= 0 && options.epsilon >= 0;
  if (!valid) {
    fail("TransformerBlock: needs an activation, and a hidden width and an epsilon of at least 0");
  }
  return options;
}

/// A linear layer whose bias starts at zero.
Linear projection(const Scope& scope, const std::string& prefix, const Shape& shape,
                  const Initializer& initializer, bool with_bias) {
  const Parameter weight = scope.add(prefix + "weight", shape, initializer);
  if (!with_bias) return Linear(weight);
  return Linear(weight, scope.add(prefix + "bias", {shape[0]}, init::constant(0)));
}

void require_sequence(const Operand& x, std::int64_t width) {
  const Shape& shape = type_of(x, multihead_name).shape;
  if (shape.rank() < 2 || shape[-1] != width) {
    fail_at(x.where, "{}: needs [..., positions, {}], not {}", multihead_name, width, shape);
  }
}

/// split() without its vectors, since a warm step must not allocate.
template <std::size_t Count>
std::array<Expr, Count> split_last_axis(const Operand& x,
                                        const std::array<std::int64_t, Count>& sizes) {
  std::array<std::int64_t, Count + 1> settings{type_of(x).shape.rank() - 1};
  for (std::size_t k = 0; k < Count; ++k) settings[k + 1] = sizes[k];
  std::array<Expr, Count> pieces{record_split(x, settings)};
  Tape& tape = Tape::of(handle_of(x), "split", x.where);
  for (NodeId k = 1; k < Count; ++k) pieces[k] = tape.expr(handle_of(pieces[0]).index + k);
  return pieces;
}

}  // namespace

MultiheadAttention::MultiheadAttention(const Scope& scope, Integer width, Integer heads,
                                       const MultiheadAttentionOptions& options)
    : MultiheadAttention(scope, width, heads, options, detail::ParameterTransaction(scope)) {}

MultiheadAttention::MultiheadAttention(const Scope& scope, Integer width, Integer heads,
                                       const MultiheadAttentionOptions& options,
                                       const detail::ParameterTransaction& /*transaction*/)
    : options_(checked_heads(width, heads, options)),
      width_(width),
      head_width_(width / heads),
      key_width_(head_width_ * options_.key_heads),
      input_(projection(scope, "in_proj_", {width_ + 2 * key_width_, width_}, init::glorot(),
                        options.bias)),
      output_(projection(scope, "out_proj.", {width_, width_},
                         init::uniform(-1 / std::sqrt(width_), 1 / std::sqrt(width_)),
                         options.bias)) {}

Expr MultiheadAttention::operator()(Operand x, const AttendOptions& options) const {
  const Tape::Site site(x, multihead_name);
  require_sequence(x, width_);
  return attend(split_last_axis<3>(input_(x), {width_, key_width_, key_width_}), options,
                options.cache != nullptr);
}

Expr MultiheadAttention::cross(Operand x, Operand memory, const AttendOptions& options) const {
  const Tape::Site site(x, multihead_name);
  require_sequence(x, width_);
  require_sequence(memory, width_);
  const auto project = [&](const Operand& from, std::int64_t first, std::int64_t last) {
    const auto rows = [&](const Parameter& all) {
      return slice(beside(x, all, multihead_name), 0, first, last);
    };
    const std::optional<Parameter>& bias = input_.bias();
    return bias ? linear(from, rows(input_.weight()), rows(*bias))
                : linear(from, rows(input_.weight()));
  };
  KeyValueCache* const cache = options.cache;
  const auto identity = [](const Handle& one) {
    return std::tuple(one.anchor, one.index, one.generation);
  };
  if (cache && cache->memory && identity(handle_of(*cache->memory)) != identity(handle_of(memory)))
    *cache = {};
  if (cache && cache->keys && cache->values) {
    if (const std::int64_t length = type_of(memory).shape[-2]; length != cache->length()) {
      fail_at(x.where,
              "{}: the cache holds {} positions, but the memory has {}; give each memory a cache "
              "of its own",
              multihead_name, cache->length(), length);
    }
    return attend(std::array{project(x, 0, width_)}, options, false);
  }
  const auto pair = split_last_axis<2>(project(memory, width_, width_ + 2 * key_width_),
                                       {key_width_, key_width_});
  Expr y = attend(std::array{project(x, 0, width_), pair[0], pair[1]}, options, false);
  if (cache) cache->memory = memory;
  return y;
}

/// `projected` is queries, keys and values, or queries alone if the cache holds all the others.
/// If it `grows`, the keys and values follow those in the cache.
Expr MultiheadAttention::attend(std::span<const Expr> projected, const AttendOptions& options,
                                bool grows) const {
  const auto by_heads = [&](const Expr& x) {
    const Shape& shape = type_of(x).shape;
    const Shape heads{shape[-1] / head_width_, head_width_};
    return transpose(reshape(x, joined(leading_axes(shape, 1), heads)), -3, -2);
  };
  KeyValueCache* cache = options.cache;
  const bool adds_keys = projected.size() > 1;
  const std::int64_t seen = grows ? cache->length() : 0;
  const auto turned = [&](const Expr& x) {
    if (!options_.rotary) return x;
    RotaryOptions rotary = *options_.rotary;
    rotary.offset = rotary.offset + seen;
    return rotary_embedding(x, rotary);
  };
  const Expr query = turned(by_heads(projected[0]));
  Expr key, value;
  if (adds_keys) {
    key = turned(by_heads(projected[1]));
    value = by_heads(projected[2]);
  }
  const bool is_filled = cache && cache->keys && cache->values;
  if (grows) {
    key = appended(is_filled ? cache->keys : std::nullopt, key);
    value = appended(is_filled ? cache->values : std::nullopt, value);
  } else if (!adds_keys && is_filled) {
    key = *cache->keys;
    value = *cache->values;
  }
  const AttentionOptions settings{.causal = options_.causal,
                                  .offset = seen,
                                  .mask = options.mask,
                                  .dropout = options_.dropout,
                                  .fused = options_.fused};
  const Expr heads = grows ? attend_to_appended(query, key, value, settings)
                           : scaled_dot_product_attention(query, key, value, settings);
  Expr y = output_(flatten(transpose(heads, -3, -2), -2));
  if (cache && adds_keys) *cache = {key, value};
  return y;
}

TransformerBlock::TransformerBlock(const Scope& scope, Integer width, Integer heads,
                                   const TransformerBlockOptions& options)
    : TransformerBlock(scope, width, heads, options, detail::ParameterTransaction(scope)) {}

TransformerBlock::TransformerBlock(const Scope& scope, Integer width, Integer heads,
                                   const TransformerBlockOptions& options,
                                   const detail::ParameterTransaction& /*transaction*/)
    : options_(checked_block(options)),
      attention_(scope.scope("self_attn"), width, heads,
                 {options.key_heads, options.dropout, options.bias, options.causal, options.rotary,
                  options.fused}),
      up_(scope.scope("linear1"), width, options.hidden == 0 ? Integer(4 * width) : options.hidden,
          {options.bias}),
      down_(scope.scope("linear2"), up_.weight().shape()[0], width, {options.bias}),
      first_norm_(scope.scope("norm1"), Shape{width}, {options.epsilon, true, options.bias}),
      second_norm_(scope.scope("norm2"), Shape{width}, {options.epsilon, true, options.bias}) {}

Expr TransformerBlock::operator()(Operand x, const AttendOptions& options) const {
  const Tape::Site site(x, "TransformerBlock");
  const auto attend = [&](const Operand& h) {
    return dropout(attention_(h, options), options_.dropout);
  };
  const auto feed = [&](const Expr& h) {
    const double inner = options_.hidden_dropout.value_or(options_.dropout);
    return dropout(down_(dropout(options_.activation(up_(h)), inner)), options_.dropout);
  };
  if (options_.norm_first) {
    const Expr h = x + attend({first_norm_(x), x.where});
    return h + feed(second_norm_(h));
  }
  const Expr h = first_norm_(x + attend(x));
  return second_norm_(h + feed(h));
}

}  // namespace ebb
