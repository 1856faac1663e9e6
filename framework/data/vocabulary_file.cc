// A vocabulary as text: a header, then a line for each word with its count, in the order of ids.
#include <ebb/vocabulary.h>

#include "framework/files/atomic_file.h"
#include "framework/files/fields.h"
#include "framework/files/line_reader.h"

namespace ebb {
namespace detail {
namespace {

// The header is "ebb-vocabulary 1 SIZE with-unknown", or ends in "without-unknown".
constexpr std::string_view signature = "ebb-vocabulary", version = "1";
constexpr std::string_view with_unknown = "with-unknown", without_unknown = "without-unknown";

// Each of these bytes is written as a backslash and the letter in the same place.
constexpr std::string_view special_bytes{"\\\t\n\r\0", 5}, escape_letters = "\\tnr0";

std::string escape(std::string_view word) {
  std::string text;
  for (const char byte : word) {
    const std::size_t special = special_bytes.find(byte);
    if (special != std::string_view::npos) text += '\\';
    text += special == std::string_view::npos ? byte : escape_letters[special];
  }
  return text;
}

std::string unescape(const LineReader& lines, std::string_view text) {
  std::string word;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\\') {
      word += text[i];
      continue;
    }
    const auto special = ++i < text.size() ? escape_letters.find(text[i]) : std::string_view::npos;
    if (special == std::string_view::npos) {
      lines.reject("{} has a backslash that is not doubled", excerpt(text));
    }
    word += special_bytes[special];
  }
  return word;
}

}  // namespace
}  // namespace detail

void save(const std::string& path, const Vocabulary& vocabulary) {
  using namespace detail;
  std::string text = fmt::format("{} {} {} {}\n", signature, version, vocabulary.size(),
                                 vocabulary.unknown_id() ? with_unknown : without_unknown);
  for (int id = 0; id < vocabulary.size(); ++id) {
    text += fmt::format("{}\t{}\n", escape(vocabulary.word(id)), vocabulary.count(id));
  }
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

void load(const std::string& path, Vocabulary& vocabulary) {
  using namespace detail;
  LineReader lines(InputFile::settled(path));
  const std::optional<std::string_view> header = lines.next_filled();
  if (!header) lines.file().reject("it is empty");
  const std::vector<std::string_view> fields = split_at_spaces(*header);
  if (fields.size() < 2 || fields[0] != signature) {
    lines.reject("it does not start with '{}', so ebb::save did not write it", signature);
  }
  if (fields[1] != version) lines.reject("version {} needs a newer Ebb", excerpt(fields[1]));
  const std::optional<std::int64_t> size =
      fields.size() == 4 ? parse_count(fields[2]) : std::nullopt;
  if (!size || (fields[3] != with_unknown && fields[3] != without_unknown)) {
    lines.reject("the header should end in a size and '{}' or '{}'", with_unknown, without_unknown);
  }
  const bool has_unknown = fields[3] == with_unknown;

  Vocabulary loaded;
  while (const std::optional<std::string_view> line = lines.next_filled()) {
    const std::size_t tab = line->find('\t');
    const std::optional<std::int64_t> count =
        tab == std::string_view::npos ? std::nullopt : parse_count(trim(line->substr(tab)));
    if (!count) lines.reject("{} is not a word, a tab and a count", excerpt(*line));
    const std::string word = unescape(lines, line->substr(0, tab));
    if (loaded.find(word)) lines.reject("{} comes twice", excerpt(word));
    if (has_unknown && loaded.size() == 0) loaded = Vocabulary({.unknown = word});
    loaded.add(word, *count);
  }
  if (loaded.size() != *size) {
    lines.reject("the file ends after {} words, but its header promises {}", loaded.size(), *size);
  }
  vocabulary = std::move(loaded);
}

}  // namespace ebb
