// Cutting a byte stream into lines, and checking their encoding.
#include "framework/files/line_reader.h"

#include <algorithm>

#include "framework/files/fields.h"
#include "framework/formats/file_kind.h"

namespace ebb::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t text_buffer_bytes = std::size_t{1} << 16;
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

}  // namespace

LineReader::LineReader(InputFile source)
    : stream_(std::move(source)), buffer_(text_buffer_bytes, '\0') {
  if (!has_text()) return;
  hint_ = hint_at_file_kind(std::as_bytes(std::span(pending_)));
  for (const std::string_view mark : {"\xff\xfe"sv, "\xfe\xff"sv, "\0\0\xfe\xff"sv}) {
    if (pending_.starts_with(mark)) file().reject("it is UTF-16 or UTF-32; save it as UTF-8");
  }
  if (pending_.starts_with(byte_order_mark)) pending_.remove_prefix(byte_order_mark.size());
}

std::optional<std::string_view> LineReader::next() {
  if (!has_text()) return std::nullopt;
  ++number_;
  line_.clear();
  ended_ = false;
  while (has_text()) {
    const auto stop = std::find_if(pending_.begin(), pending_.end(), [](char byte) {
      return byte == '\n' || byte == '\r' || byte == '\0';
    });
    line_.append(pending_.begin(), stop);
    pending_.remove_prefix(stop - pending_.begin());
    if (pending_.empty()) continue;
    const char ending = pending_.front();
    if (ending == '\0') reject("it has a null byte, so it is binary or UTF-16, and not UTF-8 text");
    pending_.remove_prefix(1);
    if (ending == '\r' && has_text() && pending_.front() == '\n') pending_.remove_prefix(1);
    ended_ = true;
    break;
  }
  return line_;
}

std::optional<std::string_view> LineReader::next_filled() {
  std::optional<std::string_view> line = next();
  while (line && trim(*line).empty()) line = next();
  return line;
}

void LineReader::expect_utf8() const {
  if (!is_utf8(line_))
    reject("byte {} is not UTF-8; save the file as UTF-8", utf8_prefix(line_) + 1);
}

void LineReader::reject_at(std::size_t line, std::string_view reason) const {
  file().reject("line {}: {}{}", line, reason, line == 1 ? hint_ : "");
}

bool LineReader::has_text() {
  if (pending_.empty()) {
    pending_ = {buffer_.data(), stream_.read(std::as_writable_bytes(std::span(buffer_)))};
  }
  return !pending_.empty();
}

}  // namespace ebb::detail
