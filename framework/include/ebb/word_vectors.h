// Reading word vectors in the text formats of GloVe, word2vec and fastText.
#pragma once

#include <ebb/shape.h>
#include <ebb/vocabulary.h>

#include <string>
#include <vector>

namespace ebb {

struct WordVectors {
  Vocabulary words = {};           ///< in the file's order, with no unknown word
  Shape shape = {};                ///< [words, width]
  std::vector<float> values = {};  ///< row-major; a word's id is its row
};

/// Reads lines of a word and its numbers, plain or gzip, with or without a first line that gives
/// the count and the width. A word that comes twice keeps its first vector.
WordVectors read_word_vectors(const std::string& path);
/// The same, but it keeps only the words that `wanted` has, and needs memory only for those.
WordVectors read_word_vectors(const std::string& path, const Vocabulary& wanted);

}  // namespace ebb
