// Passing text through a tokenizer's stages, in both directions.
#include <ebb/tokenizer.h>

#include "nodes/pretrained/files/folder.h"
#include "nodes/pretrained/text/added_tokens.h"
#include "nodes/pretrained/text/frames.h"
#include "nodes/pretrained/text/stages.h"
#include "nodes/pretrained/text/unicode.h"

namespace ebb {
namespace pretrained {

struct TokenizerState {
  TokenizerState(Settings& file, Settings& model)
      : normalizers(read_normalizers(file)),
        splitters(read_splitters(file)),
        decoders(read_decoders(file)),
        frames(file),
        tokens(model),
        encode_word(read_word_encoder(model, tokens)) {
    for (const auto& [token, id] : tokens.ids) spellings[id] = token;
    for (const Json& listed : file.list("added_tokens"))
      add_token(Settings(listed, "added_tokens"));
    for (const auto& [id, token] : spellings) size = std::max(size, id + 1);
  }

  void add_token(Settings token) {
    const std::string text = token.text("content");
    const int listed = token.count("id", {}, 0), known = tokens.find(text);
    const AddedToken added{known >= 0 ? known : listed, token.flag("special", false),
                           token.flag("single_word", false), token.flag("lstrip", false),
                           token.flag("rstrip", false)};
    const bool is_normalized = token.flag("normalized", !added.is_special);
    token.finish();
    if (text.empty()) return;
    spellings[added.id] = is_normalized ? normalized(text) : text;
    (is_normalized ? after_normalizing : before_normalizing).add(spellings[added.id], added);
    added_ids.emplace(text, added.id);
    if (added.is_special) special.insert(added.id);
  }

  std::string normalized(std::string_view text) const {
    std::string result(text);
    for (const Normalizer& stage : normalizers) result = stage(result);
    return result;
  }

  void encode_piece(std::size_t stage, std::string_view piece, bool is_first,
                    std::vector<int>& ids) const {
    if (stage == splitters.size()) return encode_word(piece, ids);
    const auto take = [&](std::string_view part, bool starts) {
      encode_piece(stage + 1, part, starts, ids);
    };
    splitters[stage](piece, is_first, std::ref(take));
  }

  std::vector<int> encode(std::string_view bytes, bool finds_special) const {
    const std::string text = repaired(bytes);
    std::vector<int> ids;
    before_normalizing.cut(text, finds_special, [&](std::string_view raw, int raw_id) {
      if (raw_id >= 0) return ids.push_back(raw_id);
      const std::string clean = normalized(raw);
      const bool keeps_start =
          raw.data() == text.data() && !normalized(take_character(raw)).empty();
      after_normalizing.cut(clean, finds_special, [&](std::string_view piece, int id) {
        if (id >= 0) return ids.push_back(id);
        encode_piece(0, piece, keeps_start && piece.data() == clean.data(), ids);
      });
    });
    return ids;
  }

  std::vector<Normalizer> normalizers;
  std::vector<Splitter> splitters;
  std::vector<Decoder> decoders;
  Frames frames;
  TokenIds tokens;
  WordEncoder encode_word;
  AddedTokens before_normalizing, after_normalizing;
  std::map<std::string, int, std::less<>> added_ids;
  std::unordered_map<int, std::string> spellings;
  std::set<int> special;
  int size = 0;
};

struct TextStreamState {
  std::string pass_on(std::vector<std::string> tokens, bool is_end) {
    for (Decoder& stage : decoders) stage(tokens, is_end);
    std::string text;
    for (const std::string& token : tokens) text += token;
    return text;
  }

  std::shared_ptr<const TokenizerState> tokenizer;
  DecodeOptions options;
  std::vector<Decoder> decoders = tokenizer->decoders;
};

}  // namespace pretrained

Tokenizer::Tokenizer(const std::string& path) {
  using namespace pretrained;
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(path, ignored);
  read_json(is_file ? path : find_file(find_folder(path), {"tokenizer.json"}),
            [&](const Json& root) {
              Settings file(root), model = file.object("model");
              file.require("version", "1.0");
              file.ignore("truncation padding");
              model.choice("type", {"BPE", "WordPiece"}, "BPE");
              state_ = std::make_shared<TokenizerState>(file, model);
              model.finish();
              file.finish();
            });
}

std::vector<int> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return state_->frames.around({state_->encode(text, options.parse_special)}, options).ids;
}

TokenPair Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                 const EncodeOptions& options) const {
  return state_->frames.around(
      {state_->encode(first, options.parse_special), state_->encode(second, options.parse_special)},
      options);
}

std::string Tokenizer::decode(std::span<const int> ids, const DecodeOptions& options) const {
  TextStream stream(*this, options);
  std::string text;
  for (const int id : ids) text += stream.add(id);
  return text + stream.finish();
}

int Tokenizer::size() const { return state_->size; }

std::optional<int> Tokenizer::id(std::string_view token) const {
  if (const auto added = state_->added_ids.find(token); added != state_->added_ids.end())
    return added->second;
  const int found = state_->tokens.find(token);
  return found < 0 ? std::nullopt : std::optional(found);
}

std::optional<std::string> Tokenizer::token(int id) const {
  const auto found = state_->spellings.find(id);
  return found == state_->spellings.end() ? std::nullopt : std::optional(found->second);
}

TextStream::TextStream(const Tokenizer& tokenizer, const DecodeOptions& options)
    : state_(new pretrained::TextStreamState{tokenizer.state_, options}) {}

TextStream::~TextStream() = default;

std::string TextStream::add(int id) {
  if (id < 0) detail::fail("decode: {} is no token's id", id);
  const pretrained::TokenizerState& tokenizer = *state_->tokenizer;
  const auto found = tokenizer.spellings.find(id);
  if (found == tokenizer.spellings.end() ||
      (state_->options.skip_special && tokenizer.special.contains(id)))
    return "";
  return state_->pass_on({found->second}, false);
}

std::string TextStream::finish() {
  std::string rest = state_->pass_on({}, true);
  state_->decoders = state_->tokenizer->decoders;
  return rest;
}

}  // namespace ebb
