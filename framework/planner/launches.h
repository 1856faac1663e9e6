// The last stage of planning: from placed steps to prepared kernels and their addresses.
#pragma once

#include "framework/ir/routes.h"
#include "framework/planner/plan.h"

namespace ebb::detail {

struct LaunchOptions {
  Pool lender = Pool::scratch;  ///< of the memory on which kernels are tuned
  bool may_overlap = false;     ///< if so, launches list their uses
};

/// The address of a byte of a buffer.
Address address_of(const LoweredGraph& lowered, const Placement& placement, const Row& place);

/// Fills in the plan's launches, addresses and devices.
void add_launches(const LoweredGraph& lowered, const Placement& placement,
                  std::span<const Device> devices, LaunchOptions options, Plan& plan);

/// Tells the plan's kernels of the parameters that they are likely to multiply by again before an
/// update: those of loops, those that the plan uses twice in one form and, with `is_read`, all.
void offer_weights(const LoweredGraph& lowered, bool is_read, WeightCache& cache, Plan& plan);

/// Prepares those of the plan's loops anew whose levels are not the feedbacks'.
void set_levels(const Routes& routes, std::span<const Device> devices, Pool lender,
                WeightCache& cache, Plan& plan);

}  // namespace ebb::detail
