// The program around a network that predicts something for each word of a treebank.
#pragma once

#include <ebb/ebb.h>
#include <fmt/core.h>

#include "training.h"
#include "treebanks.h"

namespace example {

struct Lexicon {
  ebb::Vocabulary words, characters;
};

/// What comes only once counts as unknown, so that training meets unknown words too.
inline Lexicon lexicon_of(const std::vector<ebb::ConlluSentence>& sentences) {
  ebb::Vocabulary words({.unknown = "<unk>"}), characters({.unknown = "<unk>"});
  for (const ebb::ConlluSentence& sentence : sentences) {
    for (const ebb::ConlluWord& word : sentence.words) {
      words.add(lowercase(word.form));
      for (const std::string_view each : characters_of(word.form)) characters.add(each);
    }
  }
  return {words.pruned(2), characters.pruned(2)};
}

/// A Network is made from a model and a lexicon.
template <class Network>
void train_on_treebank(const Flags& flags, const Schedule& schedule) {
  Setup setup(flags);
  std::vector<ebb::ConlluSentence> training;
  if (flags.epochs > 0 || flags.load.empty()) training = read_tagged(flags.data, "train");
  const std::vector<ebb::ConlluSentence> dev = read_tagged(flags.data, "dev");
  const std::vector<ebb::ConlluSentence> test = read_tagged(flags.data, "test");

  Lexicon lexicon = lexicon_of(training);
  if (!flags.load.empty()) {
    ebb::load(flags.load + ".words", lexicon.words);
    ebb::load(flags.load + ".characters", lexicon.characters);
  }
  const Network network(setup.model, lexicon);
  setup.load();

  train(setup, {network, training}, {network, dev}, schedule);
  setup.save();
  if (!flags.save.empty()) {
    ebb::save(flags.save + ".words", lexicon.words);
    ebb::save(flags.save + ".characters", lexicon.characters);
  }
  fmt::print("dev_accuracy={:.4f}\n", accuracy(setup.graph, {network, dev}));
  fmt::print("test_accuracy={:.4f}\n", accuracy(setup.graph, {network, test}));
}

}  // namespace example
