// What Ebb needs of NVIDIA's driver and of a GPU. This file is built with or without CUDA.
#include "devices/cuda/runtime/requirements.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "devices/base/forks.h"

namespace ebb::detail::gpu {
namespace {

/// The first to report the edges of a capture, which Stream::record_after asks for.
constexpr int oldest_driver = 12030;

/// The process_generation() in which the driver was started, or 0.
constinit std::atomic<std::uint32_t> driver_generation = 0;

std::string try_to_start(const char* name, std::string& version_text) {
  if (driver_generation != 0 && driver_generation != process_generation()) {
    return "CUDA does not work in a process that was forked after it had started; fork before "
           "looking for a GPU, or call exec";
  }
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);  // Never closed, as it starts threads.
  int version = 0;
  if (library == nullptr || call_by_name(library, "cuDriverGetVersion", &version) != 0) {
    return "no NVIDIA driver is installed";
  }
  version_text = "CUDA " + cuda_version(version);
  if (version < oldest_driver) return driver_problem(version, oldest_driver);
  if (const int status = call_by_name(library, "cuInit", 0U); status != 0) {
    const char* reason = nullptr;
    call_by_name(library, "cuGetErrorString", status, &reason);
    return fmt::format("the NVIDIA driver does not start: {}",
                       reason != nullptr ? reason : "unknown error");
  }
  driver_generation = process_generation();
  return {};
}

}  // namespace

std::string cuda_version(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string driver_problem(int driver, int toolkit) {
  // Machine code and libraries run on any driver of their major version.
  const int needed = std::max(oldest_driver, toolkit / 1000 * 1000);
  if (driver >= needed) return {};
  return fmt::format("the NVIDIA driver is for CUDA {}, and at least {} is needed; update it",
                     cuda_version(driver), cuda_version(needed));
}

std::string architecture_problem(int architecture, std::span<const int> built, int driver,
                                 int toolkit) {
  const int oldest = std::ranges::min(built);
  if (architecture < oldest) {
    return fmt::format(
        "this build needs compute capability {}.{}; add {} to the build option gpu_architectures",
        oldest / 10, oldest % 10, architecture);
  }
  const auto runs = [&](int code) {
    return code / 10 == architecture / 10 && code <= architecture;
  };
  // A driver cannot read the PTX of a toolkit that is newer than itself.
  if (std::ranges::any_of(built, runs) || driver >= toolkit) return {};
  return fmt::format(
      "this build has only PTX for it, which needs a driver for CUDA {}, not {}; update the "
      "driver, or add {} to the build option gpu_architectures",
      cuda_version(toolkit), cuda_version(driver), architecture);
}

bool start_driver(Machine& machine, const char* library) {
  machine.gpu_problem = try_to_start(library, machine.driver_version);
  return machine.gpu_problem.empty();
}

}  // namespace ebb::detail::gpu
