// Scaled dot-product attention, composed from other ops.
#include <ebb/attention.h>
#include <ebb/products.h>

#include <cmath>

#include "nodes/attention/fused_attention.h"
#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* attention_name = "scaled_dot_product_attention";

/// Checks the operands, and gives the shape of the scores.
Shape check_attention(const Operand& query, const Operand& key, const Operand& value) {
  const Tape& tape = Tape::of(handle_of(query), attention_name, query.where);
  const Type& q = type_of(query);
  const Type& k = tape.type(tape.id_of(handle_of(key), attention_name, query.where));
  const Type& v = tape.type(tape.id_of(handle_of(value), attention_name, query.where));
  if (!is_floating(q.dtype) || k.dtype != q.dtype || v.dtype != q.dtype) {
    fail_at(query.where, "{}: needs operands of one floating type, not {}, {} and {}",
            attention_name, q.dtype, k.dtype, v.dtype);
  }
  const int rank = q.shape.rank();
  if (rank < 2 || k.shape.rank() != rank || v.shape.rank() != rank || k.shape[-1] != q.shape[-1] ||
      leading_axes(k.shape, 1) != leading_axes(v.shape, 1) ||
      leading_axes(k.shape, 3) != leading_axes(q.shape, 3)) {
    fail_at(query.where,
            "{}: needs [..., heads, queries, width], [..., key heads, keys, width] and [..., key "
            "heads, keys, any width], not {}, {} and {}",
            attention_name, q.shape, k.shape, v.shape);
  }
  if (rank > 2 && k.shape[-3] != q.shape[-3] &&
      (k.shape[-3] == 0 || q.shape[-3] % k.shape[-3] != 0)) {
    fail_at(query.where, "{}: {} key heads do not divide {} heads", attention_name, k.shape[-3],
            q.shape[-3]);
  }
  return joined(leading_axes(q.shape, 1), {k.shape[-2]});
}

void check_attention_options(const Operand& query, const Shape& scores,
                             const AttentionOptions& options) {
  const bool valid = options.dropout >= 0 && options.dropout <= 1 && options.offset >= 0 &&
                     std::isfinite(options.scale.value_or(1));
  if (!valid) {
    fail_at(query.where,
            "{}: needs a dropout in [0, 1], an offset of at least 0 and a finite scale",
            attention_name);
  }
  if (!options.mask) return;
  const Type mask = type_of({*options.mask, query.where}, attention_name);
  if ((mask.dtype != DType::boolean && !is_floating(mask.dtype)) ||
      broadcast_shapes(mask.shape, scores) != scores) {
    fail_at(query.where, "{}: the mask must be bool or floating and broadcast to {}, not {} {}",
            attention_name, scores, mask.dtype, mask.shape);
  }
}

/// What the masks add to the scores: -inf where a query may not look.
std::optional<Expr> score_bias(const Expr& query, const Shape& scores,
                               const std::optional<Expr>& mask, bool causal,
                               const std::optional<Expr>& offset) {
  const DType dtype = compute_type(type_of(query).dtype);
  std::optional<Expr> bias;
  if (mask)
    bias = type_of(*mask).dtype == DType::boolean ? log(cast(*mask, dtype)) : cast(*mask, dtype);
  if (causal) {
    const Expr places = positions(query, scores[-2], dtype),
               last = offset ? places + *offset : places;
    const Expr order =
        log(detail::less_equal(positions(query, scores[-1], dtype), unsqueeze(last, 1)));
    bias = bias ? *bias + order : order;
  }
  return bias;
}

/// A kernel keeps each query's log-sum, whose digits a row of huge numbers would round away.
Expr near_zero(const Expr& bias, const Expr& peak) {
  static constexpr Unary if_far{"mask", [](Scalar x) { return select(abs(x) < 1024, 0, x); },
                                nullptr};
  return bias - record(if_far, {peak});
}

bool is_floating_mask(const std::optional<Expr>& mask) {
  return mask && is_floating(type_of(*mask).dtype);
}

/// What the fused kernel is asked for. It adds a mask only if its own causal one is not enough.
struct KernelMasks {
  KernelMasks(const Shape& scores, const std::optional<Expr>& mask, bool has_offset,
              const AttentionSettings& given)
      : settings(given) {
    if (mask || has_offset) shape = mask ? type_of(*mask).shape : Shape{};
    if (shape && given.causal != 0) shape = broadcast_shapes(*shape, {scores[-2], scores[-1]});
    if (has_offset) settings.causal = 0;
  }

  std::optional<FusedForm> form_for(const Expr& query, const Expr& key, const Expr& value,
                                    const std::optional<Expr>& mask) const {
    // With dropout, a mask's gradient would need the draws of the device's kernel.
    const bool may_narrow = !is_floating_mask(mask) ||
                            (type_of(*mask).dtype == type_of(query).dtype && settings.dropout == 0);
    return fused_form(query, key, value, shape, may_narrow, settings);
  }

