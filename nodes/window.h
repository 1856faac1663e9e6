// The geometry that convolution and pooling share.
#pragma once

#include <ebb/convolution.h>

#include "devices/primitives.h"
#include "nodes/definition.h"

namespace ebb::detail {

using Window = std::array<WindowAxis, 2>;

/// Checks the options against the image and works out padding and output sizes.
Window slide(const char* action, const Operand& image, Size2d size, Size2d stride, Size2d dilation,
             const Padding& padding);

/// The shape of the images that a window reads or gives, with `like`'s batch axis if it has one.
Shape input_images(const Shape& like, std::int64_t channels, const Window& window);
Shape output_images(const Shape& like, std::int64_t channels, const Window& window);

inline std::int64_t batch_size(const Shape& images) { return images.rank() == 4 ? images[0] : 1; }

}  // namespace ebb::detail
