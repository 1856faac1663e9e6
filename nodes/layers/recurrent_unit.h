// One direction of one recurrent layer: its parameters, and its step as one cell.
#pragma once

#include <ebb/expr.h>
#include <ebb/model.h>

#include <functional>
#include <vector>

namespace ebb::detail {

enum class RecurrentKind : std::uint8_t { tanh, relu, lstm, gru };

/// Replaces `hidden`, and an LSTM's `memory`, with their next values. A mask that is not null
/// multiplies `hidden` on its way into the product.
using RecurrentUnit =
    std::function<void(const Expr& input, Expr& hidden, Expr* memory, const Expr* mask)>;

struct RecurrentUnitOptions {
  RecurrentKind kind;
  std::int64_t inputs, width;
  bool bias;
};

/// Adds `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, each with the suffix, to the scope and
/// in that order to `added`.
RecurrentUnit make_recurrent_unit(const Scope& scope, const std::string& suffix,
                                  const RecurrentUnitOptions& options,
                                  std::vector<Parameter>& added);

}  // namespace ebb::detail
