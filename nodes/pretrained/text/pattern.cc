// Compiling a pattern, and walking over its matches.
#include "nodes/pretrained/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace ebb::pretrained {
namespace {

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// Spells out the classes that PCRE2 defines otherwise, and refuses what it would misread.
std::string in_pcre_syntax(std::string_view expression) {
  std::string source;
  bool is_in_class = false;
  for (std::size_t i = 0; i < expression.size(); ++i) {
    const std::string_view next = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    const bool is_nested = is_in_class && (next == "[" || expression.substr(i, 2) == "&&");
    const bool repeats_count = i > 0 && expression.substr(i, 2) == "}+" && expression[i - 1] <= '9';
    if (is_nested || next == "\\h" || next == "\\H" || next == "\\b" || next == "\\B" ||
        (is_in_class && next == "\\W") || repeats_count)
      fail("the pattern {} is not supported, from its byte {} on", Json(expression).dump(), i);
    if (next == "[" || next == "]") is_in_class = next == "[";
    source += next == "\\s"   ? "\\p{White_Space}"
              : next == "\\S" ? "\\P{White_Space}"
              : next == "\\w" ? (is_in_class ? word : '[' + word + ']')
              : next == "\\W" ? "[^" + word + ']'
                              : std::string(next);
    i += next.size() - 1;
  }
  return source;
}

}  // namespace

Pattern::Pattern(const std::string& source, std::uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                            options | PCRE2_UTF, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail("the pattern {} is not supported: {}", Json(source).dump(), pcre_message(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Pattern::Pattern(std::string_view expression)
    : Pattern(in_pcre_syntax(expression), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C) {}

Pattern Pattern::literal(std::string_view text) { return {std::string(text), PCRE2_LITERAL}; }

Pattern Pattern::of(Settings& part) {
  Settings pattern = part.object("pattern");
  return pattern.has("String") ? literal(pattern.text("String")) : Pattern(pattern.text("Regex"));
}

void Pattern::cut(std::string_view text,
                  const std::function<void(std::string_view, bool)>& take) const {
  if (text.empty()) return;
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  std::size_t done = 0;
  // A match may be empty, but not where the last one ended.
  for (std::uint32_t options = 0;; options = PCRE2_NOTEMPTY_ATSTART) {
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                    options | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0)
      fail("Tokenizer: one of its patterns cannot follow this text: {}", pcre_message(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    if (bounds[0] > done) take(text.substr(done, bounds[0] - done), false);
    take(text.substr(bounds[0], bounds[1] - bounds[0]), true);
    done = bounds[1];
  }
  if (done < text.size()) take(text.substr(done), false);
}

std::string Pattern::replace(std::string_view text, std::string_view with) const {
  std::string result;
  cut(text, [&](std::string_view piece, bool is_match) { result += is_match ? with : piece; });
  return result;
}

}  // namespace ebb::pretrained
