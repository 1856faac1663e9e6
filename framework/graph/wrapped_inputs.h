// The inputs of a graph that lie in the host program's memory, which may be refilled once their
// readers have run.
#pragma once

#include <functional>

#include "framework/graph/stored_values.h"
#include "framework/ir/request.h"

namespace ebb::detail {

class WrappedInputs {
 public:
  bool empty() const { return inputs_.empty(); }
  void add(Tape& tape, NodeId input);
  /// Forgets all but the first `nodes` nodes.
  void truncate(NodeId nodes) noexcept;

  /// Call it before a request runs. An op that runs again, or is differentiated, gets an input as
  /// it first saw it. For that, either the results of the input's readers are kept or the input is
  /// copied, whichever is less. True if the request must be selected anew.
  bool protect(Tape& tape, const Request& request, StoredValues& values,
               const std::function<void(NodeId)>& keep);

 private:
  struct Input {
    NodeId node;
    void* memory;
    void* copy = nullptr;

    // Of its readers in the latest request that had any.
    std::uint64_t request = 0;
    bool has_old_reader = false;
    std::size_t cost_of_keeping = 0;
  };

  Input& input_of(NodeId id);
  template <class Visit>
  void for_each_reader(const Tape& tape, const Request& request, const Visit& visit);

  std::vector<Input> inputs_;  ///< in the order of their nodes
  std::vector<Input*> listed_;
  std::uint64_t requests_ = 0;
};

}  // namespace ebb::detail
