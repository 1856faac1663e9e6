// Fields are quoted as in RFC 4180, but spaces may surround the quotes.
#include "framework/data/csv_records.h"

#include <algorithm>
#include <map>

#include "devices/base/fail.h"
#include "framework/data/csv_numbers.h"
#include "framework/files/fields.h"

namespace ebb::detail {
namespace {

/// Also trims no-break spaces, which come with text that was pasted into a spreadsheet.
std::string_view trim_cell(std::string_view text) {
  constexpr std::string_view no_break = "\xc2\xa0";
  for (text = trim(text); text.starts_with(no_break);) text = trim(text.substr(2));
  while (text.ends_with(no_break)) text = trim(text.substr(0, text.size() - 2));
  return text;
}

constexpr std::size_t sample_records = 200;

/// Two forms of R's, whose names are all in quotes, that counting fields would not find: the spaces
/// of write.table, and the decimal commas of write.csv2 in a lone column.
std::optional<char> separator_of_r(std::string_view text) {
  const CsvRecords sample(std::string(text), ' ', 1, sample_records);
  if (sample.all().size() < 2 || !sample.is_all_quoted(sample.all()[0])) return {};
  const CsvRecords::Record &names = sample.all()[0], &row = sample.all()[1];
  if (row.used > 1 && (names.size > 1 || sample.is_quoted(row, 0))) return ' ';
  bool has_comma = false;
  for (const CsvRecords::Record& record : sample.all().subspan(1)) {
    const std::string_view field = sample.field(record, 0);
    const bool is_number = !sample.is_quoted(record, 0) && CsvNumber(field).with_comma;
    if (names.size > 1 || record.size > 1 || (!is_number && field != "NA")) return {};
    has_comma |= field.find(',') != std::string_view::npos;
  }
  return has_comma ? std::optional(';') : std::nullopt;
}

}  // namespace

CsvRecords::CsvRecords(std::string text, char separator, std::size_t first_line,
                       std::optional<std::size_t> limit)
    : text_(std::move(text)), separator_(separator), line_(first_line) {
  if (!text_.ends_with('\n')) text_ += '\n';
  for (; at_ < text_.size() && records_.size() != limit; ++line_) {
    Record record{line_, fields_.size()};
    do {
      const std::size_t line = line_;
      const std::optional<std::string_view> field = next_field();
      if (!field && limit) return;
      if (!field) fail("line {}, column {}: {}", line, record.size + 1, problem_);
      fields_.push_back(*field);
      ++record.size;
      if (!field->empty()) record.used = record.size;
    } while (text_[at_++] != '\n');
    (record.used > 0 ? records_ : blanks_).push_back(record);
  }
}

std::optional<std::string_view> CsvRecords::next_field() {
  const auto at_end = [&] { return text_[at_] == separator_ || text_[at_] == '\n'; };
  while (!at_end() && is_space(text_[at_])) ++at_;
  const std::size_t start = at_;
  quoted_.push_back(text_[at_] == '"');
  if (!quoted_.back()) {
    while (!at_end()) ++at_;
    return trim_cell(std::string_view(text_).substr(start, at_ - start));
  }
  std::size_t end = start;
  // The text ends in LF, so a character follows each quote.
  for (++at_; at_ < text_.size() && (text_[at_] != '"' || text_[at_ + 1] == '"'); ++at_) {
    line_ += text_[at_] == '\n';
    at_ += text_[at_] == '"';
    text_[end++] = text_[at_];
  }
  problem_ = "the quote that opens this field is never closed";
  if (at_ == text_.size()) return std::nullopt;
  for (++at_; !at_end() && is_space(text_[at_]);) ++at_;
  problem_ = "text follows the quote that closes this field; a quote inside one must be doubled";
  if (!at_end()) return std::nullopt;
  return trim_cell(std::string_view(text_).substr(start, end - start));
}

bool CsvRecords::is_all_quoted(const Record& record) const {
  for (std::size_t column = 0; column < record.size; ++column) {
    if (!is_quoted(record, column)) return false;
  }
  return true;
}

std::size_t CsvRecords::usual_size() const {
  std::map<std::size_t, std::size_t> weights;
  // Comments above the table do not count, however many there are.
  const auto is_comment = [&](const Record& record) { return field(record, 0).starts_with('#'); };
  auto first = std::ranges::find_if_not(records_, is_comment);
  if (first == records_.end()) first = records_.begin();
  for (const Record& record : std::span(first, records_.end()))
    weights[record.size] += record.size > 1 ? 2 : 1;
  std::size_t usual = 0, most = 0;
  for (const auto& [size, weight] : weights) {
    if (weight >= most) usual = size;
    most = std::max(most, weight);
  }
  return usual;
}

char guess_separator(std::string_view text) {
  constexpr std::string_view candidates = "\t;|,";
  if (text.starts_with('"')) {
    if (const std::optional<char> separator = separator_of_r(text)) return *separator;
  }
  char best = '\n';
  double best_score = 0;
  for (const char separator : candidates) {
    const CsvRecords sample(std::string(text), separator, 1, sample_records);
    const std::size_t size = sample.usual_size();
    if (size < 2) continue;
    // A record scores less for each field that still holds what may be the true separator.
    double score = 0;
    for (const CsvRecords::Record& record : sample.all()) {
      for (std::size_t column = 0; column < size && record.size == size; ++column) {
        const std::string_view field = sample.field(record, column);
        const bool clean = field.find_first_of(candidates) == std::string_view::npos ||
                           field.find(separator) != std::string_view::npos ||
                           CsvNumber(field).is_number();
        score += (clean ? 1 : 0.5) / static_cast<double>(size);
      }
    }
    if (score > best_score + 1e-6) best = separator;
    best_score = std::max(best_score, score);
  }
  return best;
}

}  // namespace ebb::detail
