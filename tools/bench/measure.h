// Checking and timing one workload.
#pragma once

#include "workloads.h"

namespace bench {

/// Throws if the loss or a gradient differs from the reference executor's.
void check(const Workload& workload, const ebb::ContextOptions& options);

/// Prints one JSON line for each timing.
void measure_unchecked(const Workload& workload, const ebb::ContextOptions& options);

/// Checks too.
void measure(const Workload& workload, const ebb::ContextOptions& options);

/// Prints one JSON line, with the time of the first step alone.
void measure_first_step(const Workload& workload, const ebb::ContextOptions& options);

/// Prints where the time and memory of a warm step go.
void profile(const Workload& workload, const ebb::ContextOptions& options);

/// Prints the planner's stages for a step.
void print_plan(const Workload& workload, const ebb::ContextOptions& options);

}  // namespace bench
