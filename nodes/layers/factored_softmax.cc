// The class-factored softmax.
#include <ebb/activations.h>
#include <ebb/arithmetic.h>
#include <ebb/factored_softmax.h>
#include <ebb/indexing.h>
#include <ebb/layers.h>
#include <ebb/losses.h>
#include <ebb/reductions.h>
#include <ebb/shaping.h>

#include <algorithm>

#include "nodes/layers/layer_operands.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* factored_name = "ClassFactoredSoftmax";

std::vector<int> class_sizes(const std::vector<int>& word_classes, Location where) {
  require_positive(factored_name, "the number of words", std::ssize(word_classes), where);
  const auto [lowest, highest] = std::ranges::minmax(word_classes);
  if (lowest < 0 || highest >= std::ssize(word_classes)) {
    fail_at(where, "{}: {} words cannot have a class {}; number the classes from 0 without gaps",
            factored_name, word_classes.size(), lowest < 0 ? lowest : highest);
  }
  std::vector<int> sizes(static_cast<std::size_t>(highest) + 1);
  for (const int word_class : word_classes) ++sizes[static_cast<std::size_t>(word_class)];
  if (const auto empty = std::ranges::find(sizes, 0); empty != sizes.end()) {
    fail_at(where, "{}: class {} has no word; number the classes from 0 without gaps",
            factored_name, empty - sizes.begin());
  }
  return sizes;
}

}  // namespace

struct ClassFactoredSoftmax::Parts {
  std::int64_t inputs;
  Linear classes;
  std::vector<int> word_classes;
  /// By class. One with a single word needs no layer.
  std::vector<std::optional<Linear>> words = {};
  /// With the words ordered by class: where each class starts, and where each word is.
  std::vector<int> starts = {}, places = {};
};

ClassFactoredSoftmax::ClassFactoredSoftmax(const Scope& scope, Integer inputs,
                                           const std::vector<int>& word_classes, Location where) {
  require_positive(factored_name, "the number of inputs", inputs, where);
  const std::vector<int> sizes = class_sizes(word_classes, where);
  const detail::ParameterTransaction transaction(scope);
  Parts parts{inputs, Linear(scope.scope("classes"), inputs, sizes.size()), word_classes};
  int start = 0;
  for (const int size : sizes) {
    const Scope own = scope.scope("words").scope(std::to_string(parts.words.size()));
    parts.words.push_back(size > 1 ? std::optional(Linear(own, inputs, size)) : std::nullopt);
    parts.starts.push_back(std::exchange(start, start + size));
  }
  std::vector<int> next = parts.starts;
  for (const int word_class : word_classes) {
    parts.places.push_back(next[static_cast<std::size_t>(word_class)]++);
  }
  parts_ = std::make_shared<Parts>(std::move(parts));
}

Expr ClassFactoredSoftmax::loss(Operand x, Integer word) const {
  Tape& tape = Tape::of(handle_of(x), factored_name, x.where);
  const Tape::Site site(tape, x.where, factored_name);
  require_shape(factored_name, "the input for one word's loss", tape, x, {parts_->inputs});
  const std::int64_t id = word;
  if (id < 0 || id >= std::ssize(parts_->places)) {
    fail_at(x.where, "{}: the word {} is outside the range [0, {})", factored_name, id,
            parts_->places.size());
  }
  const int place = parts_->places[static_cast<std::size_t>(id)];
  const auto word_class =
      static_cast<std::size_t>(parts_->word_classes[static_cast<std::size_t>(id)]);
  Expr loss = cross_entropy(parts_->classes(x), word_class);
  if (const std::optional<Linear>& words = parts_->words[word_class]) {
    loss += cross_entropy((*words)(x), place - parts_->starts[word_class]);
  }
  return loss;
}

Expr ClassFactoredSoftmax::log_probabilities(Operand x) const {
  Tape& tape = Tape::of(handle_of(x), factored_name, x.where);
  const Tape::Site site(tape, x.where, factored_name);
  const Type& type = require_rows(factored_name, "the input", x, parts_->inputs);
  std::vector<Expr> pieces = chunk(log_softmax(parts_->classes(x)), std::ssize(parts_->words), -1);
  for (std::size_t k = 0; k < pieces.size(); ++k) {
    if (const std::optional<Linear>& words = parts_->words[k])
      pieces[k] += log_softmax((*words)(x));
  }
  Expr by_class = concatenate(pieces, -1);
  if (std::ranges::is_sorted(parts_->places)) return by_class;
  const Expr places = tape.recorder()->input({{parts_->places.size()}, DType::i32, type.device},
                                             parts_->places, x.where);
  if (type.shape.rank() == 1) return embedding(by_class, places);
  return transpose(embedding(transpose(by_class), places));
}

Expr ClassFactoredSoftmax::predict(Operand x) const {
  return argmax({log_probabilities(x), x.where}, -1);
}

}  // namespace ebb
