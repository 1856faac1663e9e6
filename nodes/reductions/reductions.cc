// Reductions over any set of axes.
#include <bit>
#include <cmath>
#include <numeric>

#include "nodes/rules/composing.h"
#include "nodes/rules/ragged.h"

namespace ebb {

using namespace detail;

namespace {

using Kind = Reduction::Kind;

struct Settings {
  std::int64_t axes;  ///< a mask
  std::int64_t keep_dims;
};

Shape reduced_shape(const Shape& shape, Settings settings) {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!has_axis(settings.axes, axis)) {
      result.push_back(shape[axis]);
    } else if (settings.keep_dims != 0) {
      result.push_back(1);
    }
  }
  return result;
}

constexpr bool gives_position(Kind kind) { return kind == Kind::argmax || kind == Kind::argmin; }

template <Kind Which, bool takes_integers = false>
void infer(Inference& node) {
  if (!takes_integers) node.require_floating();
  const Type& x = node.inputs[0];
  const auto settings = node.attributes.as<Settings>();
  if (Which != Kind::sum && count_along(x.shape, settings.axes) == 0) {
    fail("an axis to reduce is empty in the shape {}", x.shape);
  }
  const bool counts = takes_integers && Which == Kind::sum;
  node.give(reduced_shape(x.shape, settings),
            gives_position(Which) || counts ? DType::i64 : x.dtype);
}

/// A few elements are combined by one program, which reads them where they lie.
View reduce_few(Lowering& node, Kind kind, const View& x, std::int64_t axes) {
  List<View> terms{x};
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (!has_axis(axes, axis)) continue;
    for (const View& term : std::exchange(terms, {})) {
      for (std::int64_t i = 0; i < x.shape[axis]; ++i) terms.push_back(narrow(term, axis, i, 1));
    }
  }
  const View y = node.allocate_like(terms, terms[0].shape, compute_type(x.dtype));
  node.program(y, terms, [&](const Scalar* v) {
    return std::accumulate(v + 1, v + terms.size(), v[0], [&](Scalar a, Scalar b) {
      return kind == Kind::sum ? a + b : kind == Kind::max ? max(a, b) : min(a, b);
    });
  });
  return y;
}

template <Kind Which>
void lower(Lowering& node) {
  const std::int64_t axes = node.attributes().as<Settings>().axes;
  const std::int64_t count = count_along(node.input().shape, axes);
  if (count == 0 || (count == 1 && gives_position(Which))) return node.give(node.constant(0));
  node.give(node.reshape(lower_reduction(node, Which, node.input(), axes), node.type().shape));
}

/// The first place in each segment that holds its peak, or a NaN.
Expr first_at_peak(const Segmenting& segments, const Expr& rows) {
  const Expr is_peak = logical_or(rows == segments.spread(segments.max(rows)), isnan(rows));
  const Expr places = along_axis(segments.positions(), 0, type_of(rows).shape.rank());
  return -segments.max(where(is_peak, -places, -HUGE_VAL));
}

template <Kind Which>
bool pack(Packing& node) {
  const auto axes = static_cast<AxisSet>(node.attributes().as<Settings>().axes);
  const AxisSet along = axes & node.x_axes(), whole = axes & ~along;
  if (along == 0) return Packing::by_rows(node);
  const Segmenting segments(node, along);
  // In two stages, an extreme's gradient would be shared otherwise among equal elements.
  if (!segments.is_worthwhile() || (Which != Kind::sum && rows_in(node.x_shape(), whole) > 1))
    return false;
  Expr rows = widened(node.x());
  rows = segments.together(sum_to(rows, row_shape(type_of(rows).shape, whole << 1)));
  const bool is_least = Which == Kind::min || Which == Kind::argmin;
  if (is_least) rows = -rows;
  const Expr y = Which == Kind::sum      ? segments.sum(rows)
                 : gives_position(Which) ? first_at_peak(segments, detach(rows))
                 : is_least              ? -segments.max(rows)
                                         : segments.max(rows);
  return node.give(reshape(cast(y, node.y_type().dtype), node.y_pack_shape()));
}

template <Kind Which>
constexpr Op reduction_op(const char* name, void (*gradient)(Backward&) = nullptr) {
  return {.name = name,
          .infer = infer<Which>,
          .gradient = gradient,
          .lower = lower<Which>,
          .batch = batch_along_axes,
          .traits = gives_position(Which) ? unsigned{Op::gives_positions} : 0U,
          .pack = pack<Which>};
}

