// Checks on numbers, errors and pools that the tests of graphs share.
#pragma once

#include <ebb/ebb.h>

#include <cmath>

#include "tests/framework/simulated_gpu.h"

namespace ebb::test {

using Numbers = std::vector<double>;

/// For an Expr or a Tensor. The tolerance is relative to 1 + |expected|.
template <class Value>
void check_values(const Value& value, const Numbers& expected, double tolerance = 1e-5,
                  Location where = Location::here()) {
  const Numbers actual = value.template to_vector<double>();
  INFO("line ", where.line);
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))) continue;
    FAIL_CHECK("element ", i, " is ", actual[i], ", not ", expected[i]);
    return;
  }
}

inline Parameter add_parameter(const Scope& scope, const char* name, const Numbers& values,
                               const ParameterOptions& options = {}) {
  Parameter parameter = scope.add(name, {values.size()}, init::constant(0), options);
  parameter.set(values);
  return parameter;
}

inline unsigned from_environment(const char* name, unsigned otherwise) {
  const char* text = std::getenv(name);
  return text ? static_cast<unsigned>(std::stoul(text)) : otherwise;
}

/// Each of the six lowest bits turns on one part of fusion.
inline Passes parts_of_fusion(unsigned bits) {
  const auto bit = [bits](int i) { return (bits >> i & 1) != 0; };
  return {.common_subexpressions = bit(0),
          .copy_elision = bit(1),
          .program_splitting = bit(2),
          .program_fusion = bit(3),
          .producer_duplication = bit(4),
          .rematerialization = bit(5),
          .sibling_fusion = bit(6),
          .epilogues = bit(7)};
}

/// The sum of one measure over the four pools.
inline std::size_t total(const Device& device, std::size_t PoolUsage::*measure) {
  std::size_t bytes = 0;
  for (const Pool pool : {Pool::values, Pool::gradients, Pool::parameters, Pool::scratch}) {
    bytes += device.usage(pool).*measure;
  }
  return bytes;
}

}  // namespace ebb::test

#define CHECK_ERROR(expression, text) \
  CHECK_THROWS_WITH_AS(expression, doctest::Contains(text), ::ebb::Error)
