// Between tensors on devices and the arrays of files.
#include <ebb/buffer.h>
#include <ebb/tensor_files.h>

#include <set>

#include "devices/base/fail.h"
#include "devices/base/log.h"
#include "framework/files/fields.h"
#include "framework/formats/array_files.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace {

Tensor tensor_from_array(const detail::HostArray& array, const Device& device) {
  auto state = std::make_shared<detail::TensorState>(device, array.shape, array.dtype);
  detail::upload_bytes(device, state->block.data(), array.data.data(), state->bytes);
  return detail::PrivateAccess::make<Tensor>(std::move(state));
}

detail::HostArray array_from_tensor(const std::string& name, const Tensor& tensor) {
  const detail::TensorState& state = detail::state_of(tensor);
  detail::HostArray array{{name, state.dtype, state.shape}, std::vector<std::byte>(state.bytes)};
  detail::download_bytes(state.device, array.data.data(), state.block.data(), state.bytes);
  return array;
}

}  // namespace

Tensor read_npy(const std::string& path, const Device& device) try {
  return tensor_from_array(detail::read_npy_file(path), device);
} catch (const std::bad_alloc&) {
  detail::fail("cannot read '{}': its contents do not fit in memory", path);
}

void write_npy(const std::string& path, const Tensor& tensor) {
  detail::write_npy_file(path, array_from_tensor("", tensor));
}

TensorMap read_tensors(const std::string& path, const Device& device) {
  TensorMap tensors;
  std::string left_out;
  const auto take = [&](const detail::HostArray& array) {
    tensors[array.name] = tensor_from_array(array, device);
  };
  detail::read_array_file(path, take, [&](const std::string& name, const std::string& reason) {
    left_out = fmt::format("cannot read '{}': {}: {}", path, detail::excerpt(name), reason);
    detail::tell(detail::state_of(device).log(), LogLevel::warning, "{}", left_out);
    return true;
  });
  if (tensors.empty() && !left_out.empty()) throw Error(left_out);
  return tensors;
}

TensorMap read_tensors(const std::string& path, const Device& device,
                       const std::vector<std::string>& names) {
  TensorMap tensors;
  const std::set<std::string> wanted(names.begin(), names.end());
  const auto take = [&](const detail::HostArray& array) {
    if (wanted.contains(array.name)) tensors[array.name] = tensor_from_array(array, device);
  };
  detail::read_array_file(path, take, {}, [&](auto& name) { return wanted.contains(name); });
  for (const std::string& name : names) {
    if (tensors.contains(name)) continue;
    detail::fail("'{}' has no tensor named '{}'; `ebb inspect` lists them", path, name);
  }
  return tensors;
}

void write_tensors(const std::string& path, const TensorMap& tensors) {
  std::vector<detail::HostArray> arrays;
  for (const auto& [name, tensor] : tensors) arrays.push_back(array_from_tensor(name, tensor));
  detail::write_array_file(path, arrays);
}

}  // namespace ebb
