// Attention as one primitive, which does not keep the scores.
#include "nodes/attention/fused_attention.h"

#include <ebb/logic.h>
#include <ebb/products.h>
#include <ebb/rearranging.h>

#include <cmath>

#include "devices/base/rounding.h"
#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb::detail {
namespace {

/// With fewer scores than this, compiling a kernel for each shape would not pay.
constexpr double least_fused_scores = 1 << 20;

/// For q, k and a mask of four axes. A mask of no axes stands for none.
Attention attention_for(const Shape& q, const Shape& k, const Shape& mask, DType dtype,
                        AttentionSettings settings) {
  return {.dtype = dtype,
          .causal = settings.causal != 0,
          .batch = q[0],
          .heads = q[1],
          .key_heads = k[1],
          .queries = q[2],
          .keys = k[2],
          .width = q[3],
          .scale = settings.scale,
          .dropout = settings.dropout,
          .mask = mask.rank() == 0 ? std::array<std::int64_t, 3>{}
                                   : std::array{mask[0], mask[1], mask[2]},
          .is_short = settings.is_short != 0,
          .gives_scores = settings.gives_scores != 0,
          .samples = settings.samples,
          .longest = settings.longest};
}

/// [batch, heads, positions, width], with the positions outside the heads in memory.
View by_positions(Lowering& node, const View& x) {
  return swap_axes(node.dense(swap_axes(x, 1, 2), x.dtype), 1, 2);
}

/// A new value in the same order.
View allocate_by_positions(Lowering& node, const Shape& shape, DType dtype) {
  return swap_axes(node.allocate({shape[0], shape[2], shape[1], shape[3]}, dtype), 1, 2);
}

/// The primitive with its first five operands, from the node's.
struct AttentionCall {
  explicit AttentionCall(Lowering& node)
      : primitive(attention_for(node.input(0).shape, node.input(1).shape, node.input(4).shape,
                                node.input(0).dtype, node.attributes().as<AttentionSettings>())) {
    for (std::size_t i = 0; i < 3; ++i) {
      View& x = operands[i] = node.input(i);
      bool is_readable = !x.is_constant() && x.access == Access::direct && x.is_aligned() &&
                         x.stride(3) == 1 && (x.shape[2] == 1 || x.stride(2) >= x.shape[3]);
      for (int axis = 0; axis < 3; ++axis) {
        is_readable &= x.shape[axis] == 1 || (x.stride(axis) > 0 && x.stride(axis) % 8 == 0);
      }
      if (!is_readable) x = by_positions(node, x);
      const std::int64_t position = x.shape[2] == 1 ? x.shape[3] : x.stride(2);
      const std::int64_t head = x.shape[1] == 1 ? position * x.shape[2] : x.stride(1);
      const std::int64_t span = std::max(position * x.shape[2], head * x.shape[1]);
      primitive.strides[i] = {x.shape[0] == 1 ? span : x.stride(0), head, position};
    }
    operands[3] = primitive.samples > 0    ? node.input(3)
                  : primitive.dropout == 0 ? operands[0]
                                           : seeds(node);
    operands[4] = primitive.mask[0] == 0 ? operands[0] : node.dense(node.input(4));
  }

  static View seeds(Lowering& node) {
    if (!is_low_precision(node.input(0).dtype)) return node.dense(node.input(3), DType::i64);
    const View draws = node.draws(node.input(3), {4}, DType::f32);
    const View words = node.allocate({4}, DType::i64);
    node.program(words, {&draws, 1}, [](const Scalar* x) { return x[0] * 0x1p28; });
    return words;
  }

