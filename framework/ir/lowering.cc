// Turning nodes into steps.
#include "framework/ir/lowering.h"

#include "devices/memory/device_state.h"
#include "framework/ir/routes.h"

namespace ebb::detail {
namespace {

template <class Range>
std::uint32_t count(const Range& list) {
  return static_cast<std::uint32_t>(list.size());
}

View dense_view(BufferId buffer, const Shape& shape, DType dtype, Layout layout) {
  return {
      .buffer = buffer, .dtype = dtype, .shape = shape, .strides = dense_strides(shape, layout)};
}

/// The wider of two compute types.
DType join(DType a, DType b) {
  if (a == DType::f64 || b == DType::f64) return DType::f64;
  return a == DType::f32 || b == DType::f32 ? DType::f32 : DType::i64;
}

/// A loop starts at the routes that read its earlier levels, and ends with what they read.
List<NodeId> find_loop_ends(const Tape& tape) {
  List<NodeId> ends(tape.size());
  for (NodeId id = 0; id < tape.size(); ++id) {
    for (const NodeId operand : tape.operands(id)) ends[id] = std::max(ends[id], ends[operand]);
    const Route* route = Routes::route_of(tape, id);
    if (!route || !route->feedback) continue;
    for (const NodeId source : route->feedback->sources) {
      if (source != no_node) ends[id] = std::max(ends[id], source + 1);
    }
  }
  return ends;
}

}  // namespace

Lowering::Lowering(const Tape& tape, LoweredGraph& lowered, List<Binding> bindings, bool has_loops)
    : tape_(tape),
      lowered_(lowered),
      bindings_(std::move(bindings)),
      loop_ends_(has_loops ? find_loop_ends(tape) : List<NodeId>()),
      views_(tape.size()),
      bound_(tape.size()),
      last_copy_(bindings_.size()) {
  const Catalog& catalog = tape.catalog();
  lowered.buffers.reserve(bindings_.size() + tape.size());
  lowered.steps.reserve(tape.size());
  lowered.operands.reserve(3 * std::size_t{tape.size()});
  for (const Binding& binding : bindings_) {
    lowered.buffers.push_back({.kind = Storage::Kind::external,
                               .device = catalog.type(binding.type).device,
                               .bytes = catalog.bytes(binding.type),
                               .is_parameter = binding.is_parameter});
  }
}

void Lowering::visit(NodeId id) {
  node_ = next_output_ = id;
  device_ = tape_.type(id).device;
}

void Lowering::lower(NodeId id) {
  visit(id);
  bool empty = true;
  for (std::size_t k = 0; k < outputs(); ++k) empty &= type(k).shape.size() == 0;
  if (!empty) return op().lower(*this);
  for (std::size_t k = 0; k < outputs(); ++k)
    give({.dtype = type(k).dtype, .shape = type(k).shape});
}

void Lowering::bind(NodeId id, const View& view) {
  views_[id] = view;
  bound_[id] = true;
}

void Lowering::give(const View& view) {
  const NodeId id = next_output_++;
  if (bound_[id]) return;
  const DType dtype = tape_.type(id).dtype;
  views_[id] = view;
  if (view.dtype == dtype) return;
  if (view.buffer < bindings_.size() && bindings_[view.buffer].rounded != 0 &&
      is_low_precision(dtype) && view.access == Access::direct) {
    views_[id].buffer = bindings_[view.buffer].rounded + (dtype == DType::f16 ? 1 : 0);
    views_[id].dtype = dtype;
    return;
  }
  // A wider copy is not shared with other ops, so that it fuses with its reader and is never
  // stored.
  if (size_of(dtype) <= size_of(view.dtype) && (!keeps_order(view.shape) || layout_of(view))) {
    views_[id] = dense(view, dtype, layout_like({&view, 1}, view.shape));
  } else {
    copy(views_[id] = allocate_like({&view, 1}, view.shape, dtype), view);
  }
}

BufferId Lowering::add_buffer(Storage::Kind kind, std::size_t bytes, std::size_t first) {
  lowered_.buffers.push_back({kind, device_, static_cast<std::uint32_t>(first), bytes});
  last_copy_.push_back(0);
  return count(lowered_.buffers) - 1;
}

View Lowering::binding(std::uint32_t slot) const {
  const Type& type = tape_.catalog().type(bindings_[slot].type);
  View view = dense_view(slot, type.shape, type.dtype, bindings_[slot].layout);
  view.unaligned = bindings_[slot].unaligned;
  return view;
}

View Lowering::allocate(const Shape& shape, DType dtype, Layout layout) {
  const BufferId buffer = add_buffer(Storage::Kind::temporary, Type{shape, dtype}.bytes());
  return dense_view(buffer, shape, dtype, layout);
}

bool Lowering::keeps_order(const Shape& shape) const {
  return shape.rank() >= 4 || (shape.size() >= 1 << 12 && !may_loop());
}

View Lowering::allocate_like(std::span<const View> inputs, const Shape& shape, DType dtype) {
  const auto decides = [&](const View& input) { return input.shape == shape && layout_of(input); };
  if (!keeps_order(shape) || std::ranges::any_of(inputs, decides))
    return allocate(shape, dtype, layout_like(inputs, shape));
  // An input that is a slice, or is broadcast, still tells the order of the axes along which it
  // moves.
  for (const View& input : inputs) {
    if (input.shape != shape || input.is_constant() || input.access != Access::direct) continue;
    Permutation order = identity_permutation;
    const Permutation by_stride = memory_order(input);
    const auto moves = [&](int axis) { return input.stride(axis) != 0; };
    const auto* next = by_stride.begin();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!moves(axis)) continue;
      next = std::find_if(next, by_stride.end(), moves);
      order[static_cast<std::size_t>(axis)] = *next++;
    }
    if (order == identity_permutation || (order[0] != 0 && may_loop())) continue;
    return permute(allocate(permute(input, order).shape, dtype), inverse(order));
  }
  return allocate(shape, dtype);
}

