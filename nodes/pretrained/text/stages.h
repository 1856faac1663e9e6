// The stages that text passes on its way to ids and back, each made from its part of the file.
#pragma once

#include <unordered_map>

#include "nodes/pretrained/files/settings.h"

namespace ebb::pretrained {

/// Calls `add` with the part's type and settings, or with those of each member of a "Sequence",
/// whose list is named `members`. A type for which it returns false is an error.
void for_each_stage(Settings& file, const std::string& key, const std::string& members,
                    const std::function<bool(const std::string& type, Settings& part)>& add);

using Normalizer = std::function<std::string(std::string_view text)>;
std::vector<Normalizer> read_normalizers(Settings& file);

/// `is_first` says whether the piece starts the whole text.
using TakePiece = std::function<void(std::string_view piece, bool is_first)>;
/// Hands on the pieces of a piece, none of them empty.
using Splitter = std::function<void(std::string_view piece, bool is_first, const TakePiece& take)>;
std::vector<Splitter> read_splitters(Settings& file);

/// The printable character that byte-level vocabularies have for a byte.
int character_of_byte(unsigned char byte);

/// The settings that the splitter and the decoder of this name share.
struct Metaspace {
  explicit Metaspace(Settings& part);
  std::string mark;
  enum class Prepend : std::uint8_t { always, first, never } prepend;
  bool splits;
};

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard's name
};

class TokenIds {
 public:
  /// From the "vocab" of the file's "model".
  explicit TokenIds(Settings& model);

  /// -1 if it has no such token.
  int find(std::string_view token) const {
    const auto found = ids.find(token);
    return found == ids.end() ? -1 : found->second;
  }

  std::unordered_map<std::string, int, TextHash, std::equal_to<>> ids;
};

/// Appends the ids of a word.
using WordEncoder = std::function<void(std::string_view word, std::vector<int>& ids)>;
/// `tokens` must outlive it.
WordEncoder read_word_encoder(Settings& model, const TokenIds& tokens);

/// Replaces the latest tokens by the next stage's. It may hold some back until `is_end`, so each
/// text needs a copy of it.
using Decoder = std::function<void(std::vector<std::string>& tokens, bool is_end)>;
std::vector<Decoder> read_decoders(Settings& file);

}  // namespace ebb::pretrained
