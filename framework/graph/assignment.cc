// Setting a parameter's values or its gradient from a tensor or an expression, on the device.
#include <ebb/buffer.h>

#include "framework/graph/graph_state.h"
#include "framework/ir/core_ops.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {
namespace {

/// One of a parameter's two arrays.
struct Assigned {
  const char* action;
  /// Takes elements of the parameter's type.
  void (*store)(ParameterState& parameter, const Device& device, const void* elements);
};

void store_values(ParameterState& parameter, const Device& device, const void* elements) {
  if (parameter.quantized ||
      parameter.sharded) {  // The host codes them, or compares the replicas'.
    std::vector<double> weights(parameter.shown_shape().size());
    read_elements(device, elements, parameter.shown_dtype(), weights.data(), DType::f64,
                  weights.size());
    return parameter.model->handle(parameter).set(weights);
  }
  parameter.model->begin_update();
  copy_bytes(parameter.device(), parameter.values(), device, elements, parameter.bytes());
  parameter.model->replaced(parameter);
}

void store_gradient(ParameterState& parameter, const Device& device, const void* elements) {
  if (!parameter.can_train()) {
    fail("set_gradient: \"{}\" is a buffer or is held in 16 bits or fewer, so it has no gradient",
         parameter.name);
  }
  copy_bytes(parameter.device(), parameter.gradient(), device, elements, parameter.bytes());
  parameter.has_gradient = parameter.touched.all = true;
  parameter.gradient_is_clear = false;
}

constexpr Assigned assigned_values{"set", store_values};
constexpr Assigned assigned_gradient{"set_gradient", store_gradient};

void check_fits(const ParameterState& parameter, const char* action, const Shape& shape,
                DType dtype, Location where) {
  const DType own = parameter.shown_dtype();
  if (shape == parameter.shown_shape() &&
      (dtype == own || (is_floating(dtype) && is_floating(own))))
    return;
  fail_at(where, "{}: \"{}\" is {} {}, and cannot take {} {}", action, parameter.name, own,
          parameter.shown_shape(), dtype, shape);
}

void assign_from(ParameterState& parameter, const Assigned& array, const Operand& source) {
  const Type type = type_of(source, array.action);
  check_fits(parameter, array.action, type.shape, type.dtype, source.where);
  GraphState& graph = graph_of(handle_of(source), array.action, source.where);
  const Expr converted = cast_exactly(source, parameter.shown_dtype());
  array.store(parameter, converted.device(), graph.read(handle_of(converted).index, source.where));
}

void assign_from(ParameterState& parameter, const Assigned& array, const Tensor& source) {
  check_fits(parameter, array.action, source.shape(), source.dtype(), {});
  if (source.dtype() == parameter.shown_dtype())
    return array.store(parameter, source.device(), source.data());
  Graph converter(parameter.model->context());
  assign_from(parameter, array,
              Operand(converter.input(source.to(parameter.device())), Location{}));
}

}  // namespace
}  // namespace detail

void Parameter::set_from(const Tensor& values) const {
  detail::assign_from(state(), detail::assigned_values, values);
}

void Parameter::set(Operand values) const {
  detail::assign_from(state(), detail::assigned_values, values);
}

void Parameter::set_gradient(const Tensor& gradient) const {
  detail::assign_from(state(), detail::assigned_gradient, gradient);
}

void Parameter::set_gradient(Operand gradient) const {
  detail::assign_from(state(), detail::assigned_gradient, gradient);
}

}  // namespace ebb
