// Finds the nodes that a read or a backward pass needs, and lists them as a Request.
#pragma once

#include "framework/batching/motifs.h"
#include "framework/graph/bindings.h"
#include "framework/ir/request.h"

namespace ebb::detail {

/// Whether a value that the user reads or holds has yet to be stored, in row-major order and in
/// memory of its own.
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

/// What a read keeps of the values on its way.
enum class Keep : std::uint8_t {
  none,
  live,  ///< those that the program has an expression of, or that ops outside the request wait for
  all,   ///< that reach memory, as a gradient will need them
};

/// Builds requests in time linear in their own size, and without allocating once warm. A request
/// is valid until the next.
class Selector {
 public:
  const Request& read(const Tape& tape, std::span<const NodeId> targets, Keep keep);
  /// `only` and `motifs` may be null. `lock` claims the models whose gradients the request binds.
  const Request& backward(const Tape& tape, NodeId loss, std::span<const ParameterBinding> bindings,
                          const Scope* only, BackwardLock& lock, const Motifs* motifs);
  /// Call it when the tape is cut down to that many nodes.
  void truncate(NodeId nodes) noexcept { surveyed_ = std::min(surveyed_, nodes); }

 private:
  class Walk;

  /// What the walk knows of a node. Its flags hold the number of the request that set them,
  /// `epoch_`, so that none needs clearing between requests.
  struct Visit {
    std::uint32_t listed = 0;
    EntryId entry = 0;
    std::uint32_t target = 0, on_path = 0;
  };
  /// An op whose operands before `next` have their edges, and have passed on their flags.
  struct Pending {
    const NodeId *next = nullptr, *end = nullptr;
    const Motifs::Call* call = nullptr;
    NodeId head = 0;
    std::uint32_t edge = 0, inherited = 0;
  };
  struct Waiters {
    std::int32_t count = 0;  ///< the ops that read the node, and that no read has selected yet
    bool was_selected = false;
  };
  /// What only a backward pass has.
  struct Gradients {
    std::span<const ParameterBinding> bindings;
    BackwardLock& lock;
    const Motifs* motifs;
  };

  /// An op may be listed so many times.
  void begin(const Tape& tape, std::size_t listings = 1);
  const Request& walk(const Tape& tape, std::span<const NodeId> targets,
                      const Gradients* gradients);
  void mark_gradient_paths(const Tape& tape, NodeId loss);
  void mark_live(const Tape& tape);

  Request request_;
  std::uint32_t epoch_ = 0;
  List<NodeId> frontier_;
  List<Visit> visits_;     ///< by node
  List<Waiters> waiters_;  ///< by node, up to `surveyed_`
  NodeId surveyed_ = 0;
  // Each is large enough for a request of the whole tape, so that the walk need not check.
  RawArray<Pending> pending_;
  RawArray<Entry> entries_;
  RawArray<EntryId> edges_, heads_;
  RawArray<NodeId> nodes_;
  List<void*> bindings_;
};

}  // namespace ebb::detail
