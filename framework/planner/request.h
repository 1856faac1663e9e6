// The part of a graph that one read or backward pass needs, described without any address.
#pragma once

#include "framework/model_state.h"
#include "framework/tape.h"

namespace ebb::detail {

/// `key` is all that the planner may decide by, so a plan fits every request with an equal key. It
/// holds one entry for each value, operands first. An entry is a word of flags, and then:
///  - for a leaf, its type;
///  - for an op's first output, its signature and the entries of its operands;
///  - for a further output, nothing.
/// The last word is the entry of the loss, or `no_loss`.
struct Request {
  enum Flag : std::uint32_t {
    leaf = 1 << 0,
    further_output = 1 << 1,
    stored = 1 << 2,         ///< its value is the next binding
    channels_last = 1 << 3,  ///< of the stored value
    wanted = 1 << 4,         ///< must be a result, in row-major order
    again = 1 << 5,          ///< is likely to be needed again, so it is kept if it is computed
    gradient = 1 << 6,       ///< a parameter whose gradient is the next binding
    adds = 1 << 7,           ///< and that gradient's memory holds its value already
    parameter = 1 << 8,
    constant = 1 << 9,    ///< a number written in an expression
    unaligned = 1 << 10,  ///< the stored value does not start at a multiple of 16
  };
  static constexpr std::uint32_t no_loss = ~std::uint32_t{0};

  std::vector<std::uint32_t> key;
  std::vector<void*> bindings;
  std::vector<NodeId> nodes;  ///< by entry
};

struct ParameterBinding {
  ParameterState* parameter = nullptr;
  std::uint64_t version = 0;
  NodeId node = 0;
  NodeId converted = 0;     ///< the node in the graph's precision
  bool used_whole = false;  ///< not only to look up rows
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

/// Builds requests in time linear in their own size, and without allocating once warm.
class Selector {
 public:
  const Request& read(const Tape& tape, std::span<const NodeId> targets);
  /// `only` may be null. `lock` claims the models whose gradients the request binds.
  const Request& backward(const Tape& tape, NodeId loss, std::span<const ParameterBinding> bindings,
                          const Scope* only, BackwardLock& lock);

  /// Whether the last backward request passed gradients through the op.
  bool differentiated(NodeId head) const {
    return visits_[head].listed == epoch_ && on_gradient_path(head);
  }

 private:
  /// Each field but `entry` is true if it equals `epoch_`.
  struct Visit {
    std::uint32_t listed = 0, target = 0, on_path = 0;
    std::uint32_t entry = 0;
  };
  /// An op whose operands from `next` to `end` are still to be listed.
  struct Pending {
    NodeId head;
    const NodeId *next, *end;
  };

  void begin(const Tape& tape);
  void mark_gradient_paths(NodeId loss);
  bool on_gradient_path(NodeId head) const;
  void list(NodeId root);
  void enter(NodeId id);
  void add_op(NodeId head);
  void add_entry(NodeId id, std::uint32_t flags);

  const Tape* tape_ = nullptr;
  bool backward_ = false;
  std::span<const ParameterBinding> bindings_;
  const Scope* only_ = nullptr;
  BackwardLock* lock_ = nullptr;
  Request request_;
  std::vector<Visit> visits_;
  std::uint32_t epoch_ = 0;
  std::vector<Pending> pending_;
  std::vector<NodeId> frontier_;
};

}  // namespace ebb::detail
