// Elementwise arithmetic on floating types. Two operands broadcast as in NumPy.
#pragma once

#include <ebb/expr.h>

namespace ebb {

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

// These make `a` refer to a new expression; the old one does not change.
inline Expr& operator+=(Expr& a, Operand b) { return a = Operand(a, b.where) + b; }
inline Expr& operator-=(Expr& a, Operand b) { return a = Operand(a, b.where) - b; }
inline Expr& operator*=(Expr& a, Operand b) { return a = Operand(a, b.where) * b; }
inline Expr& operator/=(Expr& a, Operand b) { return a = Operand(a, b.where) / b; }
inline Expr& operator+=(Expr& a, double b) { return a = a + b; }
inline Expr& operator-=(Expr& a, double b) { return a = a - b; }
inline Expr& operator*=(Expr& a, double b) { return a = a * b; }
inline Expr& operator/=(Expr& a, double b) { return a = a / b; }

Expr pow(Operand base, Operand exponent);
Expr pow(Operand base, double exponent);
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
