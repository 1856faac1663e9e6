// Recurrent layers: stacking, directions, dropout and states.
#include <ebb/activations.h>
#include <ebb/arithmetic.h>
#include <ebb/rearranging.h>
#include <ebb/recurrent.h>
#include <ebb/shaping.h>

#include <algorithm>

#include "framework/ir/core_ops.h"
#include "nodes/layers/layer_operands.h"
#include "nodes/layers/recurrent_unit.h"
#include "nodes/rules/checks.h"

namespace ebb {
namespace detail {

/// The layers and directions of one RNN, LSTM or GRU. Each direction of each layer is a unit.
class RecurrentStack : public std::enable_shared_from_this<RecurrentStack> {
 public:
  RecurrentStack(const char* name, RecurrentKind kind, const Scope& scope, std::int64_t inputs,
                 std::int64_t width, const RecurrentOptions& options, Location where)
      : name_(name), kind_(kind), inputs_(inputs), width_(width), options_(options) {
    require_positive(name, "the number of inputs", inputs, where);
    require_positive(name, "the width", width, where);
    require_positive(name, "the number of layers", options.layers, where);
    for (const double probability :
         {options.dropout, options.input_dropout, options.hidden_dropout}) {
      require_fraction(name, "a dropout probability", probability, where);
    }
    const ParameterTransaction transaction(scope);
    RecurrentUnitOptions unit{kind, inputs, width, options.bias};
    for (std::int64_t layer = 0; layer < options.layers; ++layer) {
      const std::string suffix = "_l" + std::to_string(layer);
      units_.push_back(make_recurrent_unit(scope, suffix, unit, weights_));
      if (options.bidirectional) {
        units_.push_back(make_recurrent_unit(scope, suffix + "_reverse", unit, weights_));
      }
      unit.inputs = static_cast<std::int64_t>(directions()) * width;
    }
  }

  /// `result` is written last, since the other arguments may be parts of it.
  void run(RecurrentResult& result, const Operands& inputs, const RecurrentState& initial) const {
    if (inputs.values.empty()) {
      RecurrentState state = initial;
      state.bidirectional_ = options_.bidirectional && initial.hidden_.size() > 1;
      result.outputs.clear();
      result.state = std::move(state);
      return;
    }
    const Operand first(inputs.values[0], inputs.where);
    Tape& tape = Tape::of(handle_of(first), name_, inputs.where);
    const Tape::Site site(tape, inputs.where, name_);
    RecurrentState state = prepare(first, initial);
    const Shape& shape = type_of(first).shape;
    for (const Expr& x : inputs.values) {
      require_shape(name_, "each input, like the first,", tape, {x, inputs.where}, shape);
    }

    std::optional<Witness::Layer> listed;
    if (tape.recorder()->lists_layers()) listed = start_listing(inputs, state);
    const Recycler::Use recycling(tape.catalog().recycler());
    List<Expr> values(inputs.values.begin(), inputs.values.end());
    List<Expr> reverse(options_.bidirectional ? values.size() : 0);
    for (std::size_t unit = 0; unit < units_.size(); unit += directions()) {
      if (unit > 0) {
        for (Expr& x : values) x = dropout(x, options_.dropout);
      }
      for (std::size_t t = reverse.size(); t-- > 0;)
        reverse[t] = advance(unit + 1, values[t], state);
      for (Expr& x : values) x = advance(unit, x, state);
      for (std::size_t t = 0; t < reverse.size(); ++t) {
        values[t] = concatenate({values[t], reverse[t]}, -1);
      }
    }
    if (listed) finish_listing(std::move(*listed), tape, values, state);
    result.outputs.resize(values.size());
    std::ranges::move(values, result.outputs.begin());
    result.state = std::move(state);
  }

  RecurrentState step(const Operand& input, const RecurrentState& state) const {
    if (options_.bidirectional) {
      fail_at(input.where, "{}: a bidirectional layer cannot step; give it the whole sequence",
              name_);
    }
    const Tape::Site site(input, name_);
    RecurrentState next = prepare(input, state);
    Expr x = input;
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      x = advance(unit, unit > 0 ? dropout(x, options_.dropout) : x, next);
    }
    return next;
  }

  RecurrentState start(Graph& graph, Location where) const {
    Tape& tape = recorder_of(graph).tape();
    const Tape::Site site(tape, where, name_);
    const DType dtype = recorder_of(graph).options().precision.value_or(weights_[0].dtype());
    return zeros(tape, {{width_}, dtype, tape.catalog().id_of(weights_[0].device())});
  }

 private:
  std::size_t directions() const { return options_.bidirectional ? 2 : 1; }

