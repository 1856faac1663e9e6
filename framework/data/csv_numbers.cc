// Numbers as spreadsheets write them.
#include "framework/data/csv_numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "framework/files/fields.h"

namespace ebb::detail {
namespace {

using Signs = std::initializer_list<std::string_view>;

bool take_prefix(std::string_view& text, Signs signs) {
  const auto* sign = std::ranges::find_if(signs, [&](auto each) { return text.starts_with(each); });
  if (sign != signs.end()) text.remove_prefix(sign->size());
  return sign != signs.end();
}

bool take_suffix(std::string_view& text, Signs signs) {
  const auto* sign = std::ranges::find_if(signs, [&](auto each) { return text.ends_with(each); });
  if (sign != signs.end()) text.remove_suffix(sign->size());
  return sign != signs.end();
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

/// Parses a number with no sign, the decimal `mark` and perhaps grouped thousands.
std::optional<double> grouped_number(std::string_view text, char mark) {
  const std::string_view other = mark == '.' ? "," : ".";
  std::string plain(take_digits(text));
  const bool may_group = !plain.empty() && plain.size() <= 3 && plain[0] != '0';
  while (may_group && take_prefix(text, {other, " ", "\u00a0", "\u202f", "'", "\u2019"})) {
    const std::string_view group = take_digits(text);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  if (text.starts_with(other) || (plain.empty() && text.starts_with('-'))) return std::nullopt;
  if (text.starts_with(mark)) {
    plain += '.';
    text.remove_prefix(1);
  }
  return parse_number<double>(plain.append(text));
}

}  // namespace

CsvNumber::CsvNumber(std::string_view field) {
  may_be_list = field.find(' ') != std::string_view::npos &&
                field.find_first_not_of("0123456789 .+-eE") == std::string_view::npos;
  const Signs currencies{"$", "\u20ac", "\u00a3", "\u00a5"}, spaces{" ", "\u00a0", "\u202f"};
  bool negative = field.starts_with('(') && field.ends_with(')');
  if (negative) field = field.substr(1, field.size() - 2);
  const bool percent = take_suffix(field, {"%"});
  if (percent || take_suffix(field, currencies)) take_suffix(field, spaces);
  // The sign stands before or after the currency.
  if (take_prefix(field, currencies)) take_prefix(field, spaces);
  if (!negative && !take_prefix(field, {"+"})) negative = take_prefix(field, {"-", "\u2212"});
  if (take_prefix(field, currencies)) take_prefix(field, spaces);

  const auto read = [&](char mark) -> std::optional<double> {
    const std::optional<double> value = grouped_number(field, mark);
    // A NaN is for the caller's list of missing values to find, as "Nan" may be a name.
    if (!value || std::isnan(*value)) return std::nullopt;
    return (negative ? -*value : *value) / (percent ? 100 : 1);
  };
  with_point = read('.');
  with_comma = field.find_first_of(".,") == std::string_view::npos ? with_point : read(',');
}

bool is_code(std::string_view field) {
  const bool negative = take_prefix(field, {"-"});
  const std::string_view digits = take_digits(field);
  if (!field.empty() || digits.size() < 2) return false;
  if (digits[0] == '0') return !negative;
  return digits.size() > std::numeric_limits<double>::digits10 &&
         fmt::format("{:.0f}", parse_number<double>(digits).value_or(0)) != digits;
}

}  // namespace ebb::detail
