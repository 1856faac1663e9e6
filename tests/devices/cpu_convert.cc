// Conversions on the host. The 16-bit formats are checked at every value and every tie.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <limits>

#include "devices/base/convert.h"

namespace ebb::detail {
namespace {

struct Format {
  DType dtype;
  int fraction_bits, bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }
  /// By the standard's definition, for bits with no sign. Infinity's give the next power of two.
  double value(int bits) const {
    const int exponent = bits >> fraction_bits, fraction = bits % (1 << fraction_bits);
    if (exponent == 0) return std::ldexp(fraction, 1 - bias - fraction_bits);
    return std::ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
  }
  template <class T>
  int narrow(T from) const {
    std::uint16_t bits = 0;
    convert(&from, dtype_of<T>(), &bits, dtype, 1);
    return bits;
  }
  double widen(int from) const {
    const auto bits = static_cast<std::uint16_t>(from);
    double wide = 0;
    convert(&bits, dtype, &wide, DType::f64, 1);
    return wide;
  }
};

constexpr Format bf16{DType::bf16, 7, 127}, f16{DType::f16, 10, 15};

template <class To, class From>
To converted(From from) {
  To to{};
  convert(&from, dtype_of<From>(), &to, dtype_of<To>(), 1);
  return to;
}

}  // namespace

TEST_CASE_TEMPLATE("16-bit floats widen exactly and round to nearest even", T, float, double) {
  for (const Format format : {bf16, f16}) {
    int wrong = 0;
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const double value = format.value(bits);
      const auto tie = static_cast<T>((value + format.value(bits + 1)) / 2);
      const bool right = format.widen(bits) == value && format.widen(bits | 0x8000) == -value &&
                         format.narrow(static_cast<T>(-value)) == (bits | 0x8000) &&
                         format.narrow(tie) == bits + bits % 2 &&
                         format.narrow(std::nextafter(tie, T{0})) == bits &&
                         format.narrow(std::nextafter(tie, 2 * tie)) == bits + 1;
      wrong += right ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(format.narrow(std::numeric_limits<T>::max()) == format.infinity());
    CHECK(format.narrow(std::numeric_limits<T>::infinity()) == format.infinity());
    CHECK(std::isinf(format.widen(format.infinity())));
    CHECK(std::isnan(format.widen(format.narrow(std::numeric_limits<T>::quiet_NaN()))));
  }
}

TEST_CASE_TEMPLATE("a type's traits are those of its C++ type", T, float, double, std::int64_t,
                   std::int32_t, std::int8_t, std::uint8_t, bool) {
  using Limits = std::numeric_limits<T>;
  const TypeTraits& traits = traits_of(dtype_of<T>());
  CHECK(traits.size == sizeof(T));
  CHECK(traits.lowest == static_cast<double>(Limits::lowest()));
  CHECK(traits.highest == static_cast<double>(Limits::max()));
  CHECK(traits.rounding_unit == static_cast<double>(Limits::epsilon()) / 2);
  CHECK(traits.least_normal == (Limits::is_integer ? 0 : static_cast<double>(Limits::min())));
  CHECK(is_floating(dtype_of<T>()) == !Limits::is_integer);
  CHECK(!is_low_precision(dtype_of<T>()));
}

TEST_CASE("the traits of 16-bit floats follow from their formats") {
  for (const auto& [dtype, fraction_bits, bias] : {bf16, f16}) {
    const TypeTraits& traits = traits_of(dtype);
    CHECK(traits.highest == std::ldexp(2 - std::ldexp(1, -fraction_bits), bias));
    CHECK(traits.lowest == -traits.highest);
    CHECK(traits.rounding_unit == std::ldexp(1, -fraction_bits - 1));
    CHECK(traits.least_normal == std::ldexp(1, 1 - bias));
    CHECK(is_low_precision(dtype));
  }
}

TEST_CASE("a large integer is rounded to bf16 only once") {
  const std::int64_t tie = (std::int64_t{1} << 60) + (std::int64_t{1} << 52);
  CHECK(bf16.widen(bf16.narrow(tie)) == 0x1p60);
  CHECK(bf16.widen(bf16.narrow(tie + 1)) == 0x1.02p60);
  CHECK(bf16.widen(bf16.narrow(-tie - 1)) == -0x1.02p60);
}

TEST_CASE("floats become integers by truncating and saturating") {
  CHECK(converted<std::int32_t>(-2.9F) == -2);
  CHECK(converted<std::int32_t>(0x1p31F) == INT32_MAX);
  CHECK(converted<std::int64_t>(0x1p63) == INT64_MAX);
  CHECK(converted<std::int64_t>(-1e300) == INT64_MIN);
  CHECK(converted<std::int64_t>(std::nan("")) == 0);
  CHECK(converted<std::uint8_t>(-1.0) == 0);
  CHECK(converted<std::uint8_t>(300.0) == 255);
  CHECK(converted<std::int8_t>(-128.9F) == -128);
  CHECK(converted<std::int8_t>(-300.0) == -128);
  CHECK(converted<std::int8_t>(127.9F) == 127);
  CHECK(converted<std::int8_t>(300.0) == 127);
}

TEST_CASE("integers wrap, and anything but 0 is true") {
  CHECK(converted<std::uint8_t>(std::int32_t{-1}) == 255);
  CHECK(converted<std::int8_t>(std::uint8_t{200}) == -56);
  CHECK(converted<std::int32_t>((std::int64_t{1} << 32) + 5) == 5);
  CHECK(converted<bool>(std::int32_t{256}));
  CHECK(converted<bool>(std::nan("")));
  CHECK_FALSE(converted<bool>(-0.0));
}

}  // namespace ebb::detail
