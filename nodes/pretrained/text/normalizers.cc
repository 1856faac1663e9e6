// Stages that rewrite a text before it is split.
#include "nodes/pretrained/text/pattern.h"
#include "nodes/pretrained/text/stages.h"
#include "nodes/pretrained/text/unicode.h"

namespace ebb::pretrained {
namespace {

/// `rule` appends what each character becomes.
template <class Rule>
Normalizer by_character(Rule rule) {
  return [rule](std::string_view text) {
    std::string result;
    result.reserve(text.size());
    while (!text.empty()) rule(result, take_code(text));
    return result;
  };
}

Normalizer to_form(bool composes, bool is_compatible) {
  return [=](std::string_view text) { return normal_form(text, composes, is_compatible); };
}

Normalizer without_categories(utf8proc_category_t first, utf8proc_category_t last) {
  return by_character([=](std::string& text, Code code) {
    if (code < 0x80 || utf8proc_category(code) < first || utf8proc_category(code) > last)
      append_code(text, code);
  });
}

void append_lower_case(std::string& text, Code code) {
  append_code(text, utf8proc_tolower(code));
  if (code == 0x130) append_code(text, 0x307);  // The dot of a capital I stays.
}

void append_clean(std::string& text, Code code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_control =
      category >= UTF8PROC_CATEGORY_CC && code != '\t' && code != '\n' && code != '\r';
  if (!is_control && code != 0xFFFD) append_code(text, is_white_space(code) ? ' ' : code);
}

/// The ranges are those that BERT's vocabularies were made with.
void append_with_ideographs_apart(std::string& text, Code code) {
  constexpr std::array<std::array<Code, 2>, 7> ranges{{{0x3400, 0x4DBF},
                                                       {0x4E00, 0x9FFF},
                                                       {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF},
                                                       {0x2A700, 0x2B81F},
                                                       {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}}};
  const bool is_apart = code >= ranges[0][0] && std::ranges::any_of(ranges, [&](const auto& range) {
                          return code >= range[0] && code <= range[1];
                        });
  if (is_apart) text += ' ';
  append_code(text, code);
  if (is_apart) text += ' ';
}

void add_bert_normalizers(Settings& part, std::vector<Normalizer>& stages) {
  const bool lowers = part.flag("lowercase", true);
  if (part.flag("clean_text", true)) stages.push_back(by_character(append_clean));
  if (part.flag("handle_chinese_chars", true))
    stages.push_back(by_character(append_with_ideographs_apart));
  if (part.flag("strip_accents", lowers)) {
    stages.push_back(to_form(false, false));
    stages.push_back(without_categories(UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN));
  }
  if (lowers) stages.push_back(by_character(append_lower_case));
}

/// Empty if the type is unknown.
Normalizer normalizer_of(const std::string& type, Settings& part) {
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return to_form(type.ends_with('C'), type.size() == 4);
  if (type == "Lowercase") return by_character(append_lower_case);
  if (type == "StripAccents") return without_categories(UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
  if (type == "Strip") {
    return [left = part.flag("strip_left", true),
            right = part.flag("strip_right", true)](std::string_view text) {
      if (left) text = without_leading_space(text);
      return std::string(right ? without_trailing_space(text) : text);
    };
  }
  if (type == "Prepend") {
    return [start = part.text("prepend")](std::string_view text) {
      return text.empty() ? "" : start + std::string(text);
    };
  }
  if (type != "Replace") return {};
  return [pattern = Pattern::of(part), with = part.text("content")](std::string_view text) {
    return pattern.replace(text, with);
  };
}

}  // namespace

std::vector<Normalizer> read_normalizers(Settings& file) {
  std::vector<Normalizer> stages;
  for_each_stage(file, "normalizer", "normalizers", [&](const std::string& type, Settings& part) {
    if (type != "BertNormalizer") return stages.emplace_back(normalizer_of(type, part)) != nullptr;
    add_bert_normalizers(part, stages);
    return true;
  });
  return stages;
}

}  // namespace ebb::pretrained
