// Divides a program with reductions among threads and blocks.
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "devices/base/rounding.h"
#include "devices/cuda/codegen/row_source.h"

namespace ebb::detail::gpu {
namespace {

constexpr std::int64_t most_held_lanes = 512, most_held_points = 32;
/// Sums are in f32, which stays accurate while no thread adds more terms than this in a run.
constexpr std::int64_t most_terms = 256;
/// What a thread that adds up columns loads before it waits, to keep the memory busy.
constexpr int bytes_in_flight = 64;

/// The points that a thread moves at once: 16 bytes of the narrowest type, if all rows allow.
int pack_width(const Program& program) {
  const int last = program.extents.rank() - 1;
  const auto allows = [&](int width) {
    const auto is_packed = [&](const auto& operand) {
      const auto starts_pack = [&](std::int64_t stride) { return stride % width == 0; };
      return operand.strides[last] != 1 ||
             std::all_of(&operand.strides[0], &operand.strides[last], starts_pack);
    };
    return program.aligned && (program.row_axes == 1 || program.extents[last] % width == 0) &&
           program.extents[last] >= width && std::ranges::all_of(program.inputs, is_packed) &&
           std::ranges::all_of(program.outputs, is_packed);
  };
  const auto is_short = [&](const auto& operand) {
    return is_low_precision(operand.dtype) && operand.strides[last] == 1;
  };
  const bool wants_eight =
      std::ranges::none_of(program.inputs, is_random, &Program::Input::access) &&
      (std::ranges::any_of(program.inputs, is_short) ||
       std::ranges::any_of(program.outputs, is_short));
  return wants_eight && allows(8) ? 8 : allows(4) ? 4 : 1;
}

/// For one point, of the inputs that differ from row to row and from column to column.
int moving_bytes(const Program& program) {
  const int last_summed = program.extents.rank() - program.row_axes - 1;
  std::size_t bytes = 0;
  for (const Program::Input& input : program.inputs) {
    if (input.strides[last_summed] != 0 && !is_same_along_row(program, input.strides))
      bytes += size_of(input.dtype);
  }
  return static_cast<int>(bytes);
}

int within_warp(std::int64_t packs) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<std::int64_t>(packs, 32))));
}

}  // namespace

bool fuses_rows(const RowShape& shape, int processors) {
  if (shape.compute != DType::f32 || shape.rows() >= 1 << 30 || shape.columns >= 1 << 30 ||
      shape.column_sums > RowLayout::max_column_sums) {
    return false;
  }
  // A small sum is quicker beside the steps that need the program's other results than before them.
  if (shape.column_sums > 0 && shape.rows() * shape.columns < 1 << 18) return false;
  // A block would be mostly idle.
  if (shape.outer > 1 && shape.length * shape.columns < 256) return false;
  if (shape.row_reductions == 0) return true;
  if (shape.column_sums > 0) return shape.columns <= most_held_lanes * RowLayout::max_summed_points;
  // A row has one block at most, and the plain reduction shares a few long ones among many.
  return shape.columns <= (2 * shape.rows() < processors ? 1 << 16 : 1024 * most_terms);
}

RowLayout::RowLayout(const Program& source, int processors)
    : phases(source),
      program(source, pack_width(source)),
      row_axes(source.row_axes),
      summed_axes(source.summed_axes) {
  const RowShape& shape = phases.shape;
  const std::int64_t all = divide_up(shape.columns, program.width);
  if (shape.row_reductions == 0) {
    tiles = divide_up(all, 32);
    lanes = static_cast<int>(divide_up(all, tiles));
  } else {
    const std::int64_t most =
        (shape.column_sums > 0 ? max_summed_points : most_held_points) / program.width;
    const std::int64_t needed = round_up(divide_up(all, most), 32);
    streamed = needed > most_held_lanes;
    lanes = streamed ? 1024 : all <= 32 ? within_warp(all) : static_cast<int>(needed);
    packs = static_cast<int>(divide_up(all, lanes));
  }
  teams = std::max(1, (shape.column_sums > 0 ? 384 : 256) / lanes);
  if (shape.row_reductions > 0) teams = static_cast<int>(std::bit_floor(unsigned(teams)));
  parts = divide_up(shape.length, teams);
  if (streamed) parts = std::min<std::int64_t>(parts, processors);
  if (shape.column_sums == 0) return;
  // The blocks all run at once, and each has enough rows to be worth its partial sums.
  together = std::max(1, 768 / (lanes * teams));
  depth =
      std::clamp(bytes_in_flight / std::max(1, moving_bytes(source) * program.width * packs), 1, 4);
  const std::int64_t running = together * std::int64_t{processors};
  const std::int64_t worthwhile = parts <= 8 ? 1 : divide_up(parts, 4);
  parts =
      std::max(std::min(running / (shape.outer * tiles), worthwhile), divide_up(parts, most_terms));
}

void RowLayout::append_to(std::string& key) const {
  program.append_to(key);
  key += fmt::format("{} {} {} {} {} {} {}", row_axes, summed_axes, lanes, teams, depth,
                     streamed ? 0 : packs, phases.shape.columns % program.width == 0);
}

std::array<std::uint64_t, 4> RowLayout::grid() const {
  return std::bit_cast<std::array<std::uint64_t, 4>>(
      std::array{phases.shape.length, phases.shape.columns, tiles, parts});
}

std::size_t RowLayout::workspace_bytes() const {
  const RowShape& shape = phases.shape;
  return parts == 1 ? 0 : shape.outer * parts * shape.column_sums * shape.columns * sizeof(float);
}

}  // namespace ebb::detail::gpu
