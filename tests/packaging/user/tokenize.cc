// A user's program that reads a tokenizer, and catches an error from that library.
#include <ebb/ebb.h>
#include <ebb/pretrained.h>

#include <fstream>
#include <iostream>

int main() try {
  std::ofstream("tokenizer.json") << R"({"pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##",
              "max_input_chars_per_word": 100, "vocab": {"?": 0, "cat": 1, "##s": 2}}})";
  const std::vector<int> ids = ebb::Tokenizer("tokenizer.json").encode("cats purr");
  std::cout << "Pretrained: " << ids.size() << " tokens\n";
  try {
    const ebb::Pretrained model(ebb::Context(), ".");
  } catch (const ebb::Error&) {
    return ids == std::vector{1, 2, 0} ? 0 : 1;
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
