// Cutting delimited text into records and fields.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ebb::detail {

/// Errors give only a reason; see naming_file().
class CsvRecords {
 public:
  struct Record {
    std::size_t line = 0;  ///< where it starts
    std::size_t first = 0, size = 0;
    std::size_t used = 0;  ///< its fields up to the last that is not empty
  };

  /// `text` is UTF-8 with lines that end in LF. Fields are trimmed. With a `limit`, it stops at
  /// that many records or at a misplaced quote.
  CsvRecords(std::string text, char separator, std::size_t first_line,
             std::optional<std::size_t> limit = {});
  CsvRecords(const CsvRecords&) = delete;
  CsvRecords& operator=(const CsvRecords&) = delete;

  char separator() const { return separator_; }
  /// Those with a field that is not empty.
  std::span<const Record> all() const { return records_; }
  /// The others, blank lines included.
  std::span<const Record> blanks() const { return blanks_; }
  /// Empty past the record's end.
  std::string_view field(const Record& record, std::size_t column) const {
    return column < record.size ? fields_[record.first + column] : std::string_view();
  }
  bool is_quoted(const Record& record, std::size_t column) const {
    return column < record.size && quoted_[record.first + column];
  }
  bool is_all_quoted(const Record& record) const;
  /// The commonest number of fields, where a record of one field counts for half.
  std::size_t usual_size() const;

 private:
  /// Nothing if a quote is misplaced, with the reason in `problem_`.
  std::optional<std::string_view> next_field();

  std::string text_;  ///< quoted fields are unescaped in place
  char separator_;
  std::size_t at_ = 0, line_;
  const char* problem_ = nullptr;
  std::vector<std::string_view> fields_;
  std::vector<bool> quoted_;  ///< for each field
  std::vector<Record> records_, blanks_;
};

/// The one of tab, semicolon, bar and comma that best cuts the text's start into equal records.
/// LF if there is one column. R's tables may also have a space.
char guess_separator(std::string_view text);

}  // namespace ebb::detail
