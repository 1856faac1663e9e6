// Stages that turn tokens back into text, a few at a time.
#include <charconv>

#include "nodes/pretrained/text/pattern.h"
#include "nodes/pretrained/text/stages.h"
#include "nodes/pretrained/text/unicode.h"

namespace ebb::pretrained {
namespace {

using Tokens = std::vector<std::string>;

/// `rule` changes one token, and is told whether that is the first.
template <class Rule>
Decoder by_token(Rule rule) {
  return [rule, is_first = true](Tokens& tokens, bool /*is_end*/) mutable {
    for (std::string& token : tokens) rule(token, std::exchange(is_first, false));
  };
}

void replace_all(std::string& text, std::string_view part, std::string_view with) {
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; at += with.size())
    text.replace(at, part.size(), with);
}

Decoder word_piece_decoder(const std::string& prefix, bool tidies) {
  return by_token([=](std::string& token, bool is_first) {
    if (!is_first) token.starts_with(prefix) ? token.erase(0, prefix.size()) : token.insert(0, " ");
    if (!tidies) return;
    for (const std::string_view spaced : {" .", " ?", " !", " ,"})
      replace_all(token, spaced, spaced.substr(1));
    replace_all(token, " ' ", "'");
    replace_all(token, " do not", " don't");
    for (const std::string_view spaced : {" n't", " 'm", " 's", " 've", " 're"})
      replace_all(token, spaced, spaced.substr(1));
  });
}

Decoder byte_level_decoder() {
  std::array<std::int16_t, 512> byte_of{};
  byte_of.fill(-1);
  for (std::int16_t byte = 0; byte < 256; ++byte) byte_of[character_of_byte(byte)] = byte;
  return [byte_of, held = std::string()](Tokens& tokens, bool is_end) mutable {
    for (const std::string& token : tokens) {
      const std::size_t before = held.size();
      for (std::string_view rest = token; !rest.empty();) {
        const int byte = byte_of[std::min(take_code(rest), 511)];
        held += static_cast<char>(byte);
        if (byte >= 0) continue;
        held.replace(before, std::string::npos, token);  // an added token, which is plain text
        break;
      }
    }
    std::string_view rest = held;
    tokens = {take_valid(rest, is_end)};
    held = std::string(rest);
  };
}

/// A run of tokens such as <0xE2> is text only if all of it is valid, so it waits for its end.
Decoder byte_fallback_decoder() {
  return [run = std::string()](Tokens& tokens, bool is_end) mutable {
    Tokens given;
    const auto end_run = [&] {
      if (repaired(run) != run) {
        given.insert(given.end(), run.size(), std::string(replacement_character));
      } else if (!run.empty()) {
        given.push_back(run);
      }
      run.clear();
    };
    for (std::string& token : tokens) {
      unsigned char byte = 0;
      if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
          std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
        run += static_cast<char>(byte);
      } else {
        end_run();
        given.push_back(std::move(token));
      }
    }
    if (is_end) end_run();
    tokens = std::move(given);
  };
}

/// Takes up to `count` of `content` off the start of each token, or of all if they are fused.
Decoder strip_decoder(const std::string& content, int count, bool is_fused) {
  return [=, left = count](Tokens& tokens, bool /*is_end*/) mutable {
    for (std::string& token : tokens) {
      if (!is_fused) left = count;
      for (; left > 0 && token.starts_with(content); --left) token.erase(0, content.size());
      if (!token.empty()) left = 0;
    }
  };
}

/// Empty if the type is not supported here. After a stage that fuses all tokens into one, the
/// others would have to wait for the end of the text.
Decoder decoder_of(const std::string& type, Settings& part, bool& is_fused) {
  if (type == "Strip") {
    part.require("stop", 0);
    return strip_decoder(part.text("content"), part.count("start", 0, 0), is_fused);
  }
  if (std::exchange(is_fused, type == "Fuse" || type == "ByteLevel")) return {};
  if (type == "Fuse") return [](Tokens& /*tokens*/, bool /*is_end*/) {};
  if (type == "ByteLevel") {
    part.ignore("add_prefix_space trim_offsets use_regex");
    return byte_level_decoder();
  }
  if (type == "ByteFallback") return byte_fallback_decoder();
  if (type == "WordPiece")
    return word_piece_decoder(part.text("prefix", "##"), part.flag("cleanup", true));
  if (type == "Metaspace") {
    return by_token([settings = Metaspace(part)](std::string& token, bool is_first) {
      replace_all(token, settings.mark,
                  is_first && settings.prepend != Metaspace::Prepend::never ? "" : " ");
    });
  }
  if (type != "Replace") return {};
  return by_token(
      [pattern = Pattern::of(part), with = part.text("content")](
          std::string& token, bool /*is_first*/) { token = pattern.replace(token, with); });
}

}  // namespace

std::vector<Decoder> read_decoders(Settings& file) {
  if (!file.has("decoder")) {
    return {
        by_token([](std::string& token, bool is_first) { token.insert(0, is_first ? "" : " "); })};
  }
  std::vector<Decoder> stages;
  bool is_fused = false;
  for_each_stage(file, "decoder", "decoders", [&](const std::string& type, Settings& part) {
    return stages.emplace_back(decoder_of(type, part, is_fused)) != nullptr;
  });
  return stages;
}

}  // namespace ebb::pretrained
