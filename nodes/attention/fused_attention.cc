// Attention by a device's own kernel.
#include "nodes/attention/fused_attention.h"

#include "devices/base/rounding.h"
#include "nodes/rules/composing.h"

namespace ebb::detail {
namespace {

/// With fewer scores than this, compiling a kernel for each shape would not pay.
constexpr double least_fused_scores = 1 << 20;

/// For q and k of four axes.
Attention attention_for(const Shape& q, const Shape& k, DType dtype, AttentionSettings settings) {
  return {.dtype = dtype,
          .causal = settings.causal != 0,
          .batch = q[0],
          .heads = q[1],
          .key_heads = k[1],
          .queries = q[2],
          .keys = k[2],
          .width = q[3],
          .scale = settings.scale,
          .dropout = settings.dropout};
}

/// [batch, heads, positions, width], with the positions outside the heads in memory.
View by_positions(Lowering& node, const View& x) {
  return swap_axes(node.dense(swap_axes(x, 1, 2), x.dtype), 1, 2);
}

/// A new value in the same order.
View allocate_by_positions(Lowering& node, const Shape& shape, DType dtype) {
  return swap_axes(node.allocate({shape[0], shape[2], shape[1], shape[3]}, dtype), 1, 2);
}

/// The primitive with its first four operands, from the node's q, k, v and random stream.
struct AttentionCall {
  explicit AttentionCall(Lowering& node)
      : primitive(attention_for(node.input(0).shape, node.input(1).shape, node.input(0).dtype,
                                node.attributes().as<AttentionSettings>())) {
    for (std::size_t i = 0; i < 3; ++i) {
      View& x = operands[i] = node.input(i);
      bool is_readable =
          !x.is_constant() && x.access == Access::direct && x.is_aligned() && x.stride(3) == 1;
      for (int axis = 0; axis < 3; ++axis) {
        is_readable &= x.shape[axis] == 1 || (x.stride(axis) > 0 && x.stride(axis) % 8 == 0);
      }
      if (!is_readable) x = by_positions(node, x);
      const std::int64_t position = x.shape[2] == 1 ? x.shape[3] : x.stride(2);
      const std::int64_t head = x.shape[1] == 1 ? position * x.shape[2] : x.stride(1);
      const std::int64_t span = std::max(position * x.shape[2], head * x.shape[1]);
      primitive.strides[i] = {x.shape[0] == 1 ? span : x.stride(0), head, position};
    }
    operands[3] = primitive.dropout == 0 ? operands[0] : seeds(node);
  }

  static View seeds(Lowering& node) {
    const View draws = node.draws(node.input(3), {4}, DType::f32);
    const View words = node.allocate({4}, DType::i64);
    node.program(words, {&draws, 1}, [](const Scalar* x) { return x[0] * 0x1p28; });
    return words;
  }

  Attention primitive;
  std::array<View, 4> operands;
};

void lower_fused_attention(Lowering& node) {
  const AttentionCall call(node);
  const auto& [q, k, v, seeds] = call.operands;
  const View y = allocate_by_positions(node, q.shape, q.dtype);
  const View logs = node.allocate(node.type(1).shape, DType::f32);
  node.call(call.primitive, {q, k, v, seeds}, {y, logs});
  node.give(y);
  node.give(logs);
}

void lower_fused_attention_gradient(Lowering& node) {
  AttentionCall call(node);
  call.primitive.kind = Attention::Kind::gradient;
  const auto& [q, k, v, seeds] = call.operands;
  const View y = by_positions(node, node.input(4)), dy = by_positions(node, node.input(6));
  const View logs = node.dense(node.input(5), DType::f32);
  std::array<View, 3> slopes;
  if (call.primitive.interleaves()) {
    const std::int64_t heads = q.shape[1];
    const View all =
        allocate_by_positions(node, {q.shape[0], 3 * heads, q.shape[2], q.shape[3]}, q.dtype);
    for (int i = 0; i < 3; ++i) slopes[i] = narrow(all, 1, i * heads, heads);
  } else {
    for (int i = 0; i < 3; ++i)
      slopes[i] = allocate_by_positions(node, node.type(i).shape, q.dtype);
  }
  node.call(call.primitive, {q, k, v, seeds, y, logs, dy}, {slopes[0], slopes[1], slopes[2]});
  for (const View& slope : slopes) node.give(slope);
}

/// Operands: those of the attention, its two outputs, and the first one's gradient.
constexpr Op fused_gradient_op{
    .name = "attention_gradient",
    .infer =
        [](Inference& node) { node.outputs.assign(node.inputs.begin(), node.inputs.begin() + 3); },
    .gradient =
        [](Backward& node) {
          fail_at(node.where(),
                  "scaled_dot_product_attention: the fused kernel's gradient cannot be "
                  "differentiated again; pass {{.fused = false}}");
        },
    .lower = lower_fused_attention_gradient};

/// Operands: q, k, v and a random stream, or anything if there is no dropout.
constexpr Op fused_attention_op{
    .name = "attention",
    .infer =
        [](Inference& node) {
          node.give(node.inputs[0].shape);
          node.give(axes_between(node.inputs[0].shape, 0, 3), DType::f32);
        },
    .gradient =
        [](Backward& b) {
          const std::array operands{b.x(0), b.x(1), b.x(2), b.x(3), b.y(0), b.y(1), b.dy()};
          const List<Expr> slopes =
              outputs_of(record_list(fused_gradient_op, operands, b.attributes()));
          for (std::size_t i = 0; i < 3; ++i) b.give(i, slopes[i]);
        },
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

/// The shapes in which the kernel takes q and k. Lengths are padded to whole tiles so that many
/// share one kernel, but keys only where the causal mask hides the padding from every real query.
std::pair<Shape, Shape> kernel_shapes(const Shape& q, const Shape& k, bool causal) {
  const std::int64_t queries = divide_up(q[-2], Attention::tile) * Attention::tile;
  return {in_four_axes(q, queries), in_four_axes(k, causal && k[-2] == q[-2] ? queries : k[-2])};
}

}  // namespace

bool gains_from_fusing(const Expr& query, const Expr& key, const Expr& value,
                       const AttentionSettings& settings) {
  const Type& type = type_of(query);
  const Shape &q = type.shape, &k = type_of(key).shape;
  if (q.rank() < 3 || k != type_of(value).shape || q.size() == 0 || 4 * q[-2] < Attention::tile ||
      static_cast<double>(leading_axes(q, 1).size()) * static_cast<double>(k[-2]) <
          least_fused_scores) {
    return false;
  }
  const auto [whole_q, whole_k] = kernel_shapes(q, k, settings.causal != 0);
  return state_of(query.device())
      .backend()
      .offers(attention_for(whole_q, whole_k, type.dtype, settings));
}

Expr fused_attention(const Expr& query, const Expr& key, const Expr& value,
                     const std::optional<Expr>& stream, const AttentionSettings& settings) {
  const Shape& q = type_of(query).shape;
  const auto [whole_q, whole_k] = kernel_shapes(q, type_of(key).shape, settings.causal != 0);
  const Expr seeds = stream ? *stream : constant_for(query, 0, {2}, DType::i64);
  const Expr y =
      record(fused_attention_op,
             {padded_to(query, whole_q), padded_to(key, whole_k), padded_to(value, whole_k), seeds},
             Attributes::of(settings));
  return reshape(whole_q[2] == q[-2] ? y : slice(y, 2, 0, q[-2]), q);
}

}  // namespace ebb::detail
