// The plan and the CUDA source of a kernel that runs a whole loop (see loop.cuh).
#pragma once

#include <optional>
#include <variant>

#include "devices/cuda/codegen/kernel_source.h"
#include "devices/primitives/loop.h"

namespace ebb::detail::gpu {

/// How a block holds its slice of a product's B. Each of groups * parts threads has four columns
/// and `steps` runs of four rows, the first `held` of them in registers.
struct ProductLayout {
  int n = 1, k = 1, groups = 1, parts = 1, steps = 1, held = 0;
  DType dtype = DType::f32;
  bool transposed = false;
  bool quads = false;  ///< B can be loaded four elements at a time
  bool accumulate = false;
};

/// All that a loop's source depends on: neither its rows nor its levels.
struct LoopLayout {
  static constexpr int threads = 256, tile_rows = 4, max_blocks = 1024;  // as in loop.cuh
  static constexpr int max_levels = 64;                                  ///< in one launch

  std::vector<std::variant<ProgramLayout, ProductLayout>> statements;
  int team = 1;  ///< blocks
  int shared_bytes = 0;
  std::vector<int> starts;  ///< of each statement's words, and then of the levels'
};

struct LoopPlan {
  LoopLayout layout;
  /// Each statement's words start with blanks for its operands. The last are blanks for a number of
  /// levels and for that many level_word()s.
  Words words;
  int blocks = 1;
};

struct Chip {
  int processors = 1;
  int shared_bytes = 0;  ///< the most that a block can have
};

/// Nothing if a statement is of a kind that is not covered, if the weights do not fit on the chip,
/// or if separate kernels should be faster.
std::optional<LoopPlan> plan_loop(const Loop& loop, const Chip& chip);
/// Sets the blocks for the loop's levels. False if separate kernels would then be faster.
bool fit_levels(const Loop& loop, int processors, LoopPlan& plan);

std::uint64_t level_word(const Loop::Level& level);
/// Equal keys mean equal sources.
std::string key_of(const LoopLayout& layout);
/// All blocks of this kernel must be resident at once.
std::string loop_source(const LoopLayout& layout);

}  // namespace ebb::detail::gpu
