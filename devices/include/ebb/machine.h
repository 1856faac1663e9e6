// What this machine has to compute with.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace ebb {

struct DeviceInfo {
  std::string name;        ///< "cpu", "gpu:0"
  std::string model;       ///< "NVIDIA H100 80GB HBM3"
  std::string capability;  ///< "9.0" for a GPU, "avx2" for a CPU
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  std::string problem;  ///< why Ebb cannot use it; empty if it can
};

struct Machine {
  DeviceInfo cpu;
  std::vector<DeviceInfo> gpus;  ///< by id
  /// Empty where unknown.
  std::string driver_version, runtime_version, cudnn_version;
  std::string gpu_problem;  ///< why `gpus` is empty
};

/// Looks at the machine. It never fails for want of a GPU, a driver or CUDA's libraries.
Machine survey_machine();

}  // namespace ebb
