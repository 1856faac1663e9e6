// Applying a pretrained model, and generating with it.
#include <ebb/logic.h>
#include <ebb/rearranging.h>

#include "nodes/pretrained/loaded_model.h"

namespace ebb {

using namespace pretrained;

namespace {

void check_inputs(const Network& network, const Shape& shape, const PretrainedInputs& inputs,
                  std::int64_t seen) {
  if (inputs.caches && !network.is_causal)
    fail("Pretrained: only a model that reads from left to right takes caches");
  if (inputs.types && (!network.has_types || inputs.types->shape() != shape))
    fail("Pretrained: types are for BERT and RoBERTa, and have the shape of the ids");
  if (network.max_positions == 0) return;  // It reads images.
  if (shape.rank() == 0 || shape[-1] == 0)
    fail("Pretrained: needs ids [..., positions] of at least one token, not {}", shape);
  Shape all = shape;
  all[-1] += seen;
  if (all[-1] > network.max_positions && !network.reads_longer)
    fail("Pretrained: the model reads at most {} tokens, not {}; encode with a max_length",
         network.max_positions, all[-1]);
  if (inputs.mask && inputs.mask->shape() != all)
    fail("Pretrained: the mask must be {}, not {}", all, inputs.mask->shape());
}

/// Evaluation mode, after which the graph is as it was.
class Evaluation {
 public:
  explicit Evaluation(Graph& graph)
      : graph_(graph), start_(graph.mark()), was_training_(graph.training()) {
    graph.set_training(false);
  }
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  ~Evaluation() { graph_.set_training(was_training_); }

  void revert() { graph_.revert(start_); }

 private:
  Graph& graph_;
  Mark start_;
  bool was_training_;
};

}  // namespace

Expr Pretrained::states(Graph& graph, Operand input, const PretrainedInputs& inputs) const {
  const Network& network = state_->network;
  std::vector<KeyValueCache>* caches = inputs.caches;
  const std::int64_t seen = caches && !caches->empty() ? caches->front().length() : 0;
  check_inputs(network, Expr(input).shape(), inputs, seen);
  if (caches) caches->resize(network.blocks.size());
  std::optional<Expr> mask;
  if (inputs.mask) mask = unsqueeze(unsqueeze(*inputs.mask != 0, -2), -2);
  Expr x = network.embed(graph, input, inputs, static_cast<int>(seen));
  for (std::size_t i = 0; i < network.blocks.size(); ++i)
    x = network.blocks[i]({x, input.where}, {mask, caches ? &(*caches)[i] : nullptr});
  return network.last_norm({x, input.where});
}

Expr Pretrained::operator()(Graph& graph, Operand input, const PretrainedInputs& inputs) const {
  const Network& network = state_->network;
  const Expr all = states(graph, input, inputs);
  return network.head_layers({network.pool ? network.pool(graph, all, input) : all, input.where});
}

Expr Pretrained::operator()(Graph& graph, std::span<const int> ids, const PretrainedInputs& inputs,
                            Location where) const {
  return (*this)(graph, {graph.input({ids.size()}, ids, {.device = state_->device}, where), where},
                 inputs);
}

std::vector<int> Pretrained::generate(Graph& graph, std::span<const int> prompt,
                                      const GenerateOptions& options) const {
  const Network& network = state_->network;
  if (!network.is_causal || network.head != Head::language_model)
    fail("generate: needs a model of the Llama family or GPT-2, with Head::language_model");
  if (prompt.empty() || std::ssize(prompt) >= max_positions() || options.max_tokens < 0)
    fail("generate: needs a max_tokens of at least 0, and a prompt of 1 to {} tokens, not {}",
         max_positions() - 1, prompt.size());
  const std::int64_t most =
      std::min<std::int64_t>(options.max_tokens, max_positions() - std::ssize(prompt));
  Evaluation evaluation(graph);
  std::vector<KeyValueCache> caches;
  std::vector<int> tokens;
  for (std::span<const int> ids = prompt; std::ssize(tokens) < most; ids = {&tokens.back(), 1}) {
    const Expr input = graph.input({ids.size()}, ids, {.device = state_->device});
    const Expr scores =
        network.head_layers(select(states(graph, input, {.caches = &caches}), 0, -1));
    const auto token = static_cast<int>(categorical(scores, options.sampling).item());
    if (state_->end_tokens.contains(token)) break;
    tokens.push_back(token);
    if (options.on_token && !options.on_token(token)) break;
  }
  evaluation.revert();
  return tokens;
}

const Model& Pretrained::model() const { return state_->network.model; }
const Scope& Pretrained::body() const { return state_->network.body; }
const std::vector<std::string>& Pretrained::new_parameters() const {
  return state_->new_parameters;
}
const std::vector<std::string>& Pretrained::labels() const { return state_->labels; }
std::int64_t Pretrained::width() const { return state_->network.width; }
std::int64_t Pretrained::max_positions() const { return state_->network.max_positions; }

}  // namespace ebb
