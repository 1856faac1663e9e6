// The table of op cases: statistics, sorting and linear algebra.
#include "tools/op_table/twin_row.h"

namespace ebb::test {

// clang-format off
Rows statistics_rows() {
  const Input matrix = any({3, 4}), cube = any({2, 3, 2});
  // Far from singular, in need of pivoting, and with determinants of both signs.
  const Input square = given({3, 3}, {0, 2, 0.5, 0.25, -0.5, 1.5, 2, 0.75, -1});
  const Input squares = given({2, 2, 2}, {0.5, 2, 1.5, -0.25, 2, 0.5, -1, 1});
  const Input repeats = given({2, 3}, {1.5, -1, 1.5, 0, -1, 1.5});
  return {
    twin("a.var()", {matrix}, OF_X(var(x[0]))),
    twin("a.var((0, -1), correction=0, keepdim=True)", {cube},
         OF_X(var(x[0], {0, -1}, {.correction = 0, .keep_dims = true}))),
    twin("a.std()", {matrix}, OF_X(stddev(x[0]))),
    twin("a.std(-1)", {any({6, 2})}, OF_X(stddev(x[0], -1))),
    twin("(a**3).mean() + (a**2).mean(-1)", {matrix}, OF_X(moment(x[0], 3) + moment(x[0], 2, -1))),
    twin("a.prod()", {any({7})}, OF_X(prod(x[0]))),
    twin("a.prod(-2, keepdim=True).prod(2, keepdim=True)", {cube}, OF_X(prod(x[0], {-2, 2}, {.keep_dims = true}))),
    twin("a.prod(-1)", {given({3, 3}, {0, 2, 3, 0, 0, 1, 1, 2, 3})}, OF_X(prod(x[0], -1))),
    twin("vector_norm(a)", {matrix}, OF_X(norm(x[0]))),
    twin("vector_norm(a, 1, (0, -1), True)", {cube}, OF_X(norm(x[0], {0, -1}, {.p = 1, .keep_dims = true}))),
    twin("vector_norm(a, 3, -1)", {cube}, OF_X(norm(x[0], -1, {.p = 3}))),
    twin("vector_norm(a, 0.5, -1)", {positive({3, 2})}, OF_X(norm(x[0], -1, {.p = 0.5}))),
    twin("vector_norm(a, inf, -1)", {given({2, 2}, {1, -2, 0.5, 0.25})}, OF_X(norm(x[0], -1, {.p = infinity}))),
    twin("vector_norm(a, 0, -1)", {matrix}, OF_X(norm(x[0], -1, {.p = 0})), no_slope),
    twin("F.normalize(a, dim=-1)", {matrix}, OF_X(normalize(x[0]))),
    twin("F.cosine_similarity(a, b, -1)", {matrix, any({4})}, OF_X(cosine_similarity(x[0], x[1]))),
    twin("torch.cdist(a, b)", {any({2, 3, 2}), any({4, 2})}, OF_X(cdist(x[0], x[1]))),
    twin("torch.cdist(a, b, 3)", {any({2, 3}), any({2, 3})}, OF_X(cdist(x[0], x[1], {.p = 3}))),
    twin("torch.cdist(a, b.tile(9, 1))[:, :3]", {given({2, 2}, {1, -0.5, 0.25, 2}), given({3, 2}, {-1, 0.5, 2, 0, -2, -1.5})},
         OF_X(slice(cdist(x[0], tile(x[1], {9, 1})), 1, 0, 3))),
    twin("a.cumsum(-1)", {matrix}, OF_X(cumsum(x[0], -1))),
    twin("a.cumsum(1)", {cube}, OF_X(cumsum(x[0], 1))),
    twin("a.cumprod(-1)", {matrix}, OF_X(cumprod(x[0], -1))),
    twin("a.cumprod(0)", {given({4, 3}, {0, 2, 1.5, 0.5, 0, -1, 2, 0, 0.5, -1, 3, 0})}, OF_X(cumprod(x[0], 0))),
    twin("a.median(-1).values", {matrix}, OF_X(median(x[0], -1).values), any_type),
    twin("a.median(1, keepdim=True).indices", {cube}, OF_X(median(x[0], 1, {.keep_dims = true}).indices), gives_i64),
    twin("a.flatten().median(0).values", {matrix}, OF_X(median(x[0]))),
    twin("F.instance_norm(a, weight=b, bias=c)", {any({2, 2, 5}), any({2}), any({2})}, OF_X(instance_norm(x[0], x[1], x[2]))),

    twin("a.sort(stable=True).values", {matrix}, OF_X(sort(x[0]).values), any_type),
    twin("a.sort(dim=1, descending=True, stable=True).values", {cube},
         OF_X(sort(x[0], 1, {.descending = true}).values)),
    twin("a.argsort(dim=0, stable=True)", {matrix}, OF_X(argsort(x[0], 0)), gives_i64),
    twin("a.sort(descending=True, stable=True).values[:, :2]", {matrix}, OF_X(topk(x[0], 2).values)),
    twin("a.topk(2, -2, largest=False).indices", {given({3, 2}, {3, 1, 2, 5, 0, 4})},
         OF_X(topk(x[0], 2, -2, {.largest = false}).indices), gives_i64),
    twin("a.gather(1, a.argsort(descending=True, stable=True)[:, :3].sort().values)", {any({2, 6})},
         OF_X(kmax_pool(x[0], 3))),
    twin("(a > 0).nonzero()", {cube}, OF_X(nonzero(x[0] > 0)), {.smooth = Smooth::flat, .gives = DType::i64, .reads = true}),
    twin("a.detach().unique()", {repeats}, OF_X(detach(unique(x[0]).values)), {.smooth = Smooth::flat, .reads = true}),
    twin("torch.cat([part.flatten() for part in a.unique(True, True, True)[1:]])", {repeats},
         OF_X(concatenate({flatten(unique(x[0]).inverse), unique(x[0]).counts})),
         {.smooth = Smooth::flat, .gives = DType::i64, .reads = true}),
    twin("sparsemax(a)", {{{3, 4}, -0.75, 0.75}}, OF_X(sparsemax(x[0]))),
    twin("sparsemax(a.T).T", {{{5, 2}, -0.75, 0.75}}, OF_X(sparsemax(x[0], 0))),

    twin("torch.linalg.vecdot(a, b)", {matrix, any({4})}, OF_X(dot(x[0], x[1]))),
    twin("torch.outer(a, b)", {any({2}), any({3})}, OF_X(outer(x[0], x[1]))),
    twin("linalg.cross(a, b)", {any({2, 3}), any({1, 3})}, OF_X(cross(x[0], x[1]))),
    twin("linalg.cross(a, b, dim=1)", {any({2, 3, 2}), any({2, 3, 2})}, OF_X(cross(x[0], x[1], 1))),
    twin("a.trace()", {matrix}, OF_X(trace(x[0]))),
    twin("ifft(fft(a) * fft(b)).real", {given({2, 3}, {1, -2, 0.5, 0.25, 1.5, -1}), given({3}, {2, -0.5, 1})},
         OF_X(circular_convolution(x[0], x[1]))),
    twin("ifft(fft(a).conj() * fft(b)).real", {given({3}, {2, -0.5, 1}), given({2, 3}, {1, -2, 0.5, 0.25, 1.5, -1})},
         OF_X(circular_correlation(x[0], x[1]))),
    twin("torch.linalg.solve(a, b)", {square, any({3})}, OF_X(solve(x[0], x[1]))),
    twin("torch.linalg.solve(a, b)", {square, any({2, 3, 2})}, OF_X(solve(x[0], x[1]))),
    twin("torch.linalg.solve(a, b)", {squares, any({2, 2})}, OF_X(solve(x[0], x[1]))),
    twin("torch.linalg.solve(a, b)", {squares, any({2, 3})}, OF_X(solve(x[0], x[1]))),
    twin("a.inverse()", {square}, OF_X(inverse(x[0]))),
    twin("a.inverse()", {squares}, OF_X(inverse(x[0]))),
    twin("a.det()", {squares}, OF_X(det(x[0]))),
    twin("a.logdet()", {square}, OF_X(logdet(x[0]))),
    twin("torch.stack(a.slogdet())", {squares}, OF_X(stack({slogdet(x[0]).sign, slogdet(x[0]).logarithm}))),
  };
}
// clang-format on

}  // namespace ebb::test
