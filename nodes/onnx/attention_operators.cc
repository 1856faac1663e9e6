// Attention and rotary embeddings.
#include <cmath>

#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

// The positions of Attention's optional inputs.
enum AttentionInput : std::uint8_t { in_mask = 3, in_past_keys, in_past_values, in_key_counts };

/// Input i as [batch, heads, positions, width]. With 3 axes, the attribute counts its heads.
Expr by_heads(const Call& call, std::size_t i, const char* attribute) {
  const Shape shape = call.shape(i);
  if (shape.rank() == 4) return call.x(i);
  if (shape.rank() != 3) fail("input {} needs 3 or 4 axes, not {}", i, shape);
  const std::int64_t heads = call.integer(attribute);
  if (heads < 1 || shape[2] % heads != 0) fail("{} = {} does not fit {}", attribute, heads, shape);
  return transpose(reshape(call.x(i), {shape[0], shape[1], heads, shape[2] / heads}), 1, 2);
}

/// Back to the layout of the first input.
Expr like_first(const Call& call, const Expr& y) {
  return call.shape().rank() == 4 ? y : flatten(transpose(y, 1, 2), 2);
}

/// Where the attributes and the counts of keys let a query look: [batch or 1, 1, queries, keys].
Expr band_mask(const Call& call, std::int64_t queries, std::int64_t keys, std::int64_t past) {
  const std::int64_t left = call.integer("left_window_size", -1),
                     right = call.flag("is_causal") ? 0 : call.integer("right_window_size", -1);
  const bool counted = call.has_input(in_key_counts);
  const Integers counts = counted ? call.list("nonpad_kv_seqlen", in_key_counts) : Integers{keys};
  const Shape shape{counts.size(), 1, queries, 1};
  host_count(shape.size());  // An error if they are too many.
  Array first(DType::i64, shape), end(DType::i64, shape);
  for (std::int64_t i = 0; i < shape.size(); ++i) {
    const std::int64_t count = counts[i / queries],
                       position = i % queries + (counted ? count - queries : past);
    first.set(i, left < 0 ? 0 : position - left);
    end.set(i, right < 0 ? count : std::min(count, position + right + 1));
  }
  const Expr positions = call.upload(Array(counting(keys)));
  return logical_and(positions >= call.upload(first), positions < call.upload(end));
}

/// The given mask, widened to all keys, and the band if there is one.
std::optional<Expr> whole_mask(const Call& call, std::int64_t keys,
                               const std::optional<Expr>& band) {
  if (!call.has_input(in_mask)) return band;
  Expr mask = call.x(in_mask);
  const bool allows = mask.dtype() == DType::boolean;
  if (!allows) mask = cast(mask, call.x().dtype());
  if (mask.shape().rank() > 0 && mask.shape()[-1] < keys) {
    mask = pad(mask, {0, keys - mask.shape()[-1]}, {.value = allows ? 0 : -HUGE_VAL});
  }
  if (!band) return mask;
  return allows ? logical_and(mask, *band) : where(*band, mask, -HUGE_VAL);
}

/// The four things that qk_matmul_output_mode can ask for: the scores as they are, after the soft
/// cap, after the mask, and after the softmax.
std::array<Expr, 4> score_stages(const Call& call, const Expr& products,
                                 const std::optional<Expr>& mask) {
  const double cap = call.number("softcap", 0);
  const Expr capped = cap == 0 ? products : cap * tanh(products / cap);
  if (!mask) return {products, capped, capped, softmax(capped, -1)};
  const bool allows = mask->dtype() == DType::boolean;
  const Expr masked = allows ? where(*mask, capped, -HUGE_VAL) : capped + *mask;
  // A query that may look nowhere gives zeros.
  const Expr blind = max(detach(masked), -1, {.keep_dims = true}) == -HUGE_VAL;
  return {products, capped, masked,
          masked_fill(softmax(masked_fill(masked, blind, 0), -1), blind, 0)};
}

