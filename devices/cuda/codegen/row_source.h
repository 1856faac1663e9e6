// The threads and the CUDA source of a program with reductions (row_walk.cuh).
#pragma once

#include "devices/cuda/codegen/kernel_source.h"
#include "devices/primitives/phases.h"

namespace ebb::detail::gpu {

/// As Backend::fuses.
bool fuses_rows(const RowShape& shape, int processors);

struct RowLayout {
  /// The most that a thread adds up: for outputs that are column sums, and points of each.
  static constexpr int max_column_sums = 6, max_summed_points = 8;

  RowLayout(const Program& source, int processors);
  void append_to(std::string& key) const;
  std::int64_t blocks() const { return phases.shape.outer * parts * tiles; }
  /// The length, the columns, the tiles and the parts.
  std::array<std::uint64_t, 4> grid() const;
  /// For the column sums of each part, if there are several.
  std::size_t workspace_bytes() const;

  Phases phases;
  ProgramLayout program;
  int row_axes, summed_axes;
  int lanes = 1, teams = 1;
  int packs = 1;          ///< of a row, for each thread
  int depth = 1;          ///< the rows that a thread loads before it computes the first
  int together = 1;       ///< the blocks that a processor must be able to run at once
  bool streamed = false;  ///< they are too many for registers, so each phase reads them again
  std::int64_t tiles = 1, parts = 1;
};

/// Its argument is the words of append_words(), then the grid, then the workspace's address.
std::string row_source(const RowLayout& layout);

}  // namespace ebb::detail::gpu
