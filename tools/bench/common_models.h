// Models that people commonly train. On a GPU they take a full batch, and on a CPU a few samples.
#pragma once

#include "workloads.h"

namespace bench {

std::vector<Workload> common_models();

}  // namespace bench
