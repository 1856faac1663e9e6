// The tokens that are found in a text before it is split into words.
#pragma once

#include <map>

#include "nodes/pretrained/text/pattern.h"

namespace ebb::pretrained {

struct AddedToken {
  int id;
  bool is_special;
  bool is_whole_word;            ///< it does not count within a word
  bool takes_left, takes_right;  ///< the white space on that side
};

class AddedTokens {
 public:
  void add(std::string_view text, const AddedToken& token);

  /// Calls `take` with each token's id, and with -1 for each text between them. Of tokens that
  /// overlap, the first counts, and then the longest.
  void cut(std::string_view text, bool finds_special,
           const std::function<void(std::string_view piece, int id)>& take) const;

 private:
  /// Of a tree in which each path spells the start of a token.
  struct Node {
    std::map<char, std::size_t> next;
    std::optional<AddedToken> token;
  };

  /// Null if none starts the text. Otherwise it sets `size`.
  const AddedToken* longest_at(std::string_view text, std::size_t& size) const;
  bool is_in_word(std::string_view character) const;

  std::vector<Node> nodes_ = std::vector<Node>(1);
  Pattern word_character_{R"([\w\x{200C}\x{200D}])"};
};

}  // namespace ebb::pretrained
