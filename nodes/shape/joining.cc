// Cutting values into pieces and joining them. Each is the other's gradient.
#include <ebb/rearranging.h>

#include <algorithm>
#include <map>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

int axis_of(const Attributes& attributes) { return static_cast<int>(attributes[0]); }

List<Expr> output_gradients(const Backward& node) {
  List<Expr> gradients(node.outputs());
  for (std::size_t k = 0; k < gradients.size(); ++k) gradients[k] = node.dy(k);
  return gradients;
}

void give_each(Backward& node, std::span<const Expr> gradients) {
  for (std::size_t i = 0; i < gradients.size(); ++i) node.give(i, gradients[i]);
}

/// Adds the rows of a range along an axis of a member's operand, at one position of the axes
/// before.
void add_range(List<RowRun>& runs, const Packing& node, std::size_t i, std::size_t member,
               AxisSet axes, std::int64_t outer, std::int64_t start, std::int64_t length) {
  const int axis = axis_of(node.attributes());
  const Shape& shape = node.x_shape(i, member);
  const std::int64_t inner = rows_in(shape, axes & ~axes_before(axis + 1));
  runs.push_back({node.place_of(i, member, axes).after((outer * shape[axis] + start) * inner),
                  length * inner});
}

/// Gives output k, which starts at `start_of(member)`.
bool give_slices(Packing& node, std::size_t k, const auto& start_of) {
  const int axis = axis_of(node.attributes());
  const AxisSet axes = node.x_axes() | axis_bit(axis);
  List<RowRun> runs;
  for (std::size_t member = 0; member < node.members(); ++member) {
    const Shape& shape = node.y_shape(k, member);
    for (std::int64_t outer = 0; outer < rows_in(shape, axes & axes_before(axis)); ++outer)
      add_range(runs, node, 0, member, axes, outer, start_of(member), shape[axis]);
  }
  return node.give_rows(runs, axes);
}

bool pack_slice(Packing& node) {
  if (node.has_same_attributes() && pack_across_axis(node)) return true;
  return give_slices(node, 0, [&](std::size_t member) { return node.attributes(member)[1]; });
}

bool pack_split(Packing& node) {
  if (node.has_same_attributes()) return Packing::by_rows(node);
  List<std::int64_t> starts(node.members());
  for (std::size_t k = 0; k < node.outputs(); ++k) {
    if (!give_slices(node, k, [&](std::size_t member) { return starts[member]; })) return false;
    for (std::size_t member = 0; member < starts.size(); ++member)
      starts[member] += node.attributes(member)[1 + k];
  }
  return true;
}

bool pack_concatenate(Packing& node) {
  const int axis = axis_of(node.attributes());
  AxisSet axes = 0;
  for (std::size_t i = 0; i < node.inputs(); ++i) axes |= node.x_axes(i);
  if (!(axes & axis_bit(axis))) return Packing::by_rows(node);
  List<RowRun> runs;
  for (std::size_t member = 0; member < node.members(); ++member) {
    for (std::int64_t outer = 0; outer < rows_in(node.y_shape(0, member), axes & axes_before(axis));
         ++outer) {
      for (std::size_t i = 0; i < node.inputs(); ++i)
        add_range(runs, node, i, member, axes, outer, 0, node.x_shape(i, member)[axis]);
    }
  }
  return node.give_rows(runs, axes);
}

/// Attributes: the axis, then the sizes.
constexpr Op split_op{
    .name = "split",
    .infer =
        [](Inference& node) {
          const Shape& whole = node.inputs[0].shape;
          const int axis = axis_of(node.attributes);
          std::int64_t left = whole[axis];
          for (std::size_t k = 1; k < node.attributes.size() && left >= 0; ++k) {
            Shape piece = whole;
            piece[axis] = node.attributes[k];
            left = piece[axis] < 0 ? -1 : left - piece[axis];
            node.give(piece);
          }
          if (left != 0 || node.outputs.empty()) {
            fail("the sizes must be at least 0 and add up to axis {} of {}", axis, whole);
          }
        },
    .gradient =
        [](Backward& b) { b.give(0, concatenate(output_gradients(b), axis_of(b.attributes()))); },
    .lower =
        [](Lowering& node) {
          const int axis = axis_of(node.attributes());
          std::int64_t start = 0;
          for (std::size_t k = 0; k < node.outputs(); ++k) {
            node.give(narrow(node.input(), axis, start, node.type(k).shape[axis]));
            start += node.type(k).shape[axis];
          }
        },
    .batch = batch_along_axis,
    .traits = Op::is_view,
    .pack = pack_split,
    .size_attributes = ~operand_bit(0)};

void infer_concatenate(Inference& node) {
  node.require_one_type();
  const int axis = axis_of(node.attributes);
  Shape whole = node.inputs[0].shape;
  whole[axis] = 0;
  for (const Type& piece : node.inputs) {
    Shape expected = whole;
    if (piece.shape.rank() == whole.rank()) expected[axis] = piece.shape[axis];
    if (piece.shape != expected) {
      fail("cannot join {} and {} along axis {}: the other sizes must agree", node.inputs[0].shape,
           piece.shape, axis);
    }
    whole[axis] += piece.shape[axis];
    whole.size();  // Refuses a sum that grows out of bounds.
  }
  node.give(whole);
}

