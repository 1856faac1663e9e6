// A softmax over a large vocabulary in two steps: a class, then a word of that class.
#pragma once

#include <ebb/graph.h>

#include <memory>
#include <vector>

namespace ebb {

/// p(word | x) = p(class | x) p(word | class, x). Adds linear layers to the scope: `classes`
/// [classes, inputs], and `words.K` [words of class K, inputs] for each class of several words,
/// with its words in rising order. Copies share the parameters.
class ClassFactoredSoftmax {
 public:
  /// Word w is of class word_classes[w]. Classes count from 0, and none may be empty.
  ClassFactoredSoftmax(const Scope& scope, Integer inputs, const std::vector<int>& word_classes,
                       Location where = Location::here());
  // A move makes a copy, so that no layer is ever empty.
  ClassFactoredSoftmax(const ClassFactoredSoftmax&) = default;
  ClassFactoredSoftmax& operator=(const ClassFactoredSoftmax&) = default;

  /// -log p(word | x) for x [inputs]. It scores only the classes and the words of one class.
  Expr loss(Operand x, Integer word) const;
  /// log p(word | x) for every word: [inputs] to [words], or [batch, inputs] to [batch, words].
  Expr log_probabilities(Operand x) const;
  /// The likeliest word, as i64. It need not be of the likeliest class, so all words are scored.
  Expr predict(Operand x) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace ebb
