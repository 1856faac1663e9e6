// An owner for the descriptors that make up cuDNN's graph API.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <span>
#include <vector>

#include "devices/cuda/runtime/driver.h"

namespace ebb::detail::gpu {

void check(cudnnStatus_t status, const char* call);

/// Set its attributes, finalize it, and then read or use it.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(cudnnBackendDescriptorType_t type);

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
                 std::int64_t count, const void* values);

  void finalize();
  /// False where cuDNN does not support what is described.
  bool try_finalize();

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
                                           std::int64_t limit) const;

 private:
  std::int64_t read_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                          std::int64_t limit, void* values) const;

  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> raw_;
};

}  // namespace ebb::detail::gpu
