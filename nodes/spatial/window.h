// The geometry that convolution and pooling share.
#pragma once

#include <ebb/convolution.h>

#include "devices/primitives/primitives.h"
#include "nodes/rules/definition.h"

namespace ebb::detail {

using Window = std::array<WindowAxis, 2>;

/// Checks the options against the image and works out padding and output sizes.
Window slide(const char* action, const Operand& image, Size2d size, Size2d stride, Size2d dilation,
             const Padding& padding);

inline std::int64_t span_of(const WindowAxis& axis) { return axis.dilation * (axis.size - 1) + 1; }

/// A convolution or its transpose, the input gradient, of operands that fit the window.
Expr record_convolution(Convolution::Kind kind, const Expr& images, const Expr& filters,
                        std::int64_t groups, const Window& window);

/// The same forward convolution in a form that suits tensor cores, where that is faster.
bool gains_from_folding(const Expr& images, std::int64_t groups, const Window& window);
Expr folded_convolution(const Expr& images, const Expr& filters, const Window& window);

/// The shape of the images that a window reads or gives, with `like`'s batch axis if it has one.
Shape input_images(const Shape& like, std::int64_t channels, const Window& window);
Shape output_images(const Shape& like, std::int64_t channels, const Window& window);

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
