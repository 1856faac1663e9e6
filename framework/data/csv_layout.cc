// A row is skipped or taken as the header only on evidence. Where that is lacking or mixed, the
// error names the option that settles it.
#include "framework/data/csv_layout.h"

#include <algorithm>
#include <iterator>

#include "devices/base/fail.h"
#include "framework/data/csv_numbers.h"
#include "framework/files/fields.h"

namespace ebb::detail {
namespace {

class LayoutFinder {
 public:
  using Record = CsvRecords::Record;

  LayoutFinder(const CsvRecords& records, const CsvOptions& options)
      : records_(records), options_(options), rows_(records.all()) {
    // Columns that are empty to the last row come from separators at the ends of lines.
    const std::size_t usual = records.usual_size();
    for (const Record& record : rows_) {
      if (record.size == usual) width_ = std::max(width_, record.used);
    }
  }

  CsvLayout find() {
    if (rows_.empty()) fail("it has no rows");
    CsvLayout layout{width_};
    if (!options_.totals) refuse_doubtful_totals();
    if (options_.totals == true && rows_.size() > 1) rows_ = rows_.first(rows_.size() - 1);
    if (!options_.skip_lines) refuse_doubtful_comment();
    const Record* title = options_.skip_lines ? nullptr : skip_titles();
    layout.has_row_names = starts_with_short_header();
    for (const Record& row : rows_.subspan(layout.has_row_names)) require_width(row);
    if (title) refuse_doubtful_title(*title);
    const bool has_header =
        layout.has_row_names ||
        (options_.header ? *options_.header
                         : starts_with_header(records_, rows_, width_, options_));
    layout.header = has_header ? rows_.data() : nullptr;
    std::span<const Record> filled = rows_.subspan(has_header);
    if (has_header && starts_with_units(filled)) filled = filled.subspan(1);
    std::ranges::merge(filled, empty_rows(layout), std::back_inserter(layout.rows), {},
                       &Record::line, &Record::line);
    if (layout.rows.empty()) fail("it has a header on line {} but no rows", rows_[0].line);
    return layout;
  }

 private:
  bool is_text(std::string_view field) const { return detail::is_text(field, options_); }
  bool fits(const Record& record) const { return record.size >= width_ && record.used <= width_; }

  void require_width(const Record& record) const {
    if (fits(record)) return;
    fail("line {}, column {}: the line has {} fields, but the table has {} columns{}", record.line,
         std::min(record.size, width_) + 1, record.size, width_,
         record.size > width_ ? "; put quotes around a field that holds the separator" : "");
  }

  /// A last row may be totals, or a row with their name. If others have it too, it is a category.
  void refuse_doubtful_totals() const {
    const std::string_view first = records_.field(rows_.back(), 0);
    const std::string word = lower_case(first.substr(0, first.find_last_not_of(':') + 1));
    const auto has_it = [&](const Record& row) { return records_.field(row, 0) == first; };
    if (word != "total" && word != "totals" && word != "grand total" && word != "sum") return;
    if (width_ < 2 || rows_.size() < 3 || std::ranges::count_if(rows_, has_it) > 1) return;
    fail("line {}, column 1: {} may start a row or the totals; set totals to true or false",
         rows_.back().line, excerpt(first));
  }

  /// scikit-learn's files open with the numbers of rows and features, and the classes' names.
  bool starts_with_counts() const {
    const auto count = [&](std::size_t i) {
      return CsvNumber(records_.field(rows_[0], i)).with_point;
    };
    return count(0) == static_cast<double>(rows_.size() - 1) &&
           count(1) == static_cast<double>(width_ - 1) && is_text(records_.field(rows_[0], 2)) &&
           !is_text(records_.field(rows_.back(), 2));
  }

  bool has_number(const Record& record, std::size_t first_column) const {
    for (std::size_t column = first_column; column < record.used; ++column) {
      if (CsvNumber(records_.field(record, column)).is_number()) return true;
    }
    return false;
  }

  /// R's write.table gives the column of row names no field in the header.
  bool starts_with_short_header() const {
    if (rows_.size() < 2 || options_.header == false) return false;
    const Record &names = rows_[0], &row = rows_[1];
    if (names.size + 1 != width_ || names.used != names.size) return false;
    if (options_.skip_lines) return true;
    if (records_.is_all_quoted(names) && records_.is_quoted(row, 0))
      return width_ > 2 || !records_.is_all_quoted(row) || has_number(row, 0);
    // It may be a title instead, and between commas the extra field may be a number's decimals.
    return width_ > 2 && !records_.field(names, 0).starts_with('#') && !has_number(names, 0) &&
           has_number(row, 1) &&
           (records_.separator() != ',' ||
            records_.field(row, width_ - 1).find('.') != std::string_view::npos);
  }

  /// A skipped line may be a damaged row, or the header of R's or of a lone column whose values
  /// hold the separator. It is a title if a header of words follows, above numbers, or if a gap
  /// does.
  void refuse_doubtful_title(const Record& title) const {
    const auto holds_number = [&](const Record& row) { return has_number(row, 0); };
    if (!holds_number(rows_[0]) && std::ranges::any_of(rows_, holds_number)) return;
    const std::size_t row_spacing = rows_.size() > 1 ? rows_[1].line - rows_[0].line : 1;
    if (!holds_number(title) && rows_[0].line - title.line > row_spacing) return;
    fail(
        "line {0} has {1} fields and the rows have {2}; if it is a title, set skip_lines to {0}, "
        "and if not to 0, or set separator to '\\n' to read one column",
        title.line, title.used, width_);
  }

