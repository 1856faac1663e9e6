// A strided window on a buffer. Transposing, slicing and broadcasting only change a view.
#pragma once

#include <optional>

#include "devices/primitives/program.h"

namespace ebb::detail {

using BufferId = std::uint32_t;

/// The two orders in which a value can be stored. Channels last makes the third axis from the end
/// the innermost, as convolution and pooling want it.
enum class Layout : std::uint8_t { row_major, channels_last };

/// A list of axes.
using Permutation = std::array<int, max_rank>;
inline constexpr Permutation identity_permutation{0, 1, 2, 3, 4, 5, 6, 7};
Permutation inverse(const Permutation& order);

struct View {
  /// In place of a buffer: every element is `constant`.
  static constexpr BufferId no_buffer = ~BufferId{0};

  BufferId buffer = no_buffer;
  DType dtype = DType::f32;
  Access access = Access::direct;
  bool unaligned = false;   ///< the buffer may start at any element
  std::int64_t offset = 0;  ///< in elements
  double constant = 0;
  Shape shape;
  /// 0 on axes of size 1 and beyond the rank, so that == means the same elements.
  Strides strides{};

  bool is_constant() const { return buffer == no_buffer; }
  std::int64_t stride(int axis) const { return strides[static_cast<std::size_t>(axis)]; }
  std::int64_t& stride(int axis) { return strides[static_cast<std::size_t>(axis)]; }
  std::size_t byte_offset() const { return static_cast<std::size_t>(offset) * size_of(dtype); }
  bool is_aligned() const { return !unaligned && byte_offset() % 16 == 0; }
  bool operator==(const View&) const = default;
};

Strides dense_strides(const Shape& shape, Layout layout = Layout::row_major);
/// Whether the elements are contiguous, and in the layout's order.
bool is_dense(const View& view, Layout layout = Layout::row_major);
/// The layout in which the view is dense, row-major if both.
std::optional<Layout> layout_of(const View& view);
/// The axes from the largest stride to the smallest, those of size 1 first.
Permutation memory_order(const View& view);

/// The axis with the least stride that is not 0, or -1.
int innermost_axis(const View& view);
/// An element that is broadcast counts once, and one that is not in memory not at all.
std::size_t distinct_bytes(const View& view);
/// Whether it lies in one array, and is not broadcast.
inline bool has_each_point(const View& view) {
  return view.access == Access::direct &&
         distinct_bytes(view) == static_cast<std::size_t>(view.shape.size()) * size_of(view.dtype);
}

/// By NumPy's rule. The shapes must fit.
View broadcast(const View& view, const Shape& shape);
/// Axis i of the result is axis order[i] of the view.
View permute(const View& view, const Permutation& order);
View swap_axes(const View& view, int a, int b);
View narrow(View view, int axis, std::int64_t start, std::int64_t length);
/// One position along the first axis, without that axis.
View row_of(const View& view, std::int64_t row);
/// Nothing if no strides can give the elements in the new shape.
std::optional<View> try_reshape(const View& view, const Shape& shape);
/// `operand` has the shape of `whole`, which is all of a buffer, dense in some order. Gives its
/// elements at the places that `part` has in that buffer, if strides can.
std::optional<View> compose(const View& operand, const View& whole, const View& part);

}  // namespace ebb::detail
