// An owner for the descriptors that make up cuDNN's graph API.
#include "devices/cuda/cudnn/descriptor.h"

#include <algorithm>
#include <array>

#include "devices/base/fail.h"

namespace ebb::detail::gpu {

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size());
  fail("{} failed: {} {}", call, cudnnGetErrorString(status), reason.data());
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t raw = nullptr;
  check(cudnnBackendCreateDescriptor(type, &raw), "cudnnBackendCreateDescriptor");
  raw_.reset(raw);
}

void Descriptor::set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                           std::int64_t count, const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, count, values), "cudnnBackendSetAttribute");
}

void Descriptor::finalize() { check(cudnnBackendFinalize(get()), "cudnnBackendFinalize"); }

bool Descriptor::try_finalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

std::int64_t Descriptor::read_array(cudnnBackendAttributeName_t name,
                                    cudnnBackendAttributeType_t type, std::int64_t limit,
                                    void* values) const {
  std::int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, type, limit, &count, values),
        "cudnnBackendGetAttribute");
  return std::min(count, limit);
}

std::vector<Descriptor> Descriptor::read_descriptors(cudnnBackendAttributeName_t name,
                                                     cudnnBackendDescriptorType_t type,
                                                     std::int64_t limit) const {
  // cuDNN fills in descriptors that the caller has made.
  std::vector<Descriptor> descriptors(limit);
  std::vector<cudnnBackendDescriptor_t> handles(limit);
  for (std::int64_t index = 0; index < limit; ++index) {
    descriptors[index] = Descriptor(type);
    handles[index] = descriptors[index].get();
  }
  descriptors.resize(read_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, limit, handles.data()));
  return descriptors;
}

}  // namespace ebb::detail::gpu
