// What a field holds: a number as spreadsheets write it, a missing value or text.
#pragma once

#include <ebb/csv.h>

#include <algorithm>
#include <optional>
#include <string_view>

namespace ebb::detail {

/// A field read in both conventions: "1,234" is 1234 with a decimal point and 1.234 with a decimal
/// comma. Thousands may be grouped by the other mark, a space or an apostrophe. A currency sign is
/// dropped, "5%" is 0.05 and "(5)" is -5.
struct CsvNumber {
  explicit CsvNumber(std::string_view field);

  bool is_number() const { return with_point || with_comma; }
  /// '.' or ',' if only that decimal mark makes it a number, else 0.
  char only_mark() const { return !with_point == !with_comma ? '\0' : with_point ? '.' : ','; }

  std::optional<double> with_point, with_comma;
  /// It has nothing but plain spaces to group it, as in "1 200 300", so it may be several numbers.
  bool may_be_list = false;
};

/// Whether a field is digits that no double would give back: with a leading zero, as a postal code
/// has, or too many of them, as an id has.
bool is_code(std::string_view field);

inline bool is_missing(std::string_view field, const CsvOptions& options) {
  return field.empty() || std::ranges::count(options.missing, field) > 0;
}

/// Also a dash or the like, which among words would be a category.
inline bool is_missing_number(std::string_view field, const CsvOptions& options) {
  constexpr std::string_view marks[] = {"-", "--", "\u2013", "\u2014", ".", "None", "na", "NAN"};
  return is_missing(field, options) || std::ranges::count(marks, field) > 0;
}

inline bool is_text(std::string_view field, const CsvOptions& options) {
  return !is_missing_number(field, options) && !CsvNumber(field).is_number();
}

}  // namespace ebb::detail
