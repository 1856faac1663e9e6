// Cutting a line of text into fields, and reading and writing them, whatever the locale.
#pragma once

#include "devices/base/text.h"

namespace ebb::detail {

/// The pieces between runs of spaces.
std::vector<std::string_view> split_at_spaces(std::string_view text);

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
