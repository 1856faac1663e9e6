// What make_tokenizers.py has stored.
#pragma once

#include "tests/nodes/pretrained/tiny_models.h"

namespace ebb::test {

inline const Json& tokenizer_results() {
  static const Json results = json_at(EBB_PRETRAINED_RESULTS "/tokenizers.json");
  return results;
}

/// In many scripts, with emoji, special tokens and stray bytes.
inline std::vector<std::string> awkward_texts() {
  std::vector<std::string> texts;
  for (const Json& bytes : tokenizer_results()["texts"]) {
    const auto numbers = bytes.get<std::vector<unsigned char>>();
    texts.emplace_back(numbers.begin(), numbers.end());
  }
  return texts;
}

inline Tokenizer tokenizer_of(const Json& file) {
  return Tokenizer(testing::ScratchFolder().write("tokenizer.json", file.dump()));
}

}  // namespace ebb::test
