// The benchmark workloads, written against the public API with default settings.
#pragma once

#include <ebb/ebb.h>

#include <functional>
#include <string>
#include <vector>

namespace bench {

/// Records one step's loss.
using Loss = std::function<ebb::Expr(ebb::Graph&)>;

struct Workload {
  std::string name;
  /// Adds the parameters to the model and puts the inputs on the context's device.
  Loss (*build)(const ebb::Context& context, const ebb::Model& model);
  bool optimizes = true;
  /// If not 0, the workload is timed again after this many steps, when Adam's state has decayed
  /// far enough to hold denormal numbers.
  int retime_after = 0;
  /// Tells apart the variants of one workload, which share its name.
  std::string mode = "ebb";
  /// Whether each step draws new samples. They must depend only on the number of the step.
  bool varies = false;
  /// If not 0, a step trains nothing, and times are for each of this many tokens.
  int generated_tokens = 0;
  std::optional<ebb::DType> gpu_precision = {}, cpu_precision = {};
  /// For a workload that is too large for the reference executor's memory: the same on a few
  /// samples. On a CPU, such a workload runs only if it is named.
  Loss (*build_small)(const ebb::Context& context, const ebb::Model& model) = nullptr;

  std::optional<ebb::DType> precision_on(const ebb::Device& device) const {
    return device.is_gpu() ? gpu_precision : cpu_precision;
  }
};

const std::vector<Workload>& workloads();

}  // namespace bench
