// The weights of a coded matrix (devices/primitives/coding.h) as ordinary numbers.
#pragma once

#include "framework/ir/lowering.h"

namespace ebb::detail {

/// A CodedRow as an op's attributes.
struct CodedSettings {
  explicit CodedSettings(const CodedRow& row)
      : coding(static_cast<int>(row.coding)), columns(row.columns) {}
  CodedRow row() const { return {static_cast<Coding>(coding), columns}; }
  std::int64_t coding, columns;
};

/// [rows, columns]. With `indices` [...], it is [..., columns]. It passes no gradient.
Expr decoded(const Operand& matrix, const CodedRow& row, DType dtype,
             const std::optional<Expr>& indices = {});
bool is_decoding(const Tape& tape, NodeId id);

/// Adds the step. `indices` may be null.
View lower_decoding(Lowering& node, const View& matrix, const CodedRow& row, DType dtype,
                    const View* indices = nullptr);

}  // namespace ebb::detail
