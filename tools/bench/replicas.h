// Timing a workload on data-parallel replicas.
#pragma once

#include "workloads.h"

namespace bench {

/// `llama` on 2,048 tokens. It has no twin in PyTorch, and runs only if it is named.
Workload long_llama();

/// Each of the chosen devices, or each rank under mpirun, runs the whole workload as one replica.
/// The first prints a line of JSON, which compares that with the plain loop on its device.
/// Give the number of threads, or the plain loop gets one.
void measure_replicas(const Workload& workload, const ebb::ContextOptions& options);
/// The same with full sharding.
void measure_full_shards(const Workload& workload, const ebb::ContextOptions& options);

}  // namespace bench
