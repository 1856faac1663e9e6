// The part of a graph that one read or backward pass needs, described without any address.
#pragma once

#include "framework/model_state.h"
#include "framework/tape.h"

namespace ebb::detail {

using EntryId = std::uint32_t;

/// One value of a request. An op is known by its head: the entry of its first output.
struct Entry {
  enum Flag : std::uint32_t {
    leaf = 1 << 0,
    stored = 1 << 1,         ///< its value is a binding
    channels_last = 1 << 2,  ///< of the stored value
    unaligned = 1 << 3,      ///< the stored value does not start at a multiple of 16
    wanted = 1 << 4,         ///< must be a result, in row-major order
    again = 1 << 5,          ///< is likely to be needed again, so it is kept if it is computed
    parameter = 1 << 6,
    gradient = 1 << 7,  ///< a parameter whose gradient is the binding after its value
    adds = 1 << 8,      ///< and that gradient's memory holds its value already
    varies = 1 << 9,    ///< it depends on more than parameters and numbers written in expressions
    flows = 1 << 10,    ///< a gradient would flow from here to a parameter that is to get one
    wrapped = 1 << 11,  ///< the stored value is the host program's memory
  };

  std::uint32_t flags = 0;
  TypeId type = 0;
  SignatureId signature = 0;
  EntryId head = 0;
  std::uint32_t first_operand = 0, arity = 0;  ///< among the edges; only a head has any
  std::uint32_t binding = 0;

  bool has(std::uint32_t any) const { return (flags & any) != 0; }
};

/// The first four members are all that the planner may decide by, so a plan fits every request in
/// which they are the same. Operands come before their users.
struct Request {
  static constexpr EntryId no_loss = ~EntryId{0};

  std::span<const Entry> entries;
  std::span<const EntryId> edges;
  EntryId loss = no_loss;
  bool keeps_all = false;  ///< that reaches memory, and not only what is `wanted` or `again`

  // What follows from those.
  std::span<const EntryId> heads;
  bool has_cuts = false;  ///< whether an op may stop a gradient that would flow from its operand
  List<EntryId> notable;  ///< with `wanted`, `again` or `gradient`

  // What a run needs besides.
  std::span<void* const> bindings;
  std::span<const NodeId> nodes;  ///< by entry
  List<NodeId> lookups;           ///< of rows of sparse parameters, with a gradient through them

  bool is_backward() const { return loss != no_loss; }
};

struct ParameterBinding {
  ParameterState* parameter = nullptr;
  std::uint64_t version = 0;
  NodeId node = 0;
  NodeId converted = 0;  ///< the node in the graph's precision
  bool trainable = false;
  bool used_whole = false;  ///< not only to look up rows
  bool used_unconverted = false;

  NodeId use(bool for_lookup) {
    (for_lookup ? used_unconverted : used_whole) = true;
    return for_lookup ? node : converted;
  }
};

/// Whether a value that the user reads or holds has yet to be stored in a form that serves.
inline bool awaits_result(const Node& node) {
  return !node.value || node.has(Node::borrowed | Node::channels_last);
}

/// While it lives, no other graph may add to the gradients of the models that it has claimed.
class BackwardLock {
 public:
  /// `models` is empty, and is the caller's so that its storage serves again.
  BackwardLock(std::vector<ModelState*>& models, Location where) : models_(models), where_(where) {}
  ~BackwardLock();
  BackwardLock(const BackwardLock&) = delete;
  BackwardLock& operator=(const BackwardLock&) = delete;

  void claim(ModelState& model);

 private:
  std::vector<ModelState*>& models_;
  Location where_;
};

/// Builds requests in time linear in their own size, and without allocating once warm. A request
/// is valid until the next.
class Selector {
 public:
  const Request& read(const Tape& tape, std::span<const NodeId> targets, bool keeps_all = true);
  /// `only` may be null. `lock` claims the models whose gradients the request binds.
  const Request& backward(const Tape& tape, NodeId loss, std::span<const ParameterBinding> bindings,
                          const Scope* only, BackwardLock& lock);

 private:
  class Walk;

  /// Each field but `entry` is true if it equals `epoch_`.
  struct Visit {
    std::uint32_t listed = 0, target = 0, on_path = 0;
    EntryId entry = 0;
  };
  /// An op whose operands before `next` have their edges, and have passed on their flags.
  struct Pending {
    NodeId head = 0;
    std::uint32_t next = 0, first_edge = 0, inherited = 0;
  };
  /// What only a backward pass has.
  struct Gradients {
    std::span<const ParameterBinding> bindings;
    const Scope* only = nullptr;
    BackwardLock& lock;
  };

  void begin(const Tape& tape);
  const Request& walk(const Tape& tape, std::span<const NodeId> targets,
                      const Gradients* gradients);
  void mark_gradient_paths(const Tape& tape, NodeId loss);

  Request request_;
  std::uint32_t epoch_ = 0;
  List<NodeId> frontier_;
  List<Visit> visits_;  ///< by node
  // Each has room for a request of the whole tape, so that the walk need not check.
  Room<Pending> pending_;
  Room<Entry> entries_;
  Room<EntryId> edges_, heads_;
  Room<void*> bindings_;
  Room<NodeId> nodes_;
};

}  // namespace ebb::detail
