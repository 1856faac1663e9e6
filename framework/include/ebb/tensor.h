// An array on a device that belongs to no graph.
#pragma once

#include <ebb/device.h>
#include <ebb/dtype.h>
#include <ebb/shape.h>
#include <ebb/values.h>

#include <memory>
#include <optional>
#include <vector>

namespace ebb {
namespace detail {
struct TensorState;
}

/// Its elements never change, so copies share them and any thread may read them.
class Tensor {
 public:
  /// Holds nothing; any use but assignment is an error.
  Tensor() = default;
  /// Copies `values`, in row-major order. Without a `dtype`, float and double become f32, and
  /// integers keep their type.
  Tensor(const Device& device, const Shape& shape, Values values, std::optional<DType> dtype = {});

  static Tensor zeros(const Device& device, const Shape& shape, DType dtype = DType::f32);
  /// In [0, 1), from the device's own generator. f32 or f64.
  static Tensor uniform(const Device& device, const Shape& shape, DType dtype = DType::f32);
  /// With mean 0 and deviation 1, from the device's own generator. f32 or f64.
  static Tensor normal(const Device& device, const Shape& shape, DType dtype = DType::f32);
  /// Your own elements, in row-major order on `device`, with no copy. The tensor and its copies
  /// share the ownership of `data`. The elements must stay as they are while Ebb reads them.
  static Tensor wrap(const Device& device, const Shape& shape, DType dtype,
                     std::shared_ptr<const void> data);

  const Shape& shape() const;
  DType dtype() const;
  const Device& device() const;
  /// The elements' address on the device. On a GPU, call Device::synchronize() before you read
  /// them.
  const void* data() const;

  /// The same values on another device.
  Tensor to(const Device& device) const;
  // For these two, an integer that the result's type does not hold exactly is an error.
  /// The only element.
  double item() const;
  /// The elements in row-major order, converted to T.
  template <detail::Element T = float>
  std::vector<T> to_vector() const {
    std::vector<T> values =
        detail::result_vector<T>("to_vector", static_cast<std::size_t>(shape().size()));
    read(values.data(), detail::dtype_of<T>());
    return values;
  }

 private:
  friend struct detail::PrivateAccess;
  explicit Tensor(std::shared_ptr<const detail::TensorState> state) : state_(std::move(state)) {}
  const detail::TensorState& state() const;

  void read(void* to, DType dtype) const;

  std::shared_ptr<const detail::TensorState> state_;
};

}  // namespace ebb
