// Lowering routes to views and index tables.
//
// Lowering decides by a route's form alone, and leaves a recipe for its tables. So another route of
// the same form can fill them anew.
#pragma once

#include "framework/ir/lowering.h"
#include "framework/ir/routes.h"

namespace ebb::detail {

RouteForm form_of(const Route& route, const Type& type);

void lower_route(Lowering& node);
void lower_numbers(Lowering& node);

/// Once all nodes are lowered: completes the recipes of the routes that read a recurrence's earlier
/// levels, and lists the loops.
void connect_loops(const Tape& tape, const Routes& routes, const Lowering& lowering,
                   LoweredGraph& lowered);

/// The request's bindings are the buffers from `first_binding` on.
void fill_tables(const Tape& tape, std::span<const TableRecipe> recipes, BufferId first_binding,
                 std::span<Row> rows);

}  // namespace ebb::detail
