// Nodes as plain data in a flat array, in the order of their recording.
//
// A graph has one tape for the user's expressions. The planner records onto another, so that
// gradient rules are ordinary code with expressions wherever they are applied.
#pragma once

#include <ebb/expr.h>

#include <map>

#include "devices/base/fail.h"
#include "devices/base/private_access.h"
#include "framework/ir/catalog.h"
#include "framework/ir/raw_array.h"

namespace ebb::detail {

class Recorder;

using NodeId = std::uint32_t;
inline constexpr NodeId no_node = ~NodeId{0};

/// One value. An op with several outputs is a run of nodes that differ in `output` and `type`.
struct Node {
  enum Flag : std::uint32_t {
    trainable = 1 << 0,      ///< a gradient would flow from here to a parameter
    parameter = 1 << 1,      ///< `operands` indexes the graph's parameter bindings
    input = 1 << 2,          ///< `operands` is an index bound (tensor_state.h)
    borrowed = 1 << 3,       ///< `value` is the parameter's own memory, which updates change
    channels_last = 1 << 4,  ///< the layout of `value`
    worth_keeping = 1 << 5,  ///< it has been computed before, or is used from beyond a mark
    held = 1 << 6,           ///< the user is promised the value, even after updates
    expired = 1 << 7,        ///< evaluating it would need a parameter as it no longer is
    tainted = 1 << 8,        ///< differentiating it would
    constant = 1 << 9,       ///< a number written in an expression, or what follows from such
    looks_up = 1 << 10,      ///< it uses rows of a sparse parameter
    varies = 1 << 11,        ///< it depends on an input that is no such number
    wrapped = 1 << 12,       ///< an input in the host program's memory
    sealed = 1 << 13,  ///< it was wrapped when it was read, so new ops must not use it as it is
    spared = 1 << 14,  ///< a read has computed it, and has not kept all
    /// It is kept once computed, and in the memory of its first operand if that is a store too.
    store = 1 << 15,
    continued = 1 << 16,  ///< a later store has claimed its memory
    sharded = 1 << 17,    ///< a fully sharded parameter; while it is borrowed, `value` stands in
  };

  /// On its device, once stored. On the planner's tape, data that the op's signature leaves out.
  void* value = nullptr;
  const char* file = nullptr;
  std::uint32_t line = 0;
  SignatureId signature = 0;
  TypeId type = 0;
  std::uint32_t operands = 0;  ///< where they start in the tape's list of edges
  std::uint32_t arity = 0;
  std::uint32_t generation = 0;
  std::uint32_t output = 0;
  std::uint32_t flags = 0;

  bool has(unsigned any) const { return (flags & any) != 0; }
  void set(unsigned all, bool on = true) { flags = on ? flags | all : flags & ~all; }
};

/// "tagger.cc:41", or nothing if the place is unknown.
std::string file_and_line(Location where);
/// " (tagger.cc:41)", or nothing if the place is unknown.
std::string suffix(Location where);

[[noreturn, gnu::cold]] inline void throw_formatted_at(Location where, fmt::string_view format,
                                                       fmt::format_args arguments) {
  throw_error([&] { return fmt::vformat(format, arguments) + suffix(where); });
}

template <class... Arguments>
[[noreturn]] void fail_at(Location where, fmt::format_string<const Arguments&...> format,
                          const Arguments&... arguments) {
  throw_formatted_at(where, format, fmt::make_format_args(arguments...));
}

[[noreturn]] void refuse_in_cell(const char* action, Location where);

class Tape : public Anchor, public Recycled {
 public:
  /// Ends the owner's use. The tape lingers, empty, while expressions refer to it.
  struct Release {
    void operator()(Tape* tape) const noexcept;
  };
  using Owner = std::unique_ptr<Tape, Release>;
  static Owner create(Catalog& catalog, Recorder* recorder);

  /// The tape of an expression that is still valid. Any other is an error that names `action`.
  static Tape& of(const Handle& handle, const char* action, Location where) {
    auto* tape = static_cast<Tape*>(handle.anchor);
    if (!tape || !tape->owns(handle)) [[unlikely]] {
      reject(handle, nullptr, action, where);
    }
    return *tape;
  }
  /// The node of an expression that must be valid and of this tape.
  NodeId id_of(const Handle& handle, const char* action, Location where) const {
    if (handle.anchor != this || !owns(handle)) [[unlikely]] {
      reject(handle, this, action, where);
    }
    return handle.index;
  }

  Catalog& catalog() const { return *catalog_; }
  /// Null on the planner's tape.
  Recorder* recorder() const { return recorder_; }
  /// Set while a cell is traced onto another tape, which must not use this one's expressions.
  bool is_suspended() const { return is_suspended_; }
  void set_suspended(bool on) { is_suspended_ = on; }

