// Gathering and scattering. Indices are read on the host, where they are checked and wrapped.
#include <ebb/listing.h>

#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

Integers wrapped_all(Integers indices, std::int64_t size) {
  for (std::int64_t& index : indices) index = wrapped(index, size);
  return indices;
}

void record_gather_elements(Call& call) {
  const int axis = call.axis(0);
  const Array indices(call.shape(1), wrapped_all(call.indices(1), call.shape()[axis]));
  call.give(gather(call.x(), axis, call.upload(indices)));
}

/// An input seen as a matrix, and the rows of it that an operator reads or writes.
struct Rows {
  Shape matrix;
  Integers chosen;
  Shape shape;  ///< of the chosen rows, as the operator sees them
};

/// The last axis of input 1 holds coordinates in input 0, after `batch` axes that the two share.
Rows rows_at_coordinates(Call& call, std::int64_t batch) {
  const Shape from = call.shape(), lists = call.shape(1);
  const std::int64_t depth = lists[-1];
  if (batch < 0 || batch >= lists.rank() || depth < 0 || batch + depth > from.rank() ||
      !std::equal(from.begin(), from.begin() + batch, lists.begin())) {
    fail("the indices {} do not fit {} with {} batch axes", lists, from, batch);
  }
  const auto first = static_cast<int>(batch), last = static_cast<int>(batch + depth);
  const Integers& indices = call.indices(1);
  Rows rows{{count_between(from, 0, last), count_between(from, last, from.rank())},
            Integers(host_count(leading_axes(lists, 1).size())),
            spliced(from, 0, last, leading_axes(lists, 1))};
  const std::int64_t each = count_between(lists, first, lists.rank() - 1);
  for (std::int64_t i = 0; i < std::ssize(rows.chosen); ++i) {
    std::int64_t& row = rows.chosen[i] = i / each;
    for (int axis = first; axis < last; ++axis) {
      row = row * from[axis] + wrapped(indices[i * depth + axis - first], from[axis]);
    }
  }
  return rows;
}

void record_gather_nd(Call& call) {
  const Rows rows = rows_at_coordinates(call, call.integer("batch_dims", 0));
  const Value matrix = reshaped(call, call.value(0), rows.matrix);
  call.give(reshaped(call, taken(call, matrix, 0, rows.chosen), rows.shape));
}

/// Input 0, with input 2 put at the rows or reduced into them.
void scatter_rows(Call& call, const Rows& rows) {
  if (call.shape(2) != rows.shape)
    fail("the updates must be {}, not {}", rows.shape, call.shape(2));
  const Shape list{rows.chosen.size()}, updates{list[0], rows.matrix[1]};
  const std::string_view how =
      call.choice("reduction", {"none", "add", "mean", "mul", "max", "min"});
  if (how != "none") {
    const Expr matrix = reshape(call.real(), rows.matrix), more = reshape(call.real(2), updates);
    const Expr places = call.upload(Array(rows.chosen));
    const ScatterReduce reduce = how == "mean"  ? ScatterReduce::mean
                                 : how == "mul" ? ScatterReduce::prod
                                 : how == "max" ? ScatterReduce::max
                                                : ScatterReduce::min;
    Expr y =
        how == "add"
            ? cast(index_add(widened(matrix), 0, places, widened(more)), matrix.dtype())
            : scatter_reduce(matrix, 0, broadcast_to(unsqueeze(places, 1), updates), more, reduce);
    if (how == "mean" && !is_floating(call.value(0).dtype())) y = floor(y);
    return call.give_real(reshape(y, call.shape()));
  }
  Integers sources = counting(rows.matrix[0]);
  for (std::int64_t i = 0; i < list[0]; ++i) sources[rows.chosen[i]] = rows.matrix[0] + i;
  const Expr all = concatenate({reshape(call.x(), rows.matrix), reshape(call.x(2), updates)});
  call.give(reshaped(call, taken(call, all, 0, sources), call.shape()));
}

void record_scatter_elements(Call& call) {
  const int along = call.axis(0);
  const Shape to = call.shape(), shape = call.shape(1);
  if (shape.rank() != to.rank()) fail("the indices {} need as many axes as {}", shape, to);
  Rows rows{{to.size(), 1}, call.indices(1), shape};
  for (std::int64_t i = 0; i < std::ssize(rows.chosen); ++i) {
    std::int64_t row = 0, stride = 1, rest = i;
    for (int axis = to.rank(); axis-- > 0; stride *= to[axis], rest /= shape[axis]) {
      row += stride * wrapped(axis == along ? rows.chosen[i] : rest % shape[axis], to[axis]);
    }
    rows.chosen[i] = row;
  }
  scatter_rows(call, rows);
}

