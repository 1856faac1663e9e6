// What a Tensor refers to, and the moving of typed elements between host and device.
#pragma once

#include <ebb/tensor.h>

#include <cstdint>
#include <limits>

#include "devices/memory/device_state.h"

namespace ebb::detail {

/// An index bound says that all elements lie in [0, bound). This one says nothing.
inline constexpr std::uint32_t no_index_bound = std::numeric_limits<std::uint32_t>::max();

/// The least index bound of values that are stored as `dtype`.
std::uint32_t index_bound(const Values& values, DType dtype);

/// A block of a pool, or memory of the host program's, which Ebb only reads.
struct TensorMemory {
  Block own;
  std::shared_ptr<const void> wrapped;

  std::byte* data() const {
    return own.data() ? own.data() : static_cast<std::byte*>(const_cast<void*>(wrapped.get()));
  }
};

struct TensorState {
  /// Without `wrapped` ones, it leaves the elements unset.
  TensorState(const Device& on, const Shape& sizes, DType type,
              std::shared_ptr<const void> wrapped = {});

  Device device;
  Shape shape;
  DType dtype;
  std::size_t bytes;
  TensorMemory block;
  std::uint32_t index_bound = no_index_bound;
};

/// A tensor with a copy of elements that lie on `device`.
Tensor snapshot(const Device& device, const Shape& shape, DType dtype, const void* elements);

/// What keeps the host program's pointer from being one to elements on `device`, or else nothing.
std::string fault_of_pointer(const Device& device, const void* data, DType dtype);

/// An error that starts with `action` unless there is one value for each element of `shape`.
void check_count(const char* action, const Shape& shape, const Values& values);

/// The user's numbers in another type. Integers may round to a floating one, but never wrap.
void convert_given(const Values& values, void* to, DType to_type);
void write_elements(const Device& device, void* to, DType to_type, const Values& values);
/// An integer that would change is an error, and then nothing is written.
void read_elements(const Device& device, const void* from, DType from_type, void* to, DType to_type,
                   std::size_t count);

}  // namespace ebb::detail
