// Trimming, splitting and parsing text, whatever the locale.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb::detail {

/// Only ASCII spaces and line breaks count: a no-break space is part of a word.
constexpr bool is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

inline std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

/// The pieces between separators, empty ones included, so there is at least one. `separators` is
/// one character, or a string of several.
std::vector<std::string_view> split_at(std::string_view text, const auto& separators) {
  std::vector<std::string_view> pieces;
  while (true) {
    const std::size_t end = text.find_first_of(separators);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

inline std::vector<std::string_view> split_and_trim(std::string_view text, char separator) {
  std::vector<std::string_view> pieces = split_at(text, separator);
  for (std::string_view& piece : pieces) piece = trim(piece);
  return pieces;
}

inline std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

/// Nothing unless all of `text` is a number that fits in a T.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// Nothing unless all of `text` is decimal digits, and their value fits.
template <class T = std::int64_t>
std::optional<T> parse_count(std::string_view text) {
  return text.starts_with('-') ? std::nullopt : parse_number<T>(text);
}

}  // namespace ebb::detail
