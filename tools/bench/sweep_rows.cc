// The table of the op sweep.
#include <fmt/core.h>

#include "sweep.h"

#define OF_X(...) [](Operands x) -> Expr { return __VA_ARGS__; }
/// A layer `m`, made with `scope`, and then its expression.
#define LAYER(made, ...)                                                    \
  [=](const Scope& scope) -> SweepOp {                                      \
    return [m = (made)](bench::Operands x) -> Expr { return __VA_ARGS__; }; \
  }

namespace bench {
namespace {

using namespace ebb;
using bench::Operands;
using Rows = std::vector<SweepRow>;

SweepOperand any(const Shape& shape) { return {shape}; }
SweepOperand fractions(const Shape& shape) { return {shape, SweepOperand::Kind::fraction}; }
SweepOperand indices(const Shape& shape, std::int64_t limit) {
  return {shape, SweepOperand::Kind::index, limit};
}

/// Far from singular.
Expr dominant(const Expr& a) { return a + diag_embed(sum(abs(a), -1)); }
std::int64_t extent(const Expr& x, int axis) { return x.shape()[axis]; }

// clang-format off
Rows elementwise_rows(const SweepSizes& s) {
  const SweepOperand a = any({s.rows, s.columns}), p = fractions(a.shape), row = any({s.columns});
#define UNARY(torch, operand, name) {torch "(a)", {operand}, OF_X(name(x[0]))}
#define SAME(operand, name) UNARY("torch." #name, operand, name)
#define BINARY(operand, name) {"torch." #name "(a, b)", {operand, operand}, OF_X(name(x[0], x[1]))}
  return {
    SAME(a, relu), SAME(a, sigmoid), SAME(a, tanh), SAME(a, selu), SAME(a, abs), SAME(a, square),
    SAME(p, sqrt), SAME(a, exp), SAME(a, expm1), SAME(p, log), SAME(p, log1p), SAME(a, sin), SAME(a, cos),
    SAME(a, erf), SAME(p, reciprocal), SAME(p, rsqrt), SAME(a, exp2), SAME(p, log2), SAME(p, log10),
    SAME(a, tan), SAME(p, asin), SAME(p, acos), SAME(a, atan), SAME(a, sinh), SAME(a, cosh), SAME(a, asinh),
    SAME(p, atanh), SAME(a, erfc), SAME(p, lgamma), SAME(p, digamma), SAME(a, floor), SAME(a, ceil),
    SAME(a, trunc), SAME(a, round), SAME(a, sign), SAME(a, isnan), SAME(a, isinf), SAME(a, isfinite),
    SAME(a, tril), SAME(a, triu), SAME(a, rand_like), SAME(a, randn_like), SAME(p, bernoulli),
    UNARY("F.leaky_relu", a, leaky_relu), UNARY("F.elu", a, elu), UNARY("F.logsigmoid", a, log_sigmoid),
    UNARY("F.softsign", a, softsign), UNARY("F.softplus", a, softplus), UNARY("F.silu", a, silu),
    UNARY("F.gelu", a, gelu), {"F.gelu(a, approximate='tanh')", {a}, OF_X(gelu_tanh(x[0]))},
    BINARY(a, maximum), BINARY(a, minimum), BINARY(p, pow), BINARY(a, hypot), BINARY(a, logaddexp),
    BINARY(a, atan2), BINARY(a, copysign), BINARY(p, fmod), BINARY(p, remainder),
    UNARY("F.mish", a, mish), UNARY("F.glu", a, glu), BINARY(a, fmax), BINARY(a, fmin), BINARY(a, nextafter),
    {"(a - b).relu()", {a, a}, OF_X(fdim(x[0], x[1]))},
    {"a * (a > 0)", {a}, OF_X(x[0] * (x[0] > 0))},
    {"a * (b * b + b // 3 - b % 5)", {a, indices(a.shape, 100)},
     OF_X(x[0] * (x[1] * x[1] + floor_divide(x[1], 3) - remainder(x[1], 5)))},
    {"(a + 1).acosh()", {p}, OF_X(acosh(x[0] + 1))},
    {"a.lgamma().exp()", {p}, OF_X(tgamma(x[0]))},
    {"a ** (1 / 3)", {p}, OF_X(cbrt(x[0]))},
    {"a ** 3", {a}, OF_X(pow(x[0], 3))},
    {"a ** 1.5", {p}, OF_X(pow(x[0], 1.5))},
    {"a + b", {a, row}, OF_X(x[0] + x[1])},
    {"a - b", {a, a}, OF_X(x[0] - x[1])},
    {"a * b", {a, any({s.rows, 1})}, OF_X(x[0] * x[1])},
    {"a / b", {a, p}, OF_X(x[0] / x[1])},
    {"F.prelu(a, b)", {a, row}, OF_X(prelu(x[0], x[1]))},
    {"a.clamp(-1, 1)", {a}, OF_X(clamp(x[0], -1, 1))},
    {"torch.where((a < b) & (a > 0), a, b)", {a, a}, OF_X(where(logical_and(x[0] < x[1], x[0] > 0), x[0], x[1]))},
    {"a.masked_fill(b == 0, 1)", {a, indices({s.columns}, 2)}, OF_X(masked_fill(x[0], x[1] == 0, 1))},
    {"F.dropout(a, 0.1)", {a}, OF_X(dropout(x[0], 0.1))},
    {"F.gumbel_softmax(a)", {a}, OF_X(gumbel_softmax(x[0]))},
    {"a.softmax(-1).multinomial(1)[:, 0]", {a}, OF_X(categorical(x[0]))},
    {"a.multinomial(8)", {p}, OF_X(multinomial(x[0], 8))},
    {"a.multinomial(8, True)", {p}, OF_X(multinomial(x[0], 8, {.replacement = true}))},
  };
}

Rows reduction_rows(const SweepSizes& s) {
  const SweepOperand a = any({s.rows, s.columns}), p = fractions(a.shape), row = any({s.columns});
  const SweepOperand images = any({s.batch, s.channels, s.side, s.side}), channel = any({s.channels});
  const SweepOperand labels = indices({s.rows}, s.columns), narrow = any({s.rows * s.columns / 10, 10});
  const SweepOperand longs{a.shape, SweepOperand::Kind::long_index, 100};
#define ALONG_EACH(torch, name)                      \
    {"a." torch "()", {a}, OF_X(name(x[0]))},        \
    {"a." torch "(0)", {a}, OF_X(name(x[0], 0))},    \
    {"a." torch "(1)", {a}, OF_X(name(x[0], 1))}
#define LOSS(operand, name) {"F." #name "(a, b)", {operand, p}, OF_X(name(x[0], x[1]))}
  return {
    ALONG_EACH("sum", sum), ALONG_EACH("mean", mean), ALONG_EACH("amax", max), ALONG_EACH("argmin", argmin),
    ALONG_EACH("var", var), ALONG_EACH("std", stddev),
    {"a.sum(-1)", {narrow}, OF_X(sum(x[0], -1))},
    {"a.logsumexp(0)", {a}, OF_X(logsumexp(x[0], 0))},
    {"a.logsumexp(1)", {a}, OF_X(logsumexp(x[0], 1))},
    {"(a + 0.55).prod(1)", {p}, OF_X(prod(x[0] + 0.55, 1))},
    {"(a ** 3).mean(1)", {a}, OF_X(moment(x[0], 3, 1))},
    {"a.norm()", {a}, OF_X(norm(x[0]))},
    {"a.norm(3, 1)", {a}, OF_X(norm(x[0], 1, {.p = 3}))},
    {"(a > 3).any(1)", {a}, OF_X(ebb::any(x[0] > 3, 1))},
    {"F.normalize(a)", {a}, OF_X(normalize(x[0]))},
    {"F.cosine_similarity(a, b)", {a, a}, OF_X(cosine_similarity(x[0], x[1]))},
    {"a.flatten().cumsum(0)", {a}, OF_X(cumsum(flatten(x[0]), 0))},
    {"a.cumsum(0)", {a}, OF_X(cumsum(x[0], 0))},
    {"a.cumsum(1)", {a}, OF_X(cumsum(x[0], 1))},
    {"(a + 0.55).cumprod(0)", {p}, OF_X(cumprod(x[0] + 0.55, 0))},
    {"(a + 0.55).cumprod(1)", {p}, OF_X(cumprod(x[0] + 0.55, 1))},
    {"a * (b == 1).sum(1)", {any({s.rows}), indices(a.shape, 3)}, OF_X(x[0] * sum(x[1] == 1, 1))},
    {"a * b.sum(1)", {any({s.rows}), indices(a.shape, 3)}, OF_X(x[0] * sum(x[1], 1))},
    {"a * b.amax(1)", {any({s.rows}), indices(a.shape, 100)}, OF_X(x[0] * max(x[1], 1))},
    {"a * b.long().sum(1)", {any({s.rows}), longs}, OF_X(x[0] * sum(x[1], 1))},
    {"a * b.long().amax(0)", {row, longs}, OF_X(x[0] * max(x[1], 0))},
    {"torch.cdist(a.float(), b.float())", {any({s.rows, s.width}), any({s.columns, s.width})}, OF_X(cdist(x[0], x[1]))},
    {"torch.cdist(a.float(), b.float(), 1)", {any({s.rows, s.width}), any({s.length, s.width})}, OF_X(cdist(x[0], x[1], {.p = 1}))},
    {"a.median()", {a}, OF_X(median(x[0]))},
    {"a.median(1).values", {a}, OF_X(median(x[0], 1).values)},
    {"a.sum() * (a > 1).nonzero().sum(0)", {a}, OF_X(sum(x[0]) * sum(nonzero(x[0] > 1), 0))},
    {"a * b.unique(return_inverse=True)[1]", {a, indices(a.shape, 1000)}, OF_X(x[0] * unique(x[1]).inverse)},
    {"a.sort().values", {a}, OF_X(sort(x[0]).values)},
    {"a.argsort(0)", {a}, OF_X(argsort(x[0], 0))},
    {"a.flatten().argsort()", {a}, OF_X(argsort(flatten(x[0])))},
    {"a.topk(8).values", {a}, OF_X(topk(x[0], 8).values)},
    {"a.gather(1, a.topk(8).indices.sort().values)", {a}, OF_X(kmax_pool(x[0], 8))},
    {"sparsemax(a)", {a}, OF_X(sparsemax(x[0]))},
    {"a.softmax(0)", {a}, OF_X(softmax(x[0], 0))},
    {"a.softmax(1)", {a}, OF_X(softmax(x[0]))},
    {"a.softmax(-1)", {narrow}, OF_X(softmax(x[0]))},
    {"a.softmax(-3)", {images}, OF_X(softmax(x[0], 1))},
    {"a.log_softmax(1)", {a}, OF_X(log_softmax(x[0]))},
    {"F.layer_norm(a, b.shape, b, c)", {a, row, row}, OF_X(layer_norm(x[0], x[1], x[2]))},
    {"F.rms_norm(a, b.shape, b)", {a, row}, OF_X(rms_norm(x[0], x[1]))},
    {"F.group_norm(a, 4, b, c)", {images, channel, channel}, OF_X(group_norm(x[0], 4, x[1], x[2]))},
    {"F.instance_norm(a)", {images}, OF_X(instance_norm(x[0]))},
    {"torch._weight_norm(a, b)", {a, any({s.rows, 1})}, OF_X(weight_norm(x[0], x[1]))},
    {"F.cross_entropy(a, b)", {a, labels}, OF_X(cross_entropy(x[0], x[1]))},
    {"F.cross_entropy(a, b.flatten())", {narrow, indices({narrow.shape[0]}, 10)}, OF_X(cross_entropy(x[0], x[1]))},
    {"F.cross_entropy(a, b, c.detach(), ignore_index=1, label_smoothing=0.1)", {a, labels, fractions({s.columns})},
     OF_X(cross_entropy(x[0], x[1], {.weight = detach(x[2]), .ignore_index = 1, .label_smoothing = 0.1}))},
    {"F.cross_entropy(a, b.detach())", {a, p}, OF_X(cross_entropy(x[0], detach(x[1])))},
    {"F.nll_loss(a, b)", {a, labels}, OF_X(nll_loss(x[0], x[1]))},
    {"F.multi_margin_loss(a.float(), b)", {a, labels}, OF_X(multi_margin_loss(x[0], x[1]))},
    {"F.margin_ranking_loss(a, b, c.detach().sign())", {a, a, a}, OF_X(margin_ranking_loss(x[0], x[1], sign(detach(x[2]))))},
    {"F.hinge_embedding_loss(a, b.detach().sign())", {a, a}, OF_X(hinge_embedding_loss(x[0], sign(detach(x[1]))))},
    LOSS(a, mse_loss), LOSS(a, l1_loss), LOSS(a, huber_loss), LOSS(a, smooth_l1_loss), LOSS(a, kl_div),
    LOSS(a, binary_cross_entropy_with_logits), LOSS(p, binary_cross_entropy), LOSS(a, poisson_nll_loss),
    {"F.ctc_loss(a.float().log_softmax(1), b, (len(a),), (len(b),), 31)", {any({s.length, 32}), indices({s.length / 4}, 31)},
     OF_X(ctc_loss(log_softmax(x[0]), x[1], {.blank = 31}))},
  };
}

Rows shape_rows(const SweepSizes& s) {
  const SweepOperand a = any({s.rows, s.columns}), images = any({s.batch, s.channels, s.side, s.side});
  const SweepOperand of_rows = indices({s.rows}, s.rows), of_columns = indices({s.columns}, s.columns);
  const SweepOperand each = indices(a.shape, s.columns);
  return {
    {"a.T", {a}, OF_X(transpose(x[0]))},
    {"a.permute(2, 0, 3, 1)", {images}, OF_X(permute(x[0], {2, 0, 3, 1}))},
    {"a.flatten(1)", {images}, OF_X(flatten(x[0], 1))},
    {"a[:, 1:-1]", {a}, OF_X(slice(x[0], 1, 1, -1))},
    {"a[:, ::2]", {a}, OF_X(slice(x[0], 1, 0, extent(x[0], 1), 2))},
    {"a[:, 3]", {a}, OF_X(select(x[0], 1, 3))},
    {"a.chunk(2, 1)[0] * a.chunk(2, 1)[1]", {a}, OF_X(chunk(x[0], 2, 1)[0] * chunk(x[0], 2, 1)[1])},
    {"torch.cat([a, b], 1)", {a, a}, OF_X(concatenate(x, 1))},
    {"torch.stack([a, b], 2)", {a, a}, OF_X(stack(x, 2))},
    {"torch.stack(a.unbind(1))", {images}, OF_X(stack(unbind(x[0], 1)))},
    {"a.unfold(1, 4, 2)", {a}, OF_X(unfold(x[0], 1, 4, 2))},
    {"a.diagonal()", {a}, OF_X(diagonal(x[0]))},
    {"a.diag_embed()", {any({s.rows, 24})}, OF_X(diag_embed(x[0]))},
    {"F.pad(a, (1, 2, 1, 2))", {images}, OF_X(pad(x[0], {1, 2, 1, 2}))},
    {"F.pad(a, (1, 2, 1, 2), 'reflect')", {images}, OF_X(pad(x[0], {1, 2, 1, 2}, {PadMode::reflect}))},
    {"F.pad(a, (1, 2, 1, 2), 'replicate')", {images}, OF_X(pad(x[0], {1, 2, 1, 2}, {PadMode::replicate}))},
    {"F.pad(a, (1, 2, 1, 2), 'circular')", {images}, OF_X(pad(x[0], {1, 2, 1, 2}, {PadMode::circular}))},
    {"a.flip(0)", {a}, OF_X(flip(x[0], 0))},
    {"a.flip(1)", {a}, OF_X(flip(x[0], 1))},
    {"a.roll(3, 1)", {a}, OF_X(roll(x[0], 3, 1))},
    {"a.tile(1, 2)", {a}, OF_X(tile(x[0], {1, 2}))},
    {"a.repeat_interleave(3, 1)", {a}, OF_X(repeat_interleave(x[0], 3, 1))},
    {"a.gather(1, b)", {a, each}, OF_X(gather(x[0], 1, x[1]))},
    {"a.gather(0, b)", {a, indices(a.shape, s.rows)}, OF_X(gather(x[0], 0, x[1]))},
    {"a.gather(1, b[:, None])[:, 0]", {a, indices({s.rows}, s.columns)}, OF_X(pick(x[0], x[1]))},
    {"a.scatter_add(1, b, c)", {a, each, a}, OF_X(scatter_add(x[0], 1, x[1], x[2]))},
    {"a.scatter(1, b, c)", {a, each, a}, OF_X(scatter(x[0], 1, x[1], x[2]))},
    {"a.scatter_reduce(1, b, c, 'mean')", {a, each, a}, OF_X(scatter_reduce(x[0], 1, x[1], x[2], ScatterReduce::mean))},
    {"a.scatter_reduce(1, b, c, 'amax')", {a, each, a}, OF_X(scatter_reduce(x[0], 1, x[1], x[2], ScatterReduce::max))},
    {"a.scatter_reduce(1, b, c, 'prod')", {a, each, a}, OF_X(scatter_reduce(x[0], 1, x[1], x[2], ScatterReduce::prod))},
    {"a.index_select(0, b)", {a, of_rows}, OF_X(index_select(x[0], 0, x[1]))},
    {"a.index_select(1, b)", {a, of_columns}, OF_X(index_select(x[0], 1, x[1]))},
    {"a.index_add(0, b, c)", {a, of_rows, a}, OF_X(index_add(x[0], 0, x[1], x[2]))},
    {"F.one_hot(b, a.shape[1]) * a", {a, indices({s.rows}, s.columns)}, OF_X(one_hot(x[1], extent(x[0], 1), x[0].dtype()) * x[0])},
    {"F.embedding(b, a)", {a, indices({2 * s.rows}, s.rows)}, OF_X(embedding(x[0], x[1]))},
    {"F.embedding(b, a[:16])", {a, indices({2 * s.rows}, 16)}, OF_X(embedding(slice(x[0], 0, 0, 16), x[1]))},
  };
}

Rows product_rows(const SweepSizes& s) {
  const SweepOperand a = any({s.rows, s.columns}), row = any({s.columns}), weight = any({s.columns / 2, s.columns});
  const SweepOperand squares = any({s.batch * 8, s.width, s.width}), square = any({s.columns / 2, s.columns / 2});
  const SweepOperand tall = any({s.columns, s.columns / 8});
  const SweepOperand q = any({s.batch, s.heads, s.length, s.width}), shared = any({s.batch, 1, s.length, s.width});
  return {
    {"F.linear(a, b, c)", {a, weight, any({s.columns / 2})}, OF_X(linear(x[0], x[1], x[2]))},
    {"a @ b", {a, any({s.columns, 10})}, OF_X(matmul(x[0], x[1]))},
    {"a.mv(b)", {a, row}, OF_X(matmul(x[0], x[1]))},
    {"a.bmm(b)", {squares, squares}, OF_X(matmul(x[0], x[1]))},
    {"torch.linalg.vecdot(a, b)", {a, a}, OF_X(dot(x[0], x[1]))},
    {"a.outer(b)", {any({s.rows}), row}, OF_X(outer(x[0], x[1]))},
    {"a.float().trace()", {square}, OF_X(trace(x[0]))},
    {"irfft(rfft(a.float()) * rfft(b.float()), a.shape[1])", {any({s.rows, s.width}), any({s.rows, s.width})},
     OF_X(circular_convolution(x[0], x[1]))},
    {"irfft(rfft(a.float()).conj() * rfft(b.float()), a.shape[1])", {a, a}, OF_X(circular_correlation(x[0], x[1]))},
    {"torch.linalg.cross(a, b)", {any({64 * s.rows, 3}), any({64 * s.rows, 3})}, OF_X(cross(x[0], x[1]))},
    {"torch.linalg.matrix_exp(a.float() / 8)", {squares}, OF_X(matrix_exp(x[0] / 8))},
    {"torch.linalg.pinv(a.float())", {tall}, OF_X(pinv(x[0]))},
    {"torch.linalg.lstsq(a.float(), b.float()).solution", {tall, any({s.columns, 8})}, OF_X(lstsq(x[0], x[1]))},
    {"torch.linalg.solve(dominant(a), b.float())", {square, square}, OF_X(solve(dominant(x[0]), x[1]))},
    {"dominant(a).inverse()", {squares}, OF_X(inverse(dominant(x[0])))},
    {"dominant(a).logdet()", {square}, OF_X(logdet(dominant(x[0])))},
    {"a.float().det()", {any({s.rows, 4, 4})}, OF_X(det(x[0]))},
    {"torch.einsum('bhqd,bhkd->bhqk', a, b)", {q, q}, OF_X(einsum("bhqd,bhkd->bhqk", x[0], x[1]))},
    {"torch.einsum('ri,ji,rj->r', a, b, c)", {a, weight, any({s.rows, s.columns / 2})}, OF_X(einsum("ri,ji,rj->r", x))},
    {"torch.linalg.solve_triangular(dominant(a), b.float(), upper=False)", {square, square},
     OF_X(solve_triangular(dominant(x[0]), x[1]))},
    {"torch.cholesky_solve(b.float(), dominant(a))", {squares, squares}, OF_X(cholesky_solve(x[1], dominant(x[0])))},
    {"torch.linalg.cholesky(dominant(a + a.mT))", {square}, OF_X(cholesky(dominant(x[0] + transpose(x[0]))))},
    {"torch.linalg.cholesky(dominant(a + a.mT))", {squares}, OF_X(cholesky(dominant(x[0] + transpose(x[0]))))},
    {"torch.linalg.qr(a.float()).Q", {square}, OF_X(qr(x[0]).q)},
    {"torch.linalg.eigh(a.float()).eigenvectors", {square}, OF_X(eigh(x[0]).vectors)},
    {"torch.linalg.svd(a.float()).U", {square}, OF_X(svd(x[0]).u)},
    {"torch.linalg.svd(a.float()).S", {any({s.rows, 3, 3})}, OF_X(svd(x[0]).s)},
    {"torch.view_as_real(rfft(a.float()))", {a}, OF_X(rfft(x[0]))},
    {"irfft(torch.view_as_complex(a.float().contiguous()))", {any({s.rows, s.columns / 2 + 1, 2})}, OF_X(irfft(x[0]))},
    {"torch.view_as_real(a.float().stft(len(b), window=b.float(), return_complex=True))",
     {any({s.batch, 32 * s.length}), any({s.length})}, OF_X(stft(x[0], extent(x[1], 0), {.window = x[1]}))},
    {"torch.istft(torch.view_as_complex(a.float().contiguous()), len(b), window=b.float())",
     {any({s.batch, s.length / 2 + 1, 128, 2}), fractions({s.length})}, OF_X(istft(x[0], extent(x[1], 0), {.window = x[1]}))},
    {"attention(a, b, c)", {q, q, q}, OF_X(scaled_dot_product_attention(x[0], x[1], x[2]))},
    {"attention(a, b, c, is_causal=True, enable_gqa=True)", {q, shared, shared},
     OF_X(scaled_dot_product_attention(x[0], x[1], x[2], {.causal = true}))},
    {"attention(a, b, c, d > 0, 0.1)", {q, q, q, indices({s.batch, 1, 1, s.length}, 8)},
     OF_X(scaled_dot_product_attention(x[0], x[1], x[2], {.mask = x[3] > 0, .dropout = 0.1}))},
    {"attention(a, b, c, d.detach())", {q, q, q, any({s.heads, s.length, s.length})},
     OF_X(scaled_dot_product_attention(x[0], x[1], x[2], {.mask = detach(x[3])}))},
    {"attention(a, b, c, d)", {q, q, q, any({s.heads, s.length, s.length})},
     OF_X(scaled_dot_product_attention(x[0], x[1], x[2], {.mask = x[3]}))},
    {"rotary(a)", {q}, OF_X(rotary_embedding(x[0]))},
  };
}

Rows spatial_rows(const SweepSizes& s) {
  const std::int64_t c = s.channels, depth = s.side / 3;
  const SweepOperand images = any({s.batch, c, s.side, s.side}), lines = any({s.batch, c, s.side * s.side});
  const SweepOperand volumes = any({s.batch, c / 2, depth, depth, depth});
  return {
    {"F.conv2d(a, b, c, padding=1)", {images, any({c, c, 3, 3}), any({c})}, OF_X(conv2d(x[0], x[1], x[2], {.padding = 1}))},
    {"F.conv2d(a, b)", {images, any({2 * c, c, 1, 1})}, OF_X(conv2d(x[0], x[1]))},
    {"F.conv2d(a, b, stride=2)", {images, any({c, c, 3, 3})}, OF_X(conv2d(x[0], x[1], {.stride = 2}))},
    {"F.conv2d(a, b, dilation=2)", {images, any({c, c, 3, 3})}, OF_X(conv2d(x[0], x[1], {.dilation = 2}))},
    {"F.conv2d(a, b, padding=3)", {any({s.batch, 3, s.side, s.side}), any({c, 3, 7, 7})}, OF_X(conv2d(x[0], x[1], {.padding = 3}))},
    {"F.conv2d(a, b, groups=4)", {images, any({c, c / 4, 3, 3})}, OF_X(conv2d(x[0], x[1], {.groups = 4}))},
    {"F.conv2d(a, b, groups=len(b) // 4)", {images, any({c, 4, 3, 3})}, OF_X(conv2d(x[0], x[1], {.groups = extent(x[1], 0) / 4}))},
    {"F.conv2d(a, b, groups=len(b))", {images, any({c, 1, 3, 3})}, OF_X(conv2d(x[0], x[1], {.groups = extent(x[1], 0)}))},
    {"F.conv2d(a, b, padding=3, groups=len(b))", {images, any({c, 1, 7, 7})},
     OF_X(conv2d(x[0], x[1], {.padding = 3, .groups = extent(x[1], 0)}))},
    {"F.conv2d(a, b, groups=len(b) // 2)", {images, any({2 * c, 1, 3, 3})}, OF_X(conv2d(x[0], x[1], {.groups = extent(x[1], 0) / 2}))},
    {"F.conv1d(a, b)", {lines, any({c, c, 5})}, OF_X(conv1d(x[0], x[1]))},
    {"F.conv1d(a, b, groups=len(b))", {lines, any({c, 1, 31})}, OF_X(conv1d(x[0], x[1], {.groups = extent(x[1], 0)}))},
    {"F.conv3d(a, b)", {volumes, any({c / 2, c / 2, 3, 3, 3})}, OF_X(conv3d(x[0], x[1]))},
    {"F.conv_transpose1d(a, b, stride=2)", {lines, any({c, c / 2, 4})}, OF_X(conv_transpose1d(x[0], x[1], {.stride = 2}))},
    {"F.conv_transpose2d(a, b, stride=2)", {images, any({c, c / 2, 4, 4})}, OF_X(conv_transpose2d(x[0], x[1], {.stride = 2}))},
    {"F.conv_transpose3d(a, b, stride=2)", {volumes, any({c / 2, c / 4, 2, 2, 2})}, OF_X(conv_transpose3d(x[0], x[1], {.stride = 2}))},
    {"F.max_pool1d(a, 2)", {lines}, OF_X(max_pool1d(x[0]))},
    {"F.max_pool2d(a, 3, 2, 1)", {images}, OF_X(max_pool2d(x[0], {.window = 3, .stride = 2, .padding = 1}))},
    {"F.max_pool3d(a, 2)", {volumes}, OF_X(max_pool3d(x[0]))},
    {"F.avg_pool1d(a, 4)", {lines}, OF_X(avg_pool1d(x[0], {.window = 4}))},
    {"F.avg_pool2d(a, 2)", {images}, OF_X(avg_pool2d(x[0]))},
    {"F.avg_pool2d(a, 3, 1, 1)", {images}, OF_X(avg_pool2d(x[0], {.window = 3, .stride = 1, .padding = 1}))},
    {"F.avg_pool3d(a.float(), 2)", {volumes}, OF_X(avg_pool3d(x[0]))},
    {"F.adaptive_avg_pool2d(a, 7)", {images}, OF_X(adaptive_avg_pool2d(x[0], 7))},
    {"F.adaptive_max_pool2d(a, 7)", {images}, OF_X(adaptive_max_pool2d(x[0], 7))},
    {"a.mean((2, 3))", {images}, OF_X(global_avg_pool2d(x[0]))},
    {"a.amax((2, 3))", {images}, OF_X(global_max_pool2d(x[0]))},
    {"F.interpolate(a, 2 * a.shape[-1])", {images}, OF_X(interpolate(x[0], {2 * extent(x[0], 2), 2 * extent(x[0], 3)}))},
    {"F.interpolate(a, 75)", {images}, OF_X(interpolate(x[0], {75, 75}))},
    {"F.interpolate(a, 2 * a.shape[-1], mode='bilinear')", {images},
     OF_X(interpolate(x[0], {2 * extent(x[0], 2), 2 * extent(x[0], 3)}, {Interpolation::linear}))},
    {"F.interpolate(a, 20, mode='bilinear')", {images}, OF_X(interpolate(x[0], {20, 20}, {Interpolation::linear}))},
    {"F.interpolate(a, 75, mode='bicubic')", {images}, OF_X(interpolate(x[0], {75, 75}, {Interpolation::cubic}))},
    {"F.interpolate(a.float(), 10, mode='bilinear', antialias=True)", {images},
     OF_X(interpolate(x[0], {10, 10}, {.mode = Interpolation::linear, .antialias = true}))},
    {"F.grid_sample(a, b)", {images, fractions({s.batch, s.side, s.side, 2})}, OF_X(grid_sample(x[0], x[1]))},
    {"F.grid_sample(a, b, 'bicubic')", {images, fractions({s.batch, s.side, s.side, 2})},
     OF_X(grid_sample(x[0], x[1], {Interpolation::cubic}))},
    {"F.affine_grid(a, (len(a), 1, 96, 96), False)", {any({4 * s.batch, 2, 3})}, OF_X(affine_grid(x[0], {extent(x[0], 0), 1, 96, 96}))},
    {"F.max_pool2d(a, 3, 2, ceil_mode=True)", {images}, OF_X(max_pool2d(x[0], {.window = 3, .stride = 2, .ceil_mode = true}))},
    {"F.dropout2d(a, 0.1)", {images}, OF_X(dropout2d(x[0], 0.1))},
  };
}

Rows layer_rows(const SweepSizes& s) {
  const std::int64_t width = s.heads * s.width, heads = s.heads, channels = s.channels, columns = s.columns;
  const SweepOperand steps = any({s.length / 8, 4 * s.batch, width}), texts = any({s.batch, s.length / 2, width});
  const auto recurrent = [&](const char* name, const char* options = "") {
    return fmt::format("nn.{0}({1}, {1}{2})", name, width, options);
  };
  return {
    {"m(a)", {any({s.batch, channels, s.side, s.side})}, nullptr, fmt::format("nn.BatchNorm2d({})", channels),
     LAYER(BatchNorm2d(scope, channels), m(x[0]))},
    {"m(a)", {any({s.rows, columns})}, nullptr, fmt::format("nn.BatchNorm1d({})", columns),
     LAYER(BatchNorm(scope, columns), m(x[0]))},
    {"m(a)[0]", {steps}, nullptr, recurrent("RNN"), LAYER(RNN(scope, width, width), stack(m(unbind(x[0])).outputs))},
    {"m(a)[0]", {steps}, nullptr, recurrent("GRU"), LAYER(GRU(scope, width, width), stack(m(unbind(x[0])).outputs))},
    {"m(a)[0]", {steps}, nullptr, recurrent("LSTM", ", bidirectional=True"),
     LAYER(LSTM(scope, width, width, {.bidirectional = true}), stack(m(unbind(x[0])).outputs))},
    {"m(a, a, a, need_weights=False)[0]", {texts}, nullptr, fmt::format("nn.MultiheadAttention({}, {}, batch_first=True)", width, heads),
     LAYER(MultiheadAttention(scope, width, heads), m(x[0]))},
    {"m(a)", {texts}, nullptr, fmt::format("nn.TransformerEncoderLayer({}, {}, {}, batch_first=True)", width, heads, 4 * width),
     LAYER(TransformerBlock(scope, width, heads, {.hidden = 4 * width}), m(x[0]))},
  };
}
// clang-format on

}  // namespace

std::vector<SweepRow> sweep_rows(const SweepSizes& sizes) {
  Rows all;
  for (const auto some :
       {elementwise_rows, reduction_rows, shape_rows, product_rows, spatial_rows, layer_rows}) {
    std::ranges::move(some(sizes), std::back_inserter(all));
  }
  return all;
}

}  // namespace bench