void record_one_hot(Call& call) {
  const double classes = call.scalar(1);
  if (!(classes >= 1 && classes < max_axis_size)) fail("the depth is {}", classes);
  if (call.shape(2) != Shape{2}) fail("the values must be [2], not {}", call.shape(2));
  if (call.value(2).dtype() == DType::i64) call.real(2);  // An error for integers beyond 2^53.
  const auto depth = static_cast<std::int64_t>(classes);
  const SharedArray given = call.array(0);
  const Shape from = given->shape();
  const int axis = axis_in(call.integer("axis", -1), from.rank() + 1);
  // An index that is out of range matches no class.
  Array indices(DType::i64, spliced(from, axis, axis, {1}));
  for (std::size_t i = 0; i < indices.size(); ++i) {
    indices.copy(i, *given, i);
    const std::int64_t index = indices.integers()[i];
    if (index < 0 && call.opset() >= 11) indices.set(i, index + depth);
  }
  const Shape line = with_ones({depth}, from.rank() - axis);
  const Expr hits = call.upload(indices) == call.upload(Array(line, counting(depth)));
  call.give(where(hits, select(call.x(2), 0, 1), select(call.x(2), 0, 0)));
}

Integers true_positions(const Array& array) {
  Integers positions;
  for (std::size_t i = 0; i < array.size(); ++i) {
    if (array.real(i) != 0) positions.push_back(static_cast<std::int64_t>(i));
  }
  return positions;
}

void record_non_zero(Call& call) {
  const Shape shape = call.shape();
  const Integers positions = true_positions(*call.array(0));
  Integers coordinates;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t inner = count_between(shape, axis + 1, shape.rank());
    for (const std::int64_t position : positions)
      coordinates.push_back(position / inner % shape[axis]);
  }
  call.give(Array({shape.rank(), positions.size()}, coordinates));
}

void record_compress(Call& call) {
  const int axis = call.has("axis") ? call.axis({}) : 0;
  Value x = call.has("axis") ? call.value(0) : reshaped(call, call.value(0), {call.shape().size()});
  call.give(taken(call, x, axis, wrapped_all(true_positions(*call.array(1)), x.shape()[axis])));
}

void record_reverse_sequence(Call& call) {
  const Shape shape = call.shape();
  const bool batch_first = call.flag("time_axis");
  if (call.flag("batch_axis", true) == batch_first) fail("time_axis and batch_axis are the same");
  const std::int64_t steps = shape[batch_first ? 1 : 0], batch = shape[batch_first ? 0 : 1];
  const Integers& lengths = call.indices(1);
  if (std::ssize(lengths) != batch) fail("there are {} lengths for {}", lengths.size(), shape);
  Integers rows = counting(steps * batch);
  for (std::int64_t& row : rows) {
    const std::int64_t t = batch_first ? row % steps : row / batch,
                       length = lengths[batch_first ? row / steps : row % batch];
    if (length < 0 || length > steps) fail("the length {} is not from 0 to {}", length, steps);
    if (t < length) row += (length - 1 - 2 * t) * (batch_first ? 1 : batch);
  }
  const Value all = reshaped(call, call.value(0), spliced(shape, 0, 2, {steps * batch}));
  call.give(reshaped(call, taken(call, all, 0, rows), shape));
}

void record_trilu(Call& call) {
  const Integers given = call.list("k", 1);
  const std::int64_t k = given.empty() ? 0 : given[0];
  if (call.value(0).dtype() == DType::i64) call.real();  // An error for integers beyond 2^53.
  call.give(call.flag("upper", true) ? triu(call.x(), k) : tril(call.x(), k));
}

}  // namespace

Value gathered(const Call& call, std::size_t table, int axis, std::size_t indices) {
  const Shape from = call.shape(table);
  // An export cannot read what its inputs decide, and the Gather that it writes wraps by itself.
  const bool is_unread = !call.value(indices).known && is_being_listed(call.recording().graph());
  const Value rows = is_unread ? index_select(call.x(table), axis, flatten(call.x(indices)))
                               : taken(call, call.value(table), axis,
                                       wrapped_all(call.indices(indices), from[axis]));
  return reshaped(call, rows, spliced(from, axis, axis + 1, call.shape(indices)));
}

std::span<const Operator> index_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"Compress", 2, "axis", record_compress},
      {"Gather", 2, "axis", [](Call& c) { c.give(gathered(c, 0, c.axis(0), 1)); }},
      {"GatherElements", 2, "axis", record_gather_elements},
      {"GatherND", 2, "batch_dims", record_gather_nd},
      {"NonZero", 1, "", record_non_zero},
      {"OneHot", 3, "axis", record_one_hot, 1},
      {"ReverseSequence", 2, "batch_axis time_axis", record_reverse_sequence},
      {"Scatter", 3, "axis", record_scatter_elements},
      {"ScatterElements", 3, "axis reduction", record_scatter_elements},
      {"ScatterND", 3, "reduction", [](Call& c) { scatter_rows(c, rows_at_coordinates(c, 0)); }},
      {"Trilu", 2, "upper", record_trilu},
  });
  return table;
}

}  // namespace ebb::detail::onnx
