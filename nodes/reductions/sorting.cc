// Sorting. One op finds the positions; the values, and so the gradient, come from a gather.
#include <ebb/sorting.h>
#include <ebb/statistics.h>

#include "nodes/rules/composing.h"

namespace ebb {

using namespace detail;

namespace {

/// The length comes first, since Op::gives_indices reads it there.
struct SortSettings {
  std::int64_t length, count, descending, axis;
  std::int64_t needs_only_last = 0;
};

void lower_sort(Lowering& node) {
  const auto s = node.attributes().as<SortSettings>();
  const int axis = static_cast<int>(s.axis), last = node.input().shape.rank() - 1;
  const View x = node.dense(swap_axes(node.input(), axis, last));
  Shape shape = x.shape;
  shape[last] = s.count;
  const View order = node.allocate(shape, DType::i64);
  node.call(Sort{x.dtype, s.descending != 0, x.shape.size() / s.length, s.length, s.count,
                 s.needs_only_last != 0,
                 x.dtype == DType::bf16  ? 16
                 : x.dtype == DType::f16 ? 13
                                         : 0},
            {x}, order);
  node.give(swap_axes(order, axis, last));
}

constexpr Op sort_op{.name = "sort",
                     .infer =
                         [](Inference& node) {
                           const auto s = node.attributes.as<SortSettings>();
                           Shape shape = node.inputs[0].shape;
                           shape[static_cast<int>(s.axis)] = s.count;
                           node.give(shape, DType::i64);
                         },
                     .lower = lower_sort,
                     .batch =
                         [](Batching& node) {
                           auto settings = node.attributes().as<SortSettings>();
                           ++settings.axis;
                           node.give(record(node.op(), {node.x()}, Attributes::of(settings)));
                         },
                     .traits = Op::gives_indices | Op::cannot_loop};

/// The first `count` elements in sorted order along the axis, or with no count all of them.
Sorted first_in_order(const Operand& x, std::optional<std::int64_t> count, int axis,
                      bool descending, const char* action) {
  const Tape::Site site(x, action);
  axis = resolve_axis(x, axis, action);
  const Shape& shape = type_of(x).shape;
  const SortSettings settings{shape[axis], count.value_or(shape[axis]), descending, axis};
  if (settings.count < 0 || settings.count > settings.length) {
    fail_at(x.where, "{}: cannot take {} elements from axis {} of {}", action, settings.count, axis,
            shape);
  }
  const Expr indices = record(sort_op, {x}, Attributes::of(settings));
  return {take_along(x, axis, indices), indices};
}

Expr largest_in_place(const Operand& x, std::int64_t k, int axis) {
  const Expr largest = first_in_order(x, k, axis, true, "kmax_pool").indices;
  return take_along(x, resolve_axis(x, axis, "kmax_pool"), sort(largest, axis).values);
}

Expr median_position(const Operand& x, int axis) {
  const Type& type = type_of(x);
  const std::int64_t length = type.shape[axis], count = (length + 1) / 2;
  if (length == 0) fail_at(x.where, "median: the axis {} of {} is empty", axis, type.shape);
  const Expr order = record(sort_op, {x}, Attributes::of(SortSettings{length, count, 0, axis, 1}));
  Expr middle = slice(order, axis, count - 1, count);
  if (!is_floating(type.dtype)) return middle;
  const Expr peak = argmax(x, axis, {.keep_dims = true});  // NaN wins.
  return where(isnan(take_along(detach(x), axis, peak)), peak, middle);
}

Expr onto_simplex(const Operand& x, int axis) {
  const Type& type = floating_type(x, "sparsemax");
  axis = resolve_axis(x, axis, "sparsemax");
  if (type.shape.size() == 0) return x;
  constexpr ReduceOptions keep{.keep_dims = true};
  // The shift changes nothing, but keeps the sums small.
  const Expr wide = widened(x), z = wide - max(detach(wide), axis, keep);
  const Expr sorted = sort(detach(z), axis, {.descending = true}).values;
  const Expr ranks = positions(x, type.shape[axis], type_of(z).dtype) + 1;
  const Expr cut =
      max((cumsum(sorted, axis) - 1) / along_axis(ranks, axis, type.shape.rank()), axis, keep);
  // Once it is known which elements are cut off, the others are linear in x.
  const Expr outside = less_equal(detach(z), cut);
  const Expr threshold = (sum(unless(outside, z), axis, keep) - 1) / sum(1 - outside, axis, keep);
  return cast(unless(outside, z - threshold), type.dtype);
}

}  // namespace

Sorted sort(Operand x, Axis axis, const SortOptions& options) {
  return first_in_order(x, {}, axis, options.descending, "sort");
}

Expr argsort(Operand x, Axis axis, const SortOptions& options) {
  return first_in_order(x, {}, axis, options.descending, "argsort").indices;
}

Sorted topk(Operand x, Integer k, Axis axis, const TopKOptions& options) {
  return first_in_order(x, k, axis, options.largest, "topk");
}

Expr kmax_pool(Operand x, Integer k, Axis axis) {
  return composite("kmax_pool", largest_in_place, x, k, axis);
}

Expr median(Operand x) { return median({flatten(x), x.where}, 0).values; }

Sorted median(Operand x, Axis axis, const ReduceOptions& options) {
  const Tape::Site site(x, "median");
  axis = resolve_axis(x, axis, "median");
  const Expr indices = composite("median", median_position, x, axis);
  const Expr values = take_along(x, axis, indices);
  if (options.keep_dims) return {values, indices};
  return {squeeze(values, axis), squeeze(indices, axis)};
}

Expr sparsemax(Operand x, Axis axis) { return composite("sparsemax", onto_simplex, x, axis); }

}  // namespace ebb
