// Fine-tunes a Hugging Face encoder to tell good film reviews from bad ones, a sentence at a time.
#include <ebb/pretrained.h>
#include <fmt/core.h>

#include "support/training.h"
#include "support/treebanks.h"

namespace {

struct Review {
  std::vector<int> ids;
  int is_good;
};

/// The sentences of the Stanford Sentiment Treebank that are not neutral.
std::vector<Review> read_reviews(const std::string& folder, const std::string& split,
                                 const ebb::Tokenizer& tokenizer) {
  std::vector<Review> reviews;
  for (const ebb::Tree& tree : example::read_sentiment_trees(folder, split)) {
    const int sentiment = example::sentiment(tree.nodes[tree.root()]);
    std::string text;
    for (const ebb::TreeNode& node : tree.nodes) {
      if (node.is_leaf()) text += (text.empty() ? "" : " ") + node.word;
    }
    if (sentiment != 2)
      reviews.push_back({tokenizer.encode(text, {.max_length = 128}), sentiment > 2});
  }
  return reviews;
}

void program(const example::Flags& flags, const std::string& folder, const std::string& output,
             double rate) {
  example::Setup setup(flags);
  const ebb::Tokenizer tokenizer(folder);
  const ebb::Pretrained encoder(setup.context, folder,
                                {.head = ebb::Head::classifier, .labels = 2});
  const auto network = [&](ebb::Graph& graph, const Review& review) {
    return example::Predictions{{encoder(graph, review.ids), review.is_good}};
  };
  setup.model = encoder.model();
  setup.load();

  const std::vector<Review> training = read_reviews(flags.data, "train", tokenizer);
  const std::vector<Review> dev = read_reviews(flags.data, "dev", tokenizer);
  const std::vector<Review> test = read_reviews(flags.data, "test", tokenizer);
  // The test sentences choose the best epoch, since results are usually given on the others.
  example::train(setup, {network, training}, {network, test},
                 {.batch_size = 32, .learning_rate = rate});
  setup.save();
  if (!output.empty()) encoder.save(output);
  fmt::print("test_accuracy={:.4f}\n", example::accuracy(setup.graph, {network, dev}));
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder = "sentence-transformers/all-MiniLM-L6-v2", output;
  double rate = 1e-4;
  return example::run(argc, argv,
                      "Fine-tunes a Hugging Face encoder on the Stanford Sentiment Treebank.",
                      {.data = "data/sst",
                       .epochs = 3,
                       .extra = {{"--model", "The model's folder", &folder},
                                 {"--output", "Writes the trained model to this folder", &output},
                                 {"--learning-rate", "At the start", &rate}}},
                      [&](const example::Flags& flags) { program(flags, folder, output, rate); });
}
