// Searching a text for added tokens.
#include "nodes/pretrained/text/added_tokens.h"

#include "nodes/pretrained/text/unicode.h"

namespace ebb::pretrained {

void AddedTokens::add(std::string_view text, const AddedToken& token) {
  std::size_t at = 0;
  for (const char byte : text) {
    at = nodes_[at].next.emplace(byte, nodes_.size()).first->second;
    if (at == nodes_.size()) nodes_.emplace_back();
  }
  if (!nodes_[at].token) nodes_[at].token = token;
}

const AddedToken* AddedTokens::longest_at(std::string_view text, std::size_t& size) const {
  const AddedToken* found = nullptr;
  for (std::size_t at = 0, i = 0; i < text.size(); ++i) {
    const auto next = nodes_[at].next.find(text[i]);
    if (next == nodes_[at].next.end()) break;
    if (const std::optional<AddedToken>& token = nodes_[at = next->second].token) {
      found = &*token;
      size = i + 1;
    }
  }
  return found;
}

bool AddedTokens::is_in_word(std::string_view character) const {
  return word_character_.replace(character, "").empty();
}

void AddedTokens::cut(std::string_view text, bool finds_special,
                      const std::function<void(std::string_view, int)>& take) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t size = 1;
    const AddedToken* token = longest_at(text.substr(at), size);
    const std::size_t start = std::exchange(at, at + size);
    if (!token || (token->is_special && !finds_special)) continue;
    if (std::string_view rest = text.substr(at); token->is_whole_word) {
      if (start > 0 && is_in_word(last_character(text.substr(0, start)))) continue;
      if (!rest.empty() && is_in_word(take_character(rest))) continue;
    }
    std::string_view before = text.substr(done, start - done);
    if (token->takes_left) before = without_trailing_space(before);
    if (!before.empty()) take(before, -1);
    take({}, token->id);
    done = at =
        token->takes_right ? text.size() - without_leading_space(text.substr(at)).size() : at;
  }
  if (done < text.size()) take(text.substr(done), -1);
}

}  // namespace ebb::pretrained
