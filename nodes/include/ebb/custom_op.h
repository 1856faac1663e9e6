// Ops of your own: composed from others, given by a formula, or computed by your own kernel.
#pragma once

#include <ebb/expr.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace ebb {
namespace detail {
struct CustomDefinition;
struct FormulaNode;
}  // namespace detail

/// Gives the gradient of each operand, from the operands x, the result y and its gradient dy, for
/// one call of the op. An empty Expr says that no gradient flows to that operand. Like a cell, it
/// runs once for each set of operand types, and cannot read values or use outside expressions.
using GradientRule =
    std::function<std::vector<Expr>(const std::vector<Expr>& x, const Expr& y, const Expr& dy)>;

struct ComposedDefinition {
  std::string name = {};
  int operands = 1;
  /// Runs at every call. No gradient flows through what it records.
  std::function<Expr(const std::vector<Expr>& x)> value = {};
  GradientRule gradient = {};
  /// The gradient is, by design, not the derivative of the value. check_gradients then trusts it.
  bool surrogate = false;
};

// Apart, so that its functions never hide or overload those of the same names on expressions.
namespace formulas {

/// One element in a formula, or a number. Comparisons give 1 or 0.
class Real {
 public:
  Real(double number = 0);

  friend Real operator-(const Real& a);
  friend Real operator+(const Real& a, const Real& b);
  friend Real operator-(const Real& a, const Real& b);
  friend Real operator*(const Real& a, const Real& b);
  friend Real operator/(const Real& a, const Real& b);
  friend Real operator<(const Real& a, const Real& b);
  friend Real operator<=(const Real& a, const Real& b);
  friend Real operator>(const Real& a, const Real& b) { return b < a; }
  friend Real operator>=(const Real& a, const Real& b) { return b <= a; }
  friend Real& operator+=(Real& a, const Real& b) { return a = a + b; }
  friend Real& operator-=(Real& a, const Real& b) { return a = a - b; }
  friend Real& operator*=(Real& a, const Real& b) { return a = a * b; }
  friend Real& operator/=(Real& a, const Real& b) { return a = a / b; }
  friend Real sign(const Real& a) { return (0 < a) - (a < 0); }
  friend Real abs(const Real& a);
  friend Real sqrt(const Real& a);
  friend Real exp(const Real& a);
  friend Real expm1(const Real& a);
  friend Real log(const Real& a);
  friend Real log1p(const Real& a);
  friend Real tanh(const Real& a);
  friend Real sigmoid(const Real& a);
  friend Real erf(const Real& a);
  friend Real sin(const Real& a);
  friend Real cos(const Real& a);
  friend Real pow(const Real& a, const Real& b);
  friend Real minimum(const Real& a, const Real& b);
  friend Real maximum(const Real& a, const Real& b);
  /// a where the condition is not 0, elsewhere b.
  friend Real where(const Real& condition, const Real& a, const Real& b);

 private:
  friend struct detail::PrivateAccess;
  explicit Real(const detail::FormulaNode& node);
  const std::shared_ptr<const detail::FormulaNode>& state() const { return node_; }

  std::shared_ptr<const detail::FormulaNode> node_;
};

}  // namespace formulas

using formulas::Real;

struct ElementwiseDefinition {
  std::string name = {};
  int operands = 1;  ///< at most 4, of one floating type; they broadcast
  /// Runs once, as the op is made. It may have 64 operations, 24 of them numbers.
  std::function<Real(const std::vector<Real>& x)> value = {};
  /// Each gradient may have the result's shape: summing over broadcast axes is done for you.
  GradientRule gradient = {};
  bool surrogate = false;  ///< as for a composed op
};

/// An operand or the result of a kernel: dense, row-major, and in the memory of the kernel's
/// device. Floats are f32 or f64; 16-bit ones come as f32.
struct KernelArray {
  Shape shape;  ///< for one call of the op
  DType dtype = DType::f32;
  void* address = nullptr;
  /// Elements from one call's array to the next one's. 0 if all calls share it.
  std::int64_t stride = 0;

  /// The elements for one of the calls. A T that does not match `dtype` is an error.
  template <detail::Element T>
  T* data(std::int64_t call = 0) const {
    if (detail::dtype_of<T>() != dtype) refuse(detail::dtype_of<T>());
    return static_cast<T*>(address) + call * stride;
  }

 private:
  [[noreturn]] void refuse(DType asked) const;
};

struct KernelArguments {
  std::vector<KernelArray> x;  ///< only to be read
  KernelArray y;               ///< never empty; every element must be written
  std::int64_t calls = 1;      ///< more than 1 only with `takes_batches`
  void* stream = nullptr;      ///< on a GPU, the cudaStream_t to launch on
};

struct KernelDefinition {
  std::string name = {};
  int operands = 1;
  /// The result's shape; by default the first operand's. Throw an Error to refuse the operands.
  /// The result has the type of the first floating operand.
  std::function<Shape(const std::vector<Shape>& x)> shape = {};
  /// Either may be missing. Graphs on several threads call them at once.
  std::function<void(const KernelArguments&)> cpu = {};
  std::function<void(const KernelArguments&)> cuda = {};
  GradientRule gradient = {};
  /// Whether one launch can do several calls of the op. If not, each call gets its own.
  bool takes_batches = false;
  /// Whether `cuda` only adds work to the stream, and the same work every time, so that it can be
  /// recorded in a CUDA graph. That makes the steps that hold it faster.
  bool replayable = false;
  bool surrogate = false;  ///< as for a composed op
};

/// An op with one floating result. Make it once and keep it; copies are the same op, and any number
/// of graphs and threads may use it. Differentiating one that has no gradient rule is an error.
class CustomOp {
 public:
  // A move makes a copy, so that no op is ever empty.
  CustomOp(const CustomOp&) = default;
  CustomOp& operator=(const CustomOp&) = default;

  Expr operator()(Operand x) const;
  Expr operator()(Operand a, Operand b) const;
  Expr operator()(Operand a, Operand b, Operand c) const;
  Expr operator()(Operands x) const;

 private:
  friend struct detail::PrivateAccess;
  explicit CustomOp(detail::CustomDefinition definition);

  std::shared_ptr<const detail::CustomDefinition> definition_;
};

/// Other ops, with a gradient of your own.
CustomOp composed_op(ComposedDefinition definition);
/// One formula for all devices and floating types, which fuses with its neighbours.
CustomOp elementwise_op(ElementwiseDefinition definition);
/// Your own code on raw arrays.
CustomOp kernel_op(KernelDefinition definition);

}  // namespace ebb