View Lowering::constant(double value) const {
  return {.dtype = type().dtype, .constant = value, .shape = type().shape};
}

View Lowering::dense(const View& view, DType dtype, Layout layout) {
  if (view.dtype == dtype && is_dense(view, layout) && view.is_aligned()) return view;
  if (!view.is_constant() && last_copy_[view.buffer] > 0) {
    const Copy& last = copies_[last_copy_[view.buffer] - 1];
    if (last.from == view && last.to.dtype == dtype && is_dense(last.to, layout)) return last.to;
  }
  const View result = allocate(view.shape, dtype, layout);
  copy(result, view);
  if (!view.is_constant()) {
    copies_.push_back({view, result});
    last_copy_[view.buffer] = count(copies_);
  }
  return result;
}

Backend& Lowering::backend() const {
  return state_of(tape_.catalog().devices()[device_]).backend();
}

View Lowering::padded(const View& view, std::int64_t lines, std::int64_t length) {
  const Shape shape{view.shape[0], lines, length};
  Copy& last = padded_[view.buffer];
  if (last.from == view && last.to.shape == shape) return last.to;
  const View whole = allocate(shape, view.dtype), given = narrow(whole, 1, 0, view.shape[1]);
  last = {view, whole};
  copy(narrow(given, 2, 0, view.shape[2]), view);
  const View zero{.dtype = view.dtype, .shape = {}};
  copy(narrow(given, 2, view.shape[2], length - view.shape[2]), zero);
  copy(narrow(whole, 1, view.shape[1], lines - view.shape[1]), zero);
  return whole;
}

View Lowering::dense_value(NodeId id, Layout layout) {
  const auto [place, is_new] = dense_values_.try_emplace({id, layout});
  if (is_new) place->second = dense(views_[id], layout);
  return place->second;
}

View Lowering::reshape(const View& view, const Shape& shape) {
  if (const std::optional<View> result = try_reshape(view, shape)) return *result;
  // A copy keeps channels last if they are, as when an image is resized by repeating its cells.
  if (shape.rank() >= 4 && !may_loop()) {
    const auto same =
        try_reshape(dense_view(0, shape, view.dtype, Layout::channels_last), view.shape);
    if (same && innermost_axis(*same) == innermost_axis(view)) {
      const View result = allocate(shape, view.dtype, Layout::channels_last);
      copy(*try_reshape(result, view.shape), view);
      return result;
    }
  }
  const View copied = dense(view);
  return dense_view(copied.buffer, shape, view.dtype, Layout::row_major);
}

View Lowering::integers(std::size_t first, std::size_t count) {
  const BufferId buffer = add_buffer(Storage::Kind::table, count * sizeof(void*), first);
  return dense_view(buffer, {count}, DType::i64, Layout::row_major);
}

TableRecipe& Lowering::add_recipe(std::size_t rows) {
  lowered_.rows.resize(lowered_.rows.size() + rows);
  return lowered_.recipes.emplace_back(TableRecipe{node_, lowered_.rows.size() - rows});
}

View Lowering::table(std::span<const Row> rows, const Shape& row_shape, Layout layout) {
  List<BufferId> targets;
  for (const Row& row : rows) {
    if (targets.empty() || targets.back() != row.buffer) targets.push_back(row.buffer);
  }
  lowered_.rows.insert(lowered_.rows.end(), rows.begin(), rows.end());
  return table(lowered_.rows.size() - rows.size(), rows.size(), targets, row_shape, layout);
}

