// A strided convolution of few channels, such as a network's first, as one of many with no stride.
//
// Tensor cores take channels eight at a time. Each square of four pixels becomes one pixel
// with all their channels, and the filters likewise, after zeros have made them fit.
#include <ebb/shaping.h>

#include "nodes/composing.h"
#include "nodes/window.h"

namespace ebb::detail {
namespace {

Expr with_zeros(const Expr& x, int axis, std::int64_t before, std::int64_t after) {
  return pad_axis(x, type_of(x).shape.rank() + axis, before, after);
}

/// Gives [count, a multiple of 8, height / 2, width / 2], with its channels last in memory.
Expr fold_pixels(const Expr& x) {
  const Shape shape = type_of(x).shape;
  const std::int64_t height = shape[-2] / 2, width = shape[-1] / 2;
  const Expr squares =
      permute(reshape(x, {-1, shape[-3], height, 2, width, 2}), {0, 2, 4, 1, 3, 5});
  const Expr pixels =
      reshape(with_zeros(squares, -3, 0, shape[-3] % 2), {batch_size(shape), height, width, -1});
  return permute(pixels, {0, 3, 1, 2});
}

}  // namespace

bool gains_from_folding(const Expr& images, std::int64_t groups, const Window& window) {
  const Type& type = type_of(images);
  const auto fits = [](const WindowAxis& axis) {
    return axis.stride == 2 && axis.dilation == 1 && axis.size > 2 && axis.input >= 64;
  };
  return size_of(type.dtype) == 2 && groups == 1 && type.shape.size() > 0 && type.shape[-3] <= 4 &&
         fits(window[0]) && fits(window[1]) && images.device().is_gpu();
}

Expr folded_convolution(const Expr& images, const Expr& filters, const Window& window) {
  Window folded;
  Expr x = images, weight = filters;
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const std::int64_t shift = axis.before % 2, size = (shift + axis.size + 1) / 2;
    const std::int64_t before = (axis.before + shift) / 2;
    // Pixels that no window reaches are cut off.
    const std::int64_t reach = axis.output + size - 1 - before;
    const std::int64_t input = std::min((axis.input + 1) / 2, reach);
    folded[i] = {input, axis.output, size, 1, 1, before, reach - input};
    x = with_zeros(x, i == 0 ? -2 : -1, 0, 2 * input - axis.input);
    weight = with_zeros(weight, i == 0 ? -2 : -1, shift, 2 * size - shift - axis.size);
  }
  x = fold_pixels(x);
  const Expr maps =
      record_convolution(Convolution::Kind::forward, x, fold_pixels(weight), 1, folded);
  return type_of(images).shape.rank() == 4 ? maps : squeeze(maps, 0);
}

}  // namespace ebb::detail
