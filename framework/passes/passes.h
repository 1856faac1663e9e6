// The passes over a lowered graph, in the order in which they run.
#pragma once

#include <ebb/graph.h>

#include "framework/ir/lowered_graph.h"

namespace ebb::detail {

/// What a pass may decide by, besides the lowered graph.
struct PassContext {
  Passes passes;
  bool is_backward = false;
  std::span<const Device> devices;
};

struct Pass {
  const char* name;
  bool (*is_on)(const PassContext&);
  void (*run)(LoweredGraph&, const PassContext&);
};

/// In the order in which the planner runs them, between lowering and placement.
std::span<const Pass> all_passes();

/// Where a large reduction or elimination equals an earlier one, copies that one's results.
void eliminate_common_reductions(LoweredGraph& lowered);

/// Where a primitive's result, or a concatenation, is only copied or added to somewhere else, has
/// it written there.
void elide_copies(LoweredGraph& lowered);

/// Cuts a program into the slices of its result that other programs read, so that they can fuse.
void split_programs(LoweredGraph& lowered);

/// Marks the steps that each loop must run level by level, and moves the others out of it. With
/// `will_fuse`, programs that only feed the loop's programs stay in it, where they cost no memory.
void form_loops(LoweredGraph& lowered, bool will_fuse);
/// False if a step of a loop cannot be a Loop::Statement. The request is then planned without
/// loops.
bool can_run_loops(const LoweredGraph& lowered);

/// Widens each call that is not legal to its compute type, with casts around it. Without
/// `keeps_narrow`, so it does with any other that every device runs then. False if there was none.
bool legalize(LoweredGraph& lowered, std::span<const Device> devices, bool keeps_narrow = true);
/// Whether the device in `lowered.legal_on` runs the primitive on the step's operands. Of all that
/// a device has to offer, a loop holds only large products.
bool is_legal(const LoweredGraph& lowered, const Step& step, const Primitive& primitive);

/// Has a product add a residual and apply a relu itself, where its device offers that.
void fuse_epilogues(LoweredGraph& lowered);

/// Has the small steps that read a reduction's result wait until their own results are needed.
void postpone_small_steps(LoweredGraph& lowered);

/// Merges programs that feed each other point by point, and stores only what is read later. With
/// `devices`, it also takes in the reductions that they run in programs.
void fuse_programs(LoweredGraph& lowered, std::span<const Device> devices = {});

/// Has programs compute a large, cheap value themselves, where they then read no more than before.
/// With `may_reduce`, a reduction becomes a program for that.
void duplicate_producers(LoweredGraph& lowered, std::span<const Device> devices,
                         bool may_reduce = true);

/// Merges large programs that read the same value and lie near each other.
void merge_siblings(LoweredGraph& lowered);

/// Drops a few large, cheap values while memory is at its peak, and computes them again afterwards.
void rematerialize(LoweredGraph& lowered);

/// Marks the runs of steps that a device does as one kernel, and moves others from between them.
void form_chains(LoweredGraph& lowered, std::span<const Device> devices, bool is_backward);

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

/// With `reuse`, temporaries share memory when their lives do not overlap, and a program may write
/// over an input that dies with it. With `for_overlap`, small temporaries lie apart from large ones
/// and are reused late, so that sharing memory seldom makes a short kernel wait for a long one.
Placement place(const LoweredGraph& lowered, std::size_t devices, bool reuse, bool for_overlap);

/// Throws an Error that names `stage` and a step, if the graph breaks a rule of lowered_graph.h.
void verify(const LoweredGraph& lowered, const char* stage);
/// The same if buffers that are alive at once overlap, but for a program that works in place.
void verify(const LoweredGraph& lowered, const Placement& placement);

/// A program step as the primitive that a device runs, with its axes ordered and merged.
Program to_program(const LoweredGraph& lowered, const Step& step);

}  // namespace ebb::detail
