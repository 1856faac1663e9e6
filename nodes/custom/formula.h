// From a user's formula of Reals to scalar instructions.
#pragma once

#include <ebb/custom_op.h>

#include "framework/ir/scalar.h"

namespace ebb::detail {

/// The formula's input of that number.
Real formula_input(std::size_t number);

/// Lists the instructions of formulas, and those that they share only once. The `constant` of a
/// load is its input's number.
class FormulaCompiler {
 public:
  /// `refusal` is the error for more operations than that, or more numbers among them.
  FormulaCompiler(std::size_t most_operations, std::size_t most_numbers, std::string refusal)
      : most_operations_(most_operations),
        most_numbers_(most_numbers),
        refusal_(std::move(refusal)) {}

  /// The position of the formula's value. The formula must outlive any later call.
  std::uint8_t add(const Real& formula);
  const List<ScalarInstruction>& code() const { return code_; }

 private:
  std::uint8_t add(const FormulaNode& node, std::size_t depth);

  std::size_t most_operations_, most_numbers_;
  std::string refusal_;
  List<ScalarInstruction> code_;
  std::vector<const FormulaNode*> listed_;  ///< the node of each instruction
};

}  // namespace ebb::detail
