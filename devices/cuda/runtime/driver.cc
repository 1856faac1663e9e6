// Checked access to CUDA's runtime and driver.
#include "devices/cuda/runtime/driver.h"

#include "devices/base/fail.h"
#include "devices/base/forks.h"

namespace ebb::detail::gpu {
namespace {

const Origin module_origin;

template <class Function>
void find(Function& function, const char* name) {
  constexpr unsigned version = 12000;  // of the signatures in Driver
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, nullptr),
        "cudaGetDriverEntryPointByVersion");
  if (address == nullptr) fail("the NVIDIA driver has no {}; update it", name);
  function = reinterpret_cast<Function>(address);
}

Driver find_driver() {
  Driver found{};
  find(found.error_string, "cuGetErrorString");
  find(found.get_context, "cuCtxGetCurrent");
  find(found.set_context, "cuCtxSetCurrent");
  find(found.get_stream_context, "cuStreamGetCtx");
  find(found.get_device, "cuDeviceGet");
  find(found.get_attribute, "cuDeviceGetAttribute");
  find(found.retain_context, "cuDevicePrimaryCtxRetain");
  find(found.release_context, "cuDevicePrimaryCtxRelease");
  find(found.memory_info, "cuMemGetInfo");
  find(found.granularity, "cuMemGetAllocationGranularity");
  find(found.reserve_addresses, "cuMemAddressReserve");
  find(found.free_addresses, "cuMemAddressFree");
  find(found.create_memory, "cuMemCreate");
  find(found.release_memory, "cuMemRelease");
  find(found.fill_words, "cuMemsetD32Async");
  find(found.map, "cuMemMap");
  find(found.unmap, "cuMemUnmap");
  find(found.set_access, "cuMemSetAccess");
  find(found.load_module, "cuModuleLoadData");
  find(found.unload_module, "cuModuleUnload");
  find(found.get_function, "cuModuleGetFunction");
  find(found.set_function, "cuFuncSetAttribute");
  find(found.launch, "cuLaunchKernelEx");
  find(found.launch_together, "cuLaunchCooperativeKernel");
  return found;
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or CUB would report this error again, as its own.
  fail("{} failed: {}", call, cudaGetErrorString(status));
}

void check(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  driver().error_string(status, &reason);
  fail("{} failed: {}", call, reason != nullptr ? reason : "unknown error");
}

bool is_forked_child() { return module_origin.is_inherited(); }

void refuse_forked_child() {
  if (!is_forked_child()) return;
  fail(
      "a forked process cannot use its parent's GPU; compute on the CPU there, or fork before "
      "looking for a GPU");
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
  return Event(event);
}

const Driver& driver() {
  static const Driver functions = find_driver();
  return functions;
}

CUcontext ContextScope::exchange(CUcontext context) {
  refuse_forked_child();
  CUcontext saved = nullptr;
  check(driver().get_context(&saved), "cuCtxGetCurrent");
  if (saved != context) check(driver().set_context(context), "cuCtxSetCurrent");
  return saved;
}

}  // namespace ebb::detail::gpu
