// Timing a workload on data-parallel replicas.
#pragma once

#include "workloads.h"

namespace bench {

/// Each of the chosen devices, or each rank under mpirun, runs the whole workload as one replica.
/// The first prints a line of JSON, which compares that with the plain loop on its device.
void measure_replicas(const Workload& workload, const ebb::ContextOptions& options);

}  // namespace bench
