// How windows slide over the last 1, 2 or 3 axes of an operand, in convolution and pooling.
#pragma once

#include <ebb/spatial.h>

#include "nodes/rules/composing.h"
#include "nodes/spatial/padding.h"

namespace ebb::detail {

/// Checks an operand and its options. Errors name the op and the user's line.
struct SpatialAxes {
  SpatialAxes(const Operand& x, int axes, const char* op_name);

  /// Of the first spatial axis in the operand.
  int first() const { return shape.rank() - count; }
  std::int64_t size(int i) const { return shape[first() + i]; }
  std::int64_t channels() const { return shape[first() - 1]; }

  std::int64_t checked(std::int64_t value, const char* name, std::int64_t least) const;
  /// An option's number for spatial axis `i`.
  std::int64_t option(const Sizes& sizes, int i, const char* name, std::int64_t least) const;
  /// The options for that axis, with `input` and `output` left for the caller to set.
  WindowAxis window(int i, const Sizes& sizes, const Sizes& stride, const Padding& padding,
                    const Sizes& dilation) const;
  /// The same with those set, for a window that slides over the operand.
  WindowAxis slide(int i, const Sizes& sizes, const Sizes& stride, const Padding& padding,
                   const Sizes& dilation = 1) const;
  /// Any overhang counts as padding.
  WindowAxis pool(int i, const PoolSettings& settings) const;

  const Shape& shape;
  int count;
  const char* action;
  Location where;

 private:
  WindowAxis with_output(int i, WindowAxis axis) const;
};

/// Over an image's height and width.
using Window = std::array<WindowAxis, 2>;

/// A convolution or its transpose, the input gradient, of operands that fit the window.
Expr record_convolution(Convolution::Kind kind, const Expr& images, const Expr& filters,
                        std::int64_t groups, const Window& window);

/// The same forward convolution in a form that suits tensor cores, where that is faster.
bool gains_from_folding(const Expr& images, std::int64_t groups, const Window& window);
Expr folded_convolution(const Expr& images, const Expr& filters, const Window& window);

/// For batch rules: operand `i` as one list of images, and a list of images as the results.
inline Expr all_images(const Batching& node, std::size_t i) {
  const Shape& each = node.x_shape(i);
  return reshape(node.batched(i), {-1, each[-3], each[-2], each[-1]});
}
inline void give_images(Batching& node, const Expr& images) {
  node.give(reshape(images, with_rows(node.rows(), node.y_shape())));
}

inline std::int64_t batch_size(const Shape& images) { return images.rank() == 4 ? images[0] : 1; }

}  // namespace ebb::detail
