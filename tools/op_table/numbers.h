// Reading values as lists of numbers, and comparing such lists.
#pragma once

#include <ebb/expr.h>
#include <ebb/tensor.h>

#include <cmath>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

namespace ebb::test {

using Numbers = std::vector<double>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline Numbers numbers(const Expr& x) { return x.to_vector<double>(); }
inline Numbers numbers(const Tensor& x) { return x.to_vector<double>(); }

/// Describes the first element that is further than tolerance * (1 + |expected|) from the expected
/// one, if there is any. Infinities and NaNs must match.
inline std::string difference(const Numbers& actual, const Numbers& expected, double tolerance) {
  if (actual.size() != expected.size()) return "the sizes differ";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i], e = expected[i];
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (std::isfinite(e) && std::abs(a - e) <= tolerance * (1 + std::abs(e))) continue;
    std::string text(96, ' ');
    text.resize(
        std::snprintf(text.data(), text.size(), "element %zu is %.15g, not %.15g", i, a, e));
    return text;
  }
  return "";
}

}  // namespace ebb::test
