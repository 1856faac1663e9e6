// Parsing word vectors. Memory follows the lines that are there, not the header's claim.
#include <ebb/word_vectors.h>

#include <cmath>

#include "framework/files/fields.h"
#include "framework/files/line_reader.h"

namespace ebb {
namespace detail {
namespace {

using Fields = std::span<const std::string_view>;

class WordVectorParser {
 public:
  /// Without `wanted`, every word is.
  WordVectorParser(const std::string& path, const Vocabulary* wanted)
      : lines_(InputFile(path)), wanted_(wanted) {}

  WordVectors parse() {
    std::int64_t rows = 0;
    while (const std::optional<std::string_view> line = lines_.next()) {
      const std::vector<std::string_view> fields = split_at_spaces(*line);
      if (fields.empty()) continue;
      if (width_ == 0 && take_first_line(fields)) continue;
      take_row(fields);
      ++rows;
    }
    if (width_ == 0) lines_.file().reject("it is empty");
    if (claimed_rows_ && *claimed_rows_ != rows) {
      lines_.reject_at(first_line_,
                       fmt::format("the header promises {} words, but there are {}; download the "
                                   "file again, or remove the header if it was cut on purpose",
                                   *claimed_rows_, rows));
    }
    vectors_.shape = {vectors_.words.size(), width_};
    return std::move(vectors_);
  }

 private:
  /// Sets the width, and returns whether the line is a header.
  bool take_first_line(Fields fields) {
    first_line_ = lines_.number();
    const auto claimed_width = fields.size() == 2 ? parse_count(fields[1]) : std::nullopt;
    if (claimed_width) claimed_rows_ = parse_count(fields[0]);
    width_ = claimed_rows_ ? static_cast<std::size_t>(*claimed_width) : fields.size() - 1;
    if (width_ == 0) {
      lines_.reject("expected a word and its numbers, or a count and a width, separated by spaces");
    }
    return claimed_rows_.has_value();
  }

  void take_row(Fields fields) {
    const std::string_view word = word_of(fields);
    const bool keep = (wanted_ == nullptr || wanted_->find(word)) && !vectors_.words.find(word);
    if (keep) vectors_.words.add(word);
    for (const std::string_view field : fields.last(width_)) {
      const std::optional<float> value = parse_float(field);
      if (!value || !std::isfinite(*value)) {
        lines_.reject("{} is not a finite number such as -0.25 or 1e-3", excerpt(field));
      }
      if (keep) vectors_.values.push_back(*value);
    }
  }

  /// All that comes before the numbers. It may hold spaces, but no number after one: that cannot
  /// be told from a vector that is too long.
  std::string_view word_of(Fields fields) const {
    bool fits = fields.size() > width_;
    const Fields pieces = fields.first(fits ? fields.size() - width_ : 1);
    for (const std::string_view piece : pieces.subspan(1)) fits = fits && !parse_float(piece);
    if (!fits) {
      lines_.reject("{} has {} values, but line {} sets the width to {}", excerpt(fields[0]),
                    fields.size() - 1, first_line_, width_);
    }
    return {pieces.front().data(), pieces.back().data() + pieces.back().size()};
  }

  LineReader lines_;
  const Vocabulary* wanted_;
  WordVectors vectors_;
  std::size_t width_ = 0, first_line_ = 0;    ///< 0 before the first line that is not blank
  std::optional<std::int64_t> claimed_rows_;  ///< nothing without a header
};

}  // namespace
}  // namespace detail

WordVectors read_word_vectors(const std::string& path) {
  return detail::WordVectorParser(path, nullptr).parse();
}

WordVectors read_word_vectors(const std::string& path, const Vocabulary& wanted) {
  return detail::WordVectorParser(path, &wanted).parse();
}

}  // namespace ebb
