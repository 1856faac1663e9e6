// The binary and the child-sum Tree-LSTM.
#include <ebb/activations.h>
#include <ebb/arithmetic.h>
#include <ebb/cell.h>
#include <ebb/layers.h>
#include <ebb/shaping.h>
#include <ebb/tree_lstm.h>

#include "nodes/layers/layer_operands.h"

namespace ebb {

using namespace detail;

namespace {

constexpr const char* binary_name = "BinaryTreeLSTM";
constexpr const char* child_sum_name = "ChildSumTreeLSTM";

/// What a cell gives: hidden, then memory.
using Pair = std::pair<Expr, Expr>;

TreeState as_state(Pair pair) { return {std::move(pair.first), std::move(pair.second)}; }

Pair emit(const Expr& output_gate, const Expr& memory) {
  return {sigmoid(output_gate) * tanh(memory), memory};
}

Pair childless(const Expr& gates) {
  const std::vector<Expr> gate = chunk(gates, 3, -1);
  return emit(gate[1], sigmoid(gate[0]) * tanh(gate[2]));
}

struct BinaryLeaf {
  Linear gates;

  Pair operator()(const Expr& x) const { return childless(gates(x)); }
};

struct BinaryBranch {
  Linear gates;

  Pair operator()(const Expr& left_hidden, const Expr& left_memory, const Expr& right_hidden,
                  const Expr& right_memory) const {
    const std::vector<Expr> gate =
        chunk(gates(concatenate({left_hidden, right_hidden}, -1)), 5, -1);
    return emit(gate[3], sigmoid(gate[0]) * tanh(gate[4]) + sigmoid(gate[1]) * left_memory +
                             sigmoid(gate[2]) * right_memory);
  }
};

/// The part of one child's memory that its parent keeps. It is a cell of its own so that parents
/// with different numbers of children share their batches.
struct ChildSumEdge {
  Linear gate;

  Expr operator()(const Expr& from_input, const Expr& hidden, const Expr& memory) const {
    return sigmoid(from_input + gate(hidden)) * memory;
  }
};

struct ChildSumParent {
  Linear gates;

  Pair operator()(const Expr& from_input, const Expr& hidden_sum, const Expr& kept) const {
    const std::vector<Expr> gate = chunk(from_input + gates(hidden_sum), 3, -1);
    return emit(gate[1], sigmoid(gate[0]) * tanh(gate[2]) + kept);
  }
};

/// Unlike sum(), it records the same op however many terms there are, so all parents batch.
Expr add_in_pairs(std::span<const Expr> terms) {
  if (terms.size() == 1) return terms[0];
  const Expr first_half = add_in_pairs(terms.first(terms.size() / 2));
  return first_half + add_in_pairs(terms.subspan(terms.size() / 2));
}

void require_sizes(const char* layer, std::int64_t inputs, std::int64_t width, Location where) {
  require_positive(layer, "the number of inputs", inputs, where);
  require_positive(layer, "the width", width, where);
}

void require_child(const char* layer, const Tape& tape, const TreeState& child, const Shape& shape,
                   Location where) {
  require_shape(layer, "a child's hidden value", tape, {child.hidden, where}, shape);
  require_shape(layer, "a child's memory", tape, {child.memory, where}, shape);
}

/// Refuses a width whose multiple would overflow.
std::int64_t times(int gates, std::int64_t width) { return Shape{gates, width}.size(); }

}  // namespace

struct BinaryTreeLSTM::Cells {
  std::int64_t inputs, width;
  Cell<BinaryLeaf> leaf;
  Cell<BinaryBranch> branch;
};

BinaryTreeLSTM::BinaryTreeLSTM(const Scope& scope, Integer inputs, Integer width, Location where) {
  require_sizes(binary_name, inputs, width, where);
  const detail::ParameterTransaction transaction(scope);
  const Linear leaf(scope.scope("leaf"), inputs, times(3, width));
  const Linear branch(scope.scope("branch"), times(2, width), times(5, width));
  cells_ = std::make_shared<Cells>(
      Cells{inputs, width, cell(BinaryLeaf{leaf}, where), cell(BinaryBranch{branch}, where)});
}

TreeState BinaryTreeLSTM::leaf(Operand input) const {
  const Tape::Site site(input, binary_name);
  require_rows(binary_name, "an input", input, cells_->inputs);
  return as_state(cells_->leaf(Expr(input)));
}

TreeState BinaryTreeLSTM::branch(const TreeState& left, const TreeState& right,
                                 Location where) const {
  Tape& tape = Tape::of(handle_of(left.hidden), binary_name, where);
  const Tape::Site site(tape, where, binary_name);
  const Shape& shape =
      require_rows(binary_name, "a child's hidden value", {left.hidden, where}, cells_->width)
          .shape;
  require_child(binary_name, tape, left, shape, where);
  require_child(binary_name, tape, right, shape, where);
  return as_state(cells_->branch(left.hidden, left.memory, right.hidden, right.memory));
}

struct ChildSumTreeLSTM::Cells {
  std::int64_t inputs, width;
  Linear input, forget_input;
  Cell<decltype(&childless)> leaf;
  Cell<ChildSumEdge> edge;
  Cell<ChildSumParent> parent;
};

ChildSumTreeLSTM::ChildSumTreeLSTM(const Scope& scope, Integer inputs, Integer width,
                                   Location where) {
  require_sizes(child_sum_name, inputs, width, where);
  const detail::ParameterTransaction transaction(scope);
  const Linear input(scope.scope("input"), inputs, times(3, width));
  const Linear children(scope.scope("children"), width, times(3, width), {.bias = false});
  const Linear forget_input(scope.scope("forget_input"), inputs, width);
  const Linear forget_child(scope.scope("forget_child"), width, width, {.bias = false});
  cells_ = std::make_shared<Cells>(
      Cells{inputs, width, input, forget_input, cell(&childless, where),
            cell(ChildSumEdge{forget_child}, where), cell(ChildSumParent{children}, where)});
}

TreeState ChildSumTreeLSTM::operator()(Operand input,
                                       const std::vector<TreeState>& children) const {
  Tape& tape = Tape::of(handle_of(input), child_sum_name, input.where);
  const Tape::Site site(tape, input.where, child_sum_name);
  Shape shape = require_rows(child_sum_name, "an input", input, cells_->inputs).shape;
  shape[-1] = cells_->width;
  for (const TreeState& child : children) {
    require_child(child_sum_name, tape, child, shape, input.where);
  }
  const Expr gates = cells_->input(input);
  if (children.empty()) return as_state(cells_->leaf(gates));

  const Expr forget = cells_->forget_input(input);
  std::vector<Expr> hidden(children.size()), kept(children.size());
  for (std::size_t k = 0; k < children.size(); ++k) {
    hidden[k] = children[k].hidden;
    kept[k] = cells_->edge(forget, children[k].hidden, children[k].memory);
  }
  const Expr hidden_sum = add_in_pairs(hidden);
  return as_state(cells_->parent(gates, hidden_sum, add_in_pairs(kept)));
}

}  // namespace ebb
