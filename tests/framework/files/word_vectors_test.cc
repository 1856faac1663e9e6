// Reading word vectors.
#include <ebb/word_vectors.h>

#include "tests/framework/files/text_forms.h"

namespace ebb::testing {
namespace {

using Strings = std::vector<std::string>;

Strings words_of(const WordVectors& vectors) {
  Strings words;
  for (int id = 0; id < vectors.words.size(); ++id) words.push_back(vectors.words.word(id));
  return words;
}

WordVectors vectors_of(const std::string& text) {
  return read_word_vectors(ScratchFolder().write("vectors", text));
}

TEST_CASE("word vectors read the same with or without a header, however the file was saved") {
  const std::string rows = "the 0.1 -2\n7\t1e-3  +.5\n. . . 3 4\n8\u00a01/2 1E2 1e-60\n\xc3 5 6\n";
  for (const char* header : {"", "5 2\n"}) {
    for_each_form(header + rows, [](const std::string& path) {
      const WordVectors vectors = read_word_vectors(path);
      CHECK(vectors.shape == Shape{5, 2});
      CHECK(words_of(vectors) == Strings{"the", "7", ". . .", "8\u00a01/2", "\xc3"});
      CHECK(vectors.values == std::vector<float>{0.1F, -2, 1e-3F, 0.5F, 3, 4, 100, 0, 5, 6});
    });
  }
}

TEST_CASE("only a first line of two whole numbers is a header") {
  CHECK(vectors_of("a 1\n2 3\n").shape == Shape{2, 1});
  CHECK(vectors_of("2 0.5\n").shape == Shape{1, 1});
  CHECK(vectors_of("1 2 3\n").shape == Shape{1, 2});
  CHECK(vectors_of("0 300\n").shape == Shape{0, 300});
}

TEST_CASE("a repeated word keeps its first vector") {
  const WordVectors vectors = vectors_of("3 1\na 1\na 2\nb 3\n");
  CHECK(words_of(vectors) == Strings{"a", "b"});
  CHECK(vectors.values == std::vector<float>{1, 3});
}

TEST_CASE("only the wanted words keep their vectors") {
  Vocabulary wanted({.unknown = "<unk>"});
  for (const char* word : {"c", "z", "a"}) wanted.add(word);
  const WordVectors vectors =
      read_word_vectors(ScratchFolder().write("vectors", "3 2\na 1 2\nb 3 4\nc 5 6\n"), wanted);
  CHECK(vectors.shape == Shape{2, 2});
  CHECK(words_of(vectors) == Strings{"a", "c"});
  CHECK(vectors.values == std::vector<float>{1, 2, 5, 6});
}

TEST_CASE("malformed word vectors are an error that names the line") {
  const auto read = [](const std::string& path) { return read_word_vectors(path); };
  check_refused(read, "a 1 2\nb 1\n", "line 2: 'b' has 1 values, but line 1 sets the width to 2");
  check_refused(read, "a 1 2\nb 1 2 3\n", "line 2: 'b' has 3 values");
  for (const std::string number : {"0,5", "nan", "-inf", "1e39", "1x", "+-1", "0x1p3"}) {
    check_refused(read, "a 1 2\nb 1 " + number, "line 2: '" + number + "' is not a finite number");
  }
  check_refused(read, "\n3 1\na 1\n", "line 2: the header promises 3 words, but there are 1");
  check_refused(read, "1 1\na 1\nb 2\n", "line 1: the header promises 1 words, but there are 2");
  check_refused(read, "99999999999 99999999999\na 1\n", "line 2: 'a' has 1 values");
  check_refused(read, "a,1,2\n", "line 1: expected a word and its numbers");
  check_refused(read, std::string("1 1\na \0\0\x80\x3f", 10), "binary");
  check_refused(read, "\n", "empty");
}

}  // namespace
}  // namespace ebb::testing
