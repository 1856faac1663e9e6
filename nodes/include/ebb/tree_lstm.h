// Tree-LSTMs (Tai, Socher and Manning, 2015). Values may have a leading batch axis.
#pragma once

#include <ebb/graph.h>

#include <memory>
#include <vector>

namespace ebb {

/// What a node of a tree hands to its parent: h and c, each [width].
struct TreeState {
  Expr hidden, memory;
};

/// For trees with inputs at the leaves and two children elsewhere. Adds two linear layers to the
/// scope: `leaf` [3 * width, inputs], whose rows are the input gate, output gate and candidate, and
/// `branch` [5 * width, 2 * width], whose rows are the input gate, the left and right forget gates,
/// the output gate and the candidate. Copies share the parameters.
class BinaryTreeLSTM {
 public:
  BinaryTreeLSTM(const Scope& scope, Integer inputs, Integer width,
                 Location where = Location::here());
  // A move makes a copy, so that no layer is ever empty.
  BinaryTreeLSTM(const BinaryTreeLSTM&) = default;
  BinaryTreeLSTM& operator=(const BinaryTreeLSTM&) = default;

  TreeState leaf(Operand input) const;
  TreeState branch(const TreeState& left, const TreeState& right,
                   Location where = Location::here()) const;

 private:
  struct Cells;
  std::shared_ptr<const Cells> cells_;
};

/// For trees with an input at every node and any number of children, in no order. Adds four linear
/// layers to the scope: `input` [3 * width, inputs] and `children` [3 * width, width], whose rows
/// are the input gate, output gate and candidate, and `forget_input` [width, inputs] and
/// `forget_child` [width, width]. Only those on the input have a bias. Copies share the parameters.
class ChildSumTreeLSTM {
 public:
  ChildSumTreeLSTM(const Scope& scope, Integer inputs, Integer width,
                   Location where = Location::here());
  ChildSumTreeLSTM(const ChildSumTreeLSTM&) = default;
  ChildSumTreeLSTM& operator=(const ChildSumTreeLSTM&) = default;

  TreeState operator()(Operand input, const std::vector<TreeState>& children = {}) const;

 private:
  struct Cells;
  std::shared_ptr<const Cells> cells_;
};

}  // namespace ebb
