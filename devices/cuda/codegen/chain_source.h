// The CUDA source of a chain's kernel, and how to launch it.
#pragma once

#include "devices/cuda/codegen/kernel_source.h"
#include "devices/primitives/chain.h"

namespace ebb::detail::gpu {

struct ChainLimits {
  int processors = 1, shared_bytes = 0, architecture = 80;
};

struct ChainPlan {
  /// A result that the kernel leaves in `parts` parts, for add_partial_sums().
  struct Sum {
    std::size_t operand = 0;
    DType dtype = DType::f32;
    std::int64_t size = 0;
    bool adds = false;
  };
  /// A matrix of 16-bit numbers that the copy engine reads in boxes. The kernel's argument has its
  /// description from `word` on.
  struct Boxes {
    std::size_t operand = 0, word = 0;
    std::int64_t lines = 0, length = 0, pitch = 0;
    unsigned box_lines = 0, box_length = 0;
  };
  static constexpr std::size_t most_sums = 32;

  /// It holds every size but the count of rows, and no constant.
  std::string source;
  /// The argument. It starts with blanks for each operand's address, and for the workspace's.
  Words words;
  unsigned blocks = 1, threads = 256;
  int shared_bytes = 0;
  std::int64_t parts = 1;
  std::vector<Sum> sums;
  std::vector<Boxes> boxes;

  std::size_t workspace_bytes() const;
};

/// Such a chain needs no generated kernel.
inline bool only_casts(const Chain& chain) {
  return std::ranges::all_of(chain.statements, is_plain_cast);
}

/// As Backend::chain_length.
std::size_t chain_length(Chain chain, const ChainLimits& limits);
/// For any other chain that is no longer than that.
ChainPlan plan_chain(const Chain& chain, const ChainLimits& limits);

}  // namespace ebb::detail::gpu