View Lowering::table(std::size_t first, std::size_t count, std::span<const BufferId> targets,
                     const Shape& row_shape, Layout layout) {
  const BufferId buffer = add_buffer(Storage::Kind::table, count * sizeof(void*), first);
  lowered_.set_targets(buffer, targets);
  View result =
      broadcast(dense_view(buffer, row_shape, type().dtype, layout), with_rows(count, row_shape));
  result.access = Access::table;
  return result;
}

BufferId Lowering::zeros(std::size_t bytes) {
  if (zeros_ == View::no_buffer || lowered_.buffers[zeros_].device != device_ ||
      lowered_.buffers[zeros_].bytes < bytes) {
    zeros_ = dense({.shape = {(bytes + 3) / 4}}, DType::f32).buffer;
  }
  return zeros_;
}

View Lowering::draws(const View& streams, const Shape& shape, DType dtype) {
  const View source = dense(streams, DType::i64);
  const bool by_rows = streams.shape.rank() > 1;
  View result = dense_view(source.buffer, shape, dtype, Layout::row_major);
  result.offset = static_cast<std::int64_t>(source.byte_offset() / size_of(dtype));
  result.access = by_rows ? Access::random_rows : Access::random;
  if (by_rows) result.stride(0) = 0;
  return result;
}

View Lowering::positions(std::int64_t count, DType dtype) {
  View result = dense_view(add_buffer(Storage::Kind::table, 0), {count}, dtype, Layout::row_major);
  result.access = Access::position;
  return result;
}

View Lowering::transfer(const View& view) {
  if (view.is_constant()) return view;
  const Layout layout = layout_of(view).value_or(Layout::row_major);
  const DeviceId target = std::exchange(device_, lowered_.buffers[view.buffer].device);
  const View source = dense(view, layout);
  device_ = target;
  const View result = allocate(view.shape, view.dtype, layout);
  add_step(Step::Kind::transfer, {&source, 1}, {&result, 1});
  return result;
}

Layout Lowering::layout_like(std::span<const View> inputs, const Shape& shape) const {
  if (shape.rank() < (loop_ends_.empty() ? 3 : 4)) return Layout::row_major;
  for (const View& input : inputs) {
    if (input.shape != shape) continue;
    if (const std::optional<Layout> layout = layout_of(input)) return *layout;
  }
  return Layout::row_major;
}

Step& Lowering::add_step(Step::Kind kind, std::span<const View> inputs,
                         std::span<const View> outputs) {
  const Step step{.kind = kind,
                  .device = device_,
                  .first_operand = count(lowered_.operands),
                  .inputs = count(inputs),
                  .outputs = count(outputs),
                  .node = node_};
  for (const View& input : inputs) lowered_.operands.push_back({input});
  for (const View& output : outputs) lowered_.operands.push_back({output});
  return lowered_.steps.emplace_back(step);
}

std::array<Scalar, 4> Lowering::begin_program(ScalarWriter& writer, const View& output,
                                              std::span<const View> inputs) {
  Step step{.device = device_,
            .compute = compute_type(output.dtype),
            .first_operand = count(lowered_.operands),
            .outputs = 1,
            .first_instruction = count(lowered_.code),
            .node = node_};
  std::array<Scalar, 4> loaded;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const View& input = inputs[i];
    step.compute = join(step.compute, compute_type(input.dtype));
    if (input.is_constant()) {
      loaded.at(i) = {writer, {{Opcode::constant}, input.constant}};
    } else {
      loaded.at(i) = {writer, {{Opcode::load, static_cast<std::uint8_t>(step.inputs++)}}};
      lowered_.operands.push_back({broadcast(input, output.shape)});
    }
  }
  lowered_.steps.push_back(step);
  return loaded;
}

void Lowering::end_program(const View& output, std::uint8_t value) {
  lowered_.operands.push_back({output, value});
  Step& step = lowered_.steps.back();
  step.instructions = count(lowered_.code) - step.first_instruction;
}

void Lowering::copy(const View& to, const View& from) {
  program(to, {&from, 1}, [](const Scalar* x) { return x[0]; });
}

void Lowering::call(const Primitive& primitive, std::initializer_list<View> inputs,
                    std::initializer_list<View> outputs) {
  const auto is_empty = [](const View& view) { return view.shape.size() == 0; };
  if (std::ranges::any_of(inputs, is_empty) || std::ranges::all_of(outputs, is_empty)) {
    for (const View& output : outputs) copy(output, {.dtype = output.dtype, .shape = {}});
    return;
  }
  add_step(Step::Kind::call, inputs, outputs).primitive = count(lowered_.primitives);
  lowered_.primitives.push_back(primitive);
}

void Lowering::call(KernelMaker maker, std::span<const View> inputs, const View& output) {
  add_step(Step::Kind::custom, inputs, {&output, 1}).primitive = count(lowered_.kernel_makers);
  lowered_.kernel_makers.push_back(std::move(maker));
}

}  // namespace ebb::detail
