// Low-rank adapters (LoRA), which fine-tune linear layers and leave their weights as they are.
#pragma once

#include <ebb/model_file.h>

namespace ebb {

struct LoraOptions {
  /// A layer is chosen if its name is one of these, or ends in a dot and one of them. By default
  /// all are.
  std::vector<std::string> targets = {};
  Integer rank = 8;
  double alpha = 8;    ///< an adapter's result is multiplied by alpha / rank
  double dropout = 0;  ///< of an adapter's operand
  /// Names the layers as these name their weights, so that each part of a joined one is a layer.
  std::vector<TensorLink> links = {};
};

/// Adapters for some of a scope's linear layers, those within attention included. A layer that
/// shares an embedding's weight gets none. They act until merge() or remove(), even if this goes.
class Lora {
 public:
  /// Also freezes the scope. The adapters start by adding nothing.
  explicit Lora(const Scope& scope, const LoraOptions& options = {});

  /// What to optimize and save: `lora_A.weight` [rank, inputs] and `lora_B.weight` [outputs, rank]
  /// under the name of each layer.
  const Model& adapters() const { return adapters_; }
  const std::vector<std::string>& layers() const { return layers_; }
  const LoraOptions& options() const { return options_; }

  /// Adds the adapters to the weights, and removes them. Quantized weights take the model's type
  /// again, since their steps are too coarse to hold the change.
  void merge() const;
  void remove() const;

 private:
  LoraOptions options_;
  Model adapters_;
  std::vector<std::string> layers_;
  std::vector<Parameter> weights_;
};

/// Whether any of the scope's layers has an adapter now.
bool has_adapters(const Scope& scope);

}  // namespace ebb
