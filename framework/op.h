// A kind of node, defined in one place: its name, shape rule, gradient and lowering.
#pragma once

#include <ebb/dtype.h>
#include <ebb/shape.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

namespace ebb::detail {

class Backward;
class Catalog;
class Lowering;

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
  template <class T>
  T as() const {
    T settings;
    std::memcpy(static_cast<void*>(&settings), data_, sizeof(T));
    return settings;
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
  std::vector<Type> inputs;  ///< all on one device
  std::vector<Type> outputs;

  /// Adds an output on the inputs' device, by default of the first input's type.
  void give(const Shape& shape) { give(shape, inputs[0].dtype); }
  void give(const Shape& shape, DType dtype) {
    outputs.push_back({shape, dtype, inputs[0].device});
  }
  void require_one_type() const;
  /// That too, and it must be a floating one.
  void require_floating() const;
};

struct Op {
  const char* name = nullptr;
  /// Runs once for each distinct set of attributes and operand types.
  void (*infer)(Inference&) = nullptr;
  /// Written with other ops. Null if no gradient flows through the op.
  void (*gradient)(Backward&) = nullptr;
  void (*lower)(Lowering&) = nullptr;
};

}  // namespace ebb::detail
