// Recording inputs, numbers, parameters and updates of buffers.
#include "framework/graph/recorder.h"

#include <algorithm>
#include <bit>

#include "devices/base/convert.h"
#include "framework/graph/graph_state.h"
#include "framework/graph/tracer.h"
#include "framework/ir/core_ops.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {

Recorder::Recorder(GraphState& graph)
    : graph_(graph),
      options_(graph.options),
      tape_(*graph.tape),
      bindings_(graph.bindings),
      rows_(graph.rows),
      current_(&tape_) {}

Recorder& recorder_of(const Graph& graph) { return state_of(graph).recorder; }

Expr Recorder::stored_input(TypeId type, void* value, std::uint32_t index_bound, Location where) {
  const NodeId id = record_leaf(tape_, type, where);
  Node& node = tape_[id];
  node.value = value;
  node.operands = index_bound;
  node.set(Node::input | Node::varies);
  return tape_.expr(id);
}

Expr Recorder::input(const Type& type, const Values& values, Location where) {
  require_outside_cell("input", {});
  const std::uint32_t bound = index_bound(values, type.dtype);
  Expr x = stored_input(graph_.catalog.intern(type),
                        graph_.values.on(type.device).store(values, type.dtype), bound, where);
  if (values.size() > 1 && bound != no_index_bound) {
    const std::size_t first = host_indices_.size();
    // Listed first, so that the rest goes when the node does.
    index_inputs_.push_back({handle_of(x).index, first});
    host_indices_.resize(first + values.size());
    convert(values.data(), values.dtype(), &host_indices_[first], DType::i64, values.size());
  }
  return x;
}

Expr Recorder::input(const Tensor& tensor, Location where) {
  require_outside_cell("input", where);
  const TensorState& from = state_of(tensor);
  const DType precision = options_.precision.value_or(from.dtype);
  // A GPU narrows four elements at a time, which a wrapped tensor may not be aligned for.
  const bool narrows = from.dtype == DType::f32 && from.bytes > 0 && is_low_precision(precision) &&
                       reinterpret_cast<std::uintptr_t>(from.block.data()) % 16 == 0;
  const Type type{from.shape, narrows ? precision : from.dtype, graph_.catalog.id_of(from.device)};
  // A copy, so that a step has the same addresses whichever tensor it is given.
  void* value = graph_.values.on(type.device).allocate_input(type.bytes());
  Backend& backend = state_of(from.device).backend();
  if (narrows) {
    backend.copy_narrowed(value, type.dtype, from.block.data(), from.shape.size());
  } else if (from.bytes > 0) {
    backend.copy(value, from.block.data(), from.bytes);
  }
  return in_precision(stored_input(graph_.catalog.intern(type), value, from.index_bound, where),
                      where);
}

Expr Recorder::number(const Type& type, double value, Location where) {
  const TypeId type_id = graph_.catalog.intern(type);
  if (tracer_) return fill(tape(), type_id, value);
  const auto bits = std::bit_cast<std::uint64_t>(value);
  if (const std::optional<NodeId> known = numbers_.find(bits, type_id)) return tape_.expr(*known);
  Expr x = input(type, {value}, where);
  Node& node = tape_[handle_of(x).index];
  node.set(Node::constant);
  node.set(Node::varies, false);
  numbers_.add(bits, type_id, handle_of(x).index);
  return x;
}

Expr Recorder::random_stream(DeviceId device, Location where) {
  const Type type{{2}, DType::i64, device};
  if (tracer_) return tracer_->hidden({{}, false, device}, type, where);
  std::optional<RandomStream> stream;
  for (const auto& overlay : overlays_) {
    if (!stream) stream = overlay->next_stream();
  }
  if (!stream) stream = state_of(graph_.catalog.devices()[device]).next_random_stream();
  return input(type, std::bit_cast<std::array<std::int64_t, 2>>(*stream), where);
}

Expr Recorder::in_precision(Expr x, Location where) const {
  if (!options_.precision || !is_floating(x.dtype())) return x;
  return cast_exactly({x, where}, *options_.precision);
}

DType Recorder::cast_type(DType asked) const {
  for (const auto& overlay : overlays_) asked = overlay->cast_type(asked);
  return asked;
}

ParameterState& Recorder::stand_in_for(ParameterState& parameter) {
  for (auto overlay = overlays_.rbegin(); overlay != overlays_.rend(); ++overlay) {
    if (ParameterState* other = (*overlay)->stand_in(parameter)) return *other;
  }
  return parameter;
}

DType Recorder::shown_type(const ParameterState& parameter) const {
  const DType own = parameter.is_coded() ? compute_type(parameter.shown_dtype()) : parameter.dtype;
  // A buffer may hold integers, which keep their type.
  return is_floating(own) ? options_.precision.value_or(own) : own;
}

[[gnu::noinline]] NodeId Recorder::bind_anew(ParameterState& parameter, bool for_lookup,
                                             Location where) {
  ParameterState& used = stand_in_for(parameter);
  if (used.quantized.has_value() != parameter.quantized.has_value()) {
    fail_at(where, "\"{}\" has been quantized since it was published; follow a new Publisher",
            parameter.name);
  }
  const DType dtype = shown_type(used);
  if (tracer_) {
    const Type type{for_lookup ? used.shape : used.shown_shape(), for_lookup ? used.dtype : dtype,
                    graph_.catalog.id_of(used.device())};
    const Trace::Hidden operand{parameter.model->handle(parameter), for_lookup, 0, parameter.form};
    return handle_of(tracer_->hidden(operand, type, where)).index;
  }
  if (used.awaits_update) used.model->settle_buffers();
  return bindings_.bind(used, dtype, where).use(for_lookup);
}

