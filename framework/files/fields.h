// Cutting a line of text into fields, and reading and writing them, whatever the locale.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb::detail {

/// Only ASCII spaces count: a no-break space is part of a word.
constexpr bool is_space(char byte) {
  return byte == ' ' || byte == '\t' || byte == '\f' || byte == '\v';
}

std::string_view trim(std::string_view text);

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split_at(std::string_view text, char separator);
/// The pieces between runs of spaces.
std::vector<std::string_view> split_at_spaces(std::string_view text);

/// Nothing unless all of `text` is a number that fits in a T.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}
/// Nothing unless all of `text` is decimal digits, and their value fits.
template <class T = std::int64_t>
std::optional<T> parse_count(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : parse_number<T>(text);
}
/// The nearest float, which may be infinite or NaN. Nothing unless all of `text` is a number
/// within the range of a double.
std::optional<float> parse_float(std::string_view text);

/// The lowest `bytes` bytes of a number, the lowest first.
std::string little_endian(std::uint64_t value, int bytes);
/// A JSON string. A byte that is not UTF-8 becomes U+FFFD.
std::string json_quoted(std::string_view text);
/// Text in quotes for an error, cut short if it is long.
std::string excerpt(std::string_view text);

/// The text that `describe` gives for each item, with `separator` between them.
template <class Items, class Describe>
std::string joined(const Items& items, const Describe& describe, const char* separator = ", ") {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : separator) + describe(item);
  return text;
}

}  // namespace ebb::detail
