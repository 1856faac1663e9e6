// A flat list of kernels, ready to run on any addresses.
#pragma once

#include <ebb/graph.h>

#include "devices/memory/device_state.h"
#include "framework/ir/request.h"
#include "framework/passes/passes.h"
#include "framework/planner/launch_notes.h"

namespace ebb::detail {

struct PlanSummary;

/// A place relative to one of a run's base addresses. The bases are, for each device, the frame,
/// the results and the workspace, and then the request's bindings.
struct Address {
  enum Base : std::uint32_t { frame, results, workspace, bases_per_device };
  static std::uint32_t base_of(std::size_t device, Base kind) {
    return static_cast<std::uint32_t>(device * bases_per_device + kind);
  }

  std::uint32_t base = 0;
  std::size_t offset = 0;
  bool operator==(const Address&) const = default;
};

struct Launch {
  std::unique_ptr<Kernel> kernel;  ///< null for a transfer of `bytes` from `source`
  std::uint32_t first_address = 0;
  DeviceId device = 0, source = 0;
  std::size_t bytes = 0;
  std::uint32_t first_use = 0, uses = 0;  ///< among the plan's; with none, the launch runs alone
  std::size_t workspace_offset = 0;
};

struct Plan {
  struct Needs : Footprint {
    std::size_t workspace = 0;
  };
  struct Table {
    DeviceId device = 0;
    std::size_t slot = 0;              ///< where it starts among its device's tables
    std::size_t first = 0, count = 0;  ///< among the rows
  };
  /// A whole buffer, of which a launch reads or writes some.
  struct Use {
    Address start;
    std::size_t bytes = 0;
    bool written = false;
  };
  struct Result {
    std::uint32_t entry = 0;
    Address address;
    Layout layout = Layout::row_major;
  };
  /// An op that passes a gradient to rows of sparse parameters.
  struct Lookups {
    std::uint32_t entry = 0;
    std::uint64_t reached = 0;  ///< those of its lookups that do, as a mask like operand_bit()
  };

  /// What a run does with one of the batched graph's nodes.
  struct Outcome {
    bool computed = false, kept = false;
    Layout layout = Layout::row_major;  ///< of each of its entries
    Address address;
  };
  struct LoopLaunch {
    std::size_t launch = 0;
    std::uint32_t feedback = 0;
    Loop loop;
    List<std::size_t> reused_weights = {};  ///< statements, as for Kernel::reuse_weight
  };
  /// What it takes to serve another request with the same outline (outline.h).
  struct Refitting {
    List<TableRecipe> recipes;
    List<Outcome> outcomes;
    List<LoopLaunch> loops;
    std::size_t buffers = 0, bindings = 0;  ///< of the first request
    /// The bindings that launches use directly: in the first request, and in the latest if that is
    /// another. Its bindings then come after the first one's, as bases and as buffers.
    List<std::uint32_t> own_slots, slots;
    bool is_refitted = false;
  };

  List<Needs> devices;
  List<Launch> launches;
  List<Address> addresses;  ///< the launches' operands
  List<Use> uses;
  List<Table> tables;
  List<Row> rows;
  List<Address> buffers;  ///< where each starts, if there are rows
  /// By binding: its bytes, if a run may be given a copy of it on the first device, or else 0.
  List<std::size_t> copyable;
  Refitting refitting;  ///< empty unless the plan has an outline

  // What a run does, in terms of the request's entries.
  List<Result> results;
  List<std::uint32_t> computed;   ///< those that it computes, whether it keeps them or not
  List<std::uint32_t> gradients;  ///< the parameters that get one
  List<Lookups> lookups;
  std::size_t differentiated = 0;
  std::shared_ptr<const PlanSummary> summary;
  std::vector<LaunchNote> notes;  ///< by launch, if they were asked for
};

/// Asks the planner to describe its work.
struct Inquiry {
  /// For a parameter's node in the user's tape. If it is set, the plan gets its notes.
  std::function<std::string(NodeId)> parameter_name = {};
  std::string* stages = nullptr;  ///< if set too, gets the text of each stage
};

}  // namespace ebb::detail
