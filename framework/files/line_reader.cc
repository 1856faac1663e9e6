// Cutting a byte stream into lines, and checking their encoding.
#include "framework/files/line_reader.h"

#include <algorithm>

#include "framework/files/file_kind.h"

namespace ebb::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t text_buffer_bytes = std::size_t{1} << 16;
constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// The bytes of the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t character_bytes(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return 1;
  const std::size_t count = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < count) return 0;
  char32_t code = lead & (0x7fU >> count);
  for (const char byte : text.substr(1, count - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  const bool overlong = (count == 3 && code < 0x800) || (count == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return overlong || surrogate || code > 0x10ffff ? 0 : count;
}

}  // namespace

LineReader::LineReader(std::string path)
    : stream_(std::move(path)), buffer_(text_buffer_bytes, '\0') {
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
    break;
  }
  return line_;
}

void LineReader::expect_utf8() const {
  for (std::string_view rest = line_; !rest.empty();) {
    const std::size_t count = character_bytes(rest);
    if (count == 0) {
      reject("byte {} is not UTF-8; save the file as UTF-8", line_.size() - rest.size() + 1);
    }
    rest.remove_prefix(count);
  }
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
