// The CPU's elementary functions against <cmath> in long double, over the whole range of each type.
#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "devices/cpu/cpu_backend.h"

namespace ebb::detail {
namespace {

struct Function {
  std::string name;
  Opcode opcode;
  long double (*exact)(long double);
  double ulps;
};

const std::vector<Function> functions{
    {"exp", Opcode::exp, [](long double x) { return std::exp(x); }, 2},
    {"expm1", Opcode::expm1, [](long double x) { return std::expm1(x); }, 3},
    {"log", Opcode::log, [](long double x) { return std::log(x); }, 2},
    {"log1p", Opcode::log1p, [](long double x) { return std::log1p(x); }, 3},
    {"tanh", Opcode::tanh, [](long double x) { return std::tanh(x); }, 6},
    {"sigmoid", Opcode::sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, 4},
    {"erf", Opcode::erf, [](long double x) { return std::erf(x); }, 7},
    {"erfc", Opcode::erfc, [](long double x) { return std::erfc(x); }, 5},
    {"sin", Opcode::sin, [](long double x) { return std::sin(x); }, 4},
    {"cos", Opcode::cos, [](long double x) { return std::cos(x); }, 4}};

/// Special values, points in every binade, and fine steps through the ranges that matter most.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{0, 1, Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  for (int exponent = Limits::min_exponent; exponent < Limits::max_exponent; ++exponent) {
    for (const T fraction : {0.5, 0.6180339887, 0.7071, 0.99999}) {
      values.push_back(std::ldexp(fraction, exponent));
    }
  }
  for (const double limit : {1.0, 10.0, 1.1 * std::log(double{Limits::max()})}) {
    for (int i = 1; i < 9973; ++i) values.push_back(static_cast<T>(limit * i / 9973));
  }
  for (std::size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  return values;
}

template <class T>
std::vector<T> evaluate(Backend& backend, Opcode opcode, std::vector<T> values, double second = 0,
                        bool swaps = false) {
  constexpr DType dtype = dtype_of<T>();
  const Program program{.compute = dtype,
                        .extents = {values.size()},
                        .inputs = {{.dtype = dtype, .strides = {1}}},
                        .outputs = {{.dtype = dtype, .value = 2, .overwrites = 0, .strides = {1}}},
                        .code = {{Opcode::load}, {Opcode::constant}, {opcode, swaps, !swaps}},
                        .constants = {second}};
  const auto kernel = backend.prepare(program, {});
  void* const operands[] = {values.data(), values.data()};
  const Backend::Use use(backend);
  kernel->run(operands, nullptr);
  return values;
}

/// In units in the last place. A denormal may be flushed; other special values must be exact.
template <class T>
double error_of(T actual, long double exact) {
  using Limits = std::numeric_limits<T>;
  constexpr double wrong = std::numeric_limits<double>::infinity();
  const auto nearest = static_cast<T>(exact);
  if (std::isnan(nearest) || std::isnan(actual)) {
    return std::isnan(nearest) == std::isnan(actual) ? 0 : wrong;
  }
  if (std::signbit(actual) != std::signbit(nearest)) return wrong;
  if (std::isinf(nearest) || nearest == 0) return actual == nearest ? 0 : wrong;
  if (std::abs(nearest) <= Limits::min()) return std::abs(actual) <= Limits::min() ? 0 : wrong;
  return std::ldexp(std::abs(actual - exact), Limits::digits - 1 - std::ilogb(nearest));
}

}  // namespace

TEST_CASE_TEMPLATE("elementary functions are within a few ulp everywhere", T, float, double) {
  const std::vector<T> x = arguments<T>();
  for (const std::string& set : cpu_instruction_sets()) {
    const auto backend = make_cpu_backend({}, set);
    for (const Function& function : functions) {
      const std::vector<T> y = evaluate(*backend, function.opcode, x);
      double worst = 0;
      std::size_t at = 0;
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double error = error_of(y[i], function.exact(x[i]));
        if (error > worst) worst = error, at = i;
      }
      INFO(set, ": ", function.name, "(", x[at], ") = ", y[at]);
      CHECK(worst <= function.ulps);
    }
  }
}

TEST_CASE_TEMPLATE("powers of two are within two ulp, and exact for whole exponents", T, float,
                   double) {
  std::vector<T> x = arguments<T>();
  for (int i = -4400; i <= 4400; ++i) x.push_back(static_cast<T>(i) / 4);
  for (const std::string& set : cpu_instruction_sets()) {
    const std::vector<T> y = evaluate(*make_cpu_backend({}, set), Opcode::pow, x, 2, true);
    int wrong = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double error = error_of(y[i], std::exp2(static_cast<long double>(x[i])));
      wrong += error > (x[i] == std::floor(x[i]) ? 0 : 2) ? 1 : 0;
    }
    INFO(set);
    CHECK(wrong == 0);
  }
}

TEST_CASE("functions of two floats are within one ulp everywhere, and remainders are exact") {
  using Limits = std::numeric_limits<float>;
  const std::vector<float> x = arguments<float>();
  const auto exact = [](Opcode opcode, long double a, long double b) {
    return opcode == Opcode::pow    ? std::pow(a, b)
           : opcode == Opcode::fmod ? std::fmod(a, b)
                                    : std::atan2(a, b);
  };
  for (const std::string& set : cpu_instruction_sets()) {
    const auto backend = make_cpu_backend({}, set);
    for (const Opcode opcode : {Opcode::pow, Opcode::fmod, Opcode::atan2}) {
      for (const float y : {0.0F, -0.0F, 1.0F, -3.0F, 0.3F, -7.7F, 1e-20F, 2e9F, Limits::infinity(),
                            -Limits::infinity(), Limits::quiet_NaN()}) {
        const std::vector<float> z = evaluate(*backend, opcode, x, y);
        double worst = 0;
        for (std::size_t i = 0; i < x.size(); ++i) {
          if (std::fpclassify(x[i]) != FP_SUBNORMAL)
            worst = std::max(worst, error_of(z[i], exact(opcode, x[i], y)));
        }
        INFO(set, ": ", std::string(traits_of(opcode).name), " with ", y);
        CHECK(worst <= (opcode == Opcode::fmod ? 0 : 1));
      }
    }
  }
}

TEST_CASE_TEMPLATE("saturating functions reach 1 and never pass it", T, float, double) {
  const std::vector<T> x = arguments<T>();
  for (const std::string& set : cpu_instruction_sets()) {
    for (const Opcode opcode : {Opcode::tanh, Opcode::sigmoid, Opcode::erf}) {
      const std::vector<T> y = evaluate(*make_cpu_backend({}, set), opcode, x);
      int wrong = 0;
      for (std::size_t i = 0; i < x.size(); ++i) {
        wrong += std::abs(y[i]) > 1 || (x[i] > 40 && y[i] != 1) ? 1 : 0;
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace ebb::detail
