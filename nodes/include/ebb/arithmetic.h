// Elementwise arithmetic on floating types. Two operands broadcast as in NumPy.
#pragma once

#include <ebb/expr.h>

namespace ebb {

class Parameter;

namespace detail {

/// A number with the place where it was written.
struct Number {
  Number(double number, const char* file = __builtin_FILE(), std::uint32_t line = __builtin_LINE())
      : value(number), where{file, line} {}
  double value;
  Location where;
};

}  // namespace detail

Expr operator+(Operand a, Operand b);
Expr operator-(Operand a, Operand b);
Expr operator*(Operand a, Operand b);
Expr operator/(Operand a, Operand b);
Expr operator-(Operand x);

Expr operator+(Operand a, double b);
Expr operator-(Operand a, double b);
Expr operator*(Operand a, double b);
Expr operator/(Operand a, double b);
Expr operator+(double a, Operand b);
Expr operator-(double a, Operand b);
Expr operator*(double a, Operand b);
Expr operator/(double a, Operand b);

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
inline Expr& operator+=(Expr& a, detail::Number b) { return a = Operand(a, b.where) + b.value; }
inline Expr& operator-=(Expr& a, detail::Number b) { return a = Operand(a, b.where) - b.value; }
inline Expr& operator*=(Expr& a, detail::Number b) { return a = Operand(a, b.where) * b.value; }
inline Expr& operator/=(Expr& a, detail::Number b) { return a = Operand(a, b.where) / b.value; }

Expr pow(Operand base, Operand exponent);
Expr pow(Operand base, double exponent);
Expr pow(double base, Operand exponent);
/// NaN if either is. Where they are equal, each gets half the gradient.
Expr maximum(Operand a, Operand b);
Expr minimum(Operand a, Operand b);

Expr abs(Operand x);
Expr square(Operand x);
Expr sqrt(Operand x);
Expr exp(Operand x);
Expr expm1(Operand x);
Expr log(Operand x);
Expr log1p(Operand x);
Expr sin(Operand x);
Expr cos(Operand x);
Expr erf(Operand x);

}  // namespace ebb
