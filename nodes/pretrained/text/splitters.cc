// Stages that cut a text into words, which the file calls pre-tokenizers.
#include "nodes/pretrained/text/pattern.h"
#include "nodes/pretrained/text/stages.h"
#include "nodes/pretrained/text/unicode.h"

namespace ebb::pretrained {
namespace {

/// What becomes of the matches that a text is cut at.
enum class Matches : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };

Matches matches_of(Settings& part) {
  return static_cast<Matches>(part.choice(
      "behavior", {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"},
      "Isolated"));
}

bool are_joined(Matches rule, bool was_match, bool is_match) {
  return rule == Matches::contiguous ? was_match == is_match
         : was_match                 ? rule == Matches::with_next && !is_match
                                     : rule == Matches::with_previous && is_match;
}

Splitter split_by(const Pattern& pattern, Matches rule, bool inverts = false) {
  return [=](std::string_view text, bool is_first, const TakePiece& take) {
    std::string_view open = text.substr(0, 0);
    bool was_match = false;
    const auto close = [&] {
      if (!open.empty() && !(was_match && rule == Matches::removed))
        take(open, is_first && open.data() == text.data());
    };
    pattern.cut(text, [&](std::string_view piece, bool found) {
      if (are_joined(rule, was_match, found != inverts)) {
        open = {open.data(), open.size() + piece.size()};
      } else {
        close();
        open = piece;
      }
      was_match = found != inverts;
    });
    close();
  };
}

Splitter starting_with(const std::string& start, bool only_first) {
  return [=](std::string_view text, bool is_first, const TakePiece& take) {
    if (text.starts_with(start) || (only_first && !is_first)) return take(text, is_first);
    take(start + std::string(text), is_first);
  };
}

void spell_bytes(std::string_view text, bool is_first, const TakePiece& take) {
  std::string spelt;
  for (const char byte : text) append_code(spelt, character_of_byte(byte));
  take(spelt, is_first);
}

void add_byte_level(Settings& part, std::vector<Splitter>& stages) {
  part.ignore("trim_offsets");
  if (part.flag("add_prefix_space", true)) stages.push_back(starting_with(" ", false));
  if (part.flag("use_regex", true)) {
    const Pattern words(
        R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)");
    stages.push_back(split_by(words, Matches::isolated));
  }
  stages.emplace_back(spell_bytes);
}

void add_metaspace(const Metaspace& settings, std::vector<Splitter>& stages) {
  stages.emplace_back([space = Pattern::literal(" "), mark = settings.mark](
                          std::string_view text, bool is_first, const TakePiece& take) {
    take(space.replace(text, mark), is_first);
  });
  if (settings.prepend != Metaspace::Prepend::never)
    stages.push_back(starting_with(settings.mark, settings.prepend == Metaspace::Prepend::first));
  if (settings.splits)
    stages.push_back(split_by(Pattern::literal(settings.mark), Matches::with_next));
}

}  // namespace

std::vector<Splitter> read_splitters(Settings& file) {
  std::vector<Splitter> stages;
  const auto keep_only = [&](const std::string& words) {
    stages.push_back(split_by(Pattern(words), Matches::removed, true));
  };
  // All of ASCII's signs count as punctuation.
  const std::string signs = R"(\p{P}$+<=>^`|~)";
  for_each_stage(
      file, "pre_tokenizer", "pretokenizers", [&](const std::string& type, Settings& part) {
        if (type == "BertPreTokenizer") {
          keep_only(fmt::format(R"([{0}]|[^\s{0}]+)", signs));
        } else if (type == "Whitespace") {
          keep_only(R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)");
        } else if (type == "WhitespaceSplit") {
          keep_only(R"(\S+)");
        } else if (type == "Punctuation") {
          stages.push_back(split_by(Pattern('[' + signs + ']'), matches_of(part)));
        } else if (type == "Digits") {
          stages.push_back(split_by(Pattern(R"(\p{N})"), part.flag("individual_digits", false)
                                                             ? Matches::isolated
                                                             : Matches::contiguous));
        } else if (type == "Split") {
          stages.push_back(
              split_by(Pattern::of(part), matches_of(part), part.flag("invert", false)));
        } else if (type == "ByteLevel") {
          add_byte_level(part, stages);
        } else if (type == "Metaspace") {
          add_metaspace(Metaspace(part), stages);
        } else {
          return false;
        }
        return true;
      });
  return stages;
}

}  // namespace ebb::pretrained
