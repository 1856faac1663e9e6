// Checked access to CUDA's runtime and driver.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace ebb::detail::gpu {

/// Throws an Error that names `call`, unless it succeeded.
void check(cudaError_t status, const char* call);
void check(CUresult status, const char* call);

/// Whether CUDA was started by a process that has since forked this one, which must never call it.
bool is_forked_child();
/// Throws if so.
void refuse_forked_child();

template <auto destroy>
struct Destroyer {
  void operator()(auto* handle) const noexcept {
    if (!is_forked_child()) destroy(handle);
  }
};

/// Owns a handle of one of NVIDIA's libraries.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
Event make_event(unsigned flags);

/// The driver's functions. They come through the runtime, so that the module loads with no driver.
struct Driver {
  decltype(&cuGetErrorString) error_string;
  decltype(&cuCtxGetCurrent) get_context;
  decltype(&cuCtxSetCurrent) set_context;
  CUresult (*get_stream_context)(CUstream, CUcontext*);
  decltype(&cuDeviceGet) get_device;
  decltype(&cuDeviceGetAttribute) get_attribute;
  decltype(&cuDevicePrimaryCtxRetain) retain_context;
  decltype(&cuDevicePrimaryCtxRelease) release_context;
  decltype(&cuMemGetInfo) memory_info;
  decltype(&cuMemGetAllocationGranularity) granularity;
  decltype(&cuMemAddressReserve) reserve_addresses;
  decltype(&cuMemAddressFree) free_addresses;
  decltype(&cuMemCreate) create_memory;
  decltype(&cuMemRelease) release_memory;
  decltype(&cuMemsetD32Async) fill_words;
  decltype(&cuMemMap) map;
  decltype(&cuMemUnmap) unmap;
  decltype(&cuMemSetAccess) set_access;
  decltype(&cuModuleLoadData) load_module;
  decltype(&cuModuleUnload) unload_module;
  decltype(&cuModuleGetFunction) get_function;
  decltype(&cuFuncSetAttribute) set_function;
  decltype(&cuLaunchKernelEx) launch;
  decltype(&cuLaunchCooperativeKernel) launch_together;
};

/// Throws if there is no driver.
const Driver& driver();

/// Makes a context current for a while. Selecting devices through the runtime would not do: going
/// back to device 0 creates a context there, though the caller may never have had one.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) : saved_(exchange(context)) {}
  ~ContextScope() { restore(saved_); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  /// Gives the context that was current.
  static CUcontext exchange(CUcontext context);
  static void restore(CUcontext context) noexcept { driver().set_context(context); }

 private:
  CUcontext saved_;
};

}  // namespace ebb::detail::gpu
