// Lowering routes to views and index tables.
#pragma once

#include "framework/batching/routes.h"
#include "framework/planner/lowering.h"

namespace ebb::detail {

void lower_route(Lowering& node);

/// Once all nodes are lowered: points the tables' back rows at their sources, and adds a loop to
/// the schedule for each feedback that has any.
void connect_loops(const Routes& routes, Lowering& lowering, Schedule& schedule);

}  // namespace ebb::detail
