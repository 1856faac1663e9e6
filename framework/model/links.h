// Which rows of which parameters a file's tensors hold.
#pragma once

#include <ebb/model_file.h>

#include "framework/model/model_state.h"

namespace ebb::detail {

/// A link with all its sizes worked out. A scalar counts as one row.
struct LinkedRows {
  std::string tensor;
  ParameterState* parameter;
  Shape shape;  ///< of the whole tensor, with its rows first
  std::size_t rows, first_in_parameter = 0, first_in_tensor = 0;
  bool transposed = false;
  bool is_given = false;  ///< otherwise it is the parameter as it is, under its own name

  std::size_t row_size() const {
    return rows == 0 ? 0 : shape.size() / (shape.rank() > 0 ? shape[0] : 1);
  }
  Shape shape_in_file() const { return transposed ? Shape{shape[1], shape[0]} : shape; }
};

/// One for each link, and for each of `parameters` that has none, in the order of the parameters.
/// Those are members of the scope, and links name them as it does.
std::vector<LinkedRows> resolve_links(std::span<const TensorLink> links, const Scope& scope,
                                      std::span<ParameterState* const> parameters);

}  // namespace ebb::detail
