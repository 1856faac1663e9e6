// Parsing CoNLL-U, and checking that each sentence's IDs fit together.
#include <ebb/conllu.h>

#include <algorithm>
#include <utility>

#include "framework/files/fields.h"
#include "framework/files/line_reader.h"

namespace ebb {
namespace detail {
namespace {

constexpr std::size_t column_count = 10;

/// "7", "7-8" or "7.1".
struct Id {
  int first = 0;
  char separator = '\0';
  int second = 0;
};

std::optional<Id> parse_id(std::string_view text) {
  const std::size_t split = text.find_first_of("-.");
  const std::optional<int> first = parse_count<int>(text.substr(0, split));
  if (!first) return std::nullopt;
  if (split == std::string_view::npos) return Id{*first};
  const std::optional<int> second = parse_count<int>(text.substr(split + 1));
  return second ? std::optional(Id{*first, text[split], *second}) : std::nullopt;
}

class ConlluParser {
 public:
  ConlluParser(const std::string& path, const TextOptions& options)
      : lines_(InputFile(path), options.encoding) {}

  std::vector<ConlluSentence> parse() {
    bool after_blank = false;
    while (const std::optional<std::string_view> whole_line = lines_.next()) {
      const std::string_view line = trim(*whole_line);
      if (line.starts_with('#')) {
        start_sentence(after_blank);
        sentence_.comments.emplace_back(trim(line.substr(1)));
      } else if (!line.empty()) {
        take_row(line, after_blank);
      }
      after_blank = line.empty();
    }
    if (sentence_.line != 0) finish_sentence();
    return std::move(sentences_);
  }

 private:
  int word_count() const { return static_cast<int>(sentence_.words.size()); }

  /// For a comment, or a row that no word comes before: ends the last sentence, if it has words.
  void start_sentence(bool after_blank) {
    if (word_count() > 0) {
      if (!after_blank) lines_.reject("a sentence starts here, but no blank line ends the last");
      finish_sentence();
    }
    if (sentence_.line == 0) sentence_.line = lines_.number();
  }

  /// The ID tells where a sentence starts, so that a stray blank line does not cut one in two.
  void take_row(std::string_view line, bool after_blank) {
    const std::vector<std::string_view> columns = split_at(line, '\t');
    if (columns.size() != column_count) {
      lines_.reject("expected {} columns separated by tabs, but found {} in {}", column_count,
                    columns.size(), excerpt(line));
    }
    const std::optional<Id> id = parse_id(trim(columns[0]));
    if (!id) lines_.reject("the ID {} is not like 7, 7-8 or 7.1", excerpt(columns[0]));
    const int words_before = id->separator == '.' ? id->first : id->first - 1;
    if (words_before == 0) start_sentence(after_blank);
    if (words_before != word_count() || !continues_its_kind(*id)) {
      lines_.reject("the ID {} is out of order; the next word is {}", excerpt(columns[0]),
                    word_count() + 1);
    }
    ConlluWord word = parse_word(columns);
    if (id->separator == '-') {
      refer_to(id->second);
      sentence_.ranges.push_back({std::move(word), id->first, id->second});
    } else if (id->separator == '.') {
      sentence_.empty_nodes.push_back({std::move(word), id->first, id->second});
    } else {
      sentence_.words.push_back(std::move(word));
    }
  }

  /// Ranges do not overlap, and the empty nodes after one word count from 1.
  bool continues_its_kind(const Id& id) const {
    if (id.separator == '-') {
      const auto& ranges = sentence_.ranges;
      return id.second >= id.first && (ranges.empty() || ranges.back().last < id.first);
    }
    if (id.separator != '.') return true;
    const auto& nodes = sentence_.empty_nodes;
    const bool is_first = nodes.empty() || nodes.back().after != id.first;
    return id.second == (is_first ? 1 : nodes.back().number + 1);
  }

  ConlluWord parse_word(const std::vector<std::string_view>& columns) {
    const auto text = [&](std::size_t column) {
      if (columns[column].empty()) lines_.reject("column {} is empty; write _ there", column + 1);
      // Spaces are the whole form of a token in some tokenizers' output.
      const std::string_view trimmed = trim(columns[column]);
      return std::string(trimmed.empty() ? columns[column] : trimmed);
    };
    const std::string head_text = text(6);
    const std::optional<int> head = parse_count<int>(head_text);
    if (!head && head_text != "_") {
      lines_.reject("the head {} is not a word's ID, 0 or _", excerpt(head_text));
    }
    if (head) refer_to(*head);
    return {text(1), text(2), text(3), text(4), text(5), head, text(7), text(8), text(9)};
  }

  void refer_to(int word) {
    if (word > highest_word_) highest_word_line_ = lines_.number();
    highest_word_ = std::max(highest_word_, word);
  }

  void finish_sentence() {
    if (word_count() == 0) {
      lines_.reject_at(sentence_.line, "the sentence that starts here has no words");
    }
    if (highest_word_ > word_count()) {
      lines_.reject_at(highest_word_line_,
                       fmt::format("it refers to word {}, but its sentence has {}", highest_word_,
                                   word_count()));
    }
    highest_word_ = 0;
    sentence_.words.shrink_to_fit();
    sentences_.push_back(std::exchange(sentence_, {}));
  }

  LineReader lines_;
  std::vector<ConlluSentence> sentences_;
  ConlluSentence sentence_;  ///< the one being read
  int highest_word_ = 0;     ///< that its heads and ranges refer to
  std::size_t highest_word_line_ = 0;
};

}  // namespace
}  // namespace detail

std::vector<ConlluSentence> read_conllu(const std::string& path, const TextOptions& options) {
  return detail::ConlluParser(path, options).parse();
}

}  // namespace ebb
