// A strided convolution of few channels, such as a network's first, as one of many.
//
// Tensor cores take channels eight at a time. The pixels under each row of a window become the
// channels of one pixel, and the filters likewise. Both are padded with zeros to a multiple of 8.
// Zeros multiply only zeros, so a pixel that is not finite spoils no more outputs than before.
#include <ebb/rearranging.h>

#include <numeric>

#include "nodes/rules/composing.h"
#include "nodes/spatial/window.h"

namespace ebb::detail {
namespace {

/// The least width of a window, from `size` on, whose pixels have a multiple of 8 channels in all.
std::int64_t folded_width(std::int64_t channels, std::int64_t size) {
  const std::int64_t unit = 8 / std::gcd(channels, 8);
  return (size + unit - 1) / unit * unit;
}

/// From [count, channels, height, positions, width] to [count, channels * width, height,
/// positions], with its channels last in memory. Columns from `size` on become 0.
Expr fold_columns(const Expr& rows, std::int64_t size) {
  const Shape shape = type_of(rows).shape;
  const Expr is_real = positions(rows, shape[4], DType::i64) < size;
  const Expr cells = where(is_real, permute(rows, {0, 2, 3, 1, 4}), zero_for(rows));
  return permute(reshape(cells, {shape[0], shape[2], shape[3], -1}), {0, 3, 1, 2});
}

}  // namespace

bool gains_from_folding(const Expr& images, std::int64_t groups, const Window& window) {
  const Type& type = type_of(images);
  const auto fits = [](const WindowAxis& axis) {
    return axis.stride == 2 && axis.dilation == 1 && axis.size > 2 && axis.input >= 64;
  };
  // The image grows by half the window's width.
  return is_low_precision(type.dtype) && groups == 1 && type.shape.size() > 0 &&
         type.shape[-3] <= 4 && fits(window[0]) && fits(window[1]) && window[1].size <= 16 &&
         images.device().is_gpu();
}

Expr folded_convolution(const Expr& images, const Expr& filters, const Window& window) {
  const Shape shape = type_of(images).shape;
  const WindowAxis& across = window[1];
  const std::int64_t width = folded_width(shape[-3], across.size);
  const std::int64_t reach = (across.output - 1) * across.stride + width;
  const Expr padded = pad_axis(reshape(images, {-1, shape[-3], shape[-2], shape[-1]}), 3,
                               across.before, reach - across.before - across.input);
  const Expr weight = unsqueeze(pad_axis(filters, 3, 0, width - across.size), 3);
  const Expr maps = record_convolution(
      Convolution::Kind::forward,
      fold_columns(unfold(padded, 3, width, across.stride), across.size),
      fold_columns(weight, across.size), 1, {window[0], {across.output, across.output}});
  return shape.rank() == 4 ? maps : squeeze(maps, 0);
}

}  // namespace ebb::detail
