// Convolution, pooling and resizing over 1, 2 or 3 axes. An operand is [channels, those axes] or
// [batch, channels, those axes]. conv2d and max_pool2d are in convolution.h.
#pragma once

#include <ebb/convolution.h>

namespace ebb {

/// Cross-correlation with filters [outputs, channels / groups, window...] and bias [outputs].
Expr conv1d(Operand x, Operand filters, const ConvOptions& options = {});
Expr conv1d(Operand x, Operand filters, Operand bias, const ConvOptions& options = {});
Expr conv3d(Operand x, Operand filters, const ConvOptions& options = {});
Expr conv3d(Operand x, Operand filters, Operand bias, const ConvOptions& options = {});

struct ConvTransposeOptions {
  Sizes stride = 1;
  Sizes padding = 0;         ///< cells taken off both sides of the result
  Sizes output_padding = 0;  ///< cells put back at its end; less than the stride
  Sizes dilation = 1;
  Integer groups = 1;
};

/// The transpose of a convolution, with filters [channels, outputs / groups, window...].
Expr conv_transpose1d(Operand x, Operand filters, const ConvTransposeOptions& options = {});
Expr conv_transpose1d(Operand x, Operand filters, Operand bias,
                      const ConvTransposeOptions& options = {});
Expr conv_transpose2d(Operand x, Operand filters, const ConvTransposeOptions& options = {});
Expr conv_transpose2d(Operand x, Operand filters, Operand bias,
                      const ConvTransposeOptions& options = {});
Expr conv_transpose3d(Operand x, Operand filters, const ConvTransposeOptions& options = {});
Expr conv_transpose3d(Operand x, Operand filters, Operand bias,
                      const ConvTransposeOptions& options = {});

Expr max_pool1d(Operand x, const MaxPoolOptions& options = {});
Expr max_pool3d(Operand x, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  Sizes window = 2;
  Sizes stride = {};                 ///< by default the window
  Padding padding = Padding::valid;  ///< zeros; less than the window on each side
  bool count_include_pad = true;
  bool ceil_mode = false;  ///< as for max pooling; the cells that overhang never count
};

Expr avg_pool1d(Operand x, const AvgPoolOptions& options = {});
Expr avg_pool2d(Operand x, const AvgPoolOptions& options = {});
Expr avg_pool3d(Operand x, const AvgPoolOptions& options = {});

/// With windows chosen to give a result of that size.
Expr adaptive_avg_pool1d(Operand x, const Sizes& size);
Expr adaptive_avg_pool2d(Operand x, const Sizes& size);
Expr adaptive_avg_pool3d(Operand x, const Sizes& size);
Expr adaptive_max_pool1d(Operand x, const Sizes& size);
Expr adaptive_max_pool2d(Operand x, const Sizes& size);
Expr adaptive_max_pool3d(Operand x, const Sizes& size);

/// Images to [channels] or [batch, channels].
Expr global_avg_pool2d(Operand image);
Expr global_max_pool2d(Operand image);

/// Linear over two axes is bilinear, and over three trilinear. Cubic is likewise bicubic.
enum class Interpolation : std::uint8_t { nearest, linear, cubic };

struct InterpolateOptions {
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;  ///< lines up the centres of the end cells, not the edges
  bool antialias = false;      ///< smooths what it shrinks, as Pillow does; not with align_corners
};

/// Resizes the last axes of x, as many as `size` has. Only linear and cubic take options.
Expr interpolate(Operand x, const Shape& size, const InterpolateOptions& options = {});

/// What lies outside: zeros, the nearest cell, or the mirror image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;
  GridPadding padding_mode = GridPadding::zeros;
  bool align_corners = false;  ///< -1 and 1 are the centres of the end cells, not their outer edges
};

/// Reads x [batch, channels, height, width] at the points of grid [batch, rows, columns, 2], and
/// gives [batch, channels, rows, columns]. A point is (across, down), each from -1 to 1. Lines and
/// volumes go likewise, with 1 and 3 coordinates.
Expr grid_sample(Operand x, Operand grid, const GridSampleOptions& options = {});

struct AffineGridOptions {
  bool align_corners = false;  ///< as grid_sample will be given it
};

/// The grid with which grid_sample gives images of the shape `size`, each moved by its matrix of
/// theta [batch, 2, 3]. For volumes that is [batch, 3, 4].
Expr affine_grid(Operand theta, const Shape& size, const AffineGridOptions& options = {});

}  // namespace ebb
