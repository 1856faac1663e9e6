// Finding coordinates that two programs share, though one reshapes or transposes what they pass.
#include "framework/passes/program_group.h"

namespace ebb::detail {

/// Pairs the two views' axes that are broadcast, or those that are not, from the innermost out. A
/// longer axis is split to match a shorter one.
bool Alignment::pair_axes(const std::array<const View*, 2>& views, bool broadcast) {
  struct Cursor {
    const View& view;
    Permutation order;
    int place, axis = -1;
    std::int64_t left = 1, step = 1;
  };
  std::array cursors{Cursor{*views[0], memory_order(*views[0]), views[0]->shape.rank()},
                     Cursor{*views[1], memory_order(*views[1]), views[1]->shape.rank()}};
  auto& [leader, follower] = cursors;
  while (true) {
    for (Cursor& cursor : cursors) {
      while (cursor.left == 1 && cursor.place > 0) {
        const int axis = cursor.order[static_cast<std::size_t>(--cursor.place)];
        if ((cursor.view.stride(axis) == 0) != broadcast || cursor.view.shape[axis] == 1) continue;
        cursor.axis = axis;
        cursor.left = cursor.view.shape[axis];
        cursor.step = 1;
      }
    }
    if (leader.left == 1) return follower.left == 1;
    const bool is_added = broadcast && follower.axis < 0;
    const std::int64_t size = is_added ? leader.left : std::min(leader.left, follower.left);
    if (size == 1 || count_ == pieces_.size()) return false;
    pieces_[count_++] = {size, {leader.axis, follower.axis}, {leader.step, follower.step}};
    broadcasts_ |= is_added;
    if (is_added) follower.left = size;
    if (!broadcast && leader.view.stride(leader.axis) * leader.step !=
                          follower.view.stride(follower.axis) * follower.step) {
      return false;
    }
    for (Cursor& cursor : cursors) {
      if (cursor.left % size != 0) return false;
      cursor.left /= size;
      cursor.step *= size;
    }
  }
}

std::optional<Alignment> Alignment::find(const View& of_leader, const View& of_follower) {
  Alignment found;
  const std::array views{&of_leader, &of_follower};
  if (of_leader.offset != of_follower.offset || of_leader.dtype != of_follower.dtype ||
      !found.pair_axes(views, false) || !found.pair_axes(views, true)) {
    return {};
  }
  const std::span pieces = std::span(found.pieces_).first(found.count_);
  std::ranges::sort(pieces, {},
                    [](const Piece& one) { return std::pair(one.axis[0], -one.step[0]); });
  for (const Piece& piece : pieces) found.shape_.push_back(piece.size);
  return found;
}

View Alignment::moved(View view, std::size_t side) const {
  const Strides old = std::exchange(view.strides, {});
  view.shape = shape_;
  for (std::size_t i = 0; i < count_; ++i) {
    const int axis = pieces_[i].axis[side];
    if (axis >= 0) view.strides[i] = old[static_cast<std::size_t>(axis)] * pieces_[i].step[side];
  }
  return view;
}

std::optional<std::pair<int, int>> Alignment::divide(const Group& leader,
                                                     const Group& follower) const {
  const auto is_row = [](const Group& group, int axis) {
    return axis >= group.shape.rank() - group.row_axes;
  };
  const auto is_summed = [&](const Group& group, int axis) {
    return !is_row(group, axis) && is_row(group, axis + group.summed_axes);
  };
  std::pair counts(0, 0);
  for (std::size_t i = 0; i < count_; ++i) {
    const auto [own, other] = pieces_[i].axis;
    counts.first += is_row(leader, own) ? 1 : 0;
    counts.second += is_summed(leader, own) ? 1 : 0;
    if (broadcasts_ && is_row(leader, own) != (other < 0)) return {};
    if (follower.reduces() && is_row(leader, own) != is_row(follower, other)) return {};
    if (follower.summed_axes == 0) continue;
    // The follower's sums are dense in its own order of axes, so that must stay.
    const Piece& before = pieces_[i > 0 ? i - 1 : 0];
    if (is_summed(leader, own) != is_summed(follower, other) ||
        std::pair(other, -pieces_[i].step[1]) < std::pair(before.axis[1], -before.step[1])) {
      return {};
    }
  }
  return counts;
}

}  // namespace ebb::detail