  NodeId size() const { return size_; }
  Node& operator[](NodeId id) { return nodes_[id]; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  const Type& type(NodeId id) const { return catalog_->type(nodes_[id].type); }
  const Signature& signature(NodeId id) const { return catalog_->signature(nodes_[id].signature); }
  /// Valid until the next node is recorded.
  std::span<const NodeId> operands(NodeId id) const {
    const std::uint32_t arity = nodes_[id].arity;
    return {edges_.data() + (arity > 0 ? nodes_[id].operands : 0), arity};
  }
  Location location(NodeId id) const { return {nodes_[id].file, nodes_[id].line}; }
  /// The op or layer that the user called, if the node is a part of it or opens into its parts.
  /// Otherwise null.
  const char* part_of(NodeId id) const;
  /// That, or else the name of the node's own op.
  const char* called(NodeId id) const {
    const char* whole = part_of(id);
    return whole ? whole : signature(id).op->name;
  }
  /// The earliest node with the same elements, in whatever shape or place.
  NodeId origin(NodeId id) const;
  Expr expr(NodeId id) {
    return PrivateAccess::make<Expr>(Handle{this, id, nodes_[id].generation});
  }
  /// Whether some node stops a gradient that would otherwise flow.
  bool has_cuts() const { return has_cuts_; }

  /// Applies the shape rule and adds the op's nodes. Returns the first.
  NodeId record(const Op& op, std::span<const NodeId> operands, Attributes attributes,
                Location where);
  NodeId record(const Op& op, const Operands& operands, Attributes attributes);
  /// The same, for operands that are known to fit the signature.
  NodeId append(SignatureId id, std::span<const NodeId> operands, Location where);

  /// Chooses what a new op gets in place of an operand that has the flag Node::sealed.
  class Redirection {
   public:
    virtual NodeId redirect(NodeId sealed, Location where) = 0;

   protected:
    ~Redirection() = default;
  };
  Redirection* redirection = nullptr;

  /// An empty list with storage to spare, for gathering the operands of the next node.
  List<NodeId>& scratch_list() {
    gathered_.clear();
    return gathered_;
  }

  struct Extent {
    std::size_t nodes = 0, edges = 0;
  };
  Extent extent() const { return {size_, edge_count_}; }
  /// What later nodes use of the present ones becomes worth keeping, as it will outlast them.
  Extent mark() {
    marked_ = size();
    return extent();
  }
  /// Drops the later nodes, whose expressions become invalid for good.
  void truncate(Extent extent) noexcept;

  /// While it lives, nodes are credited to one place: the line that called a layer, or that
  /// of the node being opened or differentiated. The outermost wins, and errors name its action.
  class Site {
   public:
    Site(Tape& tape, Location where, const char* action = nullptr)
        : tape_(tape), outer_(tape.site_) {
      if (outer_.file) return;
      tape.site_ = where;
      tape.site_action_ = action;
    }
    Site(const Operand& x, const char* action)
        : Site(of(handle_of(x), action, x.where), x.where, action) {}
    /// Carries another tape's site over, if it has one.
    Site(Tape& tape, const Tape& outer) : Site(tape, outer.site_, outer.site_action_) {}
    ~Site() { tape_.site_ = outer_; }
    Site(const Site&) = delete;
    Site& operator=(const Site&) = delete;

   private:
    Tape& tape_;
    Location outer_;
  };

  /// The site in force, for code that takes turns with other code.
  struct Credit {
    Location where;
    const char* action = nullptr;
  };
  void exchange(Credit& credit) {
    std::swap(site_, credit.where);
    std::swap(site_action_, credit.action);
  }

 private:
  Tape(Catalog& catalog, Recorder* recorder) : catalog_(&catalog), recorder_(recorder) {
    expressions = expression_counts_.data();
  }
  bool owns(const Handle& handle) const {
    return handle.index < size_ && nodes_[handle.index].generation == handle.generation;
  }
  template <std::size_t arity>
  friend Expr record_few(const Op& op, std::span<const Operand, arity> operands,
                         Attributes attributes);
  template <std::size_t count>
  NodeId add_nodes(SignatureId id, std::span<const NodeId, count> operands, Location where);
  void begin_parts();
  NodeId add_redirected(SignatureId id, std::span<const NodeId> operands, Location where);
  void grow(std::size_t nodes, std::size_t edges, Location where);
  [[noreturn]] static void reject(const Handle& handle, const Tape* expected, const char* action,
                                  Location where);

  Catalog* catalog_;
  Recorder* recorder_;
  RawArray<Node> nodes_;
  RawArray<NodeId> edges_;
  /// Never shorter than `nodes_`, nor empty, since a Mark names node 0.
  List<std::uint32_t> expression_counts_ = List<std::uint32_t>(1);
  std::uint32_t size_ = 0, edge_count_ = 0;
  List<NodeId> gathered_, redirected_;
  std::uint32_t generation_ = 1;
  NodeId marked_ = 0;  ///< the nodes before the latest mark
  Location site_;
  const char* site_action_ = nullptr;  ///< the op that errors name while there is a site
  bool has_cuts_ = false, is_suspended_ = false;
  /// A run of ops that were recorded under sites with one action.
  struct Parts {
    NodeId first, end;
    const char* action;
  };
  List<Parts> parts_;
  /// The origins of some nodes far down a chain of views, so that no chain is walked again.
  mutable std::map<NodeId, NodeId> origins_;
};

/// Records an op with up to four operands and gives its first output.
// NOLINTBEGIN(*-avoid-c-arrays): only an array takes its size from a braced list.
template <std::size_t arity>
Expr record(const Op& op, const Operand (&operands)[arity]);
template <std::size_t arity>
Expr record(const Op& op, const Operand (&operands)[arity], Attributes attributes);
// NOLINTEND(*-avoid-c-arrays)

/// The same for a list of any length but 0.
Expr record_list(const Op& op, const Operands& operands, Attributes attributes = {});

/// All outputs of the op whose first output is `first`.
template <class Outputs = List<Expr>>
Outputs outputs_of(const Expr& first) {
  Tape& tape = Tape::of(handle_of(first), "outputs", {});
  const NodeId id = handle_of(first).index;
  Outputs outputs(tape.signature(id).outputs.size());
  for (NodeId k = 0; k < outputs.size(); ++k) outputs[k] = tape.expr(id + k);
  return outputs;
}

inline const Type& type_of(const Operand& x, const char* action = "shape") {
  return Tape::of(handle_of(x), action, x.where).type(handle_of(x).index);
}

}  // namespace ebb::detail
