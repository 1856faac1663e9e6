// What GPUs the machine has, found without leaving a context on any.
#include <cudnn_graph.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <optional>

#include "devices/base/fail.h"
#include "devices/cuda/module.h"
#include "devices/cuda/runtime/driver.h"
#include "devices/cuda/runtime/requirements.h"

namespace ebb::detail::gpu {
namespace {

/// NVML, the driver's management library, which reads free memory with no context. Its header is
/// not in every toolkit. Each function gives 0 on success.
class Management {
 public:
  Management() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
    if (!call("nvmlInit_v2")) library_.reset();
  }
  ~Management() { call("nvmlShutdown"); }

  std::string driver_version() const {
    std::array<char, 96> text{};
    return call("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size()}) ? text.data()
                                                                                  : "";
  }

  std::optional<std::size_t> free_bytes(int gpu) const {
    // NVML numbers GPUs in its own way, and ignores CUDA_VISIBLE_DEVICES.
    std::array<char, 32> bus{};
    check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), gpu), "cudaDeviceGetPCIBusId");
    void* device = nullptr;
    struct {
      unsigned long long total, free, used;
    } memory{};
    if (!call("nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &device) ||
        !call("nvmlDeviceGetMemoryInfo", device, &memory)) {
      return std::nullopt;
    }
    return memory.free;
  }

 private:
  bool call(const char* name, auto... arguments) const {
    return library_ && call_by_name(library_.get(), name, arguments...) == 0;
  }

  Owned<void*, dlclose> library_;
};

/// Slow, since it may make a context and destroy it again.
std::size_t free_bytes_in_context(CUdevice device) {
  CUcontext context = nullptr;
  check(driver().retain_context(&context, device), "cuDevicePrimaryCtxRetain");
  const std::shared_ptr<void> retained(context,
                                       [device](void*) { driver().release_context(device); });
  const ContextScope scope(context);
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().memory_info(&free, &total), "cuMemGetInfo");
  return free;
}

/// Throws if the GPU is unusable.
void inspect(int gpu, int driver_version, const Management& management, DeviceInfo& info) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  info.model = properties.name;
  info.capability = fmt::format("{}.{}", properties.major, properties.minor);
  info.total_bytes = properties.totalGlobalMem;

  CUdevice device = 0;
  check(driver().get_device(&device, gpu), "cuDeviceGet");
  // NVML speaks of the whole card, of which this device may be a partition.
  const std::optional<std::size_t> free = management.free_bytes(gpu);
  info.free_bytes = free && *free <= info.total_bytes ? *free : free_bytes_in_context(device);

  const auto attribute = [device](CUdevice_attribute which) {
    int value = 0;
    check(driver().get_attribute(&value, which, device), "cuDeviceGetAttribute");
    return value;
  };
  const int architecture = 10 * properties.major + properties.minor;
  const std::string problem = architecture_problem(architecture, std::array{EBB_ARCHITECTURES},
                                                   driver_version, CUDART_VERSION);
  if (!problem.empty()) throw Error(problem);
  if (attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) {
    fail("it does not support CUDA's virtual memory management");
  }
  if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED) {
    fail("its compute mode is set to prohibited");
  }
}

}  // namespace

void survey(Machine& machine) {
  const std::size_t cudnn = cudnnGetVersion();
  machine.cudnn_version = fmt::format("{}.{}.{}", cudnn / 10000, cudnn / 100 % 100, cudnn % 100);
  machine.runtime_version = cuda_version(CUDART_VERSION);
  machine.gpus.clear();

  int supported = 0;
  cudaDriverGetVersion(&supported);
  const Management management;
  if (const std::string release = management.driver_version(); !release.empty()) {
    machine.driver_version = fmt::format("{} (CUDA {})", release, cuda_version(supported));
  }
  machine.gpu_problem = driver_problem(
      supported, std::max(CUDART_VERSION, static_cast<int>(cudnnGetCudartVersion())));
  if (!machine.gpu_problem.empty()) return;
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    machine.gpu_problem = cudaGetErrorString(status);
    return;
  }
  for (int gpu = 0; gpu < count; ++gpu) {
    DeviceInfo& info = machine.gpus.emplace_back();
    info.name = fmt::format("gpu:{}", gpu);
    try {
      inspect(gpu, supported, management, info);
    } catch (const Error& error) {
      info.problem = error.what();
    }
  }
}

}  // namespace ebb::detail::gpu
