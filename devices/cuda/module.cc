// Finding and loading the CUDA back end. This file is built with or without CUDA.
#include "devices/cuda/module.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>

namespace ebb::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* module_name = "libebb-cuda.so";

/// The folder of the library or program that holds this code, or an empty path.
fs::path own_folder() {
  Dl_info info{};
  void* map = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&own_folder), &info, &map, RTLD_DL_LINKMAP) == 0) return {};
  const char* library = static_cast<const link_map*>(map)->l_name;  // empty for a program
  std::error_code error;
  return fs::canonical(*library != '\0' ? library : "/proc/self/exe", error).parent_path();
}

/// A path, or the bare name, which leaves the search to the dynamic loader.
std::string locate() {
  const char* chosen = secure_getenv("EBB_CUDA_MODULE");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const fs::path folder = own_folder();
  if (folder.empty()) return module_name;
  for (const fs::path& path : {folder / module_name, folder / "devices/cuda" / module_name}) {
    std::error_code error;
    if (fs::exists(path, error)) return path;
  }
  return module_name;
}

}  // namespace

const CudaModule* load_cuda_module(std::string& problem) {
  const std::string path = locate();
  // Never closed: NVIDIA's libraries start threads and cannot be unloaded safely.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc
    const bool absent = path == module_name && reason.starts_with(path + ": cannot open");
    problem = absent ? fmt::format(
                           "Ebb was built without CUDA, or {} is not beside it (set "
                           "EBB_CUDA_MODULE to its path)",
                           module_name)
                     : fmt::format("the CUDA back end cannot be loaded: {}", reason);
    return nullptr;
  }
  const auto* module = static_cast<const CudaModule*>(dlsym(library, "ebb_cuda_module"));
  if (module == nullptr) problem = fmt::format("{} is not Ebb's CUDA back end", path);
  return module;
}

}  // namespace ebb::detail
