// Matrix products.
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

void record_gemm(Call& call) {
  const int rank = call.shape(0).rank();
  if ((call.opset() < 29 ? rank != 2 : rank < 1) || call.shape(1).rank() != 2) {
    fail("needs two matrices, not {} and {}", call.shape(0), call.shape(1));
  }
  const Expr a = call.flag("transA") && rank > 1 ? transpose(call.real(0), -2, -1) : call.real(0),
             b = call.real(1);
  const double alpha = call.number("alpha", 1), beta = call.number("beta", 1);
  Expr y = call.flag("transB") ? linear(a, b) : matmul(a, b);
  if (alpha != 1) y = y * alpha;
  if (call.has_input(2) && beta != 0) {
    y = y + broadcast_to(beta == 1 ? call.real(2) : call.real(2) * beta, y.shape());
  }
  call.give_real(y);
}

void record_einsum(Call& call) {
  const Texts& texts = call.attribute<Texts>("equation");
  std::vector<Expr> operands;
  for (std::size_t i = 0; i < call.inputs(); ++i) operands.push_back(call.real(i));
  call.give_real(einsum(texts.empty() ? "" : texts[0], operands));
}

}  // namespace

std::span<const Operator> product_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"Det", 1, "", [](Call& c) { c.give(det(c.x())); }},
      {"Einsum", 32, "equation", record_einsum},
      {"Gemm", 3, "alpha beta broadcast transA transB", record_gemm},
      {"MatMul", 2, "", [](Call& c) { c.give_real(matmul(c.real(0), c.real(1))); }},
  });
  return table;
}

}  // namespace ebb::detail::onnx
