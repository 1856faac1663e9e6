// Matrix products, and Einsum as a chain of them.
#include <sstream>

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

/// An operand with a letter for each axis. Those of an ellipsis are digits, 0 for the last.
struct Term {
  Expr x;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  int axis(char letter) const { return static_cast<int>(letters.find(letter)); }
  /// In that order, with an axis of size 1 for each letter that it lacks.
  Expr arranged(const std::string& wanted) const {
    Integers order;
    Shape shape;
    for (const char letter : wanted) {
      if (has(letter)) order.push_back(axis(letter));
      shape.push_back(has(letter) ? x.shape()[axis(letter)] : 1);
    }
    return reshape(permute(x, order), shape);
  }
};

/// The letters of one operand, with "..." replaced by a digit for each axis that it stands for.
std::string spelled_out(std::string letters, std::int64_t ellipsis_axes) {
  const std::size_t dots = letters.find("...");
  if (dots != std::string::npos) letters.erase(dots, 3);
  for (const char letter : letters) {
    if ((letter | 32) < 'a' || (letter | 32) > 'z') fail("the equation is malformed");
  }
  for (char digit = '0'; dots != std::string::npos && digit < '0' + ellipsis_axes; ++digit) {
    letters.insert(dots, 1, digit);
  }
  return letters;
}

/// Takes the diagonal for a repeated letter, and sums over those that are not in `needed`.
Term simplified(Term term, const std::string& needed) {
  for (int axis = 0; axis < std::ssize(term.letters);) {
    const char letter = term.letters[axis];
    const auto last = static_cast<int>(term.letters.rfind(letter));
    if (last != axis) {
      if (term.x.shape()[axis] != term.x.shape()[last]) fail("'{}' has two sizes", letter);
      Integers order = counting(std::ssize(term.letters));
      std::erase_if(order, [&](std::int64_t each) { return each == axis || each == last; });
      order.insert(order.end(), {axis, last});
      term.x = diagonal(permute(term.x, order));
      term.letters.erase(last, 1).erase(axis, 1) += letter;
    } else if (needed.find(letter) == std::string::npos) {
      term.x = sum(term.x, axis);
      term.letters.erase(axis, 1);
    } else {
      ++axis;
    }
  }
  return term;
}

/// One matrix product, which sums over the letters that both terms have and `needed` lacks.
Term contracted(const Term& a, const Term& b, const std::string& needed) {
  std::string batch, left, inner, right;
  for (const char letter : a.letters) {
    (!b.has(letter) ? left : needed.find(letter) == std::string::npos ? inner : batch) += letter;
  }
  for (const char letter : b.letters) {
    if (!a.has(letter)) right += letter;
  }
  const Expr p = a.arranged(batch + left + inner), q = b.arranged(batch + inner + right);
  const Shape ps = p.shape(), qs = q.shape();
  const auto first = static_cast<int>(batch.size());
  const int p_middle = first + static_cast<int>(left.size()),
            q_middle = first + static_cast<int>(inner.size());
  if (axes_between(ps, p_middle, ps.rank()) != axes_between(qs, first, q_middle)) {
    fail("the sizes of '{}' differ between {} and {}", inner, a.x.shape(), b.x.shape());
  }
  const auto matrices = [&](const Expr& x, int middle) {
    const Shape s = x.shape();
    const Shape matrix{count_between(s, first, middle), count_between(s, middle, s.rank())};
    return reshape(x, spliced(s, first, s.rank(), matrix));
  };
  const Expr y = matmul(matrices(p, p_middle), matrices(q, q_middle));
  const Shape free = joined(axes_between(ps, first, p_middle), spliced(qs, 0, q_middle));
  return {reshape(y, spliced(y.shape(), first, first + 2, free)), batch + left + right};
}

void record_einsum(Call& call) {
  const Texts& texts = call.attribute<Texts>("equation");
  std::string equation = texts.empty() ? "" : texts[0], all;
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::istringstream operands(equation.substr(0, arrow) + ',');
  std::vector<Term> terms;
  std::int64_t ellipsis_axes = 0;
  for (std::string given; std::getline(operands, given, ',');) {
    const Expr x = call.real(terms.size());
    const std::int64_t named = std::ssize(spelled_out(given, 0)), rank = x.shape().rank();
    terms.push_back({x, spelled_out(given, rank - named)});
    if (std::ssize(terms.back().letters) != rank)
      fail("'{}' does not fit {}", shown(given), x.shape());
    ellipsis_axes = std::max(ellipsis_axes, rank - named);
    all += terms.back().letters;
  }
  if (terms.size() != call.inputs()) fail("the equation has {} operands", terms.size());
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  result = spelled_out(result, ellipsis_axes);

  Term y;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    std::string needed = result;
    for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].letters;
    const Term next = simplified(terms[i], needed + y.letters);
    y = i == 0 ? next : contracted(y, next, needed);
  }
  if (y.letters.size() != result.size()) fail("the equation's result has a letter of no operand");
  call.give_real(y.arranged(result));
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
