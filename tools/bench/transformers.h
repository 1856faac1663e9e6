// The transformers among the common models. With `full`, each takes a GPU's batch.
#pragma once

#include "workloads.h"

namespace bench {

Loss gpt2(bool full, const ebb::Context& context, const ebb::Model& model);
Loss llama(bool full, const ebb::Context& context, const ebb::Model& model);
Loss llama_on(const ebb::Shape& shape, const ebb::Context& context, const ebb::Model& model);
Loss vit(bool full, const ebb::Context& context, const ebb::Model& model);
/// These two take 32 sentences on any device. Only with `full` are they new in each step.
Loss masked(bool full, const ebb::Context& context, const ebb::Model& model);
Loss ragged(bool full, const ebb::Context& context, const ebb::Model& model);

constexpr int decoded_tokens = 128;
/// Reads a prompt, and then each token of `llama`'s answer. Gives the size of the last scores.
/// With weights of 32, 16, 8 or 4 bits.
Loss generation(int prompt_length, int tokens, int bits, const ebb::Context& context,
                const ebb::Model& model);

}  // namespace bench
