// From the fields of a file's table to columns.
#include <ebb/csv.h>

#include <algorithm>
#include <cmath>

#include "framework/data/csv_layout.h"
#include "framework/data/csv_numbers.h"
#include "framework/files/fields.h"
#include "framework/files/file_kind.h"
#include "framework/files/line_reader.h"

namespace ebb {
namespace detail {
namespace {

/// The whole file in UTF-8, with LF after each line.
std::string table_text(LineReader lines) {
  const std::string& start = lines.start();
  if (start.starts_with("PK\x03\x04") || start.starts_with("\xd0\xcf\x11\xe0"))
    fail("it is a spreadsheet or an archive, not text; export the sheet as CSV");
  if (start.starts_with("```")) fail("it is inside a Markdown fence; remove the lines of ```");
  for (const char* opening : {"<!", "<html", "version https://git"}) {
    if (start.starts_with(opening)) fail("it is not a table{}", hint_at_file_kind(start));
  }
  std::string text;
  text.reserve(lines.file().size().value_or(0) + 1);
  while (const std::optional<std::string_view> line = lines.next()) text.append(*line) += '\n';
  return text;
}

/// A name in lower case, without ASCII spaces and punctuation.
std::string loose_name(std::string_view name) {
  std::string loose = lower_case(name);
  std::erase_if(loose, [](char letter) {
    return !(letter & 0x80) && (letter < 'a' || letter > 'z') && (letter < '0' || letter > '9');
  });
  return loose;
}

class ColumnReader {
 public:
  ColumnReader(const CsvRecords& records, const CsvLayout& layout, const CsvOptions& options)
      : records_(records), layout_(layout), options_(options), separator_(records.separator()) {}

  Table read() {
    table_.rows = layout_.rows.size();
    table_.columns.resize(layout_.width);
    for (std::size_t i = 0; i < layout_.width; ++i) {
      std::string& name = table_.columns[i].name;
      if (layout_.header && (i > 0 || !layout_.has_row_names))
        name = records_.field(*layout_.header, i - layout_.has_row_names);
      if (name.empty()) name = fmt::format("column_{}", i + 1);
    }
    std::vector<Survey> surveys(layout_.width);
    for (const std::string& name : options_.categorical) surveys[index_of(name)].numeric = false;
    for (const std::string& name : options_.numeric) surveys[index_of(name)].numeric = true;
    for (std::size_t i = 0; i < layout_.width; ++i) survey(i, surveys[i]);
    for (std::size_t i = 0; i < layout_.width; ++i) {
      table_.columns[i].values.reserve(table_.rows);
      surveys[i].is_numeric() ? read_numbers(i, surveys[i]) : read_categories(i);
    }
    table_.dialect = dialect(surveys);
    return std::move(table_);
  }

 private:
  using Record = CsvRecords::Record;

  /// Counts of a column's fields. `points` and `commas` are numbers with only that decimal mark.
  struct Survey {
    std::optional<bool> numeric;  ///< by the options
    std::size_t numbers = 0, words = 0, points = 0, commas = 0, codes = 0, fractions = 0;
    bool has_codes() const { return !numeric && numbers >= words && codes > 0 && fractions == 0; }
    bool is_numeric() const { return numeric.value_or(numbers >= words && !has_codes()); }
  };

  std::size_t index_of(const std::string& name) const {
    return static_cast<std::size_t>(&table_.column(name) - table_.columns.data());
  }

  void survey(std::size_t column, Survey& counts) {
    for (const Record& row : layout_.rows) {
      const std::string_view field = records_.field(row, column);
      if (is_missing_number(field, options_)) continue;
      const CsvNumber number(field);
      ++(number.is_number() ? counts.numbers : counts.words);
      counts.points += number.only_mark() == '.';
      counts.commas += number.only_mark() == ',';
      counts.codes += is_code(field);
      counts.fractions += number.with_point != number.with_comma;
    }
    has_points_ |= counts.is_numeric() && counts.points > 0;
    has_commas_ |= counts.is_numeric() && counts.commas > 0;
  }

  /// The mark that the column's own numbers show, or else the file's. 0 if neither tells.
  char decimal_mark(const Survey& counts) const {
    if (options_.decimal) return *options_.decimal;
    if (counts.points + counts.commas > 0) return counts.commas > counts.points ? ',' : '.';
    return has_points_ == has_commas_ ? '\0' : has_commas_ ? ',' : '.';
  }

  /// Whether R's write.csv2, which quotes all names and never groups thousands, wrote a comma here.
  bool has_comma_of_r(const Record& row, std::size_t column) const {
    return separator_ == ';' && layout_.header && records_.is_all_quoted(*layout_.header) &&
           !records_.is_quoted(row, column) &&
           records_.field(row, column).find(',') != std::string_view::npos;
  }

