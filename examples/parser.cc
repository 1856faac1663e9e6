// A dependency parser with a BiLSTM and a biaffine scorer, written for one sentence.
#include <ebb/ebb.h>

#include "support/treebank_program.h"

namespace {

using ebb::Expr;

constexpr int width = 128;

struct Network {
  Network(const ebb::Model& model, const example::Lexicon& known)
      : lexicon(known),
        words(model.scope("words"), known.words.size(), 64,
              {.sparse = true, .initializer = ebb::init::normal(0, 0.1)}),
        characters(model.scope("characters"), known.characters.size(), 32),
        spelling(model.scope("spelling"), 32, 64, 3, {.padding = 1}),
        root(model.add("root", {64 + 64}, ebb::init::normal())),
        context(model.scope("context"), 64 + 64, width, {.layers = 2, .bidirectional = true}),
        as_dependent(model.scope("dependent"), 2 * width, width),
        as_head(model.scope("head"), 2 * width, width),
        biaffine(model.scope("biaffine"), width, width) {}

  /// A word's own vector, joined to the strongest features of its spelling.
  Expr encode(ebb::Graph& graph, const std::string& word) const {
    std::vector<int> letters;
    for (const std::string_view each : example::characters_of(word))
      letters.push_back(lexicon.characters.id(each));
    const Expr features = spelling(transpose(characters(graph.input({letters.size()}, letters))));
    return ebb::concatenate(
        {words(graph, lexicon.words.id(example::lowercase(word))), tanh(max(features, 1))});
  }

  /// Each word chooses its head among the root and the words.
  example::Predictions operator()(ebb::Graph& graph, const ebb::ConlluSentence& sentence) const {
    std::vector<Expr> inputs{graph.parameter(root)};
    for (const ebb::ConlluWord& word : sentence.words)
      inputs.push_back(dropout(encode(graph, word.form), 0.3));
    const Expr states = dropout(stack(context(inputs).outputs), 0.3);
    const Expr scores =
        matmul(biaffine(relu(as_dependent(states))), transpose(relu(as_head(states))));
    example::Predictions predictions;
    for (const ebb::ConlluWord& word : sentence.words) {
      if (!word.head)
        throw std::runtime_error(
            fmt::format("the sentence at line {} has a word with no head", sentence.line));
      predictions.push_back({select(scores, 0, std::ssize(predictions) + 1), *word.head});
    }
    return predictions;
  }

  const example::Lexicon& lexicon;
  ebb::Embedding words, characters;
  ebb::Conv1d spelling;
  ebb::Parameter root;
  ebb::LSTM context;
  ebb::Linear as_dependent, as_head, biaffine;
};

void program(const example::Flags& flags) {
  example::train_on_treebank<Network>(flags, {.batch_size = 32, .learning_rate = 4e-3});
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Trains a dependency parser on Universal Dependencies.",
                      {.data = "data/UD_English-EWT", .epochs = 4}, program);
}