void record_attention(Call& call) {
  const Expr query = by_heads(call, 0, "q_num_heads");
  const auto with_past = [&](std::size_t i, std::size_t past) {
    const Expr latest = by_heads(call, i, "kv_num_heads");
    return call.has_input(past) ? concatenate({call.x(past), latest}, 2) : latest;
  };
  const Expr key = with_past(1, in_past_keys), value = with_past(2, in_past_values);
  const std::int64_t heads = query.shape()[1], key_heads = key.shape()[1], keys = key.shape()[2],
                     past = call.has_input(in_past_keys) ? call.shape(in_past_keys)[2] : 0;
  if (key_heads == 0 || heads % key_heads != 0) {
    fail("{} heads cannot share {} heads of keys", heads, key_heads);
  }
  const double scale = call.number("scale", 1 / std::sqrt(static_cast<double>(query.shape()[3])));
  const bool needs_scores = call.wants(3) || call.number("softcap", 0) != 0;
  std::optional<Expr> band;
  if (call.has_input(in_key_counts) || call.integer("left_window_size", -1) >= 0 ||
      call.integer("right_window_size", -1) >= 0 || (needs_scores && call.flag("is_causal"))) {
    band = band_mask(call, query.shape()[2], keys, past);
  }
  const std::optional<Expr> mask = whole_mask(call, keys, band);
  std::array<Expr, 4> stages;
  Expr y;
  if (needs_scores) {
    const auto shared = [&](const Expr& x) { return repeat_interleave(x, heads / key_heads, 1); };
    stages = score_stages(call, matmul(query * scale, transpose(shared(key), 2, 3)), mask);
    y = matmul(stages[3], cast(shared(value), query.dtype()));
  } else {
    y = scaled_dot_product_attention(
        query, key, cast(value, query.dtype()),
        {.causal = !band && call.flag("is_causal"), .offset = past, .mask = mask, .scale = scale});
  }
  call.give(like_first(call, y));
  call.give(key);
  call.give(value);
  if (call.wants(3))
    call.give(stages[wrapped(call.integer("qk_matmul_output_mode", 0), 4, "mode")]);
}

void record_rotary_embedding(Call& call) {
  const Expr x = by_heads(call, 0, "num_heads");
  const std::int64_t width = x.shape()[3], given = call.integer("rotary_embedding_dim", 0),
                     turned = given == 0 ? width : given, pairs = turned / 2;
  if (turned < 0 || turned > width || turned % 2 != 0) {
    fail("cannot turn {} of {} elements in pairs", turned, width);
  }
  const auto factors = [&](std::size_t i) {
    const Value table = call.has_input(3) ? gathered(call, i, 0, 3) : call.value(i);
    if (table.shape().rank() != 3 || table.shape()[2] != pairs) {
      fail("input {} is {}, which does not fit {} pairs", i, call.shape(i), pairs);
    }
    return unsqueeze(call.expr(table), 1);
  };
  const Expr cosines = factors(1), sines = factors(2);
  const bool interleaved = call.flag("interleaved");
  const Expr a = interleaved ? slice(x, 3, 0, turned, 2) : slice(x, 3, 0, pairs),
             b = interleaved ? slice(x, 3, 1, turned, 2) : slice(x, 3, pairs, turned);
  const Expr y =
      flatten(stack({cosines * a - sines * b, sines * a + cosines * b}, interleaved ? 4 : 3), 3);
  call.give(
      like_first(call, turned == width ? y : concatenate({y, slice(x, 3, turned, width)}, 3)));
}

}  // namespace

std::span<const Operator> attention_operators() {
  static constexpr auto table = std::to_array<Operator>({
      // Ebb's softmax works in f32 at least, whatever softmax_precision says.
      {"Attention", 7,
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
       "right_window_size scale softcap softmax_precision",
       record_attention},
      {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", record_rotary_embedding},
  });
  return table;
}

}  // namespace ebb::detail::onnx