  void read_numbers(std::size_t column, const Survey& counts) {
    char mark = decimal_mark(counts);
    for (const Record& row : layout_.rows) {
      const std::string_view field = records_.field(row, column);
      double& value = table_.columns[column].values.emplace_back(NAN);
      if (is_missing_number(field, options_)) continue;
      const CsvNumber number(field);
      if (!number.is_number()) {
        const bool is_first = layout_.header && &row == layout_.rows.data();
        reject(row, column,
               "is not a number, as most of the column is; correct it, list it as missing, or list "
               "the column as categorical" +
                   (is_first ? fmt::format("; if line {0} is a title, set skip_lines to {0}",
                                           layout_.header->line)
                             : ""));
      }
      if (mark == '\0' && has_comma_of_r(row, column)) mark = ',';
      // Spaces between thousands go with decimal commas.
      if (number.may_be_list && mark != ',' && !options_.decimal) {
        reject(row, column,
               "may be one number or several; set decimal if it is one, separator to ' ' if they "
               "are columns, or list the column as categorical");
      }
      // pandas and R put text in quotes for its comma, and a spreadsheet puts a number so.
      if (mark == ',' && !options_.decimal && records_.is_quoted(row, column) && !number.with_point)
        reject(row, column,
               "may be a number or a list; set decimal to ',', or list the column as categorical");
      // A lone point is a decimal one, except with the semicolons that go with decimal commas.
      if (mark == '\0' && number.with_point != number.with_comma &&
          (separator_ == ';' || field.find(',') != std::string_view::npos)) {
        reject(row, column, "may have decimals or thousands; set decimal to '.' or ','");
      }
      const std::optional<double>& read = mark == ',' ? number.with_comma : number.with_point;
      if (!read)
        reject(row, column, fmt::format("does not fit the column's decimal mark '{}'", mark));
      value = *read;
    }
  }

  void read_categories(std::size_t column) {
    Column& result = table_.columns[column];
    for (const Record& row : layout_.rows) {
      const std::string_view field = records_.field(row, column);
      result.values.push_back(
          is_missing(field, options_) ? NAN : static_cast<double>(result.categories.add(field)));
    }
  }

  [[noreturn]] void reject(const Record& row, std::size_t column, std::string_view reason) const {
    fail("line {}, column {} ({}): {} {}", row.line, column + 1,
         excerpt(table_.columns[column].name), excerpt(records_.field(row, column)), reason);
  }

  std::string dialect(std::span<const Survey> surveys) const {
    std::string text = separator_ == '\n'   ? "one column"
                       : separator_ == '\t' ? "separated by tabs"
                                            : fmt::format("separated by '{}'", separator_);
    text += layout_.header ? fmt::format(", header on line {}", layout_.header->line)
                           : fmt::format(", no header, rows from line {}", layout_.rows[0].line);
    if (const auto empty = std::ranges::count(layout_.rows, 0, &Record::used))
      text += fmt::format(", empty rows: {}", empty);
    for (std::size_t i = 0; i < surveys.size(); ++i) {
      if (surveys[i].has_codes()) text += fmt::format(", codes in column {}", i + 1);
    }
    return options_.decimal.value_or(has_commas_ ? ',' : '.') == ',' ? text + ", decimal commas"
                                                                     : text;
  }

  const CsvRecords& records_;
  const CsvLayout& layout_;
  const CsvOptions& options_;
  char separator_;
  bool has_points_ = false, has_commas_ = false;
  Table table_;
};

Table parse_csv(std::string text, CsvOptions options) {
  if (text.empty()) fail("it is empty");
  // Excel's way to name the separator.
  const bool names_separator = text.size() > 5 && text.starts_with("sep=") && text[5] == '\n';
  if (names_separator && !options.separator && text[4] != '"') options.separator = text[4];
  std::size_t line = 1, start = 0;
  for (; line <= options.skip_lines.value_or(names_separator) && start < text.size(); ++line)
    start = text.find('\n', start) + 1;
  text.erase(0, start);
  const char separator = options.separator ? *options.separator : guess_separator(text);
  const CsvRecords records(std::move(text), separator, line);
  const CsvLayout layout = find_layout(records, options);
  return ColumnReader(records, layout, options).read();
}

}  // namespace
}  // namespace detail

const Column& Table::column(std::string_view name) const {
  using namespace detail;
  const std::optional<std::int64_t> number = parse_count(name.substr(name.starts_with('-')));
  const std::string loose = loose_name(name);
  for (const bool exact : {true, false}) {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::string& known = columns[i].name;
      if (exact ? known == name : !number && loose_name(known) == loose) found.push_back(i);
    }
    if (found.size() == 1) return columns[found[0]];
    if (found.empty()) continue;
    fail("columns {} and {} are both named like {}; give the number", found[0] + 1, found[1] + 1,
         excerpt(name));
  }
  if (number && *number >= 1 && *number <= std::ssize(columns)) {
    return name.starts_with('-') ? columns.end()[-*number] : columns.begin()[*number - 1];
  }
  constexpr std::size_t most = 40;
  std::string list;
  for (std::size_t i = 0; i < std::min(columns.size(), most); ++i) {
    list += fmt::format("{} {} {}", i > 0 ? "," : "", i + 1, excerpt(columns[i].name));
  }
  fail("there is no column {}; give a name or a number:{}{}", excerpt(name), list,
       columns.size() > most ? ", ..." : "");
}

Table read_csv(const std::string& path, const CsvOptions& options) {
  using namespace detail;
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail("read_csv: decimal must be '.' or ','");
  }
  if (options.separator == '"') fail("read_csv: the separator cannot be a quote");
  return naming_file(path, [&] {
    return parse_csv(table_text(LineReader(InputFile(path), options.encoding)), options);
  });
}

}  // namespace ebb
