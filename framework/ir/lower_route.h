// Lowering routes to views and index tables.
#pragma once

#include "framework/ir/lowering.h"
#include "framework/ir/routes.h"

namespace ebb::detail {

void lower_route(Lowering& node);

/// Once all nodes are lowered: points the tables' back rows at their sources, and adds a loop to
/// the lowered graph for each feedback that has any.
void connect_loops(const Routes& routes, Lowering& lowering, LoweredGraph& lowered);

}  // namespace ebb::detail
