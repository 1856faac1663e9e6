// Checks the size of the host's memory, and gives it the C++ type of its elements.
#include "c_api/elements.h"

#include <algorithm>

#include "c_api/recording.h"
#include "c_api/status.h"

namespace ebb::c_api {
namespace {

void check_bytes(const Shape& shape, DType dtype, std::size_t bytes) {
  const std::size_t needed = static_cast<std::size_t>(shape.size()) * size_of(dtype);
  if (bytes == needed) return;
  refuse(EBB_INVALID_ARGUMENT, "{} {} takes {} bytes, not {}", to_string(dtype), to_string(shape),
         needed, bytes);
}

template <class T, class Byte>
auto elements_as(std::span<Byte> data) {
  using Element = std::conditional_t<std::is_const_v<Byte>, const T, T>;
  if (reinterpret_cast<std::uintptr_t>(data.data()) % sizeof(T) != 0) {
    refuse(EBB_INVALID_ARGUMENT, "`data` is not aligned for elements of {} bytes", sizeof(T));
  }
  return std::span(reinterpret_cast<Element*>(data.data()), data.size() / sizeof(T));
}

template <class Byte, class Use>
auto with_elements(const Shape& shape, DType dtype, std::span<Byte> data, const Use& use) {
  check_bytes(shape, dtype, data.size());
  switch (dtype) {
    case DType::f32: return use(elements_as<float>(data));
    case DType::f64: return use(elements_as<double>(data));
    case DType::i64: return use(elements_as<std::int64_t>(data));
    case DType::i32: return use(elements_as<std::int32_t>(data));
    case DType::u8: return use(elements_as<std::uint8_t>(data));
    case DType::i8: return use(elements_as<std::int8_t>(data));
    case DType::boolean: return use(elements_as<bool>(data));
    default:
      refuse(EBB_INVALID_ARGUMENT, "only a tensor of {} takes or gives such elements; use f32",
             to_string(dtype));
  }
}

/// The same memory as other elements.
Tensor reinterpret(const Tensor& tensor, const Shape& shape, DType dtype) {
  return Tensor::wrap(tensor.device(), shape, dtype,
                      {std::make_shared<Tensor>(tensor), tensor.data()});
}

template <class Array>
std::string describe(const Array& value) {
  return fmt::format("{} {} on {}", to_string(value.dtype()), to_string(value.shape()),
                     value.device().name());
}

}  // namespace

Tensor copy_to_tensor(const Device& device, const Shape& shape, DType dtype,
                      std::span<const std::byte> data) {
  check_bytes(shape, dtype, data.size());
  // As bytes, Ebb notes no range of indices, which a later write through DLPack would make wrong.
  return reinterpret(Tensor(device, {data.size()}, elements_as<std::uint8_t>(data)), shape, dtype);
}

Expr copy_to_input(Graph& graph, const Shape& shape, DType dtype, std::span<const std::byte> data) {
  InputOptions options;
  if (dtype == DType::f64) options.dtype = dtype;  // By default it would become f32.
  return with_elements(shape, dtype, data,
                       [&](auto values) { return graph.input(shape, values, options, nowhere); });
}

void copy_to_parameter(const Parameter& parameter, DType dtype, std::span<const std::byte> data) {
  with_elements(parameter.shape(), dtype, data, [&](auto values) { parameter.set(values); });
}

void read_elements(const Tensor& tensor, DType dtype, std::span<std::byte> data) {
  if (dtype == tensor.dtype() && dtype != DType::u8) {
    check_bytes(tensor.shape(), dtype, data.size());
    return read_elements(reinterpret(tensor, {data.size()}, DType::u8), DType::u8, data);
  }
  with_elements(tensor.shape(), dtype, data, [&]<class T>(std::span<T> room) {
    if constexpr (std::is_same_v<T, bool>) {
      refuse(EBB_INVALID_ARGUMENT, "only a tensor of bool gives such elements; use u8");
    } else {
      std::ranges::copy(tensor.to_vector<T>(), room.begin());
    }
  });
}

void read_elements(const Expr& value, DType dtype, std::span<std::byte> data) {
  with_elements(value.shape(), dtype, data, [&](auto room) { value.evaluate_into(room, nowhere); });
}

void overwrite(const Tensor& tensor, const Expr& value) {
  if (value.shape() != tensor.shape() || value.dtype() != tensor.dtype() ||
      value.device() != tensor.device()) {
    refuse(EBB_INVALID_ARGUMENT, "the value is {}, but the tensor is {}", describe(value),
           describe(tensor));
  }
  value.evaluate_into(const_cast<void*>(tensor.data()),
                      static_cast<std::size_t>(tensor.shape().size()) * size_of(tensor.dtype()),
                      nowhere);
  tensor.device().synchronize();
}

}  // namespace ebb::c_api
