// What a plan tells the user about itself.
#pragma once

#include <ebb/graph.h>

#include "framework/planner/program.h"

namespace ebb::detail {

PlanReport make_report(const Tape& graph, const Request& request, const Program& program,
                       std::size_t kernels);

}  // namespace ebb::detail
