// Elementwise arithmetic. Two operands broadcast as in NumPy. Integers and bools beside floats
// count as those floats. Among themselves they are exact, and wrap around if the result does not
// fit.
#pragma once

#include <ebb/expr.h>

#include <optional>

namespace ebb {

class Parameter;

namespace detail {

/// A number with the place where it was written.
struct Number {
  template <std::convertible_to<double> T>
  Number(const T& number, const char* file = __builtin_FILE(),
         std::uint32_t line = __builtin_LINE())
      : value(static_cast<double>(number)), where{file, line} {
    if constexpr (std::is_convertible_v<const T&, Integer>) whole = Integer(number);
  }
  double value;
  std::optional<std::int64_t> whole;  ///< if it was written as an integer
  Location where;
};

}  // namespace detail

Expr operator+(Operand a, Operand b);
Expr operator-(Operand a, Operand b);
Expr operator*(Operand a, Operand b);
/// The true quotient, so that of integers is f32, or has the graph's precision.
Expr operator/(Operand a, Operand b);
Expr operator-(Operand x);

// With a floating number, such as 2.0, integers give floats as a quotient does.
Expr operator+(Operand a, const detail::Number& b);
Expr operator-(Operand a, const detail::Number& b);
Expr operator*(Operand a, const detail::Number& b);
Expr operator/(Operand a, const detail::Number& b);
Expr operator+(const detail::Number& a, Operand b);
Expr operator-(const detail::Number& a, Operand b);
Expr operator*(const detail::Number& a, Operand b);
Expr operator/(const detail::Number& a, Operand b);

// A parameter stands for its value in the graph of the other operand.
Expr operator+(Operand a, const Parameter& b);
Expr operator-(Operand a, const Parameter& b);
Expr operator*(Operand a, const Parameter& b);
Expr operator/(Operand a, const Parameter& b);
Expr operator+(const Parameter& a, Operand b);
Expr operator-(const Parameter& a, Operand b);
Expr operator*(const Parameter& a, Operand b);
Expr operator/(const Parameter& a, Operand b);

// These make `a` refer to a new expression; the old one does not change.
inline Expr& operator+=(Expr& a, Operand b) { return a = Operand(a, b.where) + b; }
inline Expr& operator-=(Expr& a, Operand b) { return a = Operand(a, b.where) - b; }
inline Expr& operator*=(Expr& a, Operand b) { return a = Operand(a, b.where) * b; }
inline Expr& operator/=(Expr& a, Operand b) { return a = Operand(a, b.where) / b; }
inline Expr& operator+=(Expr& a, const detail::Number& b) { return a = Operand(a, b.where) + b; }
inline Expr& operator-=(Expr& a, const detail::Number& b) { return a = Operand(a, b.where) - b; }
inline Expr& operator*=(Expr& a, const detail::Number& b) { return a = Operand(a, b.where) * b; }
inline Expr& operator/=(Expr& a, const detail::Number& b) { return a = Operand(a, b.where) / b; }

Expr pow(Operand base, Operand exponent);
Expr pow(Operand base, const detail::Number& exponent);
Expr pow(const detail::Number& base, Operand exponent);
/// NaN if either is. Where they are equal, each gets half the gradient.
Expr maximum(Operand a, Operand b);
Expr minimum(Operand a, Operand b);

Expr abs(Operand x);
Expr square(Operand x);

// For floating types.
Expr sqrt(Operand x);
Expr exp(Operand x);
Expr expm1(Operand x);
Expr log(Operand x);
Expr log1p(Operand x);
Expr sin(Operand x);
Expr cos(Operand x);
Expr erf(Operand x);

}  // namespace ebb