  Attention primitive;
  std::array<View, 5> operands;
};

void lower_fused_attention(Lowering& node) {
  const AttentionCall call(node);
  const auto& [q, k, v, seeds, mask] = call.operands;
  const View y = allocate_by_positions(node, q.shape, q.dtype);
  const View logs = node.allocate(node.type(1).shape, DType::f32);
  node.call(call.primitive, {q, k, v, seeds, mask}, {y, logs});
  node.give(y);
  node.give(logs);
}

void lower_fused_attention_gradient(Lowering& node) {
  AttentionCall call(node);
  call.primitive.kind = Attention::Kind::gradient;
  const auto& [q, k, v, seeds, mask] = call.operands;
  const View y = by_positions(node, node.input(5)), dy = by_positions(node, node.input(7));
  const View logs = node.dense(node.input(6), DType::f32);
  List<View> slopes(3);
  if (call.primitive.interleaves()) {
    const std::int64_t heads = q.shape[1];
    const View all =
        allocate_by_positions(node, {q.shape[0], 3 * heads, q.shape[2], q.shape[3]}, q.dtype);
    for (int i = 0; i < 3; ++i) slopes[i] = narrow(all, 1, i * heads, heads);
  } else {
    for (int i = 0; i < 3; ++i)
      slopes[i] = allocate_by_positions(node, node.type(i).shape, q.dtype);
  }
  const auto inputs = {q, k, v, seeds, mask, y, logs, dy};
  if (call.primitive.gives_scores) {
    slopes.push_back(node.allocate(node.type(3).shape, q.dtype));
    node.call(call.primitive, inputs, {slopes[0], slopes[1], slopes[2], slopes[3]});
  } else {
    node.call(call.primitive, inputs, {slopes[0], slopes[1], slopes[2]});
  }
  for (const View& slope : slopes) node.give(slope);
}

/// Scores as [repeats, samples, ...], where the samples are those of the node's mask.
Expr by_mask(const Backward& node, const Expr& scores) {
  const Shape &q = node.x_type(0).shape, &mask = node.x_type(4).shape;
  return reshape(scores, {q[0] / mask[0], mask[0], q[1], q[2], mask[3]});
}

void give_wide(Backward& node, std::size_t i, const Expr& wide) {
  node.give(i, cast(reshape(wide, node.x_type(i).shape), node.x_type(i).dtype));
}

void give_mask(Backward& node, const Expr& of_scores) {
  if (node.wants(4)) give_wide(node, 4, sum_to(by_mask(node, of_scores), node.x_type(4).shape));
}

/// The gradient of the scores by plain ops, for what the primitive does not give: a mask's
/// gradient, and second derivatives. Values with a row for each query are arranged by_key_head().
struct PlainGradient {
  /// The node's first operands are the attention's.
  PlainGradient(const Backward& node, const Expr& result_gradient)
      : settings(node.attributes().as<AttentionSettings>()),
        stream(node.x(3)),
        k(widened(node.x(1))),
        v(widened(node.x(2))),
        q(by_key_head(widened(node.x(0)), k)),
        dy(by_key_head(widened(result_gradient), k)),
        scores_shape(joined(leading_axes(node.x_type(0).shape, 1), {type_of(k).shape[2]})) {
    Expr scores = reshape(pairs(q, k) * settings.scale, scores_shape);
    if (node.x_type(4).shape.rank() > 0)
      scores = reshape(by_mask(node, scores) + widened(node.x(4)), scores_shape);
    if (settings.causal != 0) {
      const Expr places = unsqueeze(positions(q, scores_shape[2]), 1);
      scores = where(positions(q, scores_shape[3]) <= places, scores, -HUGE_VAL);
    }
    weights = by_key_head(softmax_unless(blind_queries(peak_of(scores)), scores), k);
    kept_weights = dropped(weights);
    of_weights = dropped(pairs(dy, v));
    of_scores = weights * centered(of_weights);
  }

  static Expr pairs(const Expr& a, const Expr& b) { return matmul(a, transpose(b)); }
  Expr expected(const Expr& x) const { return sum(weights * x, -1, {.keep_dims = true}); }
  Expr centered(const Expr& x) const { return x - expected(x); }
  Expr dropped(const Expr& x) const {
    return settings.dropout == 0 ? x : drop_by_stream(x, stream, settings.dropout);
  }

