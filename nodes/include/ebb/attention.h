// Attention, and the layers built on it. Names and shapes of weights are PyTorch's.
#pragma once

#include <ebb/activations.h>
#include <ebb/layers.h>
#include <ebb/norms.h>

namespace ebb {
namespace detail {
class TransformerLayers;
}

struct AttentionOptions {
  /// Query i sees only the keys up to i + offset.
  bool causal = false;
  Integer offset = 0;
  /// Broadcasts to [..., heads, queries, keys]. A bool mask is true where a query may look, and a
  /// floating one is added to the scores. A query that may look nowhere gives zeros.
  std::optional<Expr> mask = {};
  double dropout = 0;                ///< of the weights, while the graph is training
  std::optional<double> scale = {};  ///< by default 1 / sqrt(width)
  /// Whether large operands may go to a kernel that does not keep the scores. With dropout, that
  /// draws other masks and has no second derivative.
  bool fused = true;
};

/// softmax(scale * query transpose(key)) value, for query [..., heads, queries, width], key
/// [..., key heads, keys, width] and value [..., key heads, keys, any width]. Each key head serves
/// heads / key heads neighbouring heads. The axis of heads may be left out.
Expr scaled_dot_product_attention(Operand query, Operand key, Operand value,
                                  const AttentionOptions& options = {});

/// Slows pairs down by `factor`, so that a model reads more positions than it was trained on.
struct RotaryScaling {
  enum class Kind : std::uint8_t {
    linear,  ///< all pairs alike
    llama3,  ///< in between, by the count of turns
    yarn     ///< in between, by the pair's number
  };
  Kind kind = Kind::linear;
  double factor = 1;
  /// A pair that turned under `few_turns` times in that length is slowed fully, and one that
  /// turned over `many_turns` times not at all.
  Integer trained_length = 0;
  double few_turns = 1, many_turns = 4;
  double magnitude = 1;  ///< multiplies the result
};

struct RotaryOptions {
  Integer offset = 0;  ///< the first position
  double base = 10000;
  bool interleaved = false;  ///< pairs neighbours, instead of element i with i + width / 2
  RotaryScaling scaling = {};
};

/// Turns pair i of x [..., positions, width] by the angle position / base^(2 i / width).
Expr rotary_embedding(Operand x, const RotaryOptions& options = {});

/// The keys and values of the positions that one attention layer has seen. They are expressions,
/// so a copy is cheap, and serves to come back to after Graph::revert. They grow in place, but a
/// second continuation of the same ones starts with a copy.
struct KeyValueCache {
  std::optional<Expr> keys = {}, values = {};  ///< [..., key heads, positions, width]
  std::optional<Expr> memory = {};             ///< that they were made from, if by `cross`
  std::int64_t length() const { return keys ? keys->shape()[-2] : 0; }
};

struct MultiheadAttentionOptions {
  Integer key_heads = 0;  ///< by default one for each head
  double dropout = 0;
  bool bias = true;
  bool causal = false;
  std::optional<RotaryOptions> rotary = {};
  bool fused = true;
  Integer head_width = 0;               ///< by default width / heads
  std::optional<bool> input_bias = {};  ///< in place of `bias` for queries, keys and values
};

struct AttendOptions {
  /// As in AttentionOptions. The keys are those of the cache, and then the new ones.
  std::optional<Expr> mask = {};
  /// If set, the operand continues the positions in it, and is added to it.
  KeyValueCache* cache = nullptr;
};

/// Adds `in_proj_weight` and `in_proj_bias`, with the rows for queries, keys and values in that
/// order, and the linear layer `out_proj`.
class MultiheadAttention {
 public:
  MultiheadAttention(const Scope& scope, Integer width, Integer heads,
                     const MultiheadAttentionOptions& options = {});

  /// Self-attention on x [..., positions, width].
  Expr operator()(Operand x, const AttendOptions& options = {}) const;
  /// Queries from x, and keys and values from memory [..., other positions, width]. A cache
  /// keeps those for as long as later calls pass the same expression as their memory.
  Expr cross(Operand x, Operand memory, const AttendOptions& options = {}) const;

 private:
  MultiheadAttention(const Scope& scope, Integer width, Integer heads,
                     const MultiheadAttentionOptions& options,
                     const detail::ParameterTransaction& transaction);
  Expr attend(std::span<const Expr> projected, const AttendOptions& options, bool grows) const;

  MultiheadAttentionOptions options_;
  std::int64_t width_, head_width_, query_width_, key_width_;
  Linear input_, output_;
};

struct TransformerBlockOptions {
  Integer hidden = 0;  ///< the width between the two linear layers; by default 4 * width
  /// Of the attention's weights, of the hidden values, and of each branch before it is added.
  double dropout = 0.1;
  Expr (*activation)(Operand) = relu;
  bool norm_first = false;
  bool bias = true;
  double epsilon = 1e-5;
  bool causal = false;
  Integer key_heads = 0;
  std::optional<RotaryOptions> rotary = {};
  std::optional<double> hidden_dropout = {};  ///< in place of `dropout` for the hidden values
  bool fused = true;
  bool rms_norm = false;  ///< in place of layer norms
  /// `linear1` has twice the rows, and the activation of the first half multiplies the second.
  bool gated = false;
  Integer head_width = 0;
  // In place of `bias`: for both projections of attention, and for the first of them alone.
  std::optional<bool> attention_bias = {}, input_bias = {};
  // In place of `dropout`: for the attention's weights, and for its result.
  std::optional<double> attention_dropout = {}, attended_dropout = {};
};

/// PyTorch's TransformerEncoderLayer, on x [..., positions, width]. It adds the layers `self_attn`,
/// `linear1`, `linear2`, `norm1` and `norm2`.
class TransformerBlock {
 public:
  TransformerBlock(const Scope& scope, Integer width, Integer heads,
                   const TransformerBlockOptions& options = {});

  Expr operator()(Operand x, const AttendOptions& options = {}) const;

 private:
  std::shared_ptr<const detail::TransformerLayers> layers_;
};

/// PyTorch's TransformerDecoderLayer, which also has the layers `multihead_attn` and `norm3`.
/// `causal` and `rotary` concern its self-attention alone.
class TransformerDecoderBlock {
 public:
  TransformerDecoderBlock(const Scope& scope, Integer width, Integer heads,
                          const TransformerBlockOptions& options = {});

  /// x attends to itself with `own`, and to memory [..., other positions, width] with `other`.
  Expr operator()(Operand x, Operand memory, const AttendOptions& own = {},
                  const AttendOptions& other = {}) const;

 private:
  std::shared_ptr<const detail::TransformerLayers> layers_;
};

}  // namespace ebb
