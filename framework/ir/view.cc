// Arithmetic on strides.
#include "framework/ir/view.h"

#include <algorithm>
#include <utility>

#include "framework/ir/op.h"

namespace ebb::detail {

Permutation inverse(const Permutation& order) {
  Permutation back{};
  for (std::size_t i = 0; i < order.size(); ++i) {
    back[static_cast<std::size_t>(order[i])] = static_cast<int>(i);
  }
  return back;
}

Strides dense_strides(const Shape& shape, Layout layout) {
  const int channels = layout == Layout::channels_last ? shape.rank() - 3 : -1;
  Strides strides{};
  std::int64_t step = 1;
  const auto place = [&](int axis) {
    strides[static_cast<std::size_t>(axis)] = shape[axis] == 1 ? 0 : step;
    step *= shape[axis];
  };
  if (channels >= 0) place(channels);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis != channels) place(axis);
  }
  return strides;
}

bool is_dense(const View& view, Layout layout) {
  return !view.is_constant() && view.access == Access::direct &&
         view.strides == dense_strides(view.shape, layout);
}

std::optional<Layout> layout_of(const View& view) {
  if (is_dense(view, Layout::row_major)) return Layout::row_major;
  if (is_dense(view, Layout::channels_last)) return Layout::channels_last;
  return {};
}

Permutation memory_order(const View& view) {
  const auto before = [&](int a, int b) {
    return std::pair(view.shape[a] == 1, view.stride(a)) >
           std::pair(view.shape[b] == 1, view.stride(b));
  };
  Permutation order = identity_permutation;
  // An insertion sort: stable, and unlike std::stable_sort it does not allocate.
  for (std::size_t i = 1; i < static_cast<std::size_t>(view.shape.rank()); ++i) {
    for (std::size_t j = i; j > 0 && before(order[j], order[j - 1]); --j) {
      std::swap(order[j], order[j - 1]);
    }
  }
  return order;
}

int innermost_axis(const View& view) {
  int best = -1;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.stride(axis) != 0 && (best < 0 || view.stride(axis) < view.stride(best))) best = axis;
  }
  return best;
}

std::size_t distinct_bytes(const View& view) {
  std::size_t bytes = is_stored(view.access) ? size_of(view.dtype) : 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.stride(axis) != 0 || (axis == 0 && view.access == Access::table))
      bytes *= static_cast<std::size_t>(view.shape[axis]);
  }
  return bytes;
}

View broadcast(const View& view, const Shape& shape) {
  View result = view;
  result.shape = shape;
  result.strides = {};
  const int added = shape.rank() - view.shape.rank();
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    result.stride(added + axis) = view.stride(axis);
  }
  return result;
}

View permute(const View& view, const Permutation& order) {
  View result = view;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const int source = order[static_cast<std::size_t>(axis)];
    result.shape[axis] = view.shape[source];
    result.stride(axis) = view.stride(source);
  }
  return result;
}

View swap_axes(const View& view, int a, int b) {
  View result = view;
  std::swap(result.shape[a], result.shape[b]);
  std::swap(result.stride(a), result.stride(b));
  return result;
}

View narrow(View view, int axis, std::int64_t start, std::int64_t length) {
  view.offset += start * view.stride(axis);
  view.shape[axis] = length;
  if (length == 1) view.stride(axis) = 0;
  return view;
}

View row_of(const View& view, std::int64_t row) {
  View result = view;
  result.offset += row * view.stride(0);
  result.shape = without_rows(view.shape);
  *std::shift_left(result.strides.begin(), result.strides.end(), 1) = 0;
  return result;
}

std::optional<View> try_reshape(const View& view, const Shape& shape) {
  View result = view;
  result.shape = shape;
  result.strides = {};
  if (shape.size() == 0) return result;
  // From the innermost axis out, each new axis takes its elements from a run of evenly spaced ones.
  int source = view.shape.rank();
  std::int64_t run = 1, step = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    while (run % shape[axis] != 0) {
      if (view.shape[--source] == 1) continue;
      if (run == 1) step = view.stride(source);
      if (view.stride(source) != step * run) return {};
      run *= view.shape[source];
    }
    result.stride(axis) = step;
    step *= shape[axis];
    run /= shape[axis];
  }
  return result;
}

std::optional<View> compose(const View& operand, const View& whole, const View& part) {
  // A run is axes of the buffer, from the innermost out, along which the operand is evenly spaced.
  struct Run {
    std::int64_t unit, size, stride, last = 0;
  };
  List<Run> runs;
  const Permutation order = memory_order(whole);
  for (auto place = static_cast<std::size_t>(whole.shape.rank()); place-- > 0;) {
    const int axis = order[place];
    if (whole.shape[axis] == 1) continue;
    if (!runs.empty() && operand.stride(axis) == runs.back().stride * runs.back().size) {
      runs.back().size *= whole.shape[axis];
    } else {
      runs.push_back({whole.stride(axis), whole.shape[axis], operand.stride(axis)});
    }
  }
  View result = operand;
  result.shape = part.shape;
  result.strides = {};
  for (Run& run : runs)
    result.offset += (run.last = part.offset / run.unit % run.size) * run.stride;
  for (int axis = 0; axis < part.shape.rank(); ++axis) {
    const std::int64_t stride = part.stride(axis);
    if (stride == 0) continue;
    const auto run =
        std::ranges::find_if(runs, [&](const Run& one) { return stride < one.unit * one.size; });
    if (run == runs.end() || stride % run->unit != 0) return {};
    run->last += stride / run->unit * (part.shape[axis] - 1);
    if (run->last >= run->size) return {};
    result.stride(axis) = stride / run->unit * run->stride;
  }
  return result;
}

}  // namespace ebb::detail
