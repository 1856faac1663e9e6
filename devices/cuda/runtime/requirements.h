// What Ebb needs of NVIDIA's driver and of a GPU. It takes no CUDA header or library to decide.
#pragma once

#include <dlfcn.h>
#include <ebb/machine.h>

#include <span>
#include <string>

namespace ebb::detail::gpu {

/// Calls a function of a library from dlopen(). Gives its status, 0 on success, or -1 if it is
/// absent.
template <class... Arguments>
int call_by_name(void* library, const char* name, Arguments... arguments) {
  void* function = dlsym(library, name);
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
}

// Versions are CUDA's numbers, such as 12030 for 12.3. Architecture 90 is compute capability 9.0.

/// "12.3".
std::string cuda_version(int version);

/// Why a driver cannot run code and libraries from that toolkit. Empty if it can.
std::string driver_problem(int driver, int toolkit);

/// Why a GPU cannot run kernels that were built as machine code for some architectures, and as PTX
/// for the oldest of them. Empty if it can.
std::string architecture_problem(int architecture, std::span<const int> built, int driver,
                                 int toolkit);

/// Asks the driver, in the file `library`, whether it has any GPU that Ebb might use. If not, it
/// says why in `machine`, and NVIDIA's other libraries, which are far larger, need not be loaded.
bool start_driver(Machine& machine, const char* library = "libcuda.so.1");

}  // namespace ebb::detail::gpu
