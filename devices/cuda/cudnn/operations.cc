// Convolutions, described as operations of cuDNN's graph API.
#include "devices/cuda/cudnn/operations.h"

#include <array>

namespace ebb::detail::gpu {
namespace {

using Axes = std::array<WindowAxis, 2>;
/// In cuDNN's order: batch (or filters), channels, height, width.
using Extents = std::array<std::int64_t, 4>;

std::array<std::int64_t, 2> both(const Axes& axes, std::int64_t WindowAxis::*field) {
  return {axes[0].*field, axes[1].*field};
}

Extents extents(std::int64_t count, std::int64_t channels, const Axes& axes,
                std::int64_t WindowAxis::*field) {
  return {count, channels, axes[0].*field, axes[1].*field};
}

std::vector<Extents> operand_extents(const Convolution& c) {
  const Extents x = extents(c.batch, c.channels, c.axes, &WindowAxis::input);
  const Extents w = extents(c.filters, c.channels / c.groups, c.axes, &WindowAxis::size);
  const Extents y = extents(c.batch, c.filters, c.axes, &WindowAxis::output);
  if (c.kind == Convolution::Kind::forward) return {x, w, y};
  if (c.kind == Convolution::Kind::input_gradient) return {y, w, x};
  return {x, y, w};
}

/// More engines take even padding, so use it wherever it gives the same windows.
Axes evened(Axes axes) {
  for (WindowAxis& axis : axes) {
    const std::int64_t travel = 2 * axis.before + axis.input - axis.dilation * (axis.size - 1) - 1;
    if (travel >= 0 && travel / axis.stride + 1 == axis.output) axis.after = axis.before;
  }
  return axes;
}

/// The names that one kind of operation gives to its attributes.
struct Names {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t window;
  std::array<cudnnBackendAttributeName_t, 3> operands;
  cudnnBackendAttributeName_t alpha, beta;
};

/// By Convolution::Kind.
constexpr std::array<Names, 3> convolution_names{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

}  // namespace

cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::bf16) return CUDNN_DATA_BFLOAT16;
  if (dtype == DType::f16) return CUDNN_DATA_HALF;
  return dtype == DType::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

std::optional<Operation> describe(const Convolution& convolution) {
  const Axes axes = evened(convolution.axes);
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
             convolution.dtype == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT);
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             CUDNN_CROSS_CORRELATION);
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, both(axes, &WindowAxis::before));
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, both(axes, &WindowAxis::after));
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, both(axes, &WindowAxis::dilation));
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, both(axes, &WindowAxis::stride));

  const Names& names = convolution_names[static_cast<int>(convolution.kind)];
  Descriptor node(names.operation);
  if (convolution.dtype != DType::f64) {
    node.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F);
    node.set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  } else {
    node.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0);
    node.set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  }
  if (!window.try_finalize()) return std::nullopt;
  node.set(names.window, window);
  Operation operation;
  operation.parts.push_back(std::move(window));
  const std::vector<Extents> operands = operand_extents(convolution);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const auto [count, channels, height, width] = operands[index];
    Descriptor& tensor = operation.parts.emplace_back(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(convolution.dtype));
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, operands[index]);
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES,  // channels last
               Extents{height * width * channels, 1, width * channels, channels});
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, index + 1);
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16);
    if (!tensor.try_finalize()) return std::nullopt;
    node.set(names.operands[index], tensor);
    operation.places.push_back({.operand = static_cast<int>(index)});
  }
  if (!node.try_finalize()) return std::nullopt;
  operation.nodes.push_back(std::move(node));
  return operation;
}

std::vector<std::int64_t> operand_counts(const Convolution& convolution) {
  std::vector<std::int64_t> counts;
  for (const auto& [n, c, h, w] : operand_extents(convolution)) counts.push_back(n * c * h * w);
  return counts;
}

}  // namespace ebb::detail::gpu
