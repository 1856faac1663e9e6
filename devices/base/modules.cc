// Finding and loading a module. This file is built whichever modules are.
#include "devices/base/modules.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>

namespace ebb::detail {
namespace {

namespace fs = std::filesystem;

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
std::string locate(const ModuleFile& file) {
  const char* chosen = secure_getenv(file.variable);
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const fs::path folder = own_folder();
  if (folder.empty()) return file.name;
  for (const fs::path& path : {folder / file.name, folder / file.folder / file.name}) {
    std::error_code error;
    if (fs::exists(path, error)) return path;
  }
  return file.name;
}

}  // namespace

const void* load_module(const ModuleFile& file, std::string& problem) {
  const std::string path = locate(file);
  // Never closed: these libraries start threads and cannot be unloaded safely.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc
    const bool absent = path == file.name && reason.starts_with(path + ": cannot open");
    problem = absent ? fmt::format(
                           "Ebb was built without {}, or {} is not beside it (set {} to its path)",
                           file.library, file.name, file.variable)
                     : fmt::format("the {} back end cannot be loaded: {}", file.library, reason);
    return nullptr;
  }
  const void* module = dlsym(library, file.symbol);
  if (module == nullptr) problem = fmt::format("{} is not Ebb's {} back end", path, file.library);
  return module;
}

}  // namespace ebb::detail
