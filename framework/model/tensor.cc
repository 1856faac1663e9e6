// Tensors, and the moving of typed elements between host and device.
#include <ebb/buffer.h>

#include <algorithm>
#include <cmath>

#include "devices/base/convert.h"
#include "devices/base/fail.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {
namespace {

template <class T>
std::uint32_t bound_of(const Values& values) {
  std::uint64_t largest = 0;
  for (const T value : std::span(static_cast<const T*>(values.data()), values.size())) {
    largest = std::max(largest, static_cast<std::uint64_t>(value));  // A negative one is huge.
  }
  return largest < no_index_bound ? static_cast<std::uint32_t>(largest + 1) : no_index_bound;
}

Tensor random_tensor(const Device& device, const Shape& shape, DType dtype, RandomFill::Kind kind) {
  if (dtype != DType::f32 && dtype != DType::f64) {
    fail("a random tensor is f32 or f64, not {}", dtype);
  }
  auto state = std::make_shared<TensorState>(device, shape, dtype);
  if (state->bytes > 0) {
    state_of(device).fill_random({kind, dtype, shape.size()}, state->block.data());
  }
  return detail::PrivateAccess::make<Tensor>(std::move(state));
}

}  // namespace

std::uint32_t index_bound(const Values& values, DType dtype) {
  if (values.dtype() != dtype) return no_index_bound;
  if (dtype == DType::i64) return bound_of<std::int64_t>(values);
  return dtype == DType::i32 ? bound_of<std::int32_t>(values) : no_index_bound;
}

TensorState::TensorState(const Device& on, const Shape& sizes, DType type,
                         std::shared_ptr<const void> wrapped)
    : device(on),
      shape(sizes),
      dtype(type),
      bytes(static_cast<std::size_t>(sizes.size()) * size_of(type)),
      block{wrapped && bytes > 0 ? Block() : Block(on, bytes), std::move(wrapped)} {}

Tensor snapshot(const Device& device, const Shape& shape, DType dtype, const void* elements) {
  auto state = std::make_shared<TensorState>(device, shape, dtype);
  copy_bytes(device, state->block.data(), device, elements, state->bytes);
  return detail::PrivateAccess::make<Tensor>(std::move(state));
}

std::string fault_of_pointer(const Device& device, const void* data, DType dtype) {
  if (data == nullptr) return "the pointer is null";
  if (reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    return fmt::format("the pointer is not aligned for {}", dtype);
  }
  if (state_of(device).backend().can_address(data)) return {};
  return fmt::format("the pointer is not to memory on {}", device.name());
}

void check_count(const char* action, const Shape& shape, const Values& values) {
  if (static_cast<std::size_t>(shape.size()) != values.size()) {
    fail("{}: the shape {} needs {} values, but got {}", action, shape, shape.size(),
         values.size());
  }
}

void convert_given(const Values& values, void* to, DType to_type) {
  const auto require_range = [&](const auto* numbers) {
    for (const double number : std::span(numbers, values.size())) {
      const double whole = std::trunc(number);
      if (whole >= traits_of(to_type).lowest && whole <= traits_of(to_type).highest) continue;
      fail("{} cannot hold the number {}", to_type, number);
    }
  };
  if (!is_floating(to_type) && to_type != DType::boolean) {
    if (values.dtype() == DType::f64) require_range(static_cast<const double*>(values.data()));
    if (values.dtype() == DType::f32) require_range(static_cast<const float*>(values.data()));
  }
  if (!is_floating(to_type)) require_exact(values.data(), values.dtype(), to_type, values.size());
  convert(values.data(), values.dtype(), to, to_type, values.size());
}

void write_elements(const Device& device, void* to, DType to_type, const Values& values) {
  if (values.size() == 0) return;
  Backend& backend = state_of(device).backend();
  const std::size_t bytes = values.size() * size_of(to_type);
  if (to_type == values.dtype()) return backend.upload(to, values.data(), bytes);
  if (backend.is_host()) return convert_given(values, to, to_type);
  std::vector<std::byte> converted(bytes);
  convert_given(values, converted.data(), to_type);
  backend.upload(to, converted.data(), bytes);
}

