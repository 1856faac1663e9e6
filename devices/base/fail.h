// Throwing a formatted ebb::Error.
#pragma once

#include <ebb/dtype.h>
#include <ebb/error.h>
#include <ebb/shape.h>
#include <fmt/core.h>

#include <string>

namespace ebb::detail {

/// Throws an Error with the text that `message()` gives, or OutOfMemory if building it fails.
template <class Message>
[[noreturn]] void throw_error(const Message& message) try {
  throw Error(message());
} catch (const std::bad_alloc&) {
  throw OutOfMemory("describing a failure");
}

[[noreturn, gnu::cold]] inline void throw_formatted(fmt::string_view format,
                                                    fmt::format_args arguments) {
  throw_error([&] { return fmt::vformat(format, arguments); });
}

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Arguments&...> format,
                                                 const Arguments&... arguments) {
  throw_formatted(format, fmt::make_format_args(arguments...));
}

/// Lets fmt print a type that has a to_string.
template <class T>
struct Printed {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    // Not fmt::format_to, which clang 14 cannot link against a libfmt that g++ built.
    auto out = context.out();
    using std::to_string;
    for (const char letter : to_string(value)) *out++ = letter;
    return out;
  }
};

}  // namespace ebb::detail

template <>
struct fmt::formatter<ebb::Shape> : ebb::detail::Printed<ebb::Shape> {};
template <>
struct fmt::formatter<ebb::Integer> : ebb::detail::Printed<ebb::Integer> {};
template <>
struct fmt::formatter<ebb::Axis> : ebb::detail::Printed<ebb::Axis> {};
template <>
struct fmt::formatter<ebb::DType> : ebb::detail::Printed<ebb::DType> {};
