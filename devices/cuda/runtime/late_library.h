// NVIDIA's libraries that few programs need, and that would slow every start if they were linked.
#pragma once

#include <dlfcn.h>

#include "devices/base/fail.h"

namespace ebb::detail::gpu {

/// One function of such a library. Calling it checks its status.
template <class Function>
struct LateFunction {
  void operator()(auto... arguments) const {
    const int status = address(arguments...);
    if (status != 0) fail("{} failed with status {}", name, status);
  }
  Function* address;
  const char* name;
};

/// Once loaded, it stays loaded.
class LateLibrary {
 public:
  LateLibrary(const char* name, int version)
      : file_(fmt::format("lib{}.so.{}", name, version)),
        handle_(dlopen(file_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): per thread in glibc
    if (handle_ == nullptr) fail("gpu: an op needs {}: {}", file_, dlerror());
  }

  template <class Function>
  LateFunction<Function> find(const char* name) const {
    void* const address = dlsym(handle_, name);
    if (address == nullptr) fail("{} lacks {}", file_, name);
    return {reinterpret_cast<Function*>(address), name};
  }

 private:
  std::string file_;
  void* handle_;
};

}  // namespace ebb::detail::gpu

// NOLINTBEGIN(bugprone-macro-parentheses): it is a name
/// Declares a member of a struct that derives from LateLibrary.
#define EBB_LATE_FUNCTION(member, name) \
  LateFunction<decltype(name)> member = find<decltype(name)>(#name)
// NOLINTEND(bugprone-macro-parentheses)
