// From one word to ids: WordPiece, and byte-pair encoding.
#include <queue>

#include "nodes/pretrained/text/stages.h"
#include "nodes/pretrained/text/unicode.h"

namespace ebb::pretrained {
namespace {

/// -1 if the setting is absent.
int id_of_setting(Settings& model, const std::string& key, const TokenIds& tokens) {
  if (!model.has(key)) return -1;
  const int id = tokens.find(model.text(key));
  if (id < 0) model.refuse(key, "is not in the vocabulary");
  return id;
}

/// Takes the longest token that starts the rest of the word, again and again.
class WordPiece {
 public:
  WordPiece(Settings& model, const TokenIds& tokens)
      : tokens_(tokens),
        prefix_(model.text("continuing_subword_prefix", "##")),
        unknown_(id_of_setting(model, "unk_token", tokens)),
        most_characters_(model.count("max_input_chars_per_word", 100)) {
    if (unknown_ < 0) model.refuse("unk_token", "must name a token");
    for (const auto& [token, id] : tokens.ids) longest_ = std::max(longest_, token.size());
  }

  void operator()(std::string_view word, std::vector<int>& ids) const {
    const std::size_t before = ids.size();
    if (std::ssize(word) - std::ranges::count_if(word, is_continuation) <= most_characters_ &&
        add_pieces(word, ids))
      return;
    ids.resize(before);
    ids.push_back(unknown_);
  }

 private:
  bool add_pieces(std::string_view word, std::vector<int>& ids) const {
    std::string trial;
    for (std::string_view prefix; !word.empty(); prefix = prefix_) {
      trial.assign(prefix) += word.substr(0, longest_);
      int id = -1;
      while (trial.size() > prefix.size() && (id = tokens_.find(trial)) < 0) trial.pop_back();
      if (id < 0) return false;
      ids.push_back(id);
      word.remove_prefix(trial.size() - prefix.size());
    }
    return true;
  }

  const TokenIds& tokens_;
  std::string prefix_;
  int unknown_, most_characters_;
  std::size_t longest_ = 0;
};

/// Starts from characters, and merges neighbours in the order of a list.
class BytePairs {
 public:
  BytePairs(Settings& model, const TokenIds& tokens)
      : tokens_(tokens),
        prefix_(model.text("continuing_subword_prefix", "")),
        suffix_(model.text("end_of_word_suffix", "")),
        unknown_(id_of_setting(model, "unk_token", tokens)),
        fuses_unknown_(model.flag("fuse_unk", false)),
        tries_whole_(model.flag("ignore_merges", false)) {
    model.require("dropout", 0);
    const bool has_bytes = model.flag("byte_fallback", false);
    for (int byte = 0; byte < 256; ++byte)
      byte_ids_[byte] = has_bytes ? tokens.find(fmt::format("<0x{:02X}>", byte)) : -1;
    for (int rank = 0; const Json& merge : model.list("merges")) add_merge(merge, rank++);
  }

  void operator()(std::string_view word, std::vector<int>& ids) const {
    if (const int whole = tries_whole_ ? tokens_.find(word) : -1; whole >= 0)
      return ids.push_back(whole);
    const std::size_t first = ids.size();
    add_characters(word, ids);
    ids.resize(first + merge(std::span(ids).subspan(first)));
  }

 private:
  struct Merge {
    int rank, id;
  };
  static std::uint64_t key_of(std::uint64_t left, std::uint32_t right) {
    return left << 32 | right;
  }

  /// A merge is a list of two tokens, or in older files one string with a space between them.
  void add_merge(const Json& merge, int rank) {
    std::string left, right;
    if (merge.is_array() && merge.size() == 2) {
      merge[0].get_to(left);
      merge[1].get_to(right);
    } else if (const std::size_t space = merge.get_to(left).find(' '); space != std::string::npos) {
      right = left.substr(space + 1);
      left.resize(space);
    }
    const int joined = tokens_.find(left + right.substr(std::min(prefix_.size(), right.size())));
    if (std::min({tokens_.find(left), tokens_.find(right), joined}) < 0)
      fail("model.merges has {}, whose tokens are not all in the vocabulary", merge.dump());
    merges_[key_of(tokens_.find(left), tokens_.find(right))] = {rank, joined};
  }

  void add_characters(std::string_view word, std::vector<int>& ids) const {
    const auto has_id = [&](unsigned char byte) { return byte_ids_[byte] >= 0; };
    bool owes_unknown = false;
    std::string token;
    for (std::string_view prefix; !word.empty(); prefix = prefix_) {
      token.assign(prefix) += take_character(word);
      if (word.empty()) token += suffix_;
      const int id = tokens_.find(token);
      if (id < 0 && std::ranges::all_of(token, has_id)) {
        for (const unsigned char byte : token) ids.push_back(byte_ids_[byte]);
        continue;
      }
      if (owes_unknown && (id >= 0 || !fuses_unknown_)) ids.push_back(unknown_);
      owes_unknown = id < 0 && unknown_ >= 0;
      if (id >= 0) ids.push_back(id);
    }
    if (owes_unknown) ids.push_back(unknown_);
  }

  /// Merges in place, and returns how many are left. A heap keeps a long word from taking time in
  /// the square of its length.
  std::size_t merge(std::span<int> ids) const {
    const std::size_t none = ids.size();
    if (none < 2) return none;
    struct Neighbours {
      std::size_t left, right;
    };
    std::vector<Neighbours> around(none);
    for (std::size_t i = 0; i < none; ++i) around[i] = {i == 0 ? none : i - 1, i + 1};
    const auto merge_at = [&](std::size_t i) -> const Merge* {
      if (i == none || ids[i] < 0 || around[i].right == none) return nullptr;
      const auto found = merges_.find(key_of(ids[i], ids[around[i].right]));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::tuple<int, std::size_t, int>;  // the rank, the place and the new id
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> heap;
    const auto offer = [&](std::size_t i) {
      if (const Merge* found = merge_at(i)) heap.emplace(found->rank, i, found->id);
    };
    for (std::size_t i = 0; i < none; ++i) offer(i);
    while (!heap.empty()) {
      const auto [rank, i, id] = heap.top();
      heap.pop();
      if (const Merge* now = merge_at(i); !now || now->id != id) continue;
      const std::size_t gone = around[i].right;
      ids[i] = id;
      ids[gone] = -1;
      around[i].right = around[gone].right;
      if (around[i].right != none) around[around[i].right].left = i;
      offer(around[i].left);
      offer(i);
    }
    return std::remove(ids.begin(), ids.end(), -1) - ids.begin();
  }

  const TokenIds& tokens_;
  std::string prefix_, suffix_;
  int unknown_;
  bool fuses_unknown_, tries_whole_;
  std::array<int, 256> byte_ids_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace

WordEncoder read_word_encoder(Settings& model, const TokenIds& tokens) {
  // Early files name no type.
  if (model.text("type", model.has("merges") ? "BPE" : "WordPiece") == "BPE")
    return BytePairs(model, tokens);
  return WordPiece(model, tokens);
}

}  // namespace ebb::pretrained
