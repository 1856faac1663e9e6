// A whole recurrence as one kernel.
#pragma once

#include <memory>

#include "devices/cpu/routines.h"
#include "devices/primitives/backend.h"

namespace ebb::detail {

/// `alone` is a pool of one thread, for work that is already a thread's share.
std::unique_ptr<Kernel> make_cpu_loop(const Loop& loop, const Routines& routines, ThreadPool& pool,
                                      ThreadPool& alone);

}  // namespace ebb::detail
