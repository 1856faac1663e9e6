// Splitting text into fields, and reading and writing those.
#include "framework/files/fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ebb::detail {

std::vector<std::string_view> split_at_spaces(std::string_view text) {
  std::vector<std::string_view> pieces;
  for (text = trim(text); !text.empty(); text = trim(text.substr(pieces.back().size()))) {
    pieces.emplace_back(text.begin(), std::find_if(text.begin(), text.end(), is_space));
  }
  return pieces;
}

std::optional<float> parse_float(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (const std::optional<float> value = parse_number<float>(text)) return value;
  // from_chars refuses what rounds to 0 or to infinity.
  if (const std::optional<double> value = parse_number<double>(text))
    return static_cast<float>(*value);
  return std::nullopt;
}

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string json_quoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t limit = 40;
  std::size_t length = std::min(text.size(), limit);
  // Not in the middle of a UTF-8 character.
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
  std::string quoted = "'";
  for (const char byte : text.substr(0, length)) {
    quoted += static_cast<unsigned char>(byte) < ' ' && byte != '\t' ? '?' : byte;
  }
  return quoted + (length < text.size() ? "...'" : "'");
}

}  // namespace ebb::detail
