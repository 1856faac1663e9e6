// The memory of a graph's inputs and kept results, which reverts to marks.
#pragma once

#include "framework/graph/graph_memory.h"
#include "framework/ir/tape.h"

namespace ebb::detail {

class StoredValues {
 public:
  explicit StoredValues(const Tape& tape);

  GraphMemory& on(std::size_t device) { return *memory_[device]; }
  /// Sends the inputs that still wait on the host, on all devices.
  void flush();

  /// After this, that many calls of note_stored() cannot fail.
  void reserve(std::size_t count);
  /// Call it when a node gets a value after it was recorded, so that the value survives a revert
  /// to any mark that the node survives.
  void note_stored(NodeId id);
  /// Memory for another value of the node, which lasts as long as the node.
  void* allocate_for(NodeId id);

  /// Marks are numbered from 0. Any from `number` on are replaced.
  void mark(std::size_t number);
  /// Keeps that mark, and forgets the later ones.
  void revert(std::size_t number) noexcept;
  void keep_marks(std::size_t count) noexcept { marks_.resize(count); }
  void clear() noexcept;

 private:
  struct Mark {
    NodeId nodes;
    std::size_t late_results;
  };
  /// The value of a node that is older than a mark but was stored after it.
  struct LateResult {
    NodeId node;
    std::size_t end;  ///< a position in its device's values
  };

  const Tape& tape_;
  std::vector<std::unique_ptr<GraphMemory>> memory_;  ///< by device
  std::vector<Mark> marks_;
  std::vector<std::size_t> positions_;  ///< of the values, by mark and device
  std::vector<LateResult> late_results_;
};

}  // namespace ebb::detail
