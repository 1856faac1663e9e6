// The table of op cases: windows, padding, repetition and indices.
#include "tools/op_table/twin_row.h"

namespace ebb::test {

// clang-format off
Rows rearranging_rows() {
  const Input matrix = any({3, 4}), cube = any({2, 3, 2}), image = any({2, 2, 3}), list = integers({4}, {2, 0, 2, 1});
  const Input repeats = integers({3, 3}, {3, 0, 3, 1, 1, 1, 2, 0, 1});
  return {
    twin("a[:, 1:-1:3]", {any({2, 8})}, OF_X(slice(x[0], -1, 1, -1, 3)), any_type),
    twin("a[::5]", {matrix}, OF_X(slice(x[0], 0, 0, x[0].shape()[0], 5))),
    twin("a[:, 1:3] * a[:, 2:] + a[:, :1] * a[:, 3:] + a[1:2, :2]", {matrix},
         OF_X(slice(x[0], 1, 1, 3) * slice(x[0], 1, 2, 4) + slice(x[0], 1, 0, 1) * slice(x[0], 1, 3, 4) +
              slice(slice(x[0], 0, 1, 2), 1, 0, 2))),
    twin("a.select(1, -1)", {cube}, OF_X(select(x[0], 1, -1)), any_type),
    twin("a.unbind(-2)[2] * a.unbind(-2)[0]", {cube}, OF_X(unbind(x[0], -2)[2] * unbind(x[0], -2)[0])),
    twin("a.unfold(-1, 3, 2)", {any({2, 8})}, OF_X(unfold(x[0], -1, 3, 2)), any_type),
    twin("a.unfold(1, 2, 1)", {cube}, OF_X(unfold(x[0], 1, 2, 1))),
    twin("a.diagonal(1)", {matrix}, OF_X(diagonal(x[0], 1)), any_type),
    twin("a.diagonal(-1, -2, -1)", {cube}, OF_X(diagonal(x[0], -1))),
    twin("a.diagonal(9)", {matrix}, OF_X(diagonal(x[0], 9))),
    twin("a.diag_embed()", {any({2, 2})}, OF_X(diag_embed(x[0])), any_type),
    twin("F.pad(a, (1, 2, 0, 1), value=1)", {any({2, 2})}, OF_X(pad(x[0], {1, 2, 0, 1}, {.value = 1})), any_type),
    twin("F.pad(a, (-1, 2, 1, -2))", {matrix}, OF_X(pad(x[0], {-1, 2, 1, -2}))),
    twin("F.pad(a, (2, 1, 1, 0), 'reflect')", {image}, OF_X(pad(x[0], {2, 1, 1, 0}, {PadMode::reflect})), any_type),
    twin("F.pad(a, (3, -1), 'replicate')", {image}, OF_X(pad(x[0], {3, -1}, {PadMode::replicate}))),
    twin("F.pad(a, (1, 2), 'circular')", {image}, OF_X(pad(x[0], {1, 2}, {PadMode::circular}))),
    twin("a.flip(0, -2)", {cube}, OF_X(flip(x[0], {0, -2})), any_type),
    twin("a.roll(-5, -1)", {matrix}, OF_X(roll(x[0], -5, -1)), any_type),
    twin("a.tile(2, 1, 2)", {any({2, 2})}, OF_X(tile(x[0], {2, 1, 2})), any_type),
    twin("a.repeat_interleave(2, -2)", {cube}, OF_X(repeat_interleave(x[0], 2, -2)), any_type),

    twin("a.gather(-1, b)", {matrix, integers({3, 2}, {3, 3, 0, 1, 2, 0})}, OF_X(gather(x[0], -1, x[1]))),
    twin("a.gather(1, b)", {cube, given({1, 4, 2}, {2, 0, 1, 1, 2, 2, 0, 1}, DType::i32)}, OF_X(gather(x[0], 1, x[1]))),
    twin("a.scatter_add(-1, c, b)", {matrix, any({3, 2}), integers({3, 2}, {3, 3, 0, 1, 2, 0})},
         OF_X(scatter_add(x[0], -1, x[2], x[1]))),
    twin("a.scatter_add(0, c, b[:2, :2])", {matrix, any({3, 3}), integers({2, 2}, {2, 0, 2, 1})},
         OF_X(scatter_add(x[0], 0, x[2], x[1]))),
    twin("a.scatter(0, c, b[:2, :2])", {matrix, any({3, 3}), integers({2, 2}, {2, 0, 1, 1})}, OF_X(scatter(x[0], 0, x[2], x[1]))),
    twin("a.scatter(-1, b, 0.5)", {matrix, repeats}, OF_X(scatter(x[0], -1, x[1], 0.5))),
    twin("a.scatter_reduce(1, c, b, 'sum', include_self=False)", {matrix, any({3, 3}), repeats},
         OF_X(scatter_reduce(x[0], 1, x[2], x[1], ScatterReduce::sum, {.include_self = false}))),
    twin("a.scatter_reduce(1, c, b, 'mean')", {matrix, any({3, 3}), repeats}, OF_X(scatter_reduce(x[0], 1, x[2], x[1], ScatterReduce::mean))),
    twin("a.scatter_reduce(1, c, b, 'prod')", {matrix, any({3, 3}), repeats}, OF_X(scatter_reduce(x[0], 1, x[2], x[1], ScatterReduce::prod))),
    twin("a.scatter_reduce(0, c, b, 'amax')", {any({4, 4}), any({3, 3}), repeats}, OF_X(scatter_reduce(x[0], 0, x[2], x[1], ScatterReduce::max))),
    twin("a.scatter_reduce(1, c, b, 'amin', include_self=False)", {matrix, any({3, 3}), repeats},
         OF_X(scatter_reduce(x[0], 1, x[2], x[1], ScatterReduce::min, {.include_self = false}))),
    twin("a.index_select(0, b)", {matrix, list}, OF_X(index_select(x[0], 0, x[1]))),
    twin("a.index_select(-2, b)", {cube, list}, OF_X(index_select(x[0], -2, x[1]))),
    twin("a.index_add(-1, c, b)", {image, any({2, 2, 4}), list}, OF_X(index_add(x[0], -1, x[2], x[1]))),
    twin("torch.stack([a[b == i].amax(0) for i in range(3)])", {any({4, 2}), list}, OF_X(segment_max(x[0], x[1], 3))),
    twin("torch.stack([a[b == b[i]].softmax(0)[int((b[:i] == b[i]).sum())] for i in range(4)])", {any({4, 2}), list},
         OF_X(segment_softmax(x[0], x[1], 3))),
    twin("a * F.one_hot(b, 3)", {any({3}), list}, OF_X(x[0] * one_hot(x[1], 3, x[0].dtype()))),
    twin("torch.stack([torch.zeros_like(a), a * torch.ones_like(a), torch.full_like(a, 2.5)])", {any({3})},
         OF_X(stack({zeros_like(x[0]), x[0] * ones_like(x[0]), full_like(x[0], 2.5)}))),
  };
}
// clang-format on

}  // namespace ebb::test
