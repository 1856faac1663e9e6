// The workloads that are written one sample at a time, with new random shapes at each step.
#pragma once

#include "workloads.h"

namespace bench {

/// With the library's layers, and the sparse update of the embeddings.
Loss tree_lstm(const ebb::Context& context, const ebb::Model& model);
Loss tagger(const ebb::Context& context, const ebb::Model& model);

/// The same with the dense update, as PyTorch's side has it.
Loss dense_tree_lstm(const ebb::Context& context, const ebb::Model& model);
Loss dense_tagger(const ebb::Context& context, const ebb::Model& model);

/// With the sparse update, and the recurrence written as plain ops with no cell.
Loss plain_tree_lstm(const ebb::Context& context, const ebb::Model& model);
Loss plain_tagger(const ebb::Context& context, const ebb::Model& model);

/// A graph attention network, written for one graph.
Loss gat(const ebb::Context& context, const ebb::Model& model);
/// A parser that reads each of its actions.
Loss transitions(const ebb::Context& context, const ebb::Model& model);
/// Two layers of GRUs that predict each next word.
Loss gru_words(const ebb::Context& context, const ebb::Model& model);

}  // namespace bench
