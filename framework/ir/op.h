// A kind of node, defined in one place: its name, shape rule, gradient and lowering.
#pragma once

#include <ebb/dtype.h>
#include <ebb/shape.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "devices/base/recycler.h"

namespace ebb {
class Expr;
}

namespace ebb::detail {

class Backward;
class Batching;
class Catalog;
class Lowering;
class Packing;
struct Expansion;

using DeviceId = std::uint8_t;  ///< a position in the graph's list of devices
using TypeId = std::uint32_t;

/// All that is known of a value before it is computed.
struct Type {
  Shape shape;
  DType dtype = DType::f32;
  DeviceId device = 0;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.size()) * size_of(dtype); }
};

/// A node's settings, as words that can be hashed and compared.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::span<const std::int64_t> words) : data_(words.data()), size_(words.size()) {}
  /// Refers to an int64_t, or to a struct of them.
  template <class T>
  static Attributes of(const T& settings) {
    static_assert(std::has_unique_object_representations_v<T> && sizeof(T) % 8 == 0);
    Attributes attributes;
    attributes.data_ = &settings;
    attributes.size_ = sizeof(T) / 8;
    return attributes;
  }

  std::size_t size() const { return size_; }
  std::int64_t operator[](std::size_t i) const {
    std::int64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(data_) + 8 * i, 8);
    return word;
  }
  /// The words from `first` on.
  template <class T>
  T as(std::size_t first = 0) const {
    std::array<std::byte, sizeof(T)> bytes;  // NOLINT(bugprone-sizeof-expression): T may point
    std::memcpy(bytes.data(), static_cast<const char*>(data_) + 8 * first, bytes.size());
    return std::bit_cast<T>(bytes);
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
};

struct Op;

/// What a shape rule works with. It reports bad operands by fail(); the op's name and the user's
/// line are added to the message.
struct Inference {
  const Op& op;
  const Catalog& catalog;
  Attributes attributes;
  List<Type> inputs;  ///< on one device, unless the op spans devices
  List<Type> outputs;

  /// Adds an output on the inputs' device, by default of the first input's type.
  void give(const Shape& shape) { give(shape, inputs[0].dtype); }
  void give(const Shape& shape, DType dtype) {
    outputs.push_back({shape, dtype, inputs[0].device});
  }
  void require_one_type() const;
  /// That too, and it must be a floating one.
  void require_floating() const;
};

/// For masks over an op's operands. The last bit stands for all from there on.
constexpr std::uint64_t operand_bit(std::size_t i) { return std::uint64_t{1} << (i < 63 ? i : 63); }

struct Op {
  enum Trait : std::uint32_t {
    stacks = 1 << 0,                ///< its result has its operands as rows
    multiplies = 1 << 1,            ///< a matrix product, which gains most from sharing an operand
    keeps_elements = 1 << 2,        ///< output k has the elements of operand k
    is_view = 1 << 3,               ///< its results are fixed elements of its one operand
    gives_positions = 1 << 4,       ///< along the axes that it reduces
    gives_indices = 1 << 5,         ///< from 0 up to, but not including, its first attribute
    spans_devices = 1 << 6,         ///< its operands may be on different devices
    cannot_loop = 1 << 7,           ///< it lowers to something that a Loop cannot hold
    is_cell = 1 << 8,               ///< it is the Trace of a cell
    is_composite = 1 << 9,          ///< it is the Trace of an `expand` rule
    cannot_batch = 1 << 10,         ///< a Trace with an op that cannot
    surrogate = 1 << 11,            ///< its gradient is, by design, not the derivative of its value
    hides_first_operand = 1 << 12,  ///< the user did not write it, so messages count from the next
    adds = 1 << 13,                 ///< its result is the sum of its operands
    slices = 1 << 14,     ///< its result is a range of the axis that is its first attribute
    is_opaque = 1 << 15,  ///< its gradient is a user's, which need not be 0 where its result's is
    joins = 1 << 16,      ///< it concatenates along the axis that is its first attribute
  };

  const char* name = nullptr;
  /// Runs once for each distinct set of attributes and operand types.
  void (*infer)(Inference&) = nullptr;
  /// Written with other ops. Null if no gradient flows through the op.
  void (*gradient)(Backward&) = nullptr;
  void (*lower)(Lowering&) = nullptr;
  /// Written with other ops. Null if each node must run alone.
  void (*batch)(Batching&) = nullptr;
  /// The operands that all nodes of a batch must have in common.
  std::uint64_t shared_operands = 0;
  /// The operands to which the gradient rule never gives anything.
  std::uint64_t no_gradient = 0;
  unsigned traits = 0;
  /// Written with other ops, from which all other rules follow. An op that has it is a composite,
  /// and is recorded by record_composite().
  Expr (*expand)(const Expansion&) = nullptr;
  /// So many of a composite's first operands may have any leading axes. A batch of those is
  /// expanded as one call, so that the rule makes its choices by the size of the whole batch.
  std::uint32_t open_ended_operands = 0;
  /// Written with other ops, for a batch whose shapes differ. False if it has no way for those.
  bool (*pack)(Packing&) = nullptr;
  /// The attributes that may differ within such a batch, as a mask like operand_bit().
  std::uint64_t size_attributes = 0;
  /// Traces of one function have the same.
  const void* family = nullptr;

  bool has(Trait trait) const { return (traits & trait) != 0; }
  /// Whether it takes any number of operands of one type, which the planner gathers by a route.
  bool takes_list() const { return (traits & (stacks | adds)) != 0; }
  bool is_trace() const { return (traits & (is_cell | is_composite)) != 0; }
};

/// The shape of `rows` values of the shape `row`, and back.
inline Shape with_rows(Integer rows, const Shape& row) {
  Shape shape{rows};
  for (const std::int64_t size : row) shape.push_back(size);
  return shape;
}
inline Shape without_rows(const Shape& shape) {
  Shape row;
  for (int axis = 1; axis < shape.rank(); ++axis) row.push_back(shape[axis]);
  return row;
}

}  // namespace ebb::detail