  AttentionSettings settings;
  Expr stream, k, v, q, dy;
  Shape scores_shape;
  Expr weights, kept_weights, of_weights, of_scores;
};

/// Takes y and the log-sums as the functions of q, k and v that they are.
void second_derivative(Backward& node) {
  if (node.attributes().as<AttentionSettings>().dropout != 0 &&
      is_low_precision(node.x_type(0).dtype)) {
    fail_at(node.where(),
            "scaled_dot_product_attention: with dropout, the fused kernel's gradient cannot be "
            "differentiated again; pass {{.fused = false}}");
  }
  const PlainGradient g(node, node.x(7));
  const double scale = g.settings.scale;
  const Expr to_dq = by_key_head(widened(node.dy(0)), g.k), to_dk = widened(node.dy(1));
  const Expr to_dv = widened(node.dy(2));
  Expr to_ds = (PlainGradient::pairs(to_dq, g.k) + PlainGradient::pairs(g.q, to_dk)) * scale;
  if (node.outputs() > 3) to_ds += widened(node.dy(3));
  const Expr to_dp = g.kept_weights * g.centered(to_ds);
  const Expr to_weights = g.dropped(PlainGradient::pairs(g.dy, to_dv)) +
                          to_ds * g.centered(g.of_weights) - g.expected(to_ds) * g.of_weights;
  const Expr to_scores = g.weights * g.centered(to_weights);
  give_wide(node, 0, (matmul(g.of_scores, to_dk) + matmul(to_scores, g.k)) * scale);
  give_wide(node, 1,
            (matmul(transpose(g.of_scores), to_dq) + matmul(transpose(to_scores), g.q)) * scale);
  give_wide(node, 2, matmul(transpose(to_dp), g.dy));
  give_wide(node, 7, matmul(g.kept_weights, to_dv) + matmul(to_dp, g.v));
  give_mask(node, to_scores);
}

/// Operands: those of the attention, its two outputs, and the first one's gradient.
constexpr Op fused_gradient_op{
    .name = "attention_gradient",
    .infer =
        [](Inference& node) {
          node.outputs.assign(node.inputs.begin(), node.inputs.begin() + 3);
          if (node.attributes.as<AttentionSettings>().gives_scores != 0)
            node.give(joined(leading_axes(node.inputs[0].shape, 1), {node.inputs[1].shape[2]}));
        },
    .gradient = second_derivative,
    .lower = lower_fused_attention_gradient,
    .no_gradient = operand_bit(3) | operand_bit(5) | operand_bit(6)};

void fused_attention_gradient(Backward& node) {
  auto settings = node.attributes().as<AttentionSettings>();
  settings.gives_scores = node.wants(4);
  if (node.wants(4) && settings.is_short == 0) {
    const PlainGradient g(node, node.dy());
    give_wide(node, 0, matmul(g.of_scores, g.k) * g.settings.scale);
    give_wide(node, 1, matmul(transpose(g.of_scores), g.q) * g.settings.scale);
    give_wide(node, 2, matmul(transpose(g.kept_weights), g.dy));
    return give_mask(node, g.of_scores);
  }
  const std::array operands{node.x(0), node.x(1), node.x(2), node.x(3),
                            node.x(4), node.y(0), node.y(1), node.dy()};
  const List<Expr> slopes =
      outputs_of(record_list(fused_gradient_op, operands, Attributes::of(settings)));
  for (std::size_t i = 0; i < 3; ++i) node.give(i, slopes[i]);
  if (slopes.size() > 3) give_mask(node, slopes[3]);
}

/// Operands: q, k, v, a random stream and a mask. Without dropout or a mask, those are any scalars.
constexpr Op fused_attention_op{.name = "attention",
                                .infer =
                                    [](Inference& node) {
                                      node.give(node.inputs[0].shape);
                                      node.give(axes_between(node.inputs[0].shape, 0, 3),
                                                DType::f32);
                                    },
                                .gradient = fused_attention_gradient,
                                .lower = lower_fused_attention,
                                .no_gradient = operand_bit(3),
                                .traits = Op::cannot_loop};

/// As [batch, heads, positions, width].
Shape in_four_axes(const Shape& shape, std::int64_t positions) {
  return {leading_axes(shape, 3).size(), shape[-3], positions, shape[-1]};
}

/// x in the four axes of `shape`, with zeros after its own positions.
Expr padded_to(const Expr& x, const Shape& shape) {
  const Shape& own = type_of(x).shape;
  return pad_axis(reshape(x, in_four_axes(own, own[-2])), 2, 0, shape[2] - own[-2]);
}

/// The shapes in which the kernel takes its operands. In 16 bits, lengths are padded to whole tiles
/// so that many share one kernel, but only if a mask can hide the keys' padding from every real
/// query.
struct KernelShapes {
  KernelShapes(const Shape& q, const Shape& k, const std::optional<Shape>& given,
               const AttentionSettings& settings, DType dtype) {
    const std::int64_t tile =
        is_low_precision(dtype) && settings.is_short == 0 ? Attention::tile : 1;
    const bool hides = given || (settings.causal != 0 && k[-2] == q[-2]);
    // Where the keys' count already needs a kernel of its own, the same count of queries can too.
    query = in_four_axes(q, hides || k[-2] != q[-2] ? round_up(q[-2], tile) : q[-2]);
    key = in_four_axes(k, hides ? round_up(k[-2], tile) : k[-2]);
    if (!given) return;
    const Shape own = joined(with_ones({}, q.rank() - given->rank()), *given);
    // The mask is spread over the samples, but for those first ones along which it may repeat.
    Shape samples = leading_axes(q, 3);
    const bool may_repeat = settings.is_short != 0 || leading_axes(own, 3).size() == 1;
    for (int axis = 0; may_repeat && axis < samples.rank() && own[axis] == 1; ++axis)
      samples[axis] = 1;
    spread_mask = joined(samples, {own[-3], own[-2], k[-2]});
    mask = {samples.size(), own[-3], own[-2] > 1 ? query[2] : 1, key[2]};
  }

