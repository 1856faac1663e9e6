// An owner for the descriptors that make up cuDNN's graph API.
#pragma once

#include <cudnn_graph.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "devices/base/fail.h"
#include "devices/cuda/runtime/driver.h"

namespace ebb::detail::gpu {

inline void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  fail("{} failed: {} {}", call, cudnnGetErrorString(status), reason.data());
}

/// Set its attributes, finalize it, and then read or use it.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    check(cudnnBackendCreateDescriptor(type, OutPointer(raw_)), "cudnnBackendCreateDescriptor");
  }

  cudnnBackendDescriptor_t get() const { return raw_.get(); }

  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    set_array(name, type, 1, &value);
  }
  void set(cudnnBackendAttributeName_t name, std::int64_t value) {
    set(name, CUDNN_TYPE_INT64, value);
  }
  void set(cudnnBackendAttributeName_t name, std::span<const std::int64_t> values) {
    set_array(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  void set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }
  void set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                 std::int64_t count, const void* values) {
    check(cudnnBackendSetAttribute(get(), name, type, count, values), "cudnnBackendSetAttribute");
  }

  void finalize() { check(cudnnBackendFinalize(get()), "cudnnBackendFinalize"); }
  /// False where cuDNN does not support what is described.
  bool try_finalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

  /// Up to `limit` values of an attribute.
  template <class T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      std::int64_t limit) const {
    std::vector<T> values(limit);
    values.resize(read_array(name, type, limit, values.data()));
    return values;
  }
  std::vector<Descriptor> read_descriptors(cudnnBackendAttributeName_t name,
                                           cudnnBackendDescriptorType_t type,
                                           std::int64_t limit) const {
    // cuDNN fills in descriptors that the caller has made.
    std::vector<Descriptor> descriptors;
    std::vector<cudnnBackendDescriptor_t> handles(limit);
    for (auto& handle : handles) handle = descriptors.emplace_back(type).get();
    descriptors.resize(read_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, limit, handles.data()));
    return descriptors;
  }

 private:
  std::int64_t read_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                          std::int64_t limit, void* values) const {
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, limit, &count, values),
          "cudnnBackendGetAttribute");
    return std::min(count, limit);
  }

  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> raw_;
};

}  // namespace ebb::detail::gpu