  AttentionSettings settings;
  std::optional<Shape> shape;
};

/// The body of the composite. A `scale` that is given as data takes the place of the settings'.
Expr attention_body(const Operand& query, const Operand& key, const Operand& value,
                    const std::optional<Expr>& mask, const std::optional<Expr>& scale,
                    const std::optional<Expr>& offset, const std::optional<Expr>& stream,
                    const AttentionSettings& settings, bool may_fuse) {
  const DType dtype = type_of(query).dtype;
  Shape shape = type_of(query).shape;
  shape[-1] = type_of(key).shape[-2];
  KernelMasks kernel(shape, mask, offset.has_value(), settings);
  if (const auto form = may_fuse ? kernel.form_for(query, key, value, mask) : std::nullopt) {
    const DType type = form->dtype;
    kernel.settings.is_short = form->is_short;
    const auto attend = [&](const std::optional<Expr>& bias) {
      const Expr scaled = scale ? widened(query) * *scale : Expr(query);
      return cast(fused_attention(cast(scaled, type), cast(key, type), cast(value, type), bias,
                                  stream, kernel.settings),
                  dtype);
    };
    const bool joins_causal = settings.causal != 0 && (offset || !form->is_short);
    const auto bias =
        kernel.shape ? score_bias(query, shape, mask, joins_causal, offset) : std::nullopt;
    if (!bias || !mask || form->is_short) return attend(bias);
    const Expr peak = peak_of(*bias), blind = blind_queries(peak);
    const bool has_logs = is_floating_mask(mask) && is_low_precision(type);
    return unless(cast(blind, dtype),
                  attend(unless(blind, has_logs ? near_zero(*bias, peak) : *bias)));
  }

  const Expr scaled = scale ? widened(query) * *scale : widened(query) * settings.scale;
  Expr scores = reshape(matmul(by_key_head(scaled, key), transpose(widened(key))), shape);
  const std::optional<Expr> bias = score_bias(query, shape, mask, settings.causal != 0, offset);
  if (bias) scores += *bias;

  Expr weights = bias && mask && shape.size() > 0
                     ? softmax_unless(blind_queries(peak_of(*bias)), scores)
                     : softmax(scores);
  if (stream) weights = drop_by_stream(weights, *stream, settings.dropout);
  const Expr y = matmul(by_key_head(weights, key), widened(value));
  return cast(reshape(y, joined(leading_axes(shape, 1), {type_of(y).shape[-1]})), dtype);
}

}  // namespace

Expr scaled_dot_product_attention(Operand query, Operand key, Operand value,
                                  const AttentionOptions& options) {
  const Shape scores = check_attention(query, key, value);
  check_attention_options(query, scores, options);
  const Type& type = type_of(query);
  const auto width = static_cast<double>(std::max<std::int64_t>(type.shape[-1], 1));
  Recorder& recorder = recorder_of(query, attention_name);
  const double dropout = recorder.training ? options.dropout : 0;
  AttentionSettings settings{options.causal && options.offset + 1 < scores[-1],
                             Fixed(options.scale.value_or(1 / std::sqrt(width))), Fixed(dropout)};
  std::optional<double> scale, offset;
  if (settings.causal != 0 && options.offset != 0) offset = static_cast<double>(options.offset);
  // A listing needs the parts.
  const bool suits_kernel = options.fused && !recorder.witness();
  const KernelMasks kernel(scores, options.mask, offset.has_value(), settings);
  const bool fuses_alone = suits_kernel && kernel.form_for(query, key, value, options.mask);
  // A given scale is an operand, so that changing it needs no new plan. The exception is a call
  // that is sure to reach the fused kernel, which takes the scale as a setting.
  if (options.scale && !fuses_alone) scale = std::exchange(settings.scale, Fixed(1));
  std::optional<Expr> stream;
  if (dropout > 0) stream = recorder.random_stream(type.device, query.where);
  // cuDNN draws other dropout masks, and those must not depend on what shares the batch.
  const bool may_fuse = stream ? fuses_alone : suits_kernel;
  if (!options.mask && !scale && !offset && !stream && may_fuse) {
    const auto body = [](Operand q, Operand k, Operand v, const AttentionSettings& own) {
      return attention_body(q, k, v, {}, {}, {}, {}, own, true);
    };
    return composite<3, pack_attention>(attention_name, body, query, key, value, settings);
  }
  return composite<3>(attention_name, attention_body, query, key, value, options.mask, scale,
                      offset, stream, settings, may_fuse);
}

}  // namespace ebb
