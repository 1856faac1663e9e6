// Running one test on the CPU and on a GPU.
#pragma once

#include <doctest/doctest.h>
#include <ebb/machine.h>

#include <cstdlib>
#include <string>

namespace ebb::test {

/// Whether GPU tests run. With EBB_REQUIRE_GPU set they always do, so that on a machine with no
/// working GPU each fails with the reason instead of being skipped.
inline bool has_gpu() {
  static const bool answer = [] {
    if (std::getenv("EBB_REQUIRE_GPU") != nullptr) return true;
    const Machine machine = survey_machine();
    for (const DeviceInfo& gpu : machine.gpus) {
      if (gpu.problem.empty()) return true;
    }
    return false;
  }();
  return answer;
}

}  // namespace ebb::test

#define EBB_TEST_ON_DEVICES(name, body)                                                \
  static void body(const std::string& device);                                         \
  TEST_CASE(name " [cpu]") { body("cpu"); }                                            \
  TEST_CASE(name " [gpu]" * ::doctest::skip(!::ebb::test::has_gpu())) { body("gpu"); } \
  static void body(const std::string& device)

/// Defines a test with a `const std::string& device` for ContextOptions, "cpu" or "gpu", and
/// registers it once for each.
#define TEST_ON_DEVICES(name) EBB_TEST_ON_DEVICES(name, DOCTEST_ANONYMOUS(on_devices_))