void read_elements(const Device& device, const void* from, DType from_type, void* to, DType to_type,
                   std::size_t count) {
  if (count == 0) return;
  Backend& backend = state_of(device).backend();
  const std::size_t bytes = count * size_of(from_type);
  if (from_type == to_type) return backend.download(to, from, bytes);
  const auto convert_from = [&](const void* elements) {
    require_exact(elements, from_type, to_type, count);
    convert(elements, from_type, to, to_type, count);
  };
  if (backend.is_host()) return convert_from(from);
  double one = 0;  // Reading a loss must not allocate.
  std::vector<std::byte> many(count > 1 ? bytes : 0);
  void* raw = count > 1 ? static_cast<void*>(many.data()) : &one;
  backend.download(raw, from, bytes);
  convert_from(raw);
}

}  // namespace detail

using detail::TensorState;

Tensor::Tensor(const Device& device, const Shape& shape, Values values,
               std::optional<DType> dtype) {
  detail::check_count("Tensor", shape, values);
  auto state = std::make_shared<TensorState>(
      device, shape, dtype.value_or(is_floating(values.dtype()) ? DType::f32 : values.dtype()));
  detail::write_elements(device, state->block.data(), state->dtype, values);
  state->index_bound = detail::index_bound(values, state->dtype);
  state_ = std::move(state);
}

Tensor Tensor::zeros(const Device& device, const Shape& shape, DType dtype) {
  auto state = std::make_shared<TensorState>(device, shape, dtype);
  detail::zero_bytes(device, state->block.data(), state->bytes);
  return detail::PrivateAccess::make<Tensor>(std::move(state));
}

Tensor Tensor::uniform(const Device& device, const Shape& shape, DType dtype) {
  return detail::random_tensor(device, shape, dtype, detail::RandomFill::Kind::uniform);
}

Tensor Tensor::normal(const Device& device, const Shape& shape, DType dtype) {
  return detail::random_tensor(device, shape, dtype, detail::RandomFill::Kind::normal);
}

Tensor Tensor::wrap(const Device& device, const Shape& shape, DType dtype,
                    std::shared_ptr<const void> data) {
  if (shape.size() > 0) {
    const std::string fault = detail::fault_of_pointer(device, data.get(), dtype);
    if (!fault.empty()) detail::fail("wrap: {}", fault);
  }
  return Tensor(std::make_shared<TensorState>(device, shape, dtype, std::move(data)));
}

const TensorState& Tensor::state() const {
  if (!state_) detail::fail("this Tensor holds nothing: assign one to it first");
  return *state_;
}

const Shape& Tensor::shape() const { return state().shape; }
DType Tensor::dtype() const { return state().dtype; }
const Device& Tensor::device() const { return state().device; }
const void* Tensor::data() const { return state().block.data(); }

Tensor Tensor::to(const Device& device) const {
  const TensorState& from = state();
  if (from.device == device) return *this;
  auto moved = std::make_shared<TensorState>(device, from.shape, from.dtype);
  detail::copy_bytes(device, moved->block.data(), from.device, from.block.data(), from.bytes);
  moved->index_bound = from.index_bound;
  return detail::PrivateAccess::make<Tensor>(std::move(moved));
}

double Tensor::item() const {
  if (shape().size() != 1) detail::fail("item: needs one element, but the shape is {}", shape());
  double value = 0;
  read(&value, DType::f64);
  return value;
}

void Tensor::read(void* to, DType dtype) const {
  const TensorState& from = state();
  detail::read_elements(from.device, from.block.data(), from.dtype, to, dtype,
                        static_cast<std::size_t>(from.shape.size()));
}

}  // namespace ebb
