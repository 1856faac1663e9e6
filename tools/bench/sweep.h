// The rows of the op sweep: each op and layer of the manual, named by its twin in PyTorch.
#pragma once

#include <ebb/ebb.h>

#include <functional>
#include <string>
#include <vector>

namespace bench {

/// The sizes from which the rows take their shapes.
struct SweepSizes {
  std::int64_t rows, columns;         ///< of a matrix
  std::int64_t batch;                 ///< of images and sequences
  std::int64_t channels, side;        ///< of an image
  std::int64_t length, heads, width;  ///< of attention; a layer is `heads * width` wide
};

struct SweepOperand {
  enum class Kind : std::uint8_t {
    normal,
    fraction,    ///< from 0.1 to 0.9
    index,       ///< from 0 up to `limit`; it gets no gradient
    long_index,  ///< the same in i64, not i32
  };
  ebb::Shape shape;
  Kind kind = Kind::normal;
  std::int64_t limit = 0;
};

using Operands = const std::vector<ebb::Expr>&;
using SweepOp = std::function<ebb::Expr(Operands)>;

struct SweepRow {
  /// A Python expression of the operands a, b, c and d, and of the layer m.
  std::string torch;
  std::vector<SweepOperand> operands;
  ebb::Expr (*op)(Operands) = nullptr;
  /// For a layer, in place of `op`: what makes m, and the same in Ebb.
  std::string torch_layer = {};
  std::function<SweepOp(const ebb::Scope&)> layer = {};
};

std::vector<SweepRow> sweep_rows(const SweepSizes& sizes);

}  // namespace bench
