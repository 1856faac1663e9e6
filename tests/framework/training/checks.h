// Comparing lists of numbers, and checking what an error says.
#pragma once

#include <doctest/doctest.h>
#include <ebb/ebb.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "tests/devices/test_devices.h"
#include "tools/op_table/numbers.h"

namespace ebb::test {

inline Context exact_context(const std::string& device, std::uint64_t seed = 0) {
  return Context({.device = device, .threads = 1, .seed = seed, .tf32 = false});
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
