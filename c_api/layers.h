// Calls layers of different classes in one way.
#pragma once

#include <ebb/attention.h>
#include <ebb/recurrent.h>

#include <functional>
#include <optional>
#include <variant>

namespace ebb::c_api {

using PlainLayer = std::function<Expr(Operand)>;
using Layer =
    std::variant<PlainLayer, MultiheadAttention, TransformerBlock, TransformerDecoderBlock>;

Expr apply_layer(const Layer& layer, Operand x, const std::optional<Operand>& memory,
                 const std::optional<Operand>& mask);

/// As PyTorch's recurrent layers give them: each stacked along a first axis.
struct StackedResult {
  Expr outputs, hidden;
  std::optional<Expr> memory;
};

StackedResult apply_recurrent(const Recurrent& layer, Operand x,
                              const std::optional<Operand>& hidden,
                              const std::optional<Operand>& memory);

}  // namespace ebb::c_api