/// A result, or its gradient, with the reduced axes back in place.
Expr with_axes(const Backward& node, const Expr& y) {
  return reshape(y, reduced_shape(node.x_type().shape, {node.attributes().as<Settings>().axes, 1}));
}

constexpr Op sum_op = reduction_op<Kind::sum>(
    "sum", [](Backward& b) { b.give(0, broadcast_to(with_axes(b, b.dy()), b.x_type().shape)); });

void extreme_gradient(Backward& node) {
  const Settings settings{node.attributes().as<Settings>().axes, 1};
  const Expr winners = widened(equal(node.x(), with_axes(node, node.y())));
  const Expr count = record(sum_op, {winners}, Attributes::of(settings));
  node.give(0, cast(winners * (widened(with_axes(node, node.dy())) / count), node.x_type().dtype));
}

constexpr Op max_op = reduction_op<Kind::max>("max", extreme_gradient);
constexpr Op min_op = reduction_op<Kind::min>("min", extreme_gradient);
constexpr Op argmax_op = reduction_op<Kind::argmax>("argmax");
constexpr Op argmin_op = reduction_op<Kind::argmin>("argmin");

Settings some_axes(const Operand& x, const Axes& axes, ReduceOptions options, const char* action) {
  return {axis_mask(x, axes, action), options.keep_dims};
}

/// For i32 and i64 on a CPU.
template <Kind Which>
constexpr Op integer_op(const char* name) {
  return {.name = name,
          .infer = infer<Which, true>,
          .lower = lower<Which>,
          .batch = batch_along_axes,
          .traits = Op::cannot_loop};
}

/// Null unless it pays. Few integers go as floats, which can share loops and packs.
const Op* integer_form(const Op& op, const Operand& x) {
  static constexpr std::array forms{integer_op<Kind::sum>("sum"), integer_op<Kind::max>("max"),
                                    integer_op<Kind::min>("min")};
  const Type& type = type_of(x);
  if (size_of(type.dtype) < 4 || type.shape.size() < 1 << 14 || op.has(Op::gives_positions) ||
      is_on_gpu(x))
    return nullptr;
  return &forms[&op == &sum_op ? 0 : &op == &max_op ? 1 : 2];
}

/// Through floats, which every device reduces.
Expr reduce_integers(const Operand& x, const Op* op, const Settings& settings) {
  const Type& type = type_of(x);
  const auto apply = [&](const Expr& floats) {
    return record(*op, {floats}, Attributes::of(settings));
  };
  if (op == &sum_op) return exact_sums(x, count_along(type.shape, settings.axes), apply);
  const bool finds = op->has(Op::gives_positions), is_least = op == &min_op || op == &argmin_op;
  const Expr rounded = cast(x, size_of(type.dtype) == 1 ? DType::f32 : DType::f64);
  if (type.dtype != DType::i64) return finds ? apply(rounded) : cast(apply(rounded), type.dtype);
  // Those that round to the extreme are told apart by their distance from it.
  const Expr peak =
      record(is_least ? min_op : max_op, {rounded}, Attributes::of(Settings{settings.axes, 1}));
  const Expr base = cast(peak, DType::i64);
  const Expr y =
      apply(where(rounded == peak, cast(x - base, DType::f64), is_least ? HUGE_VAL : -HUGE_VAL));
  return finds ? y : reshape(base, type_of(y).shape) + cast(y, DType::i64);
}

Expr reduce(const Op& op, const Operand& x, const Settings& settings) {
  const Op* const direct = is_floating(type_of(x).dtype) ? &op : integer_form(op, x);
  return direct ? record(*direct, {x}, Attributes::of(settings))
                : composite(op.name, reduce_integers, x, &op, settings);
}

Expr reduce(const Op& op, const Operand& x, const Axes& axes, const ReduceOptions& options) {
  return reduce(op, x, some_axes(x, axes, options, op.name));
}

Settings all_axes(const Operand& x, const char* action) {
  return {(std::int64_t{1} << type_of(x, action).shape.rank()) - 1, 0};
}

Expr reduce_all(const Op& op, const Operand& x) { return reduce(op, x, all_axes(x, op.name)); }

/// An empty operand is not flattened, so that the error shows the user's shape.
Expr position_in_all(const Op& op, const Operand& x) {
  return reduce_all(op, {type_of(x, op.name).shape.size() == 0 ? Expr(x) : flatten(x), x.where});
}

