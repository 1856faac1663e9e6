// Convolution and pooling, described as operations of cuDNN's graph API.
#include "devices/cuda/cudnn_operations.h"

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

std::vector<Extents> operand_extents(const Pooling& p) {
  const Extents x = extents(p.batch, p.channels, p.axes, &WindowAxis::input);
  const Extents y = extents(p.batch, p.channels, p.axes, &WindowAxis::output);
  if (p.kind == Pooling::Kind::forward) return {x, y};
  return {x, y, y, x};
}

std::vector<std::int64_t> counts_of(const std::vector<Extents>& operands) {
  std::vector<std::int64_t> counts;
  counts.reserve(operands.size());
  for (const auto& [n, c, h, w] : operands) counts.push_back(n * c * h * w);
  return counts;
}

/// More engines take even padding, so use it wherever it gives the same windows.
Axes evened(Axes axes) {
  for (WindowAxis& axis : axes) {
    const std::int64_t room = 2 * axis.before + axis.input - axis.dilation * (axis.size - 1) - 1;
    if (room >= 0 && room / axis.stride + 1 == axis.output) axis.after = axis.before;
  }
  return axes;
}

cudnnDataType_t type_of(DType dtype) {
  return dtype == DType::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/// The names that one kind of operation gives to its attributes.
struct Names {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t window;
  std::array<cudnnBackendAttributeName_t, 4> operands;
};

struct ConvolutionNames {
  Names names;
  cudnnBackendAttributeName_t alpha, beta;
};

/// By Convolution::Kind.
constexpr std::array<ConvolutionNames, 3> convolution_names{{
    {{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
      {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX}},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
      {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW}},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

/// By Pooling::Kind.
constexpr std::array<Names, 2> pooling_names{{
    {CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC,
     {CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC, CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC}},
    {CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC,
     {CUDNN_ATTR_OPERATION_RESAMPLE_BWD_XDESC, CUDNN_ATTR_OPERATION_RESAMPLE_BWD_YDESC,
      CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC, CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC}},
}};

/// Gives the node its window and its channels-last tensors, and finalizes them all.
std::optional<Operation> assemble(Operation operation, const Names& names, DType dtype,
                                  const std::vector<Extents>& operands) {
  if (!operation.window.try_finalize()) return std::nullopt;
  operation.node.set(names.window, operation.window);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const auto [count, channels, height, width] = operands[index];
    Descriptor& tensor = operation.tensors.emplace_back(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type_of(dtype));
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, operands[index]);
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES,
               Extents{height * width * channels, 1, width * channels, channels});
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, index + 1);
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16);
    if (!tensor.try_finalize()) return std::nullopt;
    operation.node.set(names.operands[index], tensor);
  }
  if (!operation.node.try_finalize()) return std::nullopt;
  return operation;
}

}  // namespace

std::optional<Operation> describe(const Convolution& convolution) {
  const Axes axes = evened(convolution.axes);
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, type_of(convolution.dtype));
  window.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
             CUDNN_CROSS_CORRELATION);
  window.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
  window.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, both(axes, &WindowAxis::before));
  window.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, both(axes, &WindowAxis::after));
  window.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, both(axes, &WindowAxis::dilation));
  window.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, both(axes, &WindowAxis::stride));

  const auto& [names, alpha, beta] = convolution_names[static_cast<int>(convolution.kind)];
  Descriptor node(names.operation);
  if (convolution.dtype == DType::f32) {
    node.set(alpha, CUDNN_TYPE_FLOAT, 1.0F);
    node.set(beta, CUDNN_TYPE_FLOAT, 0.0F);
  } else {
    node.set(alpha, CUDNN_TYPE_DOUBLE, 1.0);
    node.set(beta, CUDNN_TYPE_DOUBLE, 0.0);
  }
  return assemble({std::move(node), std::move(window), {}}, names, convolution.dtype,
                  operand_extents(convolution));
}

std::optional<Operation> describe(const Pooling& pooling) {
  const Axes axes = evened(pooling.axes);
  Descriptor window(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
  window.set(CUDNN_ATTR_RESAMPLE_MODE, CUDNN_TYPE_RESAMPLE_MODE, CUDNN_RESAMPLE_MAXPOOL);
  window.set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, type_of(pooling.dtype));
  window.set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_TYPE_PADDING_MODE, CUDNN_NEG_INF_PAD);
  // cuDNN marks these two names as deprecated, but has no others for this attribute.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  window.set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
#pragma GCC diagnostic pop
  window.set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, 2);
  const auto set = [&](cudnnBackendAttributeName_t name, std::int64_t WindowAxis::*field) {
    const std::array<cudnnFraction_t, 2> values{{{axes[0].*field, 1}, {axes[1].*field, 1}}};
    window.set_array(name, CUDNN_TYPE_FRACTION, values.size(), values.data());
  };
  set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, &WindowAxis::size);
  set(CUDNN_ATTR_RESAMPLE_STRIDES, &WindowAxis::stride);
  set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, &WindowAxis::before);
  set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, &WindowAxis::after);

  const Names& names = pooling_names[static_cast<int>(pooling.kind)];
  return assemble({Descriptor(names.operation), std::move(window), {}}, names, pooling.dtype,
                  operand_extents(pooling));
}

std::vector<std::int64_t> operand_counts(const Convolution& convolution) {
  return counts_of(operand_extents(convolution));
}

std::vector<std::int64_t> operand_counts(const Pooling& pooling) {
  return counts_of(operand_extents(pooling));
}

}  // namespace ebb::detail::gpu
