// Decoding a byte stream with iconv, and cutting it into lines.
#include "framework/files/line_reader.h"

#include <cstring>

#include "framework/files/fields.h"
#include "framework/files/file_kind.h"

namespace ebb::detail {

constexpr std::size_t text_piece_bytes = 1 << 16;

LineReader::LineReader(InputFile source, const std::optional<std::string>& encoding)
    : stream_(std::move(source)), encoding_(encoding.value_or("UTF-8")), has_option_(encoding) {
  using namespace std::string_view_literals;
  undecoded_ = stream_.read_text(text_piece_bytes);
  start_ = undecoded_.substr(0, 32);
  if (start_.starts_with("\xff\xfe\0\0"sv) || start_.starts_with("\0\0\xfe\xff"sv)) {
    encoding_ = "UTF-32";
  } else if (start_.starts_with("\xff\xfe") || start_.starts_with("\xfe\xff")) {
    encoding_ = "UTF-16";
  } else if (start_.starts_with("\xef\xbb\xbf")) {
    encoding_ = "UTF-8";
    undecoded_.erase(0, 3);  // iconv drops only the other marks.
  }
  if (!has_option_ && encoding_ == "UTF-8") return;
  iconv_t decoder = iconv_open("UTF-8", encoding_.c_str());
  if (reinterpret_cast<std::intptr_t>(decoder) == -1)
    file().reject("the encoding {} is unknown; `iconv -l` lists the names", excerpt(encoding_));
  decoder_.reset(decoder);
}

std::optional<std::string_view> LineReader::next() {
  if (!has_text()) return std::nullopt;
  ++number_;
  line_.clear();
  ended_ = false;
  while (!ended_ && has_text()) {
    const std::size_t length = std::strcspn(pending_.data(), "\r\n");
    line_ += pending_.substr(0, length);
    pending_.remove_prefix(length);
    if (pending_.empty()) continue;
    const char ending = pending_.front();
    if (ending == '\0') reject_as_not_text();
    pending_.remove_prefix(1);
    if (ending == '\r' && has_text() && pending_.front() == '\n') pending_.remove_prefix(1);
    ended_ = true;
  }
  return line_;
}

std::optional<std::string_view> LineReader::next_filled() {
  std::optional<std::string_view> line = next();
  while (line && trim(*line).empty()) line = next();
  return line;
}

void LineReader::reject_at(std::size_t line, std::string_view reason) const {
  file().reject("line {}: {}{}", line, reason, line == 1 ? hint_at_file_kind(start_) : "");
}

void LineReader::reject_as_not_text() const {
  file().reject("line {}, byte {}: it is {}not {} text; save it as UTF-8{}{}", number_,
                line_.size() + 1, is_undecodable_ ? "" : "a null byte, and ", encoding_,
                has_option_ ? ", or set encoding to its own, such as CP1252 or UTF-16LE"
                            : " if it is not binary",
                hint_at_file_kind(start_));
}

bool LineReader::has_text() {
  while (pending_.empty()) {
    stream_.append_to(undecoded_, text_piece_bytes);
    const std::size_t before = undecoded_.size();
    decode();
    if (text_.empty() && before == 0) return false;
    // A null character stands for bytes that iconv refuses, so that next() knows their place.
    is_undecodable_ = text_.empty() && undecoded_.size() == before;
    if (is_undecodable_) text_ += '\0';
    pending_ = text_;
  }
  return true;
}

/// What does not fit, or is only part of a character, stays in `undecoded_`.
void LineReader::decode() {
  text_.clear();
  if (!decoder_) return text_.swap(undecoded_);
  text_.resize(text_piece_bytes);
  char *from = undecoded_.data(), *to = text_.data();
  std::size_t unread = undecoded_.size(), unfilled = text_.size();
  // Given no input, iconv gives up a last letter that it was holding for an accent to follow.
  iconv(decoder_.get(), unread > 0 ? &from : nullptr, &unread, &to, &unfilled);
  text_.resize(text_.size() - unfilled);
  undecoded_.erase(0, undecoded_.size() - unread);
}

}  // namespace ebb::detail
