// Moves elements whose type is known only at run time between the host's memory and Ebb.
#pragma once

#include <ebb/graph.h>

#include <cstddef>
#include <span>

namespace ebb::c_api {

// In each of these, `data` must be exactly the elements of the shape, of type `dtype`.
Tensor copy_to_tensor(const Device& device, const Shape& shape, DType dtype,
                      std::span<const std::byte> data);
Expr copy_to_input(Graph& graph, const Shape& shape, DType dtype, std::span<const std::byte> data);
void copy_to_parameter(const Parameter& parameter, DType dtype, std::span<const std::byte> data);
void read_elements(const Tensor& tensor, DType dtype, std::span<std::byte> data);
void read_elements(const Expr& value, DType dtype, std::span<std::byte> data);

/// Computes the value into the tensor's own memory.
void overwrite(const Tensor& tensor, const Expr& value);

}  // namespace ebb::c_api
