// What a Graph refers to: its parts, and the calls that involve several of them.
#pragma once

#include "framework/graph/buffer_updates.h"
#include "framework/graph/cells.h"
#include "framework/graph/samples.h"

namespace ebb::detail {

class GraphState {
 public:
  GraphState(const Context& given_context, const GraphOptions& given_options);
  ~GraphState();
  GraphState(const GraphState&) = delete;
  GraphState& operator=(const GraphState&) = delete;

  /// An error inside a cell, or if an update has outdated the node.
  void check_readable(NodeId id, const char* action, Location where);
  /// The node's elements on its device, in row-major order.
  const void* evaluate(NodeId id, const char* action, Location where);
  /// The same for a user's read, which may wait for other samples.
  const void* read(NodeId id, Location where);
  void backward(NodeId loss, const Scope* only, Location where, RunObserver* observer = nullptr);
  /// Runner::preview, after the checks of a read or a backward pass.
  std::vector<LaunchNote> preview(NodeId id, bool backward, const char* action, Location where,
                                  std::string* stages);

  std::uint64_t mark();
  /// False if there is no such mark.
  bool revert(std::uint64_t serial);
  std::size_t mark_count() const { return marks_.size(); }
  void keep_marks(std::size_t count) noexcept;
  void clear();

  // Each part uses only those before it, but the recorder may also evaluate indices.
  const Context context;
  const GraphOptions options;
  Recycler recycler;
  Catalog catalog{context, recycler};
  const Tape::Owner tape = Tape::create(catalog, &recorder);
  StoredValues values{*tape};
  Bindings bindings{*tape};
  RowUses rows{*tape};
  Runner runner{*tape, values, bindings, rows, options.passes};
  BufferUpdates buffer_updates{*tape, bindings, runner};
  Recorder recorder{*this};
  Cells cells{recorder};
  Samples samples{*this};

 private:
  /// How far the graph had grown at a mark.
  struct Extent {
    std::uint64_t serial = 0;
    Tape::Extent tape = {};
    std::size_t bindings = 0, traces = 0;
    Catalog::Extent catalog;
  };

  void shrink_to(const Extent& extent) noexcept;

  const Extent empty_{.catalog = catalog.extent()};
  std::vector<Extent> marks_;
  std::uint64_t last_serial_ = 0;
  std::vector<ModelState*> locked_models_;  ///< a member only so that its storage serves again
};

inline GraphState& graph_of(const Handle& handle, const char* action, Location where) {
  return Tape::of(handle, action, where).recorder()->graph();
}

}  // namespace ebb::detail
