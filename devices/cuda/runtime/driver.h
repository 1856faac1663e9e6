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
/// Throws if is_forked_child().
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

/// Lets a call that creates a handle write it to an Owned, as C++23's std::out_ptr does. The owner
/// has the handle from the end of the statement.
template <class Owner>
class OutPointer {
 public:
  explicit OutPointer(Owner& owner) : owner_(owner) {}
  ~OutPointer() { owner_.reset(handle_); }
  operator typename Owner::pointer *() { return &handle_; }

 private:
  Owner& owner_;
  typename Owner::pointer handle_ = nullptr;
};

/// Finds one of the driver's functions through the runtime, so that the module loads with no
/// driver.
struct DriverFunction {
  explicit DriverFunction(const char* name);
  template <class Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address);
  }
  void* address = nullptr;
};

struct Driver {
  decltype(&cuGetErrorString) error_string = DriverFunction("cuGetErrorString");
  decltype(&cuCtxGetCurrent) get_context = DriverFunction("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set_context = DriverFunction("cuCtxSetCurrent");
  CUresult (*get_stream_context)(CUstream, CUcontext*) = DriverFunction("cuStreamGetCtx");
  decltype(&cuDeviceGet) get_device = DriverFunction("cuDeviceGet");
  decltype(&cuDeviceGetAttribute) get_attribute = DriverFunction("cuDeviceGetAttribute");
  decltype(&cuDevicePrimaryCtxRetain) retain_context = DriverFunction("cuDevicePrimaryCtxRetain");
  decltype(&cuDevicePrimaryCtxRelease) release_context =
      DriverFunction("cuDevicePrimaryCtxRelease");
  decltype(&cuMemGetInfo) memory_info = DriverFunction("cuMemGetInfo");
  decltype(&cuMemGetAllocationGranularity) granularity =
      DriverFunction("cuMemGetAllocationGranularity");
  decltype(&cuMemAddressReserve) reserve_addresses = DriverFunction("cuMemAddressReserve");
  decltype(&cuMemAddressFree) free_addresses = DriverFunction("cuMemAddressFree");
  decltype(&cuMemCreate) create_memory = DriverFunction("cuMemCreate");
  decltype(&cuMemRelease) release_memory = DriverFunction("cuMemRelease");
  decltype(&cuMemsetD32Async) fill_words = DriverFunction("cuMemsetD32Async");
  decltype(&cuMemMap) map = DriverFunction("cuMemMap");
  decltype(&cuMemUnmap) unmap = DriverFunction("cuMemUnmap");
  decltype(&cuMemSetAccess) set_access = DriverFunction("cuMemSetAccess");
  decltype(&cuModuleLoadData) load_module = DriverFunction("cuModuleLoadData");
  decltype(&cuModuleUnload) unload_module = DriverFunction("cuModuleUnload");
  decltype(&cuModuleGetFunction) get_function = DriverFunction("cuModuleGetFunction");
  decltype(&cuFuncSetAttribute) set_function = DriverFunction("cuFuncSetAttribute");
  decltype(&cuTensorMapEncodeTiled) describe_boxes = DriverFunction("cuTensorMapEncodeTiled");
  decltype(&cuLaunchKernelEx) launch = DriverFunction("cuLaunchKernelEx");
  decltype(&cuLaunchCooperativeKernel) launch_together =
      DriverFunction("cuLaunchCooperativeKernel");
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
