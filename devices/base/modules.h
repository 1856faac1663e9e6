// The parts of Ebb that need other libraries, and so are loaded only when they are wanted.
#pragma once

#include <string>

namespace ebb::detail {

struct ModuleFile {
  const char* library;   ///< "CUDA", for messages
  const char* name;      ///< of the file, which lies beside libebb
  const char* folder;    ///< where it lies instead in a build tree
  const char* variable;  ///< the environment variable that overrides its path
  const char* symbol;
};

inline constexpr ModuleFile cuda_module_file{"CUDA", "libebb-cuda.so", "devices/cuda",
                                             "EBB_CUDA_MODULE", "ebb_cuda_module"};
inline constexpr ModuleFile mpi_module_file{"MPI", "libebb-mpi.so", "devices/sharding/collectives",
                                            "EBB_MPI_MODULE", "ebb_mpi_module"};
inline constexpr ModuleFile nccl_module_file{
    "NCCL", "libebb-nccl.so", "devices/sharding/collectives", "EBB_NCCL_MODULE", "ebb_nccl_module"};
inline constexpr ModuleFile spectral_module_file{"QR, eigh, SVD and FFT", "libebb-spectral.so",
                                                 "devices/cpu/spectral", "EBB_SPECTRAL_MODULE",
                                                 "ebb_spectral_module"};

/// The module's symbol, or null with the reason in `problem`. Once loaded, it stays loaded.
const void* load_module(const ModuleFile& file, std::string& problem);

}  // namespace ebb::detail
