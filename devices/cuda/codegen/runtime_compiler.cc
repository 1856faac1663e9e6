// Turning generated source into machine code with NVRTC.
#include "devices/cuda/codegen/runtime_compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "devices/base/fail.h"
#include "devices/cuda/kernel_headers.h"

namespace ebb::detail::gpu {
namespace {

void check(nvrtcResult status, const char* call) {
  if (status != NVRTC_SUCCESS) fail("{} failed: {}", call, nvrtcGetErrorString(status));
}

std::string log_of(nvrtcProgram program) {
  std::size_t size = 0;
  check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
  std::string log(size, '\0');
  check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  return log;
}

/// The newest that NVRTC knows among those up to `architecture`.
int nearest_known(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()), "nvrtcGetSupportedArchs");
  std::erase_if(known, [&](int one) { return one > architecture; });
  return known.empty() ? architecture : std::ranges::max(known);
}

}  // namespace

std::string compile_kernel(const std::string& source, int architecture, const DiskCache& cache) {
  const int nearest = nearest_known(architecture);
  const bool native = nearest == architecture;
  // Wide chains use instructions that only this one architecture has.
  const std::string target = fmt::format("--gpu-architecture={}_{}{}", native ? "sm" : "compute",
                                         nearest, native && nearest == 90 ? "a" : "");
  // The interpreter cannot fuse a multiplication with an addition, so neither may this.
  const std::array options{target.c_str(), "--std=c++20", "--fmad=false", "--no-source-include",
                           "--device-as-default-execution-space"};

  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "nvrtcVersion");
  std::string key = fmt::format("NVRTC {}.{}", major, minor);
  for (const char* option : options) key += fmt::format(" {}", option);
  for (const char* header : kernel_header_texts) key += header;
  key += source;
  if (std::optional<std::string> known = cache.find(key)) return *std::move(known);

  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "fused.cu", kernel_header_names.size(),
                           kernel_header_texts.data(), kernel_header_names.data()),
        "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data());
  if (status != NVRTC_SUCCESS) {
    fail("nvrtcCompileProgram failed: {}\n{}", nvrtcGetErrorString(status), log_of(program));
  }
  std::size_t size = 0;
  check((native ? nvrtcGetCUBINSize : nvrtcGetPTXSize)(program, &size),
        native ? "nvrtcGetCUBINSize" : "nvrtcGetPTXSize");
  std::string code(size, '\0');
  check((native ? nvrtcGetCUBIN : nvrtcGetPTX)(program, code.data()),
        native ? "nvrtcGetCUBIN" : "nvrtcGetPTX");
  cache.store(key, code);
  return code;
}

}  // namespace ebb::detail::gpu
