// Tables and quantities as text for people.
#include "framework/inspection/text_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace ebb::detail {
namespace {

std::size_t characters_in(const std::string& utf8) {
  return static_cast<std::size_t>(
      std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

std::string text_table(const std::vector<TextRow>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const TextRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], characters_in(row[i]));
    }
  }
  std::string text;
  for (const TextRow& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - characters_in(row[i]), ' ');
      line += alignment[i] == '>' ? padding + row[i] : row[i] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    text += line + '\n';
  }
  return text;
}

std::string with_prefix(double value, std::string_view unit) {
  static constexpr std::array prefixes{"n", "u", "m", "", "k", "M", "G", "T", "P"};
  std::size_t prefix = 3;
  for (; value >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) value /= 1000;
  for (; value > 0 && value < 0.9995 && prefix > 0; --prefix) value *= 1000;
  return fmt::format("{:.3g} {}{}", value, prefixes[prefix], unit);
}

}  // namespace ebb::detail
