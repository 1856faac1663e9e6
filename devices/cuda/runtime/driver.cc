// Checked access to CUDA's runtime and driver.
#include "devices/cuda/runtime/driver.h"

#include "devices/base/fail.h"
#include "devices/base/forks.h"

namespace ebb::detail::gpu {
namespace {

const Origin module_origin;

}  // namespace

DriverFunction::DriverFunction(const char* name) {
  constexpr unsigned version = 12000;  // of the signatures in Driver
  check(cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, nullptr),
        "cudaGetDriverEntryPointByVersion");
  if (address == nullptr) fail("the NVIDIA driver has no {}; update it", name);
}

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

const Driver& driver() {
  static const Driver functions;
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