  static void append_state(std::vector<Expr>& list, const RecurrentState& state) {
    for (const auto part : {state.hidden(), state.memory()})
      list.insert(list.end(), part.begin(), part.end());
  }

  /// The call as one op of the stacked inputs, the state and the weights. Nothing if those weights
  /// are not all that the units compute with.
  std::optional<Witness::Layer> start_listing(const Operands& inputs,
                                              const RecurrentState& state) const {
    Witness::Layer layer{name_,
                         {stack(inputs)},
                         {},
                         {options_.layers, std::ssize(units_) / options_.layers, options_.bias,
                          kind_ == RecurrentKind::relu},
                         inputs.where,
                         0};
    append_state(layer.operands, state);
    for (const Parameter& weight : weights_) {
      if (!state_of(weight).adapters.empty()) return {};
      layer.operands.push_back(beside(inputs.values[0], weight, name_));
    }
    return layer;
  }

  /// Its results are the stacked outputs, of which `outputs` become rows, and the last state.
  static void finish_listing(Witness::Layer layer, Tape& tape, List<Expr>& outputs,
                             const RecurrentState& state) {
    const Expr all = layer.results.emplace_back(stack(outputs));
    append_state(layer.results, state);
    layer.end = tape.size();
    tape.recorder()->witness()->layers.push_back(std::move(layer));
    std::ranges::copy(unbind(all), outputs.begin());
  }

  RecurrentState zeros(Tape& tape, const Type& type) const {
    RecurrentState state;
    const Expr zero = fill(tape, tape.catalog().intern(type), 0);
    for (std::size_t unit = 0; unit < units_.size(); ++unit) state.hidden_.push_back(zero);
    if (kind_ == RecurrentKind::lstm) state.memory_ = state.hidden_;
    state.bidirectional_ = options_.bidirectional;
    return state;
  }

  /// Checks a given state's values, and gives the input's batch axis to those that lack it.
  void fit(ShortList& values, const Operand& input, const Shape& shape) const {
    const Tape& tape = Tape::of(handle_of(input), name_, input.where);
    for (Expr& value : std::span(values.data(), values.size())) {
      const Shape& given = tape.type(tape.id_of(handle_of(value), name_, input.where)).shape;
      if (given == shape) continue;
      if (given != Shape{width_}) {
        fail_at(input.where, "{}: the input {} needs a state of {}, not {}", name_,
                type_of(input).shape, shape, given);
      }
      value = broadcast_to(value, shape);
    }
  }

  /// Draws the masks of variational dropout: first each unit's for its input, then each unit's for
  /// its hidden value. Either group is left out if its probability is 0.
  void draw_masks(RecurrentState& state, Tape& tape, const Type& input) const {
    const auto draw = [&](std::int64_t width, double probability) {
      if (probability == 0) return;
      Type type = input;
      type.shape[-1] = width;
      state.masks_.push_back(dropout(fill(tape, tape.catalog().intern(type), 1), probability));
    };
    const std::int64_t joined = static_cast<std::int64_t>(directions()) * width_;
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      draw(unit < directions() ? inputs_ : joined, options_.input_dropout);
    }
    for (std::size_t unit = 0; unit < units_.size(); ++unit) {
      draw(width_, options_.hidden_dropout);
    }
    if (!state.masks_.empty()) state.owner_ = weak_from_this();
  }

  /// The state from which to go on with this input, with the masks that apply.
  RecurrentState prepare(const Operand& input, const RecurrentState& given) const {
    Tape& tape = Tape::of(handle_of(input), name_, input.where);
    const Type& input_type = require_rows(name_, "an input", input, inputs_);
    Type type = input_type;
    type.shape[-1] = width_;
    const bool is_start = given.hidden_.empty() && given.memory_.empty();
    RecurrentState state = is_start ? zeros(tape, type) : given;
    if (!is_start) {
      const std::size_t memories = kind_ == RecurrentKind::lstm ? units_.size() : 0;
      if (given.hidden_.size() != units_.size() || given.memory_.size() != memories) {
        fail_at(input.where,
                "{}: the state must have {} hidden and {} memory expressions, not {} and {}", name_,
                units_.size(), memories, given.hidden_.size(), given.memory_.size());
      }
      fit(state.hidden_, input, type.shape);
      fit(state.memory_, input, type.shape);
      state.bidirectional_ = options_.bidirectional;
    }
    const bool training = tape.recorder()->training;
    if (!state.masks_.empty() && (!training || state.owner_.lock().get() != this))
      state.masks_ = {};
    if (training && state.masks_.empty()) draw_masks(state, tape, input_type);
    return state;
  }

