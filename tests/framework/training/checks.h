// Comparing lists of numbers, and checking what an error says.
#pragma once

#include <doctest/doctest.h>
#include <ebb/ebb.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "tests/devices/test_devices.h"

namespace ebb::test {

using Numbers = std::vector<double>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline Context exact_context(const std::string& device, std::uint64_t seed = 0) {
  return Context({.device = device, .threads = 1, .seed = seed, .tf32 = false});
}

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
    return "element " + std::to_string(i) + " is " + doctest::toString(a).c_str() + ", not " +
           doctest::toString(e).c_str();
  }
  return "";
}

inline void check_close(const Numbers& actual, const Numbers& expected, double tolerance = 0,
                        Location where = Location::here()) {
  INFO("from line ", where.line);
  CHECK(difference(actual, expected, tolerance) == "");
}

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no error)";
}

inline void check_mentions(const std::string& message, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) {
    INFO("expected '", part, "' in: ", message);
    CHECK(message.find(part) != std::string::npos);
  }
}

}  // namespace ebb::test

/// Checks that `action` throws an Error that contains each of the strings.
#define CHECK_ERROR(action, ...) \
  ::ebb::test::check_mentions(::ebb::test::error_of([&] { action; }), {__VA_ARGS__})
