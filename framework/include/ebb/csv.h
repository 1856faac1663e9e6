// Reading tables from CSV and TSV files.
#pragma once

#include <ebb/vocabulary.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {

/// What is left unset is found from the file. Where that is ambiguous, the error says what to set.
struct CsvOptions {
  std::optional<char> separator = {};
  std::optional<char> decimal = {};  ///< '.' or ','
  std::optional<bool> header = {};
  std::optional<std::size_t> skip_lines = {};  ///< above the header, or the first row
  /// As iconv names it, such as "CP1252". A byte order mark overrides it.
  std::string encoding = "UTF-8";
  /// Besides an empty field.
  std::vector<std::string> missing = {"NA",   "N/A",  "n/a",  "NaN",  "nan",
                                      "NULL", "null", "#N/A", "<NA>", "?"};
  /// Columns, as Table::column() takes them, that hold categories even where they look like
  /// numbers.
  std::vector<std::string> categorical = {};
  std::optional<bool> totals = {};  ///< whether the last row holds totals, and is left out
  /// Whether a row of empty fields, or a first row of dashes, holds missing values or is skipped.
  std::optional<bool> empty_rows = {};
  /// Columns that hold numbers even where they look like codes, as 007 does.
  std::vector<std::string> numeric = {};
};

struct Column {
  std::string name = {};  ///< "column_1" and so on, where the file gives none
  /// For each row a number, or the id of a category, or NaN if it is missing.
  std::vector<double> values = {};
  Vocabulary categories = {};  ///< empty for a column of numbers

  bool is_categorical() const { return categories.size() > 0; }
};

struct Table {
  std::vector<Column> columns = {};
  std::size_t rows = 0;
  /// How the file was understood, in words: its separator, header and decimal mark.
  std::string dialect = {};

  /// By its name; or else by its name whatever the case, spaces and punctuation; or else by its
  /// number from 1, or from -1 at the end. No match, or several, is an error.
  const Column& column(std::string_view name) const;
};

/// Reads text, plain or gzip, that is separated by commas, semicolons, tabs or bars.
Table read_csv(const std::string& path, const CsvOptions& options = {});

}  // namespace ebb
