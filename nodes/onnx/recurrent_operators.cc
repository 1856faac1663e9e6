// RNN, GRU and LSTM, unrolled over the input's steps.
#include "nodes/onnx/call.h"

namespace ebb::detail::onnx {
namespace {

// The positions of the inputs after the first.
enum RecurrentInput : std::uint8_t {
  in_w = 1,
  in_r,
  in_bias,
  in_lengths,
  in_h,
  in_c,
  in_peepholes
};

using Nonlinearity = std::function<Expr(const Expr&)>;

/// One direction's weights and settings.
struct Unit {
  Expr weight;
  /// What is added to the state's product, if that cannot go with the input's.
  std::optional<Expr> bias = {};
  std::vector<Expr> peepholes = {};
  std::span<const Nonlinearity> functions = {};
  bool variant = false;  ///< input_forget, or linear_before_reset
};

/// h, and for an LSTM c.
using State = std::vector<Expr>;

State rnn_step(const Unit& unit, const Expr& input, const State& state) {
  return {unit.functions[0](input + linear(state[0], unit.weight))};
}

State gru_step(const Unit& unit, const Expr& input, const State& state) {
  const Expr& h = state[0];
  const std::int64_t width = h.shape()[1];
  Expr own = linear(h, unit.variant ? unit.weight : slice(unit.weight, 0, 0, 2 * width));
  if (unit.bias) own = own + *unit.bias;
  const auto part = [&](const Expr& all, int k) {
    return slice(all, 1, k * width, (k + 1) * width);
  };
  const Expr update = unit.functions[0](part(input, 0) + part(own, 0)),
             reset = unit.functions[0](part(input, 1) + part(own, 1));
  const Expr memory = unit.variant ? reset * part(own, 2)
                                   : linear(reset * h, slice(unit.weight, 0, 2 * width, 3 * width));
  return {(1 - update) * unit.functions[1](part(input, 2) + memory) + update * h};
}

State lstm_step(const Unit& unit, const Expr& input, const State& state) {
  // In the order input, output, forget, cell.
  const std::vector<Expr> parts = chunk(input + linear(state[0], unit.weight), 4, 1);
  const auto gate = [&](std::size_t k, const Expr& c) {
    return unit.functions[0](unit.peepholes.empty() ? parts[k] : parts[k] + unit.peepholes[k] * c);
  };
  const Expr in = gate(0, state[1]), forget = unit.variant ? 1 - in : gate(2, state[1]);
  const Expr c = forget * state[1] + in * unit.functions[1](parts[3]);
  return {gate(1, c) * unit.functions[2](c), c};
}

struct Family {
  std::int64_t gates;
  std::size_t states;
  Texts functions;
  State (*step)(const Unit&, const Expr& input, const State&);
};

/// The activations of all directions, end to end. Each takes the next alpha and beta from the
/// attributes' lists only if it needs them.
std::vector<Nonlinearity> nonlinearities(const Call& call, const Family& family, int directions) {
  Texts names;
  for (int i = 0; i < directions; ++i) {
    names.insert(names.end(), family.functions.begin(), family.functions.end());
  }
  if (call.has("activations")) {
    const Texts& given = call.attribute<Texts>("activations");
    if (given.size() < names.size()) fail("activations needs {} names", names.size());
    std::copy_n(given.begin(), names.size(), names.begin());
  }
  std::array<std::size_t, 2> used{};
  const auto next = [&](const std::string& name, int k) -> std::optional<double> {
    const char* list = k == 0 ? "activation_alpha" : "activation_beta";
    if (activation_settings(name) <= k || !call.has(list)) return {};
    const Reals& values = call.attribute<Reals>(list);
    return used.at(k) < values.size() ? std::optional(values[used.at(k)++]) : std::nullopt;
  };
  std::vector<Nonlinearity> functions;
  for (const std::string& name : names) {
    // An LSTM's cell is not clipped on its way out.
    const bool clips = call.has("clip") && functions.size() % family.functions.size() != 2;
    functions.emplace_back([name, clips, bound = call.number("clip", 0), alpha = next(name, 0),
                            beta = next(name, 1)](const Expr& x) {
      return activation(name, clips ? clamp(x, -bound, bound) : x, alpha, beta);
    });
  }
  return functions;
}

/// For each step, which samples are still running, as [batch, 1]; nothing if all are.
std::vector<std::optional<Expr>> running_samples(const Call& call, std::int64_t steps,
                                                 std::int64_t batch) {
  std::vector<std::optional<Expr>> masks(steps);
  if (!call.has_input(in_lengths)) return masks;
  const Integers& lengths = call.indices(in_lengths);
  std::int64_t shortest = steps;
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > steps) fail("the length {} is not from 0 to {}", length, steps);
    shortest = std::min(shortest, length);
  }
  const Expr column = reshape(call.x(in_lengths), {batch, 1});
  for (std::int64_t t = shortest; t < steps; ++t) masks[t] = column > static_cast<double>(t);
  return masks;
}

