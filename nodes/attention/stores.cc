// Appending to a store, and attending to what it holds. Positions are data, as f64.
#include "nodes/attention/stores.h"

#include <ebb/products.h>

#include <cmath>

#include "devices/base/rounding.h"
#include "nodes/attention/fused_attention.h"
#include "nodes/rules/composing.h"

namespace ebb::detail {
namespace {

/// Each capacity needs a plan of its own.
constexpr std::int64_t least_capacity = 256;
constexpr std::int64_t most_stored_queries = 8;

/// For each row of a store, as a column: how far it lies after the position.
Expr rows_after(const Expr& store, const Expr& position) {
  return unsqueeze(positions(store, type_of(store).shape[-2]) - position, 1);
}

void append_gradient(Backward& node) {
  const Expr dy = node.dy(), position = node.x(2);
  const std::int64_t count = node.x_type(1).shape[-2];
  // Later rows are never read, so theirs is 0 already.
  if (node.wants(0)) node.give(0, where(rows_after(dy, position) < 0, dy, 0));
  if (node.wants(1))
    node.give(1, take(dy, type_of(dy).shape.rank() - 2,
                      cast(positions(dy, count) + position, DType::i64)));
}

void lower_append(Lowering& node) {
  const View &store = node.input(0), rows = node.dense(node.input(1)),
             position = node.dense(node.input(2));
  const Append append{rows.dtype,      leading_axes(rows.shape, 2).size(),
                      store.shape[-2], rows.shape[-2],
                      rows.shape[-1],  store.is_constant() && store.constant == 0};
  const View result = node.allocate(store.shape, rows.dtype);
  append.starts ? node.call(append, {position, rows}, result)
                : node.call(append, {position, rows, node.dense(store)}, result);
  node.give(result);
}

/// Operands: the store, the rows and their position.
constexpr Op append_op{.name = "append",
                       .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
                       .gradient = append_gradient,
                       .lower = lower_append,
                       .no_gradient = operand_bit(2),
                       .traits = Op::cannot_loop};

Expr position_beside(const Expr& x, std::int64_t position) {
  return number_beside(x, DType::f64, static_cast<double>(position), append_op.name);
}

Expr append_to(const Expr& store, const Expr& rows, std::int64_t position) {
  Expr result = record(append_op, {store, rows, position_beside(rows, position)});
  recorder_of(rows, append_op.name).add_store(handle_of(result).index);
  return result;
}

/// The store whose rows so far are x, if there is one.
std::optional<Expr> store_behind(const Expr& x) {
  Tape& tape = Tape::of(handle_of(x), append_op.name, {});
  const NodeId id = handle_of(x).index;
  if (!tape.signature(id).op->has(Op::slices) || !tape[tape.operands(id)[0]].has(Node::store))
    return {};
  return tape.expr(tape.operands(id)[0]);
}

struct StoredSettings {
  std::int64_t causal;
  Fixed scale;
};

void stored_attention_gradient(Backward& node) {
  const auto [causal, scale] = node.attributes().as<StoredSettings>();
  const Shape& shape = node.x_type(0).shape;
  const Expr after = rows_after(node.x(1), node.x(3)), is_filled = after < shape[-2];
  const Expr k = where(is_filled, widened(node.x(1)), 0),
             v = where(is_filled, widened(node.x(2)), 0);
  const Expr q = by_key_head(widened(node.x(0)), k), dy = by_key_head(widened(node.dy()), k);
  const Expr is_seen = causal != 0 ? transpose(after) <= unsqueeze(positions(q, shape[-2]), 1)
                                   : transpose(is_filled);
  const Expr scores =
      reshape(matmul(q, transpose(k)) * scale, joined(leading_axes(shape, 1), {-1}));
  const Expr weights = by_key_head(softmax(where(is_seen, scores, -HUGE_VAL)), k);
  const Expr terms = weights * matmul(dy, transpose(v));
  const Expr of_scores = (terms - weights * sum(terms, -1, {.keep_dims = true})) * scale;
  const auto give = [&](std::size_t i, const Expr& a, const Expr& b) {
    if (node.wants(i))
      node.give(i, cast(reshape(matmul(a, b), node.x_type(i).shape), node.x_type(i).dtype));
  };
  give(0, of_scores, k);
  give(1, transpose(of_scores), q);
  give(2, transpose(weights), dy);
}

void lower_stored_attention(Lowering& node) {
  const auto [causal, scale] = node.attributes().as<StoredSettings>();
  const View q = node.dense(node.input(0)), keys = node.dense(node.input(1));
  const View y = node.allocate(q.shape, q.dtype);
  node.call(StoredAttention{q.dtype, causal != 0, leading_axes(keys.shape, 2).size(),
                            q.shape[-3] / keys.shape[-3], q.shape[-2], keys.shape[-2], q.shape[-1],
                            scale},
            {node.dense(node.input(3)), q, keys, node.dense(node.input(2))}, y);
  node.give(y);
}

/// Operands: q, the stores of keys and of values, and the position of the first query.
constexpr Op stored_attention_op{.name = "attention",
                                 .infer = append_op.infer,
                                 .gradient = stored_attention_gradient,
                                 .lower = lower_stored_attention,
                                 .no_gradient = operand_bit(3),
                                 .traits = Op::cannot_loop};

}  // namespace

Expr appended(const std::optional<Expr>& earlier, const Expr& rows) {
  Recorder& recorder = recorder_of(rows, append_op.name);
  const Type type = type_of(rows);
  if (earlier) recorder.tape().id_of(handle_of(*earlier), append_op.name, {});
  const Type before =
      earlier ? type_of(*earlier)
              : Type{spliced(type.shape, type.shape.rank() - 2, type.shape.rank() - 1, {0}),
                     type.dtype, type.device};
  const bool fits = before.dtype == type.dtype && before.device == type.device &&
                    before.shape.rank() == type.shape.rank() &&
                    before.shape[-1] == type.shape[-1] &&
                    leading_axes(before.shape, 2) == leading_axes(type.shape, 2);
  // What does not fit is an error there.
  if (recorder.is_tracing() || !fits || type.shape.size() == 0)
    return earlier ? concatenate({*earlier, rows}, -2) : rows;

  const std::int64_t seen = before.shape[-2], length = seen + type.shape[-2];
  std::optional<Expr> store = earlier ? store_behind(*earlier) : std::nullopt;
  const bool continues = store && recorder.may_continue(handle_of(*store).index);
  if (!continues || type_of(*store).shape[-2] < length) {
    // Each step of a beam search may make a copy, so that gets little room until it has grown.
    const auto doubled =
        static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(length)));
    Shape shape = type.shape;
    shape[-2] = earlier && !continues ? round_up(length, 16) : std::max(least_capacity, doubled);
    store = constant_for(rows, 0, shape);
    if (earlier && seen > 0) store = append_to(*store, *earlier, 0);
  }
  return slice(append_to(*store, rows, seen), -2, 0, length);
}

Expr attend_to_appended(const Expr& query, const Expr& keys, const Expr& values,
                        const AttentionOptions& options) {
  const Shape shape = type_of(query).shape;
  const std::optional<Expr> key_store = store_behind(keys), value_store = store_behind(values);
  const bool drops = options.dropout > 0 && recorder_of(query, append_op.name).training;
  if (!key_store || !value_store || options.mask || drops || shape[-2] > most_stored_queries ||
      shape[-1] > StoredAttention::widest || type_of(keys).shape != type_of(values).shape ||
      type_of(*key_store).shape != type_of(*value_store).shape) {
    return scaled_dot_product_attention(query, keys, values, options);
  }
  const StoredSettings settings{options.causal,
                                Fixed(1 / std::sqrt(static_cast<double>(shape[-1])))};
  return record(stored_attention_op,
                {query, *key_store, *value_store, position_beside(query, options.offset)},
                Attributes::of(settings));
}

}  // namespace ebb::detail