void concatenate_gradient(Backward& node) {
  const int axis = axis_of(node.attributes());
  List<std::int64_t> settings(1 + node.inputs(), axis);
  for (std::size_t i = 0; i < node.inputs(); ++i) settings[1 + i] = node.x_type(i).shape[axis];
  give_each(node, outputs_of(record_split(node.dy(), settings)));
}

/// The pieces as one view, if they already follow each other in one buffer.
std::optional<View> rejoined(const Lowering& node, int axis) {
  View whole = node.input();
  if (whole.is_constant() || whole.access != Access::direct || whole.stride(axis) == 0) return {};
  whole.shape = node.type().shape;
  std::int64_t start = 0;
  for (std::size_t i = 0; i < node.inputs(); start += node.input(i++).shape[axis]) {
    if (node.input(i) != narrow(whole, axis, start, node.input(i).shape[axis])) return {};
  }
  return whole;
}

/// Each copy fuses with the program that makes its piece, which then writes into the whole.
void lower_concatenate(Lowering& node) {
  const int axis = axis_of(node.attributes());
  if (const std::optional<View> view = rejoined(node, axis)) return node.give(*view);
  View model = node.input();  // Only the order of its strides counts.
  const bool is_dense_piece = layout_of(model).has_value();
  const Layout layout = node.layout_like({&model, 1}, model.shape);
  model.shape = node.type().shape;
  const View whole = is_dense_piece ? node.allocate(model.shape, model.dtype, layout)
                                    : node.allocate_like({&model, 1}, model.shape, model.dtype);
  std::int64_t start = 0;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    const View& piece = node.input(i);
    node.copy(narrow(whole, axis, start, piece.shape[axis]), piece);
    start += piece.shape[axis];
  }
  node.give(whole);
}

void infer_stack(Inference& node) {
  node.require_one_type();
  for (const Type& piece : node.inputs) {
    if (piece.shape != node.inputs[0].shape) {
      fail("the shapes {} and {} differ", node.inputs[0].shape, piece.shape);
    }
  }
  node.give(joined({node.inputs.size()}, node.inputs[0].shape));
}

/// Used only inside cells. Elsewhere the planner gathers the operands of a stack as a batch itself.
void batch_stack(Batching& node) {
  List<Expr> pieces = node.all_batched();
  for (Expr& piece : pieces) piece = unsqueeze(piece, 1);
  node.give(concatenate(pieces, 1));
}

struct SliceSettings {
  std::int64_t axis, start, stop;
};

/// The gradients of one value's slices. Those that do not overlap are joined into one term, so
/// slicing at every position costs linear work rather than a whole value of zeros for each.
class SliceTerms final : public DeferredTerms {
 public:
  static constexpr std::size_t slot = 2;
  explicit SliceTerms(const Shape& whole) : whole_(whole) {}

  /// Whether so much is waiting that it should be added now, to free its memory.
  bool add(const SliceSettings& place, const Expr& dy) {
    pieces_.push_back({place, dy});
    elements_ += type_of(dy).shape.size();
    return elements_ >= whole_.size();
  }
  Expr take() {
    std::ranges::sort(pieces_, {}, [](const Piece& piece) {
      return std::tuple(piece.place.axis, piece.place.start, handle_of(piece.dy).index);
    });
    // A run is a list of pieces that do not overlap, with zeros between them; it becomes one term.
    // Runs are keyed by their axis and by where they end.
    using End = std::pair<std::int64_t, std::int64_t>;
    std::multimap<End, List<Expr>, std::less<>,
                  RecyclingAllocator<std::pair<const End, List<Expr>>>>
        runs;
    for (const auto& [place, dy] : pieces_) {
      List<Expr> run;
      std::int64_t end = 0;
      const auto earliest = runs.lower_bound({place.axis, 0});
      if (earliest != runs.end() && earliest->first.second <= place.start) {
        end = earliest->first.second;
        run = std::move(runs.extract(earliest).mapped());
      }
      add_zeros(run, dy, static_cast<int>(place.axis), place.start - end);
      run.push_back(dy);
      runs.emplace(std::pair(place.axis, place.stop), std::move(run));
    }
    std::optional<Expr> sum;
    for (auto& [end, run] : runs) {
      const auto axis = static_cast<int>(end.first);
      add_zeros(run, run.back(), axis, whole_[axis] - end.second);
      const Expr term = run.size() == 1 ? run[0] : concatenate(run, axis);
      sum = sum ? add_terms(widened(*sum), widened(term)) : term;
    }
    if (sum) sum = cast(*sum, type_of(pieces_[0].dy).dtype);
    pieces_.clear();
    elements_ = 0;
    return sum.value_or(Expr());
  }
  NodeId total(TypeId /*type*/) override {
    return pieces_.empty() ? no_node : handle_of(take()).index;
  }

