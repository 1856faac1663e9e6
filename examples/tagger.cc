// A part-of-speech tagger with BiLSTMs over characters and words, written for one sentence.
#include <ebb/ebb.h>

#include "support/treebank_program.h"

namespace {

struct Network {
  Network(const ebb::Model& model, const example::Lexicon& known)
      : lexicon(known),
        words(model.scope("words"), known.words.size(), 64,
              {.sparse = true, .initializer = ebb::init::normal(0, 0.1)}),
        characters(model.scope("characters"), known.characters.size(), 32),
        spelling(model.scope("spelling"), 32, 64, {.bidirectional = true}),
        context(model.scope("context"), 64 + 2 * 64, 96, {.bidirectional = true}),
        output(model.scope("output"), 2 * 96, example::upos_count) {}

  /// A word's own vector, joined to what its spelling suggests.
  ebb::Expr encode(ebb::Graph& graph, const std::string& word) const {
    std::vector<ebb::Expr> letters;
    for (const std::string_view character : example::characters_of(word)) {
      letters.push_back(characters(graph, lexicon.characters.id(character)));
    }
    const int id = lexicon.words.id(example::lowercase(word));
    return ebb::concatenate({words(graph, id), spelling(letters).state.output()});
  }

  example::Predictions operator()(ebb::Graph& graph, const ebb::ConlluSentence& sentence) const {
    std::vector<ebb::Expr> inputs;
    for (const ebb::ConlluWord& word : sentence.words) {
      inputs.push_back(dropout(encode(graph, word.form), 0.3));
    }
    const std::vector<ebb::Expr> states = context(inputs).outputs;
    example::Predictions predictions;
    for (std::size_t i = 0; i < states.size(); ++i) {
      predictions.push_back({output(dropout(states[i], 0.3)), example::upos(sentence.words[i])});
    }
    return predictions;
  }

  const example::Lexicon& lexicon;
  ebb::Embedding words, characters;
  ebb::LSTM spelling, context;
  ebb::Linear output;
};

void program(const example::Flags& flags) {
  example::train_on_treebank<Network>(flags, {.batch_size = 32, .learning_rate = 8e-3});
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Trains a part-of-speech tagger on Universal Dependencies.",
                      {.data = "data/UD_English-EWT", .epochs = 3}, program);
}
