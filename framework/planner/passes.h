// The passes over a schedule, in the order in which they run.
#pragma once

#include "framework/planner/schedule.h"

namespace ebb::detail {

/// Where a large reduction repeats an earlier one, copies that one's result.
void share_reductions(Schedule& schedule);

/// Where a primitive's result is only copied or added to somewhere else, has it written there.
void elide_copies(Schedule& schedule);

/// Cuts a map into the slices of its result that other maps read, so that it can fuse with them.
void split_maps(Schedule& schedule);

/// Marks the steps that each loop must repeat, and moves the others out of it.
/// With `will_fuse`, maps that only feed the loop's maps stay in it, where they cost no memory.
/// False if one of those steps cannot be a stage of a Loop.
bool form_loops(Schedule& schedule, bool will_fuse);

/// Gives each reader of a large, cheap map a copy of that map to fuse with.
void repeat_maps(Schedule& schedule);

/// Merges maps over the same shape that feed each other, and stores only what is read later.
void fuse_maps(Schedule& schedule);

/// Drops a few large, cheap values while memory is at its peak, and makes them again afterwards.
void remake_values(Schedule& schedule);

/// The memory that a plan needs on one device.
struct Footprint {
  std::size_t tables = 0;  ///< bytes at the start of the frame
  std::size_t frame = 0;   ///< for tables and temporaries
  std::size_t results = 0;
};

struct Placement {
  /// By buffer: into the frame, or the results. Meaningless for buffers that no step touches.
  List<std::size_t> offsets;
  List<Footprint> devices;
};

/// With `reuse`, temporaries share memory when their lives do not overlap, and a map may write
/// over an input that dies with it. With `for_overlap`, small temporaries lie apart from large ones
/// and are reused late, so that sharing memory seldom makes a short kernel wait for a long one.
Placement place(const Schedule& schedule, std::size_t devices, bool reuse, bool for_overlap);

/// A map as the primitive that a device runs, with its axes ordered and merged.
Elementwise to_elementwise(const Schedule& schedule, const Step& step);

}  // namespace ebb::detail
