// PyTorch's twins of the ops whose rows in the table of op cases have naive references.
#include "tools/op_table/twin_row.h"

namespace ebb::test {

// clang-format off
Rows parity_only_rows() {
  const Input line = any({9}), column = any({2, 1}), above_0 = positive({9}), matrix = any({3, 4}), cube = any({2, 3, 2});
  const Input labels = integers({3}, {3, 0, 3}), images = any({1, 2, 3, 4});
  return {
    twin("a + b", column, line, operator+),
    twin("a - b", column, line, operator-),
    twin("a * b", column, line, operator*),
    twin("a / b", column, line, operator/),
    twin("-a", line, operator-),
    twin("a**b", positive({2, 1}), line, pow),
    twin("a**3", line, [](Operand a) { return pow(a, 3); }),
    twin("torch.maximum(a, b)", column, line, maximum),
    twin("torch.minimum(a, b)", column, line, minimum),
    twin("a.abs()", line, abs),
    twin("a.square()", line, square),
    twin("a.sqrt()", above_0, sqrt),
    twin("a.exp()", line, exp),
    twin("a.expm1()", line, expm1),
    twin("a.log()", above_0, log),
    twin("a.log1p()", above_0, log1p),
    twin("a.sin()", line, sin),
    twin("a.cos()", line, cos),
    twin("a.erf()", line, erf),
    twin("a.relu()", line, relu),
    twin("F.leaky_relu(a)", line, [](Operand a) { return leaky_relu(a); }),
    twin("F.elu(a, 0.5)", line, [](Operand a) { return elu(a, 0.5); }),
    twin("a.sigmoid()", line, sigmoid),
    twin("a.tanh()", line, tanh),
    twin("F.softplus(a)", line, softplus),
    twin("F.silu(a)", line, silu),
    twin("F.gelu(a)", line, gelu),
    twin("a.bool()", line, [](Operand a) { return cast(a, DType::boolean); }),

    twin("a.sum((0, -1), keepdim=True)", {cube}, OF_X(sum(x[0], {0, -1}, {.keep_dims = true}))),
    twin("a.mean(-2)", {matrix}, OF_X(mean(x[0], -2))),
    twin("a.amax(-1)", {matrix}, OF_X(max(x[0], -1))),
    twin("a.amin(-1)", {matrix}, OF_X(min(x[0], -1))),
    twin("a.argmax(-1)", {matrix}, OF_X(argmax(x[0], -1))),
    twin("a.argmin()", {matrix}, OF_X(argmin(x[0]))),
    twin("a.logsumexp(-2)", {matrix}, OF_X(logsumexp(x[0], -2))),
    twin("a.softmax(-1)", {matrix}, OF_X(softmax(x[0]))),
    twin("a.log_softmax(-2)", {cube}, OF_X(log_softmax(x[0], -2))),
    twin("F.cross_entropy(a, b, reduction='none')", {matrix, labels}, OF_X(cross_entropy(x[0], x[1], {Reduce::none}))),
    twin("F.embedding(b, a)", {any({4, 2}), labels}, OF_X(embedding(x[0], x[1]))),

    twin("a @ b", {any({2, 1, 2, 3}), any({2, 3, 2})}, OF_X(matmul(x[0], x[1]))),
    twin("F.linear(a, b, c)", {matrix, any({2, 4}), any({2})}, OF_X(linear(x[0], x[1], x[2]))),
    twin("F.conv2d(a, b, c, (1, 2), (0, 1))", {images, any({2, 2, 2, 2}), any({2})},
         OF_X(conv2d(x[0], x[1], x[2], {.stride = {1, 2}, .padding = {0, 1}}))),
    twin("F.max_pool2d(a, 3, 2, 1)", {images}, OF_X(max_pool2d(x[0], {.window = 3, .stride = 2, .padding = 1}))),

    twin("a.permute(-1, 0, 1).flatten(1).unsqueeze(-1)", {cube}, OF_X(unsqueeze(flatten(permute(x[0], {-1, 0, 1}), 1), -1))),
    twin("torch.cat(a.split([1, 3], -1)[::-1], -1)", {matrix},
         OF_X(concatenate({split(x[0], {1, 3}, -1)[1], split(x[0], {1, 3}, -1)[0]}, -1))),
    twin("torch.stack(a.chunk(2, -1), -2)", {matrix}, OF_X(stack(chunk(x[0], 2, -1), -2))),
  };
}
// clang-format on

}  // namespace ebb::test