  /// Takes one unit of the state past one input, and gives its new hidden value.
  const Expr& advance(std::size_t unit, const Expr& input, RecurrentState& state) const {
    const std::span<const Expr> masks = state.masks_.all();
    const bool masks_input = !masks.empty() && options_.input_dropout > 0;
    const bool masks_hidden = !masks.empty() && options_.hidden_dropout > 0;
    units_[unit](masks_input ? input * masks[unit] : input, state.hidden_[unit],
                 state.memory_.empty() ? nullptr : &state.memory_[unit],
                 masks_hidden ? &masks[masks.size() - units_.size() + unit] : nullptr);
    return state.hidden_[unit];
  }

  const char* name_;
  RecurrentKind kind_;
  std::int64_t inputs_, width_;
  RecurrentOptions options_;
  std::vector<RecurrentUnit> units_;  ///< by layer and direction
  std::vector<Parameter> weights_;    ///< of all units, in order
};

}  // namespace detail

using namespace detail;

RecurrentState::RecurrentState(Operands hidden, Operands memory) {
  for (const Expr& value : hidden.values) hidden_.push_back(value);
  for (const Expr& value : memory.values) memory_.push_back(value);
}

Expr RecurrentState::output(Location where) const {
  if (hidden_.empty()) {
    fail_at(where,
            "output: the state has seen no input and is in no graph; if a sequence may be empty, "
            "begin it from layer.start(graph)");
  }
  if (!bidirectional_) return hidden().back();
  return concatenate({hidden().last(2), where.file, where.line}, -1);
}

SavedRecurrentState RecurrentState::save(Location where) const {
  // Marked first, so that the first read stores all that it computes on its way.
  for (const ShortList* part : {&hidden_, &memory_, &masks_}) {
    for (const Expr& value : part->all()) {
      Tape::of(handle_of(value), "save", where).recorder()->keep(handle_of(value).index, where);
    }
  }
  const auto copy = [&](const ShortList& values) {
    // The last layer's depends on the others, so it goes first.
    std::vector<Tensor> tensors(values.size());
    for (std::size_t i = values.size(); i-- > 0;) tensors[i] = values.all()[i].to_tensor(where);
    return tensors;
  };
  SavedRecurrentState saved;
  saved.hidden_ = copy(hidden_);
  saved.memory_ = copy(memory_);
  saved.masks_ = copy(masks_);
  saved.owner_ = owner_;
  saved.bidirectional_ = bidirectional_;
  return saved;
}

RecurrentState SavedRecurrentState::restore(Graph& graph, Location where) const {
  const auto enter = [&](const std::vector<Tensor>& tensors) {
    ShortList values;
    for (const Tensor& tensor : tensors) values.push_back(graph.input(tensor, where));
    return values;
  };
  RecurrentState state;
  state.hidden_ = enter(hidden_);
  state.memory_ = enter(memory_);
  state.masks_ = enter(masks_);
  state.owner_ = owner_;
  state.bidirectional_ = bidirectional_;
  return state;
}

RecurrentResult Recurrent::operator()(Operands inputs, const RecurrentState& initial) const {
  RecurrentResult result;
  run_into(result, inputs, initial);
  return result;
}

void Recurrent::run_into(RecurrentResult& result, Operands inputs,
                         const RecurrentState& initial) const {
  stack_->run(result, inputs, initial);
}

RecurrentState Recurrent::step(Operand input, const RecurrentState& state) const {
  return stack_->step(input, state);
}

RecurrentState Recurrent::start(Graph& graph, Location where) const {
  return stack_->start(graph, where);
}

RNN::RNN(const Scope& scope, Integer inputs, Integer width, const RecurrentOptions& options,
         Nonlinearity nonlinearity, Location where)
    : Recurrent(std::make_shared<RecurrentStack>(
          "RNN", nonlinearity == Nonlinearity::relu ? RecurrentKind::relu : RecurrentKind::tanh,
          scope, inputs, width, options, where)) {}

LSTM::LSTM(const Scope& scope, Integer inputs, Integer width, const RecurrentOptions& options,
           Location where)
    : Recurrent(std::make_shared<RecurrentStack>("LSTM", RecurrentKind::lstm, scope, inputs, width,
                                                 options, where)) {}

GRU::GRU(const Scope& scope, Integer inputs, Integer width, const RecurrentOptions& options,
         Location where)
    : Recurrent(std::make_shared<RecurrentStack>("GRU", RecurrentKind::gru, scope, inputs, width,
                                                 options, where)) {}

}  // namespace ebb