  Shape query, key, mask;
  Shape spread_mask;  ///< what the given mask is broadcast to, before it is padded
};

}  // namespace

Expr peak_of(const Expr& bias) {
  return type_of(bias).shape.rank() == 0 ? detach(bias)
                                         : max(detach(bias), -1, {.keep_dims = true});
}

Expr blind_queries(const Expr& peak) {
  static constexpr Unary is_hidden{"mask", [](Scalar x) { return equal(x, -HUGE_VAL); }, nullptr};
  return record(is_hidden, {peak});
}

Expr by_key_head(const Expr& x, const Expr& key) {
  const Shape &shape = type_of(x).shape, &keys = type_of(key).shape;
  const std::int64_t group = keys.rank() > 2 && keys[-3] > 0 ? shape[-3] / keys[-3] : 1;
  return reshape(x, joined(leading_axes(keys, 2), {group * shape[-2], shape[-1]}));
}

std::optional<FusedForm> fused_form(const Expr& query, const Expr& key, const Expr& value,
                                    const std::optional<Shape>& mask, bool may_narrow,
                                    AttentionSettings settings) {
  const Type& type = type_of(query);
  const Shape &q = type.shape, &k = type_of(key).shape;
  if (q.rank() < 3 || k != type_of(value).shape || q.size() == 0 || 4 * q[-2] < Attention::tile)
    return {};
  Backend& backend = state_of(query.device()).backend();
  const auto is_offered = [&](bool is_short) {
    settings.is_short = is_short;
    const KernelShapes shapes(q, k, mask, settings, type.dtype);
    return backend.offers(
        attention_for(shapes.query, shapes.key, shapes.mask, type.dtype, settings));
  };
  const double scores = static_cast<double>(leading_axes(q, 1).size()) * static_cast<double>(k[-2]);
  if (may_narrow && is_low_precision(type.dtype) && scores >= least_fused_scores) {
    const bool is_short =
        std::max(q[-2], k[-2]) <= Attention::tile && q[-3] == k[-3] && settings.dropout == 0;
    if (is_short && is_offered(true)) return FusedForm{type.dtype, true};
    if (is_offered(false)) return FusedForm{type.dtype};
  }
  // Tiles compute the weights twice, but on a CPU they stay in its caches.
  const std::int64_t least_keys = backend.is_host() ? 96 : 512;
  if (k[-2] < least_keys) return {};
  return FusedForm{compute_type(type.dtype)};
}

