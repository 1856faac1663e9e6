// The ops that connect batches. A route makes each row of its result the sum of any rows of any
// values. That gathers a batch's operands, and its gradient is a route too.
#pragma once

#include "devices/primitives/loop.h"
#include "framework/ir/tape.h"

namespace ebb::detail {

/// In place of a row's number: the whole value, which has no batch axis.
inline constexpr std::int32_t whole_value = -1;

struct Link {
  enum class Kind : std::uint8_t {
    node,     ///< `source` is an earlier node
    binding,  ///< `source` is one of the request's bindings
    back,     ///< `source` is a place in the route's `feedback`: a node that comes later
  };
  Kind kind = Kind::node;
  std::uint32_t source = 0;
  std::int32_t row = whole_value;  ///< of the source
  std::uint32_t to = 0;            ///< the row of the result
};

/// The rows of a batch.
struct RowCount {
  RowCount(std::uint32_t count) : all(count), real(count) {}
  RowCount(std::int64_t capacity, std::int64_t used)
      : all(static_cast<std::uint32_t>(capacity)), real(static_cast<std::uint32_t>(used)) {}

  std::uint32_t all, real;  ///< with and without padding
};

struct Route;

/// One direction of a recurrence. Rows run level by level, so a route into the cell can read rows
/// that the cell gave at earlier levels.
struct Feedback {
  std::uint32_t number = 0;  ///< its place among all
  List<Loop::Level> levels;
  List<NodeId> sources;      ///< no_node where there is none
  List<bool> gets_gradient;  ///< by source, in the forward direction
  List<Route*> readers;
  Feedback* gradient = nullptr;  ///< the other direction; its sources are those of `readers`
};

class Routes;

struct Route {
  Routes* owner = nullptr;
  List<Link> links = {};
  bool whole = false;         ///< the result is one row, with no batch axis
  bool one_for_each = false;  ///< it is known to have one link for each row
  /// It copies even where a view would do, so that a plan does not depend on where a source lies.
  bool copies = false;
  std::uint32_t padding = 0;  ///< so many of the last links pass no gradient
  Feedback* feedback = nullptr;
  std::uint32_t reader = 0;               ///< its place among the feedback's readers
  List<std::uint32_t> back_sources = {};  ///< of its back links, each once
  List<Link> node_sources = {};           ///< a link from each node, in the order of the nodes
  bool has_bindings = false;
};

/// Numbers that follow from the sizes in a request. A plan holds them as data.
struct Numbers {
  Routes* owner = nullptr;
  List<std::int64_t> words;
};

/// What the gradient of a batch needs to know, but its signature must not hold: each number of rows
/// would then have a plan of its own.
struct BatchRows {
  Routes* owner;
  RowCount rows;
};

/// Records routes onto the planner's tape, and owns their links.
class Routes : public Recycled {
 public:
  explicit Routes(Tape& tape) : tape_(tape) {}

  /// `also` is an operand besides the sources, or no_node. It makes a route that has only back
  /// links lead to a parameter, as far as differentiation can see.
  NodeId add(TypeId type, Route route, NodeId also = no_node);
  /// A value with no batch axis, as each of `rows` rows.
  NodeId repeat(NodeId value, RowCount rows);
  /// Records an op, unless this has recorded the same one before.
  NodeId once(SignatureId signature, std::span<const NodeId> operands);
  /// The same for an op whose operands all have the flag Node::constant, as its results will. So
  /// the calls of a composite share what they make from sizes.
  NodeId constant(SignatureId signature, std::span<const NodeId> operands);
  /// A vector of i64, or of the floats with those bits. Equal ones are one node.
  NodeId numbers(List<std::int64_t> words, DeviceId device, DType dtype = DType::i64);
  /// A vector of f32 that starts with `ones` ones, and then has zeros. Its size must be even.
  NodeId mask(std::int64_t ones, std::int64_t size, DeviceId device);
  /// `rows` values of the type `row`.
  TypeId batch_type(TypeId row, std::size_t rows);

  /// The rows that a batch has for so many, the rest being padding. Steps whose sizes differ a
  /// little then have one plan. Padding repeats the last row in every value, so it is finite where
  /// that is. It gives no gradient (padded_rows.h).
  std::int64_t capacity(std::int64_t rows) const;
  /// So many rows of any batch with that capacity are no padding.
  std::int64_t sure_rows(std::int64_t capacity) const { return capacity - step_at(capacity); }
  /// Gives the node BatchRows as its payload.
  void attach(NodeId id, RowCount rows) {
    tape_[id].value = &rows_.emplace_back(BatchRows{this, rows});
  }
  /// The capacities from one power of two to the next, or 0 for no padding.
  std::uint32_t fineness = 0;

  /// Levels are in the order of the forward pass.
  Feedback& add_feedback(std::span<const Loop::Level> levels);
  const Deque<Feedback>& feedbacks() const { return feedbacks_; }

  std::size_t link_count() const { return link_count_; }

  /// Whether the batches now being recorded are a recurrence's, whose rows run level by level.
  bool in_recurrence = false;

  /// Null if the node is no route.
  static const Route* route_of(const Tape& tape, NodeId id);
  /// Null unless numbers() made the node.
  static const Numbers* numbers_of(const Tape& tape, NodeId id);

 private:
  std::int64_t step_at(std::int64_t rows) const;

  Tape& tape_;
  Deque<BatchRows> rows_;
  Deque<Route> routes_;
  Deque<Feedback> feedbacks_;
  std::size_t link_count_ = 0;
  List<NodeId> operands_;
  List<std::size_t> listed_;  ///< by node: the last route that has it as an operand
  List<NodeId> singles_;      ///< of once()
  HashIndex single_index_;
  Map<std::array<std::int64_t, 3>, NodeId> masks_;
  Deque<Numbers> numbers_;
  List<NodeId> number_nodes_;
  HashIndex number_index_;
};

/// The same values again, as the outputs of one op. With `feedback`, the values are batches, and
/// become its sources.
NodeId record_junction(Tape& tape, std::span<const NodeId> values, Feedback* feedback = nullptr);
bool is_junction(const Tape& tape, NodeId id);
/// A batch again, with each row dense, as a back link needs it.
NodeId record_dense_rows(Tape& tape, NodeId batch);

}  // namespace ebb::detail
