// Code points of UTF-8 text, and its normal forms.
#pragma once

#include <utf8proc.h>

#include <string>
#include <string_view>

namespace ebb::pretrained {

using Code = utf8proc_int32_t;

inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// Takes the first character off text that is valid and not empty.
inline Code take_code(std::string_view& text) {
  Code code = static_cast<unsigned char>(text[0]);
  text.remove_prefix(code < 0x80
                         ? 1
                         : utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                            std::ssize(text), &code));
  return code;
}
/// The same, giving its bytes.
inline std::string_view take_character(std::string_view& text) {
  const std::string_view all = text;
  take_code(text);
  return all.substr(0, all.size() - text.size());
}
/// Of text that is valid and not empty.
std::string_view last_character(std::string_view text);
void append_code(std::string& text, Code code);

/// Takes bytes off `bytes` and gives them as valid text. Each greatest start of a character that
/// does not go on becomes U+FFFD, as Unicode advises. Unless `is_end`, it leaves one that may yet.
std::string take_valid(std::string_view& bytes, bool is_end);
inline std::string repaired(std::string_view bytes) { return take_valid(bytes, true); }

bool is_white_space(Code code);
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

/// NFD, or with `composes` NFC; NFKD or NFKC if `is_compatible`.
std::string normal_form(std::string_view text, bool composes, bool is_compatible);

}  // namespace ebb::pretrained