 private:
  struct Piece {
    SliceSettings place;
    Expr dy;
  };

  void add_zeros(List<Expr>& run, const Expr& like, int axis, std::int64_t length) const {
    if (length > 0) run.push_back(constant_for(like, 0, spliced(whole_, axis, axis + 1, {length})));
  }

  Shape whole_;
  List<Piece> pieces_;
  std::int64_t elements_ = 0;
};

void slice_gradient(Backward& node) {
  SliceTerms& terms = node.deferred<SliceTerms>(handle_of(node.x()).index, node.x_type().shape);
  if (terms.add(node.attributes().as<SliceSettings>(), node.dy()) || !node.may_defer()) {
    node.give(0, terms.take());
  }
}

Operand first_of(const Operands& pieces, const char* action) {
  if (pieces.values.empty()) fail_at(pieces.where, "{}: the list is empty", action);
  return {pieces.values[0], pieces.where};
}

}  // namespace

Expr slice(Operand x, Axis axis, Integer start, Integer stop) {
  static constexpr Op op{
      .name = "slice",
      .infer =
          [](Inference& node) {
            const auto settings = node.attributes.as<SliceSettings>();
            Shape shape = node.inputs[0].shape;
            shape[static_cast<int>(settings.axis)] = settings.stop - settings.start;
            node.give(shape);
          },
      .gradient = slice_gradient,
      .lower =
          [](Lowering& node) {
            const auto [along, from, to] = node.attributes().as<SliceSettings>();
            node.give(narrow(node.input(), static_cast<int>(along), from, to - from));
          },
      .batch = batch_along_axis,
      .traits = Op::is_view | Op::slices,
      .pack = pack_slice,
      .size_attributes = ~operand_bit(0)};
  axis = resolve_axis(x, axis, op.name);
  const Shape& shape = type_of(x).shape;
  const SliceSettings settings{axis, start + (start < 0 ? shape[axis] : 0),
                               stop + (stop < 0 ? shape[axis] : 0)};
  if (settings.start < 0 || settings.start > settings.stop || settings.stop > shape[axis]) {
    fail_at(x.where, "slice: the range from {} to {} does not lie along axis {} of {}", start, stop,
            axis, shape);
  }
  return record(op, {x}, Attributes::of(settings));
}

View detail::lower_stacked(Lowering& node) {
  List<Row> rows(node.inputs());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const View& given = node.input(i);
    const View piece = is_dense(given) ? given : node.dense(given);
    rows[i] = {piece.buffer, piece.byte_offset()};
  }
  return node.dense(node.table(rows, node.input().shape, Layout::row_major), node.type().dtype);
}

Expr detail::record_split(const Operand& x, std::span<const std::int64_t> settings) {
  return record(split_op, {x}, settings);
}

std::vector<Expr> split(Operand x, const std::vector<std::int64_t>& sizes, Axis axis) {
  std::vector<std::int64_t> settings(1 + sizes.size(), resolve_axis(x, axis, split_op.name));
  std::ranges::copy(sizes, settings.begin() + 1);
  return outputs_of<std::vector<Expr>>(record_split(x, settings));
}

std::vector<Expr> chunk(Operand x, Integer count, Axis axis) {
  const Shape& shape = type_of(x, "chunk").shape;
  const int resolved = resolve_axis(x, axis, "chunk");
  const std::int64_t size = shape[resolved];
  if (count < 1 || count > size || size % count != 0) {
    fail_at(x.where, "chunk: cannot cut axis {} of {} into {} equal pieces", axis, shape, count);
  }
  std::vector<std::int64_t> settings(1 + static_cast<std::size_t>(count), size / count);
  settings[0] = resolved;
  return outputs_of<std::vector<Expr>>(record_split(x, settings));
}

Expr concatenate(Operands pieces, Axis axis) {
  static constexpr Op op{.name = "concatenate",
                         .infer = infer_concatenate,
                         .gradient = concatenate_gradient,
                         .lower = lower_concatenate,
                         .batch = batch_along_axis,
                         .traits = Op::joins,
                         .pack = pack_concatenate};
  const std::int64_t resolved = resolve_axis(first_of(pieces, op.name), axis, op.name);
  return record_list(op, pieces, Attributes::of(resolved));
}

Expr stack(Operands pieces, Axis axis) {
  static constexpr Op op{.name = "stack",
                         .infer = infer_stack,
                         .gradient = [](Backward& b) { give_each(b, unbind(b.dy(), 0)); },
                         .lower = [](Lowering& l) { l.give(lower_stacked(l)); },
                         .batch = batch_stack,
                         .traits = Op::stacks};
  axis = resolve_axis(first_of(pieces, op.name), axis, op.name, 1);
  Expr whole = record_list(op, pieces);
  for (int i = 0; i < axis; ++i) whole = transpose({whole, pieces.where}, i, i + 1);
  return whole;
}

}  // namespace ebb
