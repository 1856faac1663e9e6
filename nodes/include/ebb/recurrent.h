// Recurrent layers, with PyTorch's parameter names, shapes, first values and results.
#pragma once

#include <ebb/cell.h>
#include <ebb/graph.h>
#include <ebb/rearranging.h>

#include <array>
#include <memory>
#include <span>
#include <vector>

namespace ebb {
namespace detail {
class RecurrentStack;

/// A list that takes no heap memory for up to four expressions.
class ShortList {
 public:
  void push_back(const Expr& value) {
    if (many_.empty() && count_ < few_.size()) {
      few_[count_++] = value;
      return;
    }
    if (many_.empty()) many_.assign(few_.begin(), few_.end());
    many_.push_back(value);
  }
  Expr* data() { return many_.empty() ? few_.data() : many_.data(); }
  const Expr* data() const { return many_.empty() ? few_.data() : many_.data(); }
  std::size_t size() const { return many_.empty() ? count_ : many_.size(); }
  bool empty() const { return size() == 0; }
  Expr& operator[](std::size_t i) { return data()[i]; }
  std::span<const Expr> all() const { return {data(), size()}; }

 private:
  std::array<Expr, 4> few_;
  std::size_t count_ = 0;
  std::vector<Expr> many_;
};

}  // namespace detail

class SavedRecurrentState;

/// Where a recurrent layer stands in a sequence. A state is a value: going on from it leaves it as
/// it is, so any earlier one can be branched from.
class RecurrentState {
 public:
  /// The start of a sequence: zeros, in the graph and with the batch axis of the first input.
  RecurrentState() = default;
  /// One expression [width] or [batch, width] for each layer and direction, in the order of
  /// hidden(). Only an LSTM takes `memory`.
  explicit RecurrentState(Operands hidden, Operands memory = std::span<const Expr>());

  /// The last layer's hidden value, with its two directions joined if it has two.
  Expr output(Location where = Location::here()) const;
  /// PyTorch's h: layer 0, layer 0 in reverse if bidirectional, layer 1 and so on.
  std::span<const Expr> hidden() const { return hidden_.all(); }
  /// An LSTM's c, in the same order.
  std::span<const Expr> memory() const { return memory_.all(); }

  /// Evaluates the state and copies it out of the graph. Call it before the optimizer's step.
  SavedRecurrentState save(Location where = Location::here()) const;

 private:
  friend class detail::RecurrentStack;
  friend class SavedRecurrentState;
  friend struct detail::CellParts;

  template <class State, class Visit>
  static void visit_parts(State& state, Visit& visit) {
    for (auto* list : {&state.hidden_, &state.memory_, &state.masks_}) {
      std::span values(list->data(), list->size());
      detail::CellParts::of(values, visit);
    }
    visit(std::int64_t{state.bidirectional_});
    if (!state.masks_.empty()) visit(reinterpret_cast<std::intptr_t>(state.owner_.lock().get()));
  }

  detail::ShortList hidden_, memory_;
  detail::ShortList masks_;  // of variational dropout; only `owner_` uses them
  std::weak_ptr<const detail::RecurrentStack> owner_;
  bool bidirectional_ = false;
};

/// A state and its dropout masks as tensors, which stay on their device and outlive Graph::clear().
class SavedRecurrentState {
 public:
  /// The start of a sequence.
  SavedRecurrentState() = default;
  /// The state as inputs of a graph, so no gradient flows into its past.
  RecurrentState restore(Graph& graph, Location where = Location::here()) const;

 private:
  friend class RecurrentState;

  std::vector<Tensor> hidden_, memory_, masks_;
  std::weak_ptr<const detail::RecurrentStack> owner_;
  bool bidirectional_ = false;
};

struct RecurrentResult {
  /// The last layer's hidden value at each position, with its directions joined.
  std::vector<Expr> outputs;
  /// After the last position; for a reverse direction, after the first.
  RecurrentState state;

  /// Lets a cell take and give it.
  template <class Result, class Visit>
  static void visit_parts(Result& result, Visit& visit) {
    detail::CellParts::of(result.outputs, visit);
    detail::CellParts::of(result.state, visit);
  }
};

struct RecurrentOptions {
  Integer layers = 1;
  bool bidirectional = false;
  bool bias = true;
  /// On the outputs of each layer but the last, with a new mask at each position.
  double dropout = 0;
  /// Variational dropout, with one mask for a whole sequence: on the input of each layer, and on
  /// the hidden value as it enters the next step's product.
  double input_dropout = 0;
  double hidden_dropout = 0;
};

/// What RNN, LSTM and GRU do. Each adds `weight_ih_l0` [gates * width, inputs], `weight_hh_l0`
/// [gates * width, width], `bias_ih_l0` and `bias_hh_l0` to its scope, and likewise `..._l1` and
/// `..._l0_reverse`. An input is [inputs] or [batch, inputs]. Copies share the parameters.
class Recurrent {
 public:
  // A move makes a copy, so that no layer is ever empty.
  Recurrent(const Recurrent&) = default;
  Recurrent& operator=(const Recurrent&) = default;

  /// A whole sequence. An empty one gives no outputs, and `initial` as its state.
  RecurrentResult operator()(Operands inputs, const RecurrentState& initial = {}) const;
  /// The same for [positions, inputs] or [positions, batch, inputs].
  template <std::same_as<Expr> Sequence>  // So a braced list of one is still a list.
  RecurrentResult operator()(const Sequence& sequence, const RecurrentState& initial = {},
                             Location where = Location::here()) const {
    return (*this)({unbind({sequence, where}), where.file, where.line}, initial);
  }
  /// The same into `result`, whose storage serves again. The other arguments may be parts of it. An
  /// error leaves it as it was.
  void run_into(RecurrentResult& result, Operands inputs, const RecurrentState& initial = {}) const;
  /// One position; the new state's output() is its output. Not for a bidirectional layer.
  RecurrentState step(Operand input, const RecurrentState& state = {}) const;
  /// The start of a sequence as expressions [width], for a sequence that may be empty.
  RecurrentState start(Graph& graph, Location where = Location::here()) const;

 protected:
  explicit Recurrent(std::shared_ptr<const detail::RecurrentStack> stack)
      : stack_(std::move(stack)) {}

 private:
  std::shared_ptr<const detail::RecurrentStack> stack_;
};

enum class Nonlinearity : std::uint8_t { tanh, relu };

/// h' = f(W_ih x + b_ih + W_hh h + b_hh).
class RNN : public Recurrent {
 public:
  RNN(const Scope& scope, Integer inputs, Integer width, const RecurrentOptions& options = {},
      Nonlinearity nonlinearity = Nonlinearity::tanh, Location where = Location::here());
};

/// The rows of its weights are the input gate, forget gate, candidate and output gate.
class LSTM : public Recurrent {
 public:
  LSTM(const Scope& scope, Integer inputs, Integer width, const RecurrentOptions& options = {},
       Location where = Location::here());
};

/// The rows of its weights are the reset gate, update gate and candidate.
class GRU : public Recurrent {
 public:
  GRU(const Scope& scope, Integer inputs, Integer width, const RecurrentOptions& options = {},
      Location where = Location::here());
};

}  // namespace ebb
