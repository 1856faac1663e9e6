// Conversion between element types in host memory.
#include "devices/base/convert.h"

#include <cstdint>
#include <cstring>
#include <limits>
#include <span>

#include "devices/base/fail.h"

namespace ebb::detail {
namespace {

/// Goes through memcpy, since arrays inside a file need not be aligned.
template <class From, class To>
void convert_array(const std::byte* from, std::byte* to, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    From stored;
    std::memcpy(&stored, from + i * sizeof(From), sizeof(From));
    const To result = convert<To>(stored);
    std::memcpy(to + i * sizeof(To), &result, sizeof(To));
  }
}

}  // namespace

void convert(const void* from, DType from_type, void* to, DType to_type, std::size_t count) {
  if (count == 0) return;
  if (from_type == to_type && to_type != DType::boolean) {
    std::memmove(to, from, count * size_of(to_type));
    return;
  }
  with_scalar_type(from_type, [&](auto source) {
    with_scalar_type(to_type, [&](auto target) {
      convert_array<decltype(source), decltype(target)>(static_cast<const std::byte*>(from),
                                                        static_cast<std::byte*>(to), count);
    });
  });
}

double rounded_to(DType dtype, double value) {
  return with_scalar_type(dtype, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
}

bool holds(DType dtype, std::int64_t number) {
  if (dtype == DType::boolean || dtype == DType::i64) return true;
  const double stored = with_scalar_type(
      dtype, [number](auto type) { return convert<double>(convert<decltype(type)>(number)); });
  // long double has both sides exactly, even where one has been rounded up to 2^63.
  static_assert(std::numeric_limits<long double>::digits >= 64);
  return static_cast<long double>(stored) == static_cast<long double>(number);
}

void require_exact(const void* from, DType from_type, DType to_type, std::size_t count) {
  if (to_type == from_type || to_type == DType::i64) return;
  const auto check = [&](const auto* numbers) {
    for (const auto number : std::span(numbers, count)) {
      if (holds(to_type, number)) continue;
      fail("{} cannot hold the {} number {}; keep it as {}{}", to_type, from_type, number,
           from_type, is_floating(to_type) ? ", or round it with cast" : "");
    }
  };
  if (from_type == DType::i64) check(static_cast<const std::int64_t*>(from));
  if (from_type == DType::i32) check(static_cast<const std::int32_t*>(from));
  if (!narrows(from_type, to_type)) return;  // Every floating type holds all bytes.
  if (from_type == DType::u8) check(static_cast<const std::uint8_t*>(from));
  if (from_type == DType::i8) check(static_cast<const std::int8_t*>(from));
}

}  // namespace ebb::detail
