// Expressions: handles to the values that a graph has recorded.
#pragma once

#include <ebb/device.h>
#include <ebb/dtype.h>
#include <ebb/shape.h>
#include <ebb/tensor.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

namespace ebb {

/// A place in the user's source. As a default argument, `Location::here()` is the caller's.
struct Location {
  const char* file = nullptr;
  std::uint32_t line = 0;

  static constexpr Location here(const char* file = __builtin_FILE(),
                                 std::uint32_t line = __builtin_LINE()) {
    return {file, line};
  }
};

namespace detail {

/// The part of a graph that lives as long as any of its expressions, so that they can tell that
/// the graph is gone. The counts are not atomic: expressions belong to their graph's thread.
struct Anchor {
  /// By node: its expressions, stale ones included. A read keeps the values that have any.
  std::uint32_t* expressions = nullptr;
  /// 0 while the graph lives, and then how many nodes still have expressions.
  std::size_t lingering = 0;
};
/// Call it once a lingering anchor has lost an expression of that node.
void release(Anchor* anchor, std::uint32_t node) noexcept;

struct CellResults;

/// An index with the place where it was written.
struct Subscript {
  template <Whole T>
  Subscript(T number, const char* file = __builtin_FILE(), std::uint32_t line = __builtin_LINE())
      : value(number), where{file, line} {}
  Integer value;
  Location where;
};

struct Handle {
  Handle() = default;
  // A processor stalls on one wide load of several fresh stores, and compilers merge loads. So the
  // two numbers are always stored as one word, and no more than a word is copied at once.
  Handle(Anchor* owner, std::uint32_t place, std::uint32_t age) : anchor(owner) {
    set_numbers(place | std::uint64_t{age} << 32);
  }
  /// Not being trivial, it also has an Operand passed where it is made, and not copied again.
  Handle(const Handle& other) noexcept { *this = other; }
  // NOLINTNEXTLINE(modernize-use-equals-default, cert-oop54-cpp, *-self-assignment)
  Handle& operator=(const Handle& other) noexcept {
    anchor = other.anchor;
    set_numbers(other.index | std::uint64_t{other.generation} << 32);
    return *this;
  }
  void set_numbers(std::uint64_t both) noexcept {
    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
    std::memcpy(reinterpret_cast<char*>(this) + offsetof(Handle, index), &both, sizeof both);
  }
  ~Handle() = default;

  Anchor* anchor = nullptr;
  std::uint32_t index = 0;
  std::uint32_t generation = 0;
};

}  // namespace detail

/// A recorded value, computed when first needed. Using it after its graph has been cleared,
/// reverted past it or destroyed is an error.
class Expr {
 public:
  /// Refers to nothing; any use but assignment is an error.
  Expr() = default;
  Expr(const Expr& other) noexcept : Expr(other.handle_) {}
  Expr(Expr&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Expr& operator=(Expr other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Expr() {
    detail::Anchor* const anchor = handle_.anchor;
    if (!anchor) return;
    --anchor->expressions[handle_.index];
    if (anchor->lingering != 0) detail::release(anchor, handle_.index);
  }

  Shape shape() const;
  DType dtype() const;
  Device device() const;

  /// One position of the first axis, without that axis: select(x, 0, position). It is const so that
  /// `x[0] = y`, which could change nothing, does not compile.
  // NOLINTNEXTLINE(readability-const-return-type)
  const Expr operator[](detail::Subscript position) const;

  // Each of these computes what the value still needs, and keeps the value. An integer that the
  // result's type does not hold exactly is an error.
  /// The only element.
  double item(Location where = Location::here()) const;
  /// The elements in row-major order, converted to T.
  template <detail::Element T = float>
  std::vector<T> to_vector(Location where = Location::here()) const {
    std::vector<T> values = detail::result_vector<T>("to_vector", count(where));
    read(values.data(), detail::dtype_of<T>(), where);
    return values;
  }
  /// A copy that stays on the device and outlives the graph.
  Tensor to_tensor(Location where = Location::here()) const;

  // These put the elements, in row-major order, into the caller's memory. Unlike other reads, they
  // keep none of the values on the way, also compute all that Graph::keep has marked, and do not
  // keep the value readable after an update.
  /// Into a contiguous range in host memory with as many elements, converted to their type.
  template <class Range,
            class T = std::remove_reference_t<decltype(*std::data(std::declval<Range&>()))>>
  requires detail::Element<T>
  void evaluate_into(Range&& range, Location where = Location::here()) const {
    write(std::data(range), std::size(range), detail::dtype_of<T>(), where);
  }
  /// Into memory on the value's own device, in its own type. It does not wait for a GPU.
  void evaluate_into(void* data, std::size_t bytes, Location where = Location::here()) const;

 private:
  friend struct detail::PrivateAccess;
  friend struct detail::CellResults;
  friend struct Operand;
  explicit Expr(const detail::Handle& handle) noexcept : handle_(handle) {
    if (handle_.anchor) ++handle_.anchor->expressions[handle_.index];
  }

  std::size_t count(Location where) const;
  void read(void* to, DType dtype, Location where) const;
  void write(void* to, std::size_t size, DType dtype, Location where) const;

  detail::Handle handle_;
};

/// An Expr as an operation takes it: with the place where the operation was written.
/// Use it only as an argument.
struct Operand {
  Operand(const Expr& value, const char* file = __builtin_FILE(),
          std::uint32_t line = __builtin_LINE())
      : where{file, line}, handle_(value.handle_) {}
  Operand(const Expr& value, Location place) : where(place), handle_(value.handle_) {}
  Operand(const Operand& other) noexcept
      : where{other.where.file, other.where.line}, handle_(other.handle_) {}
  Operand& operator=(const Operand& other) = default;
  ~Operand() = default;
  operator Expr() const { return Expr(handle_); }

  Location where;

 private:
  friend struct detail::PrivateAccess;
  detail::Handle handle_;
};

/// Like Operand, for a vector, an array or a braced list of expressions.
struct Operands {
  template <class Range>
  requires std::is_convertible_v<const Range&, std::span<const Expr>> Operands(
      const Range& range, const char* file = __builtin_FILE(),
      std::uint32_t line = __builtin_LINE())
      : values(range), where{file, line} {}
  Operands(std::initializer_list<Expr> list, const char* file = __builtin_FILE(),
           std::uint32_t line = __builtin_LINE())
      : values(list.begin(), list.size()), where{file, line} {}

  std::span<const Expr> values;
  Location where;
};

/// The same value, through which no gradient flows.
Expr detach(Operand x);
/// The value as another type. Floats become integers by truncation. Differentiable between floats.
/// Integers that go to a narrower integer type are checked at once, as indices are, and must fit.
Expr cast(Operand x, DType dtype);
/// The value on another device of the graph's context. Differentiable.
Expr to_device(Operand x, const Device& device);

/// The gradient of `y`, which has one element, with respect to any expression `x`. The result is
/// recorded like any other, so it can be differentiated again. It is zero if `y` ignores `x`,
/// except that a view, such as a slice, then gets its part of the gradient of what it shows.
Expr grad(Operand y, Operand x);
/// The same for several expressions at once, sharing the work.
std::vector<Expr> grad(Operand y, const std::vector<Expr>& xs);

}  // namespace ebb