  /// In a lone column a comment has the width of a row. NumPy's "# name" above numbers is a header.
  void refuse_doubtful_comment() const {
    if (width_ > 1 || rows_.size() < 2 || !records_.field(rows_[0], 0).starts_with("# ")) return;
    if (!is_text(records_.field(rows_[1], 0))) return;
    fail("line {} may be a comment or not; set skip_lines to the number of comments",
         rows_[0].line);
  }

  /// A first row of dashes alone may give units, unless other rows have dashes for missing values.
  bool starts_with_units(std::span<const Record> rows) const {
    if (width_ < 2 || rows.empty() || is_missing("-", options_)) return false;
    for (std::size_t column = 0; column < width_; ++column) {
      const auto has_dash = [&](const Record& row) { return records_.field(row, column) == "-"; };
      if (!has_dash(rows[0]) && !records_.field(rows[0], column).empty()) return false;
      if (std::ranges::any_of(rows.subspan(1), has_dash)) return false;
    }
    if (options_.empty_rows) return !*options_.empty_rows;
    fail(
        "line {} has only dashes, for missing values or for units; set empty_rows to true to keep "
        "it, or to false",
        rows[0].line);
  }

  /// Drops the titles from `rows_`. Returns the last that is no comment, or null.
  const Record* skip_titles() {
    const Record* title = nullptr;
    for (; rows_.size() > 1; rows_ = rows_.subspan(1)) {
      if (starts_with_short_header()) break;
      if (starts_with_counts()) {
        rows_ = rows_.subspan(1);
        return nullptr;
      }
      const Record& record = rows_[0];
      const std::string_view first = records_.field(record, 0);
      const bool is_comment =
          first.starts_with('#') && (!fits(record) || 2 * record.used <= width_);
      // A spreadsheet pads a title with separators.
      const bool is_padded = 2 * record.used <= width_ && is_text(first);
      if (fits(record) && !is_padded) break;
      if (!is_comment) title = &record;
    }
    return title;
  }

  /// Whether a spreadsheet wrote the file: it has totals, or separators pad a line above the rows.
  bool is_sheet(const CsvLayout& layout) const {
    const auto pads_top = [&](const Record& record) {
      return layout.header && record.line <= layout.header->line && record.size >= width_ &&
             record.used < record.size && record.size > 1;
    };
    return options_.totals == true || std::ranges::any_of(records_.all(), pads_top) ||
           std::ranges::any_of(records_.blanks(), pads_top);
  }

  bool is_from_r(const CsvLayout& layout) const {
    return layout.header && records_.is_all_quoted(*layout.header);
  }

  /// Whether the empty rows at the end are pandas' or R's. A file that has NA says so for a missing
  /// value, and a row's label is never empty. Beside an empty row, pandas writes 7 as 7.0 unless
  /// the column has a type for whole numbers, so a plain 7 leaves it in doubt.
  bool ends_with_missing_values(const CsvLayout& layout) const {
    if (layout.has_row_names || (layout.header && records_.field(*layout.header, 0).empty()))
      return false;
    bool has_whole = false;
    for (const Record& row : rows_.subspan(layout.header ? 1 : 0)) {
      for (std::size_t column = 0; column < width_; ++column) {
        const std::string_view field = records_.field(row, column);
        if (field == "NA" && !records_.is_quoted(row, column)) return false;
        has_whole |= parse_count(field).has_value();
      }
    }
    if (!has_whole || is_from_r(layout)) return true;
    fail(
        "the empty fields after line {} may be missing values or a spreadsheet's padding; set "
        "empty_rows to true to keep them, or to false",
        rows_.back().line);
  }

  /// In a table of one column a blank line is a missing value, unless the file has another way to
  /// write one, or has a blank line after every row.
  bool has_blank_values() const {
    const auto is_next_to = [](const Record& a, const Record& b) { return a.line + 1 == b.line; };
    const auto is_marked = [&](const Record& record) {
      return record.used > 0 ? records_.field(record, 0) == "NA" : records_.is_quoted(record, 0);
    };
    return width_ == 1 && std::ranges::none_of(rows_, is_marked) &&
           std::ranges::none_of(records_.blanks(), is_marked) &&
           (rows_.size() <= 2 || std::ranges::adjacent_find(rows_, is_next_to) != rows_.end());
  }

  /// pandas and R write a row of missing values as separators alone. A spreadsheet's empty rows
  /// look the same, but are only there for space, most often at the end.
  std::vector<Record> empty_rows(const CsvLayout& layout) const {
    if (records_.blanks().empty() || !options_.empty_rows.value_or(!is_sheet(layout))) return {};
    const auto is_padding = [&](const Record& blank) {
      return blank.size > 1 && blank.size >= width_ && blank.line > rows_.back().line;
    };
    const bool keeps_last = !options_.empty_rows &&
                            std::ranges::any_of(records_.blanks(), is_padding) &&
                            ends_with_missing_values(layout);
    const bool keeps_lines = has_blank_values();
    const auto is_row = [&](const Record& blank) {
      const bool is_last = blank.line > rows_.back().line;
      if (blank.size > 1) return !is_last || keeps_last;
      if (records_.is_quoted(blank, 0)) return true;
      // People leave blank lines around a table, but R does not.
      return keeps_lines && blank.line > rows_[0].line && (!is_last || is_from_r(layout));
    };
    std::vector<Record> empty;
    for (const Record& blank : records_.blanks()) {
      if (blank.size < width_ || (layout.header && blank.line < layout.header->line)) continue;
      if (options_.empty_rows || is_row(blank)) empty.push_back(blank);
    }
    return empty;
  }

  const CsvRecords& records_;
  const CsvOptions& options_;
  std::span<const Record> rows_;
  std::size_t width_ = 0;
};

}  // namespace

CsvLayout find_layout(const CsvRecords& records, const CsvOptions& options) {
  return LayoutFinder(records, options).find();
}

}  // namespace ebb::detail
