// CUDA source for a fused program, specialised on its layout but not on its sizes or constants.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "devices/elementwise.h"

namespace ebb::detail::gpu {

struct KernelSource {
  static constexpr int block = 256;
  static constexpr const char* entry = "fused";

  /// To follow the text of scalar.cuh.
  std::string text;
  /// The kernel's one argument. It starts with a blank for each operand's address.
  std::vector<std::uint64_t> words;
  std::int64_t threads = 0;
};

/// The address bits that must be 0 in an operand for it to be moved four elements at a time.
/// 0 if it never is. Inputs are numbered before outputs.
std::uintptr_t alignment_mask(const Elementwise& program, std::size_t operand);

/// With `aligned`, the kernel relies on every operand passing its alignment_mask().
KernelSource generate_source(const Elementwise& program, bool aligned);

/// A constant in the compute type, in the low bits of a word.
std::uint64_t constant_bits(double constant, DType compute);

}  // namespace ebb::detail::gpu
