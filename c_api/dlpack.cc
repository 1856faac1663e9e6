// Translates types, devices and strides to and from DLPack's, and keeps shared memory alive.
#include "c_api/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "c_api/arguments.h"
#include "c_api/handles.h"

namespace ebb::c_api {
namespace {

constexpr std::uint8_t dlpack_bool = 6;  // kDLBool, which headers before DLPack 0.8 lack
/// By ebb_dtype.
constexpr std::array<std::uint8_t, EBB_I8 + 1> dlpack_codes{
    kDLFloat, kDLFloat, kDLBfloat, kDLFloat, kDLInt, kDLInt, kDLUInt, dlpack_bool, kDLInt};

DLDataType dlpack_type(DType dtype) {
  return {dlpack_codes.at(static_cast<int>(dtype)), static_cast<std::uint8_t>(8 * size_of(dtype)),
          1};
}

DType dtype_from(DLDataType given) {
  for (ebb_dtype each = EBB_F32; each <= EBB_I8; ++each) {
    const DLDataType own = dlpack_type(to_dtype(each));
    if (own.code == given.code && own.bits == given.bits && given.lanes == 1) return to_dtype(each);
  }
  refuse(EBB_UNSUPPORTED, "Ebb has no type with DLPack's code {}, {} bits and {} lanes", given.code,
         given.bits, given.lanes);
}

/// A GPU's name is "gpu:N" or "gpu:N.K", where N is CUDA's number for it.
DLDevice dlpack_device(const Device& device) {
  if (!device.is_gpu()) return {kDLCPU, 0};
  return {kDLCUDA, std::stoi(device.name().substr(device.name().find(':') + 1))};
}

Device device_from(const Context& context, const DLDevice& given) {
  // A newer library may give a number that this header's enum cannot hold.
  std::int32_t type = 0;
  std::memcpy(&type, &given.device_type, sizeof type);
  if (type == kDLCPU || type == kDLCUDAHost) return context.device("cpu");
  for (const Device& device : context.devices()) {
    if (type == kDLCUDA && device.is_gpu() && dlpack_device(device).device_id == given.device_id) {
      return device;
    }
  }
  refuse(EBB_UNSUPPORTED, "the context has no device of DLPack's type {} with the number {}", type,
         given.device_id);
}

std::array<std::int64_t, max_rank> compact_strides(const Shape& shape) {
  std::array<std::int64_t, max_rank> strides{};
  std::int64_t stride = shape.size() > 0 ? 1 : 0;
  for (int axis = shape.rank() - 1; axis >= 0; stride *= shape[axis--]) strides[axis] = stride;
  return strides;
}

void require_compact(const Shape& shape, const std::int64_t* strides) {
  if (shape.size() == 0 || strides == nullptr) return;
  const auto compact = compact_strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == compact[axis]) continue;
    refuse(EBB_UNSUPPORTED,
           "axis {} of {} has the stride {}, not {}; make a compact row-major copy first", axis,
           to_string(shape), strides[axis], compact[axis]);
  }
}

/// Another library's tensor, which goes back to it with the last of Ebb's.
struct Borrowed {
  explicit Borrowed(const Device& on) : device(on) {}
  Borrowed(const Borrowed&) = delete;
  ~Borrowed() {
    if (managed == nullptr || managed->deleter == nullptr) return;
    try {
      device.synchronize();
    } catch (const std::exception&) {  // A GPU that has failed no longer reads the memory.
    }
    managed->deleter(managed);
  }

  Device device;
  DLManagedTensor* managed = nullptr;
};

/// One of Ebb's tensors, with all that its description points to.
struct Lent {
  Tensor tensor;
  std::array<std::int64_t, max_rank> sizes{}, strides{};
  DLManagedTensor managed{};
};

}  // namespace

ebb_tensor borrow_dlpack(const Context& context, DLManagedTensor* managed) {
  const DLTensor& given = managed->dl_tensor;
  if (given.ndim < 0 || given.ndim > max_rank) {
    refuse(EBB_UNSUPPORTED, "a tensor has 0 to {} axes, not {}", max_rank, given.ndim);
  }
  const Shape shape = to_shape(array(given.shape, given.ndim, "shape"));
  require_compact(shape, given.strides);
  const auto owner = std::make_shared<Borrowed>(device_from(context, given.device));
  const void* first = given.data ? static_cast<char*>(given.data) + given.byte_offset : nullptr;
  const ebb_tensor handle = add_object(
      "ebb_tensor", Tensor::wrap(owner->device, shape, dtype_from(given.dtype), {owner, first}));
  owner->managed = managed;
  return handle;
}

DLManagedTensor* lend_dlpack(const Tensor& tensor) {
  tensor.device().synchronize();
  auto lent = std::make_unique<Lent>();
  lent->tensor = tensor;
  std::ranges::copy(tensor.shape(), lent->sizes.begin());
  lent->strides = compact_strides(tensor.shape());
  lent->managed = {
      .dl_tensor = {.data = tensor.shape().size() > 0 ? const_cast<void*>(tensor.data()) : nullptr,
                    .device = dlpack_device(tensor.device()),
                    .ndim = tensor.shape().rank(),
                    .dtype = dlpack_type(tensor.dtype()),
                    .shape = lent->sizes.data(),
                    .strides = lent->strides.data(),
                    .byte_offset = 0},
      .manager_ctx = lent.get(),
      .deleter = [](DLManagedTensor* self) { delete static_cast<Lent*>(self->manager_ctx); }};
  return &lent.release()->managed;
}

}  // namespace ebb::c_api