Expr average(const Operand& x, const Settings& settings) {
  const Type& type = type_of(x);
  const Expr total = record(sum_op, {widened(x)}, Attributes::of(settings));
  return cast(total / static_cast<double>(count_along(type.shape, settings.axes)), type.dtype);
}

Expr record_mean(const Operand& x, const Settings& settings) {
  if (is_floating(type_of(x).dtype)) return composite("mean", average, x, settings);
  const Tape::Site site(x, "mean");
  return cast(composite("mean", average, cast(x, DType::f64), settings), fraction_type(x, "mean"));
}

Expr finite_peak_of(const Expr& x, std::int64_t axes) {
  static constexpr Unary finite_or_zero{"max", [](Scalar a) { return select(is_finite(a), a, 0); },
                                        nullptr};
  return record(finite_or_zero, {record(max_op, {detach(x)}, Attributes::of(Settings{axes, 1}))});
}

Expr log_sum_exp(const Operand& x, const Settings& settings) {
  const Expr wide = widened(x);
  const Attributes attributes = Attributes::of(settings);
  if (count_along(type_of(x).shape, settings.axes) == 0)
    return log(record(sum_op, {x}, attributes));
  const Expr shift = finite_peak_of(wide, settings.axes);
  // The sum is 0 where all terms are masked. The result stays -inf there, so its slope is 0.
  static constexpr Unary logarithm{"log", [](Scalar a) { return log(a); },
                                   [](auto& a, auto&, auto& dy) {
                                     const Expr masked = equal(a, zero_for(a));
                                     return unless(masked, dy) / (a + masked);
                                   }};
  const Expr total = record(logarithm, {record(sum_op, {exp(wide - shift)}, attributes)});
  return cast(total + reshape(shift, type_of(total).shape), type_of(x).dtype);
}

/// Unlike a sum of a stack, it has no value whose size is the number of terms.
constexpr Op add_all_op{
    .name = "sum",
    .infer =
        [](Inference& node) {
          node.require_one_type();
          node.give(node.inputs[0].shape);
        },
    .gradient =
        [](Backward& b) {
          for (std::size_t i = 0; i < b.inputs(); ++i) b.give(i, b.dy());
        },
    .lower =
        [](Lowering& l) { l.give(row_of(lower_reduction(l, Kind::sum, lower_stacked(l), 1), 0)); },
    .batch =
        [](Batching& b) {
          const List<Expr> terms = b.all_batched();
          b.give(std::accumulate(terms.begin() + 1, terms.end(), terms[0], add_terms));
        },
    .traits = Op::adds};

Expr reduce_list(const Operands& terms, const char* action, bool averages) {
  const auto along = [&](const Expr& all) { return averages ? mean(all, 0) : sum(all, 0); };
  if (terms.values.empty()) fail_at(terms.where, "{}: the list is empty", action);
  const Tape::Site site({terms.values[0], terms.where}, action);
  const Shape& shape = type_of(terms.values[0]).shape;
  for (const Expr& term : terms.values) {
    const Shape& other = type_of({term, terms.where}, action).shape;
    if (&other != &shape && other != shape) {
      fail_at(terms.where, "{}: the shapes {} and {} differ", action, shape, other);
    }
  }
  const Type& type = type_of(terms.values[0]);
  const Recorder* recorder = Tape::of(handle_of(terms.values[0]), action, terms.where).recorder();
  const bool is_wide = is_floating(type.dtype) && !is_low_precision(type.dtype);
  if (is_wide && shape.rank() < max_rank && recorder && !recorder->is_tracing()) {
    const Expr total = record_list(add_all_op, terms);
    return averages ? total / static_cast<double>(terms.values.size()) : total;
  }
  if (shape.rank() < max_rank) return along(stack(terms));
  // There is no axis left to stack along.
  std::vector<Expr> rows(terms.values.size());
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = flatten(terms.values[i]);
  return reshape(along(stack(rows)), shape);
}

}  // namespace

