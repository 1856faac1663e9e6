// A graph's share of one device's pools.
#pragma once

#include <ebb/values.h>

#include "devices/memory/device_state.h"
#include "framework/ir/raw_array.h"

namespace ebb::detail {

class GraphMemory {
 public:
  explicit GraphMemory(const Device& device);

  /// Memory in the values pool for an input of that size.
  void* allocate_input(std::size_t bytes);
  /// Copies host values into the values pool. For a GPU, small inputs wait on the host, so that
  /// those of a whole batch travel together.
  void* store(const Values& elements, DType dtype);
  /// The same for one i64.
  void* store_index(std::int64_t value);
  /// Uploads the inputs that wait on the host. Call it before anything reads the inputs.
  void flush();
  /// Frees later values. Inputs that still wait must be among them.
  void rewind(std::size_t position) noexcept;

 private:
  struct Upload {
    std::byte* to;
    std::size_t bytes;
  };

  /// Where the host holds an input until flush().
  std::byte* stage(std::byte* to, std::size_t bytes);

  Device device_;
  bool is_host_;
  RawArray<std::byte> staged_;
  std::size_t staged_bytes_ = 0;
  std::vector<Upload> uploads_;

 public:
  Stack values;     ///< inputs and kept results
  Stack gradients;  ///< all that lives only during a backward pass
  Stack scratch;    ///< kernels' workspace, and what lives only during a read
};

}  // namespace ebb::detail
