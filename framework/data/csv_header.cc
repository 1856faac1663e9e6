// A first row is a header if it differs from the rest as names do from values, or has the form
// that pandas or R gives one.
#include <algorithm>
#include <set>

#include "devices/base/fail.h"
#include "framework/data/csv_layout.h"
#include "framework/data/csv_numbers.h"
#include "framework/files/fields.h"

namespace ebb::detail {
namespace {

class HeaderFinder {
 public:
  using Record = CsvRecords::Record;

  HeaderFinder(const CsvRecords& records, std::span<const Record> rows, std::size_t width,
               const CsvOptions& options)
      : records_(records), first_(rows[0]), below_(rows.subspan(1)), columns_(width) {
    constexpr std::size_t sample_rows = 1000;
    for (const Record& row : below_.first(std::min(sample_rows, below_.size()))) {
      for (std::size_t i = 0; i < width; ++i) columns_[i].add(records.field(row, i), options);
    }
    for (std::size_t i = 0; i < width; ++i) {
      if (CsvNumber(name(i)).is_number()) numbers_.push_back(i);
      if (columns_[i].is_numeric() && is_text(name(i), options)) words_.push_back(i);
    }
  }

  bool find() const {
    if (below_.empty()) {
      if (!numbers_.empty() && may_be_named_by_numbers()) doubt(numbers_[0]);
      return numbers_.empty();
    }
    if (quotes_only_names() || opens_with_index() || is_named_by_numbers()) return true;
    std::vector<std::size_t> values = numbers_;
    std::erase_if(values, [&](std::size_t i) { return !columns_[i].is_numeric(); });
    if (words_.size() > values.size()) return true;
    if (!values.empty()) {
      if (!words_.empty()) doubt(words_[0]);
      if (may_be_named_by_numbers()) doubt(values[0]);
      return false;
    }
    // Among words alone, a number or a word that comes again below may be a value.
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      if (name(i).empty()) continue;
      if (CsvNumber(name(i)).is_number() || values_below(i).contains(name(i))) doubt(i);
    }
    // The line may be a row whose numbers are all missing.
    if (!has_empty_corner() && std::ranges::any_of(columns_, &Sample::is_numeric)) doubt(0);
    return true;
  }

 private:
  /// Counts of a column's first fields below the first row.
  struct Sample {
    std::size_t words = 0, numbers = 0, gaps = 0;
    std::size_t wholes = 0;      ///< as in 7 and -7
    std::size_t point_zero = 0;  ///< as in 7.0

    void add(std::string_view field, const CsvOptions& options) {
      ++(is_text(field, options) ? words : CsvNumber(field).is_number() ? numbers : gaps);
      wholes += parse_count(field.substr(field.starts_with('-'))).has_value();
      point_zero += field.ends_with(".0") || field.ends_with(",0");
    }
    bool is_numeric() const { return numbers > words; }
    bool is_fractional() const { return is_numeric() && wholes == 0; }
  };

  std::string_view name(std::size_t column) const { return records_.field(first_, column); }

  [[noreturn]] void doubt(std::size_t column) const {
    fail(
        "line {}, column {}: {} may be a column's name or a value, so the line may be a header or "
        "a row; set header to true or false, or skip_lines if it is a title",
        first_.line, column + 1, excerpt(name(column)));
  }

  std::set<std::string_view> values_below(std::size_t column) const {
    std::set<std::string_view> values;
    for (const Record& row : below_) values.insert(records_.field(row, column));
    return values;
  }

  /// R puts every name in quotes, and no number. Others put a number in quotes for its comma.
  bool quotes_only_names() const {
    return records_.is_all_quoted(first_) && std::ranges::any_of(numbers_, [&](std::size_t i) {
             return name(i).find(',') == std::string_view::npos && columns_[i].is_numeric() &&
                    !records_.is_quoted(below_[0], i) &&
                    CsvNumber(records_.field(below_[0], i)).is_number();
           });
  }

  /// Whether only the first name is empty, as pandas and R leave it above the rows' labels.
  bool has_empty_corner() const {
    if (!name(0).empty() || columns_[0].gaps > 0) return false;
    std::size_t column = 0;
    while (name(column).empty()) ++column;
    while (!name(column).empty()) ++column;
    return column == columns_.size();
  }

  bool opens_with_index() const {
    if (!has_empty_corner()) return false;
    if (count_start(first_) == 0 || has_years()) return true;
    if (!columns_[0].is_numeric()) return values_below(0).size() == below_.size();
    std::int64_t next = records_.field(below_[0], 0) == "1" ? 1 : 0;
    return std::ranges::all_of(
        below_, [&](const Record& row) { return parse_count(records_.field(row, 0)) == next++; });
  }

  /// The first of the record's numbers in the columns `numbers_`, if each is the last plus one.
  std::optional<std::int64_t> count_start(const Record& record) const {
    std::optional<std::int64_t> start;
    for (std::int64_t i = 0; i < std::ssize(numbers_); ++i) {
      const std::optional<std::int64_t> number = parse_count(records_.field(record, numbers_[i]));
      if (i == 0) start = number;
      if (!number || *number - i != start) return {};
    }
    return start;
  }

  bool has_years() const {
    const std::int64_t start = count_start(first_).value_or(0);
    return numbers_.size() >= 2 && start >= 1800 && start <= 2200;
  }

  /// Whether the first row is pandas' 0, 1, 2, or years, and the rows below are of another kind.
  bool is_named_by_numbers() const {
    const bool counts_from_0 =
        count_start(first_) == 0 && (numbers_.size() >= 2 || columns_.size() == 1);
    if (!counts_from_0 && !has_years()) return false;
    const bool is_long = numbers_.size() >= 6 && !count_start(below_[0]);
    return is_long || std::ranges::any_of(numbers_, [&](std::size_t i) {
             const Sample& column = columns_[i];
             if (!column.is_fractional()) return column.words > column.numbers;
             return numbers_.size() >= 3 || column.point_zero > 0 || !words_.empty();
           });
  }

  /// Names differ from each other and from the words below them. Numbers serve as names if they are
  /// whole, as years are, or if they rise, as wavelengths and quantiles do.
  bool may_be_named_by_numbers() const {
    if (has_empty_corner() && !columns_[0].is_fractional()) return true;
    std::set<std::string_view> names;
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      if (name(i).empty()) continue;
      if (!names.insert(name(i)).second) return false;
      if (!CsvNumber(name(i)).is_number() && values_below(i).contains(name(i))) return false;
    }
    const auto is_whole = [&](std::size_t i) { return parse_count(name(i)).has_value(); };
    const auto value = [&](std::size_t i) {
      const CsvNumber number(name(i));
      return number.with_point ? number.with_point : number.with_comma;
    };
    return std::ranges::all_of(numbers_, is_whole) ||
           (numbers_.size() >= 3 && std::ranges::is_sorted(numbers_, {}, value));
  }

  const CsvRecords& records_;
  const Record& first_;
  std::span<const Record> below_;
  std::vector<Sample> columns_;
  std::vector<std::size_t> numbers_;  ///< the columns that have a number in the first row
  std::vector<std::size_t> words_;    ///< the columns of numbers that have a word there
};

}  // namespace

bool starts_with_header(const CsvRecords& records, std::span<const CsvRecords::Record> rows,
                        std::size_t width, const CsvOptions& options) {
  return HeaderFinder(records, rows, width, options).find();
}

}  // namespace ebb::detail
