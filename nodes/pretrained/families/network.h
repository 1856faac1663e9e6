// A transformer as a family's function puts it together. Its layers have transformers' names, but
// for those within blocks, which are linked to theirs.
#pragma once

#include <ebb/indexing.h>
#include <ebb/pretrained.h>
#include <ebb/sequential.h>

#include "nodes/pretrained/files/settings.h"

namespace ebb::pretrained {

/// What transformers calls the layers of a block.
struct BlockNames {
  std::vector<std::string> attention_in;  ///< for queries, keys and values, or one for all
  std::string attention_out;
  std::vector<std::string> up;  ///< with a gate, that comes first
  std::string down, first_norm, second_norm;
  bool transposed = false;
};

struct Network {
  /// Adds `count` blocks, named `list` and their number.
  void add_blocks(const std::string& list, int count, int heads,
                  const TransformerBlockOptions& options, const BlockNames& names);
  /// A layer of the head on the states, which starts as transformers' do.
  Linear head_layer(const std::string& name, int outputs, bool has_bias = true) const;
  void add_dropout(double rate);
  /// The layers of a pooler, on the first position's state.
  Sequential pooler() const;
  /// An error that names the head as one that this family lacks.
  [[noreturn]] void refuse_head() const;

  // What a family is given.
  Model model;
  Scope body;
  Head head;
  int labels;
  double deviation;  ///< of a head's first weights

  // What it sets.
  int width = 0, max_positions = 0;
  bool reads_longer = false;  ///< than `max_positions`, though it was not trained to
  bool is_causal = false, has_types = false;
  /// `seen` positions come before these.
  std::function<Expr(Graph& graph, Operand input, const PretrainedInputs& inputs, int seen)> embed =
      {};
  std::string block_list = {};  ///< the scope of the blocks, within the body
  std::vector<TransformerBlock> blocks = {};
  Sequential last_norm = {};
  /// Chooses the state that a classifier reads.
  std::function<Expr(Graph& graph, Operand states, Operand input)> pool = {};
  Sequential head_layers = {};
  std::vector<TensorLink> links = {};  ///< within the body
  /// The parameters that a tied head shares, by the names of the copies that a file may have.
  std::map<std::string, Parameter> tied = {};
  /// Parts of names in files, each with what transformers calls it once it is loaded, in the order
  /// of replacing. PEFT's adapters have the latter.
  std::vector<std::pair<std::string, std::string>> module_names = {};
};

Expr (*activation_of(Settings& config, const std::string& key,
                     const std::string& otherwise))(Operand);
/// An input of the positions from `first` on, one for each on the last axis of `ids`.
Expr positions_of(Graph& graph, Operand ids, int first);
Expr first_state(Graph& graph, Operand states, Operand input);
/// The heads that Llama and GPT-2 have in common.
void add_decoder_head(Network& network, Settings& config, const Embedding& tokens,
                      bool ties_by_default);

void build_llama(Network& network, Settings& config);
void build_gpt2(Network& network, Settings& config);
void build_bert(Network& network, Settings& config);
void build_distilbert(Network& network, Settings& config);
void build_vit(Network& network, Settings& config);

}  // namespace ebb::pretrained
