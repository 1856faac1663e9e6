// The equations of RNN, LSTM and GRU.
#include "nodes/layers/recurrent_unit.h"

#include <ebb/activations.h>
#include <ebb/arithmetic.h>
#include <ebb/cell.h>
#include <ebb/layers.h>
#include <ebb/shaping.h>

#include <cmath>

namespace ebb::detail {
namespace {

// The input and the hidden value each have a product of their own, so that the planner can take the
// input's out of the recurrence. In each step, `mask` is one expression or none.

auto rnn_step(const Linear& input, const Linear& hidden, Expr (*activation)(Operand)) {
  return cell([=](const Expr& x, const Expr& h, const auto&... mask) {
    return activation(input(x) + hidden((h * ... * mask)));
  });
}

auto gru_step(const Linear& input, const Linear& hidden) {
  return cell([=](const Expr& x, const Expr& h, const auto&... mask) {
    const std::vector<Expr> from_x = chunk(input(x), 3, -1);
    const std::vector<Expr> from_h = chunk(hidden((h * ... * mask)), 3, -1);
    const Expr reset = sigmoid(from_x[0] + from_h[0]), update = sigmoid(from_x[1] + from_h[1]);
    const Expr candidate = tanh(from_x[2] + reset * from_h[2]);
    return candidate + update * (h - candidate);
  });
}

auto lstm_step(const Linear& input, const Linear& hidden) {
  return cell([=](const Expr& x, const Expr& h, const Expr& c, const auto&... mask) {
    const std::vector<Expr> gates = chunk(input(x) + hidden((h * ... * mask)), 4, -1);
    const Expr memory = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    return std::pair{sigmoid(gates[3]) * tanh(memory), memory};
  });
}

template <class Step>
RecurrentUnit without_memory(const Step& step) {
  return [step](const Expr& x, Expr& h, Expr* /*memory*/, const Expr* mask) {
    h = mask ? step(x, h, *mask) : step(x, h);
  };
}

template <class Step>
RecurrentUnit with_memory(const Step& step) {
  return [step](const Expr& x, Expr& h, Expr* c, const Expr* mask) {
    std::tie(h, *c) = mask ? step(x, h, *c, *mask) : step(x, h, *c);
  };
}

}  // namespace

RecurrentUnit make_recurrent_unit(const Scope& scope, const std::string& suffix,
                                  const RecurrentUnitOptions& options,
                                  std::vector<Parameter>& added) {
  using enum RecurrentKind;
  const std::int64_t gates = options.kind == lstm ? 4 : options.kind == gru ? 3 : 1;
  const std::int64_t rows = Shape{gates, options.width}.size();
  const double bound = 1 / std::sqrt(static_cast<double>(options.width));
  const auto add = [&](const char* name, const Shape& shape) {
    return added.emplace_back(scope.add(name + suffix, shape, init::uniform(-bound, bound)));
  };
  const Parameter weight_ih = add("weight_ih", {rows, options.inputs});
  const Parameter weight_hh = add("weight_hh", {rows, options.width});
  const Linear input = options.bias ? Linear(weight_ih, add("bias_ih", {rows})) : Linear(weight_ih);
  const Linear hidden =
      options.bias ? Linear(weight_hh, add("bias_hh", {rows})) : Linear(weight_hh);
  if (options.kind == lstm) return with_memory(lstm_step(input, hidden));
  if (options.kind == gru) return without_memory(gru_step(input, hidden));
  return without_memory(rnn_step(input, hidden, options.kind == relu ? ebb::relu : ebb::tanh));
}

}  // namespace ebb::detail