Expr Recorder::master(ParameterState& parameter, Location where) {
  const bool is_narrow = options_.precision && is_low_precision(*options_.precision);
  const Expr value = tape().expr(bind(parameter, is_narrow && !parameter.quantized, where));
  return is_narrow ? cast({value, where}, DType::f32) : value;
}

NodeId Recorder::master_of(NodeId id) const {
  if (tracer_ || !is_cast(tape_, id)) return id;
  const NodeId operand = tape_.operands(id)[0];
  if (tape_[id].has(Node::sealed)) return operand;
  if (!tape_[operand].has(Node::parameter)) return id;
  const ParameterBinding& binding = bindings_.of(operand);
  return binding.converted == id && binding.used_unconverted ? binding.node : id;
}

NodeId Recorder::twin_of(NodeId id) const {
  return tracer_ ? tracer_->unconverted_twin(id) : no_node;
}

void Recorder::keep(NodeId id, Location where) {
  require_outside_cell("keep", where);
  bindings_.check(id, Node::expired, "keep", where);
  graph_.runner.hold(id);
}

bool Recorder::may_continue(NodeId store) {
  return !tape_[store].has(Node::continued) && !bindings_.has(store, Node::expired);
}

void Recorder::add_store(NodeId id) {
  tape_[stores_.emplace_back(id, tape_.operands(id)[0]).second].set(Node::continued);
  tape_[id].set(Node::store);
}

void Recorder::check_differentiable(NodeId id, const char* action, Location where) {
  const Type& type = tape().type(id);
  if (type.shape.size() != 1 || !is_floating(type.dtype)) {
    fail_at(where, "{}: needs one floating element, not {} {}; take its sum or mean", action,
            type.dtype, type.shape);
  }
  if (!tracer_) bindings_.check(id, Node::tainted, action, where);
  graph_.runner.mark_computed();
}

void Recorder::update_statistics(std::initializer_list<Blend> blends, double weight,
                                 const Parameter& counter, Location where) {
  require_outside_cell("updating running statistics", where);
  for (const auto& overlay : overlays_) {
    if (!overlay->allows_update(state_of(blends.begin()->buffer), where)) return;
  }
  BufferUpdates& updates = graph_.buffer_updates;
  const std::size_t before = updates.size();
  try {
    for (const auto& [buffer, value] : blends) {
      if (state_of(buffer).count == 0) continue;
      // Kept before it is converted too, since only that much lies on the way to a loss.
      keep(handle_of(value).index, where);
      const Expr converted = to_device(cast(value, buffer.dtype()), buffer.device());
      keep(handle_of(converted).index, where);
      updates.add({buffer, handle_of(converted).index, weight, where});
    }
    updates.add({counter, no_node, 0, where});
  } catch (...) {
    updates.truncate(before);
    throw;
  }
}

void Recorder::add_overlay(std::unique_ptr<Overlay> overlay) {
  overlays_.reserve(overlays_.size() + 1);
  std::erase_if(overlays_, [&](const auto& other) { return other->key() == overlay->key(); });
  overlays_.push_back(std::move(overlay));
}

void Recorder::truncate(NodeId nodes) noexcept {
  numbers_.truncate(nodes);
  for (; !stores_.empty() && stores_.back().first >= nodes; stores_.pop_back())
    tape_[stores_.back().second].set(Node::continued, false);
  for (; !index_inputs_.empty() && index_inputs_.back().node >= nodes; index_inputs_.pop_back()) {
    host_indices_.resize(index_inputs_.back().first);
  }
}

Expr scalar_like(const Operand& like, long double value, const char* action) {
  Tape& tape = Tape::of(handle_of(like), action, like.where);
  const Type& model = tape.type(handle_of(like).index);
  const Type type{{}, model.dtype, model.device};
  if (!is_floating(type.dtype) && type.dtype != DType::boolean) {
    const bool is_i64 = value >= -0x1p63L && value < 0x1p63L;
    const std::int64_t whole = is_i64 ? static_cast<std::int64_t>(value) : 0;
    if (!is_i64 || !holds(type.dtype, whole)) {
      fail_at(like.where, "{}: {} cannot hold the number {:.0f}", action, type.dtype, value);
    }
    if (!holds(DType::f64, whole)) return fill_integer(tape, tape.catalog().intern(type), whole);
  }
  const auto number = static_cast<double>(value);
  if (!tape.recorder()) return fill(tape, tape.catalog().intern(type), number);
  return tape.recorder()->number(type, number, like.where);
}

}  // namespace detail

Expr cast(Operand x, DType dtype) {
  detail::Recorder* recorder = detail::Tape::of(detail::handle_of(x), "cast", x.where).recorder();
  if (!recorder) return detail::cast_exactly(x, dtype);
  const DType given = detail::type_of(x, "cast").dtype;
  const bool narrows = detail::narrows(given, dtype);
  if (narrows) recorder->check_narrowing(detail::handle_of(x).index, dtype, x.where);
  return detail::cast_exactly(x, recorder->cast_type(dtype));
}

}  // namespace ebb
