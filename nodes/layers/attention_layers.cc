// Multi-head attention.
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
  if (heads < 1 || (options.head_width == 0 && width % heads != 0)) {
    fail("{}: {} heads do not divide the width {}", multihead_name, heads, width);
  }
  if (options.head_width == 0) options.head_width = width / heads;
  require_positive(multihead_name, "a head's width", options.head_width, {});
  if (options.key_heads == 0) options.key_heads = heads;
  if (const std::int64_t key_heads = options.key_heads; key_heads < 0 || heads % key_heads != 0) {
    fail("{}: {} key heads do not divide {} heads", multihead_name, key_heads, heads);
  }
  require_fraction(multihead_name, "a dropout", options.dropout);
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

}  // namespace

MultiheadAttention::MultiheadAttention(const Scope& scope, Integer width, Integer heads,
                                       const MultiheadAttentionOptions& options)
    : MultiheadAttention(scope, width, heads, options, detail::ParameterTransaction(scope)) {}

MultiheadAttention::MultiheadAttention(const Scope& scope, Integer width, Integer heads,
                                       const MultiheadAttentionOptions& options,
                                       const detail::ParameterTransaction& /*transaction*/)
    : options_(checked_heads(width, heads, options)),
      width_(width),
      head_width_(options_.head_width),
      query_width_(Shape{heads, head_width_}.size()),
      key_width_(head_width_ * options_.key_heads),
      input_(projection(scope, "in_proj_", {query_width_ + 2 * key_width_, width_}, init::glorot(),
                        options.input_bias.value_or(options.bias))),
      output_(projection(scope, "out_proj.", {width_, query_width_},
                         init::uniform(-1 / std::sqrt(query_width_), 1 / std::sqrt(query_width_)),
                         options.bias)) {}

Expr MultiheadAttention::operator()(Operand x, const AttendOptions& options) const {
  const Tape::Site site(x, multihead_name);
  require_sequence(x, width_);
  return attend(split_last_axis<3>(input_(x), {query_width_, key_width_, key_width_}), options,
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
    return adapted(bias ? linear(from, rows(input_.weight()), rows(*bias))
                        : linear(from, rows(input_.weight())),
                   from, state_of(input_.weight()), first);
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
    return attend(std::array{project(x, 0, query_width_)}, options, false);
  }
  const auto pair = split_last_axis<2>(project(memory, query_width_, query_width_ + 2 * key_width_),
                                       {key_width_, key_width_});
  Expr y = attend(std::array{project(x, 0, query_width_), pair[0], pair[1]}, options, false);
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

}  // namespace ebb
