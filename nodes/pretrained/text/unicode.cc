// Repairing UTF-8, and normalizing it in time that no text can make quadratic.
#include "nodes/pretrained/text/unicode.h"

#include <algorithm>
#include <array>
#include <vector>

namespace ebb::pretrained {
namespace {

/// The bytes of the character that `bytes` starts with, or 0 if it starts with none.
std::size_t character_size(std::string_view bytes) {
  Code code = 0;
  return std::max<utf8proc_ssize_t>(
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes),
                       &code),
      0);
}

/// Whether more bytes could make these a character. After any first byte, the second may be at
/// least one of 0x80 and 0xA0.
bool starts_character(std::string_view bytes) {
  return std::ranges::any_of(std::array{"\x80\x80\x80", "\xA0\x80\x80"}, [&](const char* rest) {
    return character_size(std::string(bytes) + rest) > bytes.size();
  });
}

int combining_class(Code code) { return utf8proc_get_property(code)->combining_class; }

}  // namespace

std::string_view last_character(std::string_view text) {
  std::size_t first = text.size() - 1;
  while (is_continuation(text[first])) --first;
  return text.substr(first);
}

void append_code(std::string& text, Code code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

std::string take_valid(std::string_view& bytes, bool is_end) {
  std::string text;
  for (std::size_t size = 0; !bytes.empty(); bytes.remove_prefix(size)) {
    size = std::ranges::find_if(bytes, [](unsigned char byte) { return byte >= 0x80; }) -
           bytes.begin();
    if (size > 0 || (size = character_size(bytes)) > 0) {
      text += bytes.substr(0, size);
      continue;
    }
    while (size < bytes.size() && starts_character(bytes.substr(0, size + 1))) ++size;
    if (size == bytes.size() && !is_end) break;
    size = std::max<std::size_t>(size, 1);
    text += replacement_character;
  }
  return text;
}

bool is_white_space(Code code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string_view without_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(take_code(rest));) text = rest;
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && without_leading_space(last_character(text)).empty())
    text.remove_suffix(last_character(text).size());
  return text;
}

std::string normal_form(std::string_view text, bool composes, bool is_compatible) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; }))
    return std::string(text);
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (is_compatible ? UTF8PROC_COMPAT : 0));
  std::vector<Code> codes;
  for (std::array<Code, 18> parts{}; !text.empty();) {
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(take_code(text), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + std::min(count, std::ssize(parts)));
  }
  // utf8proc would order a run of marks by exchanging neighbours.
  for (auto first = codes.begin(); first != codes.end();) {
    const auto last = std::ranges::find(first + 1, codes.end(), 0, combining_class);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = last;
  }
  if (composes) codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string result;
  for (const Code code : codes) append_code(result, code);
  return result;
}

}  // namespace ebb::pretrained
