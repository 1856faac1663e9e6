// The table of op cases: convolution, pooling and resizing over 1, 2 and 3 axes.
#include "tools/op_table/twin_row.h"

namespace ebb::test {

// clang-format off
Rows spatial_rows() {
  const Input lines = any({2, 2, 5}), image = any({2, 3, 5}), images = any({1, 2, 4, 4}), volume = any({2, 3, 2, 3});
  const Input grid = given({2, 1, 3, 2}, {-0.875, 0.375, 0.125, -0.625, 1.125, 0.875, -1.375, -0.125, 0.625, 1.875, 0.375, -1.125});
  const auto weights = [](const Shape& shape) { return Input{shape, -1, 1}; };
  return {
    twin("F.conv1d(a, b, c, stride=2, padding=2, dilation=2)", {lines, weights({3, 2, 2}), any({3})},
         OF_X(conv1d(x[0], x[1], x[2], {.stride = 2, .padding = 2, .dilation = 2}))),
    twin("F.conv1d(a, b, groups=2)", {any({2, 4}), weights({2, 1, 3})}, OF_X(conv1d(x[0], x[1], {.groups = 2}))),
    twin("F.conv3d(a, b, c, padding=(1, 0, 0))", {volume, weights({2, 2, 2, 2, 2}), any({2})},
         OF_X(conv3d(x[0], x[1], x[2], {.padding = {1, 0, 0}}))),
    twin("F.conv3d(a, b, stride=(2, 1, 2), dilation=(2, 1, 1), groups=2)", {any({2, 2, 6, 1, 2}), weights({2, 1, 2, 1, 2})},
         OF_X(conv3d(x[0], x[1], {.stride = {2, 1, 2}, .dilation = {2, 1, 1}, .groups = 2}))),
    twin("F.conv_transpose1d(a, b, c, stride=3, padding=2, output_padding=2)", {any({2, 2, 3}), weights({2, 1, 2}), any({1})},
         OF_X(conv_transpose1d(x[0], x[1], x[2], {.stride = 3, .padding = 2, .output_padding = 2}))),
    twin("F.conv_transpose2d(a, b, c, (2, 1), (1, 0), (1, 0), 2, (1, 2))", {any({2, 2, 2}), weights({2, 2, 3, 2}), any({4})},
         OF_X(conv_transpose2d(x[0], x[1], x[2],
                               {.stride = {2, 1}, .padding = {1, 0}, .output_padding = {1, 0}, .dilation = {1, 2}, .groups = 2}))),
    twin("F.conv_transpose3d(a, b, c, (2, 1, 1), (1, 0, 0), (1, 0, 0), 2, (2, 1, 1))",
         {any({2, 2, 2, 1, 2}), weights({2, 1, 2, 2, 1}), any({2})},
         OF_X(conv_transpose3d(x[0], x[1], x[2],
                               {.stride = {2, 1, 1}, .padding = {1, 0, 0}, .output_padding = {1, 0, 0}, .dilation = {2, 1, 1}, .groups = 2}))),

    twin("F.max_pool1d(a, 3, 2, 1)", {lines}, OF_X(max_pool1d(x[0], {.window = 3, .stride = 2, .padding = 1}))),
    twin("F.max_pool3d(a, 2, (1, 2, 2), (1, 0, 1))", {volume},
         OF_X(max_pool3d(x[0], {.window = 2, .stride = {1, 2, 2}, .padding = {1, 0, 1}}))),
    twin("F.avg_pool1d(a, 2)", {lines}, OF_X(avg_pool1d(x[0]))),
    twin("F.avg_pool2d(a, 2)", {images}, OF_X(avg_pool2d(x[0]))),
    twin("F.avg_pool2d(a, 3, 2, 1)", {image}, OF_X(avg_pool2d(x[0], {.window = 3, .stride = 2, .padding = 1}))),
    twin("F.avg_pool2d(a, (3, 2), (1, 3), 1, count_include_pad=False)", {images},
         OF_X(avg_pool2d(x[0], {.window = {3, 2}, .stride = {1, 3}, .padding = 1, .count_include_pad = false}))),
    twin("F.avg_pool3d(a, 2, 1)", {volume}, OF_X(avg_pool3d(x[0], {.window = 2, .stride = 1}))),
    twin("F.max_pool1d(a, 2, 2, 1, ceil_mode=True)", {lines}, OF_X(max_pool1d(x[0], {.padding = 1, .ceil_mode = true}))),
    twin("F.max_pool2d(a, (4, 2), ceil_mode=True)", {image}, OF_X(max_pool2d(x[0], {.window = {4, 2}, .ceil_mode = true}))),
    twin("F.avg_pool1d(a, 2, ceil_mode=True)", {lines}, OF_X(avg_pool1d(x[0], {.ceil_mode = true}))),
    twin("F.avg_pool2d(a, 3, 2, 1, True)", {images}, OF_X(avg_pool2d(x[0], {.window = 3, .stride = 2, .padding = 1, .ceil_mode = true}))),
    twin("F.avg_pool2d(a, 3, 2, 1, True, False)", {images},
         OF_X(avg_pool2d(x[0], {.window = 3, .stride = 2, .padding = 1, .count_include_pad = false, .ceil_mode = true}))),
    twin("F.adaptive_avg_pool1d(a, 7)", {any({2, 5})}, OF_X(adaptive_avg_pool1d(x[0], 7))),
    twin("F.adaptive_avg_pool2d(a, (2, 3))", {image}, OF_X(adaptive_avg_pool2d(x[0], {2, 3}))),
    twin("F.adaptive_avg_pool3d(a, (2, 1, 3))", {volume}, OF_X(adaptive_avg_pool3d(x[0], {2, 1, 3}))),
    twin("F.adaptive_max_pool1d(a, 3)", {lines}, OF_X(adaptive_max_pool1d(x[0], 3))),
    twin("F.adaptive_max_pool2d(a, (2, 3))", {images}, OF_X(adaptive_max_pool2d(x[0], {2, 3}))),
    twin("F.adaptive_max_pool3d(a, (2, 1, 2))", {volume}, OF_X(adaptive_max_pool3d(x[0], {2, 1, 2}))),
    twin("a.mean((-2, -1))", {images}, OF_X(global_avg_pool2d(x[0]))),
    twin("a.amax((-2, -1))", {image}, OF_X(global_max_pool2d(x[0]))),

    twin("F.interpolate(a, (3, 7))", {any({1, 2, 2, 3})}, OF_X(interpolate(x[0], {3, 7})), any_type),
    twin("F.interpolate(a, (5, 2), mode='bilinear')", {any({1, 2, 2, 5})},
         OF_X(interpolate(x[0], {5, 2}, {Interpolation::linear}))),
    twin("F.interpolate(a, (1, 5), mode='bilinear', align_corners=True)", {any({1, 2, 2, 4})},
         OF_X(interpolate(x[0], {1, 5}, {Interpolation::linear, true}))),
    twin("F.interpolate(a, (3, 1, 4), mode='trilinear')", {any({1, 1, 2, 2, 3})},
         OF_X(interpolate(x[0], {3, 1, 4}, {Interpolation::linear}))),
    twin("F.interpolate(a, (5, 2), mode='bicubic')", {any({1, 2, 2, 5})}, OF_X(interpolate(x[0], {5, 2}, {Interpolation::cubic}))),
    twin("F.interpolate(a, (2, 5), mode='bicubic', align_corners=True)", {any({1, 1, 4, 3})},
         OF_X(interpolate(x[0], {2, 5}, {Interpolation::cubic, true}))),
    twin("F.interpolate(a, (3, 2), mode='bilinear', antialias=True)", {any({1, 1, 2, 7})},
         OF_X(interpolate(x[0], {3, 2}, {.mode = Interpolation::linear, .antialias = true}))),
    twin("F.interpolate(a, (3, 4), mode='bicubic', antialias=True)", {any({1, 1, 8, 3})},
         OF_X(interpolate(x[0], {3, 4}, {.mode = Interpolation::cubic, .antialias = true}))),

    twin("F.affine_grid(a, (len(a), 1, 3, 4))", {any({2, 2, 3})}, OF_X(affine_grid(x[0], {x[0].shape()[0], 1, 3, 4}))),
    twin("F.affine_grid(a, (len(a), 1, 2, 2, 3), True)", {any({2, 3, 4})},
         OF_X(affine_grid(x[0], {x[0].shape()[0], 1, 2, 2, 3}, {.align_corners = true}))),
    twin("F.grid_sample(a, b)", {any({2, 2, 3, 4}), grid}, OF_X(grid_sample(x[0], x[1]))),
    twin("F.grid_sample(a, b, 'nearest', 'border')", {any({2, 2, 3, 4}), grid},
         OF_X(grid_sample(x[0], x[1], {Interpolation::nearest, GridPadding::border}))),
    twin("F.grid_sample(a, b, 'bicubic', 'reflection', True)", {any({2, 1, 3, 4}), grid},
         OF_X(grid_sample(x[0], x[1], {Interpolation::cubic, GridPadding::reflection, true}))),
    twin("F.grid_sample(a, b, padding_mode='reflection')", {any({2, 1, 2, 3, 2}), given({2, 1, 1, 2, 3}, grid.values)},
         OF_X(grid_sample(x[0], x[1], {.padding_mode = GridPadding::reflection}))),
  };
}
// clang-format on

}  // namespace ebb::test
