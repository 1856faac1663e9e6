// Strings as JSON writes them.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace ebb::detail {

inline std::string quoted_for_json(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    const auto byte = static_cast<unsigned char>(c);
    quoted += byte < 0x20 ? fmt::format("\\u{:04x}", byte) : std::string(1, c);
  }
  return quoted + '"';
}

/// `describe` gives the text of each item.
template <class Items, class Describe>
std::string comma_separated(const Items& items, const Describe& describe) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + describe(item);
  return text;
}

}  // namespace ebb::detail
