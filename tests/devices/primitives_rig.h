// Runs one case of a primitive on several back ends and compares each result with a reference.
#pragma once

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "devices/base/fail.h"
#include "devices/primitives/backend.h"

namespace ebb::test {

using namespace detail;
using Values = std::vector<double>;
using Bytes = std::vector<std::byte>;

inline constexpr std::array real_types{DType::f32, DType::f64};
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Of f32 or f64.
constexpr double epsilon(DType dtype) { return dtype == DType::f32 ? 0x1p-23 : 0x1p-52; }
constexpr double least_normal(DType dtype) { return dtype == DType::f32 ? 0x1p-126 : 0x1p-1022; }

/// The value that an element of `dtype` holds once `value` is stored in it.
double rounded(DType dtype, double value);
Bytes encode(DType dtype, const Values& values);
Values decode(DType dtype, const Bytes& bytes);

/// Seeded draws that are the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}
  /// Both ends included.
  std::int64_t integer(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  double real(double low, double high) {
    return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }
  bool one_in(int count) { return integer(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }
  /// Numbers that `dtype` holds exactly.
  Values values(DType dtype, std::int64_t count, double low = -1, double high = 1);

 private:
  std::mt19937_64 engine_;
};

struct Operand {
  DType dtype = DType::f32;
  Bytes before = {};
  /// If empty, the bytes must end as `after`, or unchanged if that is empty too.
  Values expected = {};
  /// One for all elements, or one each. An infinite one accepts anything.
  Values tolerance = {0};
  Bytes after = {};
  std::size_t shift = 0;  ///< elements past a multiple of 256 bytes
  int alias = -1;         ///< the earlier operand whose memory this one shares
  /// If not empty, the kernel gets a table of the addresses of these elements.
  std::vector<std::int64_t> table = {};
};

Operand input(DType dtype, const Values& values, std::size_t shift = 0);
/// It starts with every bit set, which is NaN in each floating type.
Operand output(DType dtype, Values expected, Values tolerance = {0}, std::size_t shift = 0);

struct Case {
  std::string description;
  Primitive primitive;
  std::vector<Operand> operands;
};

/// Empty if all agree; otherwise the worst element and the number that are wrong.
std::string compare(const Values& actual, const Values& expected, const Values& tolerance);

/// A back end with device memory in which every array lies between guard bytes.
class Target {
 public:
  Target(std::string name, std::unique_ptr<Backend> backend);
  ~Target();
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;

  const std::string& name() const { return name_; }
  Backend& backend() const { return *backend_; }

  /// The array starts `shift` bytes past a multiple of 256.
  std::byte* place(const Bytes& contents, std::size_t shift = 0);
  /// The contents of a placed array. Throws if its guards have changed.
  Bytes fetch(const std::byte* array, std::size_t bytes);
  /// Forgets all placed arrays.
  void clear() { used_ = 0; }
  std::unique_ptr<Kernel> prepare(const Primitive& primitive);

 private:
  std::byte* take(std::size_t bytes);

  std::string name_;
  std::unique_ptr<Backend> backend_;
  std::byte* memory_;
  std::size_t used_ = 0, committed_ = 0;
};

/// Either the CPU, in every instruction set with one and three threads, or the GPU.
class Rig {
 public:
  explicit Rig(bool gpu, const BackendOptions& gpu_options = {.tf32 = false});
  bool is_gpu() const { return gpu_; }

  /// Reports at most one failure, and throws nothing.
  void check(const Case& test);
  /// Likewise, on the back ends that offer its primitive.
  void check_if_offered(const Case& test);
  /// Likewise for a test that drives the back end itself and returns what was wrong, if anything.
  void check(const std::string& description, const std::function<std::string(Target&)>& test);
  /// Checks once more, in their final form, the kernels that had not settled.
  void finish();

 private:
  struct Unsettled {
    Case test;
    Target* target;
    std::unique_ptr<Kernel> kernel;
  };

  std::string try_on(Target& target, const Case& test);

  bool gpu_;
  std::vector<std::unique_ptr<Target>> targets_;
  std::vector<Unsettled> unsettled_;
};

/// Whether GPU tests should run. With EBB_REQUIRE_GPU set they run, and fail, without a GPU.
bool gpu_backend_expected();

}  // namespace ebb::test

#define EBB_TEST_ON_BACKENDS(name, body)                                             \
  static void body(::ebb::test::Rig& rig);                                           \
  TEST_CASE(name " [cpu]") {                                                         \
    ::ebb::test::Rig rig(false);                                                     \
    body(rig);                                                                       \
    rig.finish();                                                                    \
  }                                                                                  \
  TEST_CASE(name " [gpu]" * ::doctest::skip(!::ebb::test::gpu_backend_expected())) { \
    ::ebb::test::Rig rig(true);                                                      \
    body(rig);                                                                       \
    rig.finish();                                                                    \
  }                                                                                  \
  static void body(::ebb::test::Rig& rig)

/// Defines a test with a `Rig& rig`, and registers it once for the CPU and once for the GPU.
#define TEST_ON_BACKENDS(name) EBB_TEST_ON_BACKENDS(name, DOCTEST_ANONYMOUS(on_backends_))