/// Works in the order of memory, so that a transposed or channels-last operand needs no copy. Each
/// run of neighbouring axes takes one call. The longest goes first, as it leaves the least to do.
View detail::lower_reduction(Lowering& node, Kind kind, const View& input, std::int64_t axes) {
  const std::int64_t count = count_along(input.shape, axes);
  if (count == 1) return input;
  if (count > 0 && count <= 4 && input.shape.size() >= 4096 && !gives_position(kind))
    return reduce_few(node, kind, input, axes);
  const Permutation order = memory_order(input);
  View x = node.dense(permute(input, order));
  const int rank = x.shape.rank();
  const auto joins = [&](int axis) {
    return x.shape[axis] == 1 || has_axis(axes, order[static_cast<std::size_t>(axis)]);
  };
  while (true) {
    int first = 0, last = 0;
    for (int start = 0, end = 0; start < rank; start = ++end) {
      while (end < rank && joins(end)) ++end;
      const std::int64_t length = count_between(x.shape, start, end);
      if (length == 1 || (last > 0 && length < count_between(x.shape, first, last))) continue;
      first = start;
      last = end;
    }
    if (last == 0) return permute(x, inverse(order));
    const Reduction reduction{kind, x.dtype, count_between(x.shape, 0, first),
                              count_between(x.shape, first, last),
                              count_between(x.shape, last, rank)};
    const View y = node.allocate(spliced(x.shape, first, last, with_ones({}, last - first)),
                                 gives_position(kind) ? DType::i64 : compute_type(x.dtype));
    node.call(reduction, {x}, y);
    x = y;
  }
}

/// Cuts the numbers into pieces so short that no sum of those is rounded.
Expr detail::exact_sums(const Expr& x, std::int64_t count,
                        const std::function<Expr(const Expr&)>& sums) {
  const DType dtype = type_of(x).dtype;
  const int bits = dtype == DType::boolean ? 0 : std::min<int>(8 * size_of(dtype), 63);
  const int carried = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)));
  const DType real = bits + carried <= 24 ? DType::f32 : DType::f64;
  const int each = 52 - carried;
  Expr rest = x;
  std::optional<Expr> upper;
  for (int shift = (bits - 1) / each * each; shift > 0; shift -= each) {
    const std::int64_t unit = std::int64_t{1} << shift;
    const Expr piece = cast(cast(rest, real) * std::ldexp(1.0, -shift), DType::i64);
    const Expr total = cast(sums(cast(piece, real)), DType::i64) * unit;
    upper = upper ? *upper + total : total;
    rest -= piece * unit;
  }
  const Expr lower = cast(sums(cast(rest, real)), DType::i64);
  return upper ? *upper + lower : lower;
}

Expr detail::finite_peak(Operand x, const Axes& axes) {
  return finite_peak_of(x, axis_mask(x, axes, max_op.name));
}

Expr detail::sum_to(Operand x, const Shape& shape) {
  const Shape& from = type_of(x).shape;
  if (from == shape) return x;
  std::int64_t axes = 0;
  const int added = from.rank() - shape.rank();
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (axis < added || shape[axis - added] != from[axis]) axes |= std::int64_t{1} << axis;
  }
  return reshape(record(sum_op, {x}, Attributes::of(Settings{axes, 0})), shape);
}

Expr sum(Operand x) { return reduce_all(sum_op, x); }
Expr max(Operand x) { return reduce_all(max_op, x); }
Expr min(Operand x) { return reduce_all(min_op, x); }
Expr argmax(Operand x) { return position_in_all(argmax_op, x); }
Expr argmin(Operand x) { return position_in_all(argmin_op, x); }

Expr sum(Operand x, const Axes& axes, const ReduceOptions& options) {
  return reduce(sum_op, x, axes, options);
}

Expr max(Operand x, const Axes& axes, const ReduceOptions& options) {
  return reduce(max_op, x, axes, options);
}

Expr min(Operand x, const Axes& axes, const ReduceOptions& options) {
  return reduce(min_op, x, axes, options);
}

Expr argmax(Operand x, Axis axis, const ReduceOptions& options) {
  return reduce(argmax_op, x, int{axis}, options);
}

Expr argmin(Operand x, Axis axis, const ReduceOptions& options) {
  return reduce(argmin_op, x, int{axis}, options);
}

Expr mean(Operand x) { return record_mean(x, all_axes(x, "mean")); }

Expr mean(Operand x, const Axes& axes, const ReduceOptions& options) {
  return record_mean(x, some_axes(x, axes, options, "mean"));
}

Expr logsumexp(Operand x) {
  return composite("logsumexp", log_sum_exp, x, all_axes(x, "logsumexp"));
}

Expr logsumexp(Operand x, const Axes& axes, const ReduceOptions& options) {
  return composite("logsumexp", log_sum_exp, x, some_axes(x, axes, options, "logsumexp"));
}

Expr sum(Operands terms) { return reduce_list(terms, "sum", false); }
Expr mean(Operands terms) { return reduce_list(terms, "mean", true); }

}  // namespace ebb