Expr fused_attention(const Expr& query, const Expr& key, const Expr& value,
                     const std::optional<Expr>& mask, const std::optional<Expr>& stream,
                     const AttentionSettings& settings) {
  const Shape q = type_of(query).shape, k = type_of(key).shape;
  const KernelShapes shapes(q, k, mask ? std::optional(type_of(*mask).shape) : std::nullopt,
                            settings, type_of(query).dtype);
  Expr added = zero_for(query);
  if (mask) {
    added =
        padded_to(broadcast_to(cast(*mask, type_of(query).dtype), shapes.spread_mask), shapes.mask);
    added = pad_axis(added, 3, 0, shapes.key[2] - k[-2], constant_for(query, -HUGE_VAL));
  }
  const std::array operands{padded_to(query, shapes.query), padded_to(key, shapes.key),
                            padded_to(value, shapes.key),
                            stream ? *stream : constant_for(query, 0, {}, DType::i64), added};
  const Expr y = record_list(fused_attention_op, operands, Attributes::of(settings));
  return reshape(shapes.query[2] == q[-2] ? y : slice(y, 2, 0, q[-2]), q);
}

bool pack_attention(Packing& node) {
  const Shape &q = node.x_shape(0), &k = node.x_shape(1);
  const AxisSet along = axis_bit(q.rank() - 2);
  if (((node.x_axes(0) | node.x_axes(1) | node.x_axes(2)) & ~along) != 0 || node.is_shared(1) ||
      k != node.x_shape(2) || leading_axes(q, 3).size() > 1) {
    return false;
  }
  auto settings = node.attributes().as<AttentionSettings>(1);
  std::array<List<std::int64_t>, 2> lengths;
  bool has_open_keys = false;
  for (std::size_t member = 0; member < node.members(); ++member) {
    const auto own = node.attributes(member).as<AttentionSettings>(1);
    if (own.scale != settings.scale) return false;
    for (std::size_t i = 0; i < 2; ++i)
      settings.longest =
          std::max(settings.longest, lengths[i].emplace_back(node.x_shape(i, member)[-2]));
    // With one key, a causal mask has been left out.
    settings.causal |= own.causal;
    has_open_keys |= own.causal == 0 && lengths[1].back() > 1;
  }
  if (settings.causal != 0 && has_open_keys) return false;
  settings.samples = node.routes().capacity(std::ssize(lengths[0]));
  settings.longest = std::max<std::int64_t>(std::bit_ceil(std::uint64_t(settings.longest)), 64);

  const auto heads_of = [](const Shape& shape) { return shape.rank() > 2 ? shape[-3] : 1; };
  Backend& backend = state_of(node.tape().catalog().devices()[node.x_type().device]).backend();
  const DType own = node.x_type().dtype, dtype = backend.is_host() ? compute_type(own) : own;
  settings.is_short = is_low_precision(dtype) && settings.longest <= Attention::tile;
  // The short kernel has no shared heads.
  const std::int64_t copies = settings.is_short != 0 ? heads_of(q) / heads_of(k) : 1;
  if (!backend.offers(attention_for({1, heads_of(q), 1, q[-1]}, {1, heads_of(k) * copies, 1, k[-1]},
                                    {}, dtype, settings)))
    return false;

  const auto line_of = [&](std::size_t i) {
    const Expr rows = cast(node.x_over(i, along), dtype);
    const Expr line = reshape(rows, {1, type_of(rows).shape[0], heads_of(node.x_shape(i)), q[-1]});
    return transpose(repeat_interleave(line, i == 0 ? 1 : copies, 2), 1, 2);
  };
  List<std::int64_t> offsets = offsets_for(node, lengths[0]);
  std::ranges::copy(offsets_for(node, lengths[1]), std::back_inserter(offsets));
  const Expr query = line_of(0);
  const std::array operands{query, line_of(1), line_of(2), node.numbers(std::move(offsets)),
                            zero_for(query)};
  const Expr y =
      transpose(record_list(fused_attention_op, operands, Attributes::of(settings)), 1, 2);
  return node.give_pack(cast(reshape(y, with_rows(type_of(y).shape[1], row_shape(q, along))), own),
                        along);
}

}  // namespace ebb::detail
