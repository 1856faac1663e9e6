// Parsing word vectors. Memory follows the lines that are there, not the header's claim.
#include <ebb/word_vectors.h>

#include <cmath>

#include "framework/files/fields.h"
#include "framework/files/line_reader.h"

namespace ebb {
namespace detail {
namespace {

/// All that comes before a line's numbers. It may hold spaces, but no number after one: that cannot
/// be told from a vector that is too long. Nothing if the line does not have `width` numbers.
std::optional<std::string_view> word_of(std::span<const std::string_view> fields,
                                        std::size_t width) {
  if (fields.size() <= width) return std::nullopt;
  const std::span pieces = fields.first(fields.size() - width);
  for (const std::string_view piece : pieces.subspan(1)) {
    if (parse_float(piece)) return std::nullopt;
  }
  return std::string_view(pieces.front().begin(), pieces.back().end());
}

/// Keeps every word if `wanted` is null.
WordVectors read_vectors(const std::string& path, const Vocabulary* wanted) {
  LineReader lines{InputFile(path)};
  std::optional<std::string_view> line = lines.next_filled();
  if (!line) lines.file().reject("it is empty");
  const std::size_t first_line = lines.number();
  std::vector<std::string_view> fields = split_at_spaces(*line);
  const bool has_header = fields.size() == 2 && parse_count(fields[0]) && parse_count(fields[1]);
  const std::int64_t promised = has_header ? *parse_count(fields[0]) : 0;
  const std::size_t width = has_header ? *parse_count(fields[1]) : fields.size() - 1;
  if (width == 0)
    lines.reject("expected a word and its numbers, or a count and a width, separated by spaces");

  WordVectors vectors;
  std::int64_t rows = 0;
  if (has_header) line = lines.next_filled();
  for (; line; line = lines.next_filled(), ++rows) {
    fields = split_at_spaces(*line);
    const std::optional<std::string_view> word = word_of(fields, width);
    if (!word) {
      lines.reject("{} has {} values, but line {} sets the width to {}", excerpt(fields[0]),
                   fields.size() - 1, first_line, width);
    }
    const bool keep = (!wanted || wanted->find(*word)) && !vectors.words.find(*word);
    if (keep) vectors.words.add(*word);
    for (const std::string_view field : std::span(fields).last(width)) {
      const std::optional<float> value = parse_float(field);
      if (!value || !std::isfinite(*value))
        lines.reject("{} is not a finite number such as -0.25 or 1e-3", excerpt(field));
      if (keep) vectors.values.push_back(*value);
    }
  }
  if (has_header && promised != rows) {
    lines.reject_at(first_line,
                    fmt::format("the header promises {} words, but there are {}; download the "
                                "file again, or remove the header if it was cut on purpose",
                                promised, rows));
  }
  vectors.shape = {vectors.words.size(), width};
  return vectors;
}

}  // namespace
}  // namespace detail

WordVectors read_word_vectors(const std::string& path) {
  return detail::read_vectors(path, nullptr);
}

WordVectors read_word_vectors(const std::string& path, const Vocabulary& wanted) {
  return detail::read_vectors(path, &wanted);
}

}  // namespace ebb
