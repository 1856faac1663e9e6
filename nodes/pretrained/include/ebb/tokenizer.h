// Text to the ids of tokens and back, as a tokenizer.json of Hugging Face describes it.
#pragma once

#include <ebb/shape.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ebb {
namespace pretrained {
struct TokenizerState;
struct TextStreamState;
}  // namespace pretrained

struct EncodeOptions {
  /// Adds the tokens that the model expects around a text, such as [CLS] and [SEP].
  bool add_special = true;
  /// Unless 0, the ends of the texts are cut so that there are at most so many ids.
  Integer max_length = 0;
  /// If false, a text that spells a special token is taken as ordinary text.
  bool parse_special = true;
};

struct TokenPair {
  std::vector<int> ids;
  std::vector<int> types;  ///< for each id; usually 0 for the first text and 1 for the second
};

struct DecodeOptions {
  bool skip_special = true;
};

/// Copies share their tables, and any number of threads may use one.
class Tokenizer {
 public:
  /// `path` is the file, or names a model as for Pretrained. A part of the file that is not
  /// supported is an error. Its settings of padding and truncation are not applied.
  explicit Tokenizer(const std::string& path);
  // A move makes a copy, so that no tokenizer is ever empty.
  Tokenizer(const Tokenizer&) = default;
  Tokenizer& operator=(const Tokenizer&) = default;

  /// Bytes that are not UTF-8 count as U+FFFD.
  std::vector<int> encode(std::string_view text, const EncodeOptions& options = {}) const;
  TokenPair encode_pair(std::string_view first, std::string_view second,
                        const EncodeOptions& options = {}) const;
  /// Always UTF-8. An id that has no token gives no text, since models may have spare ones.
  std::string decode(std::span<const int> ids, const DecodeOptions& options = {}) const;

  /// One more than the greatest id.
  int size() const;
  std::optional<int> id(std::string_view token) const;
  /// As the file spells it.
  std::optional<std::string> token(int id) const;

 private:
  friend class TextStream;
  std::shared_ptr<const pretrained::TokenizerState> state_;
};

/// Decodes one id at a time. The pieces are whole characters, and together what decode() gives.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer, const DecodeOptions& options = {});
  TextStream(const TextStream&) = delete;
  TextStream& operator=(const TextStream&) = delete;
  ~TextStream();

  /// The text that is now certain, which may be none.
  std::string add(int id);
  /// What has been held back. The stream then starts anew.
  std::string finish();

 private:
  std::unique_ptr<pretrained::TextStreamState> state_;
};

}  // namespace ebb