/// Gives h at every step, and leaves the last state.
Expr unrolled(const Family& family, const Unit& unit, const Expr& inputs, State& state,
              const std::vector<std::optional<Expr>>& masks, bool backwards) {
  std::vector<Expr> all = unbind(inputs);
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::size_t t = backwards ? all.size() - 1 - i : i;
    const State next = family.step(unit, all[t], state);
    all[t] = masks[t] ? where(*masks[t], next[0], 0) : next[0];
    for (std::size_t k = 0; k < state.size(); ++k) {
      state[k] = masks[t] ? where(*masks[t], next[k], state[k]) : next[k];
    }
  }
  // An empty sequence ends in zeros, not in its initial state, as in ONNX Runtime.
  if (!masks.empty() && masks[0]) {
    for (Expr& last : state) last = where(*masks[0], last, 0);
  }
  return stack(all);
}

void recur(Call& call, const Family& family) {
  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = way == "bidirectional" ? 2 : 1;
  const bool batch_first = call.flag("layout");
  const auto swapped = [&](const Expr& x) { return batch_first ? transpose(x, 0, 1) : x; };
  const Expr x = swapped(call.x());
  if (x.shape().rank() != 3 || x.shape()[0] > 1 << 16) {
    fail("the input needs 3 axes and at most 65536 steps, not {}", call.shape());
  }
  const std::int64_t batch = x.shape()[1],
                     width = call.integer("hidden_size", call.shape(in_r)[-1]),
                     rows = family.gates * width;
  const auto input = [&](std::size_t i, int direction, const Shape& each) {
    const Expr all = i == in_h || i == in_c ? swapped(call.x(i)) : call.x(i);
    const Shape shape = spliced(each, 0, 0, {directions});
    if (all.shape() != shape) fail("input {} must be {}, not {}", i, shape, all.shape());
    return select(all, 0, direction);
  };
  const std::vector<Nonlinearity> functions = nonlinearities(call, family, directions);
  const auto masks = running_samples(call, x.shape()[0], batch);

  std::vector<std::vector<Expr>> outputs(1 + family.states);
  for (int d = 0; d < directions; ++d) {
    Unit unit{.weight = input(in_r, d, {rows, width}),
              .functions = std::span(functions).subspan(d * family.functions.size()),
              .variant = call.flag("input_forget") || call.flag("linear_before_reset")};
    Expr projected = linear(x, input(in_w, d, {rows, x.shape()[2]}));
    if (call.has_input(in_bias)) {
      const std::vector<Expr> biases = chunk(input(in_bias, d, {2 * rows}), 2);
      if (call.flag("linear_before_reset")) unit.bias = biases[1];
      projected = projected + (unit.bias ? biases[0] : biases[0] + biases[1]);
    }
    if (call.has_input(in_peepholes))
      unit.peepholes = chunk(input(in_peepholes, d, {3 * width}), 3);
    State state;
    for (std::size_t i = in_h; i < in_h + family.states; ++i) {
      state.push_back(call.has_input(i) ? input(i, d, {batch, width})
                                        : call.recording().filled({batch, width}, x.dtype(), 0));
    }
    outputs[0].push_back(
        unrolled(family, unit, projected, state, masks, d == 1 || way == "reverse"));
    for (std::size_t k = 0; k < state.size(); ++k) outputs[1 + k].push_back(state[k]);
  }
  const Expr y = stack(outputs[0], 1);
  call.give(batch_first ? permute(y, {2, 0, 1, 3}) : y);
  for (std::size_t k = 1; k < outputs.size(); ++k) call.give(swapped(stack(outputs[k])));
}

void record_rnn(Call& call) { recur(call, {1, 1, {"Tanh"}, rnn_step}); }
void record_gru(Call& call) { recur(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }
void record_lstm(Call& call) { recur(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); }

}  // namespace

std::span<const Operator> recurrent_operators() {
  static constexpr auto table = std::to_array<Operator>({
      {"GRU", 6,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "linear_before_reset output_sequence",
       record_gru},
      {"LSTM", 8,
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout output_sequence",
       record_lstm},
      {"RNN", 6,
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "output_sequence",
       record_rnn},
  });
  return table;
}

}  // namespace ebb::detail::onnx
