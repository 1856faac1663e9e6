// The CRF against the enumeration of all labellings.
#include "tests/nodes/layers/layer_checks.h"

namespace ebb::test {
namespace {

constexpr int tags = 3;
using Labelling = std::vector<int>;

struct Chain {
  explicit Chain(const std::string& device) : context(exact_context(device)) {
    start.set(wave(tags, 1));
    end.set(wave(tags, 2));
    transitions.set(wave(tags * tags, 3));
  }

  /// Every labelling of scores [length, tags], with its score.
  std::vector<std::pair<double, Labelling>> enumerate(const Numbers& scores) const {
    const Numbers first = numbers(start.value()), last = numbers(end.value());
    const Numbers moves = numbers(transitions.value());
    const std::size_t length = scores.size() / tags;
    std::vector<std::pair<double, Labelling>> all;
    for (int code = 0; code < std::pow(tags, length); ++code) {
      Labelling path;
      for (int rest = code; path.size() < length; rest /= tags) path.push_back(rest % tags);
      double score = first[path.front()] + last[path.back()];
      for (std::size_t t = 0; t < length; ++t) {
        score += scores[t * tags + path[t]] + (t > 0 ? moves[path[t - 1] * tags + path[t]] : 0);
      }
      all.emplace_back(score, path);
    }
    return all;
  }

  double expected_loss(const Numbers& scores, const Labelling& truth) const {
    double total = 0, true_score = 0;
    for (const auto& [score, path] : enumerate(scores)) {
      total += std::exp(score);
      if (path == truth) true_score = score;
    }
    return std::log(total) - true_score;
  }

  Labelling expected_best(const Numbers& scores) const {
    return std::ranges::max(enumerate(scores)).second;
  }

  std::vector<Expr> enter(const Numbers& scores) {
    return rows_of(graph.input({scores.size() / tags, tags}, scores));
  }

  Context context;
  Model model{context};
  CRF crf{model, tags};
  Parameter start = model.parameter("start_transitions"), end = model.parameter("end_transitions");
  Parameter transitions = model.parameter("transitions");
  Graph graph{context};
};

const std::vector<Labelling> truths{{2}, {0, 1}, {1, 1, 0, 2, 2}, {2, 0, 1}, {0, 2, 1, 0, 0}};

}  // namespace

TEST_ON_DEVICES("the CRF's loss is the negative log-likelihood among all labellings") {
  Chain chain(device);
  std::vector<Expr> losses;
  Numbers expected;
  for (const Labelling& truth : truths) {
    const Numbers scores = wave(std::ssize(truth) * tags, truth[0]);
    losses.push_back(chain.crf.loss(chain.enter(scores), truth));
    expected.push_back(chain.expected_loss(scores, truth));
  }
  CHECK(losses[0].shape() == Shape{});
  check_close(numbers(stack(losses)), expected, 1e-5);
}

TEST_ON_DEVICES("Viterbi decoding finds the best of all labellings, for many sequences at once") {
  Chain chain(device);
  std::vector<std::vector<Expr>> sequences(1);
  std::vector<Labelling> expected(1);
  for (int i = 0; i < 24; ++i) {
    const Numbers scores = wave((1 + i % 6) * tags, i);
    sequences.push_back(chain.enter(scores));
    expected.push_back(chain.expected_best(scores));
  }
  const std::uint64_t plans = chain.graph.statistics().plans_built;
  CHECK(chain.crf.decode_all(sequences) == expected);
  CHECK(chain.graph.statistics().plans_built == plans + 1);
  CHECK(chain.crf.decode(sequences[5]) == expected[5]);
  CHECK(chain.crf.decode(sequences[0]).empty());
  CHECK(chain.crf.decode_all({}).empty());
}

TEST_ON_DEVICES("the CRF's gradients match finite differences and the reference executor") {
  const Chain chain(device);
  const Parameter scores = chain.model.add("scores", {6, tags}, init::normal());
  const Loss loss = [&](Graph& graph) {
    const std::vector<Expr> rows = rows_of(graph.parameter(scores));
    std::vector<Expr> losses;
    losses.reserve(truths.size());
    for (const Labelling& truth : truths) {
      losses.push_back(chain.crf.loss(std::span(rows).subspan(truth[0] % 2, truth.size()), truth));
    }
    return sum(losses);
  };
  check_finite_differences(chain.model, loss);
  check_against_reference_executor(chain.context, chain.model, loss);
}

TEST_ON_DEVICES("-inf forbids a choice, even where that leaves a tag unreachable") {
  Chain chain(device);
  // Tag 2 can neither start nor follow 0, and the first position must be 0.
  chain.start.set({0.1, 0.2, -infinity});
  chain.transitions.set({0.3, -0.2, -infinity, 0.1, 0.4, 0.5, -0.6, 0.2, 0.1});
  const Numbers scores{0.5, -infinity, 1, 0.2, 0.1, 4, 0.3, -0.1, 2};
  const Expr loss = chain.crf.loss(chain.enter(scores), {0, 1, 2});
  chain.graph.backward(loss);
  check_close(numbers(loss), {chain.expected_loss(scores, {0, 1, 2})}, 1e-5);
  CHECK(chain.crf.decode(chain.enter(scores)) == chain.expected_best(scores));

  // The gradient of a transition is its expected count less its true one.
  Numbers counts{0, -1, 0, 0, 0, -1, 0, 0, 0};
  for (const auto& [score, path] : chain.enumerate(scores)) {
    const double probability = std::exp(-chain.expected_loss(scores, path));
    for (const int t : {0, 1}) counts[path[t] * tags + path[t + 1]] += probability;
  }
  check_close(numbers(chain.transitions.gradient()), counts, 1e-5);
}

TEST_ON_DEVICES("the CRF's loss stays precise over a long sequence of large scores") {
  Chain chain(device);
  for (const Parameter& weight : chain.model.parameters()) {
    weight.set(Numbers(weight.shape().size()));
  }
  const std::vector<Expr> scores(500, chain.graph.input({tags}, {1005, 1000, 1000}));
  check_close(numbers(chain.crf.loss(scores, Labelling(500, 0))),
              {500 * std::log1p(2 * std::exp(-5.0))}, 1e-4);
}

TEST_CASE("the CRF refuses bad sizes, scores and tags, and names the line") {
  Chain chain("cpu");
  const CRF& crf = chain.crf;
  const std::vector<Expr> two = chain.enter(wave(2 * tags, 0)), nothing;
  CHECK_REFUSED(CRF(chain.model.scope("other"), 0), "CRF:", "tags", "not 0");
  CHECK_REFUSED(crf.loss(two, {0}), "CRF:", "2 positions", "tags for 1");
  CHECK_REFUSED(crf.loss(two, {0, 3}), "CRF:", "tag 3", "[0, 3)");
  CHECK_REFUSED(crf.loss(two, {-1, 0}), "CRF:", "tag -1");
  CHECK_REFUSED(crf.loss(nothing, {}), "CRF:", "empty");
  CHECK_REFUSED(crf.loss({two[0], stack(two)}, {0, 1}), "CRF:", "[3]", "[2, 3]");
  CHECK_REFUSED(crf.decode({stack(two)}), "CRF:", "[3]", "[2, 3]");
  CHECK_REFUSED(crf.decode_all({two, {Expr()}}), "CRF:", "empty");
}

}  // namespace ebb::test
