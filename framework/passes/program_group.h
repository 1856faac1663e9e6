// A program that passes can grow, cut down and move to other coordinates.
#pragma once

#include "devices/primitives/phases.h"
#include "framework/ir/lowered_graph.h"

namespace ebb::detail {

struct Group {
  DeviceId device = 0;
  DType compute = DType::f32;
  Shape shape;
  std::uint8_t row_axes = 0, summed_axes = 0;  ///< as a Program's
  std::uint32_t node = 0, loop = 0;
  /// `value` is the instruction that loads, or that is stored.
  List<StepOperand> loads, stores;
  List<ScalarInstruction> code;
  List<std::uint8_t> constants;  ///< their places in the code
  int reductions = 0;

  Group() = default;
  Group(const LoweredGraph& lowered, const Step& step) { assign(lowered, step); }
  /// Becomes a program step, or a call of a Reduction that gives no positions.
  void assign(const LoweredGraph& lowered, const Step& step);
  /// Appends its operands and code to the graph's. The step is not put in `steps`.
  Step write(LoweredGraph& lowered) const;
  void clear();

  bool reduces() const { return row_axes > 0; }
  bool is_column_sum(const StepOperand& store) const {
    return code[store.value].opcode == Opcode::column_sum;
  }
  /// Whether a step that loads the view could be given the stored value in its place. Storing
  /// must not change it, except by rounding to 16 bits.
  bool can_pass_on(const StepOperand& store) const;
  /// Whether the two together are within the limits of a Program.
  bool has_room_for(const Group& other) const;
  /// Appends a group of the same shape, which gets the values that this one stores. What this one
  /// loads or computes already is not added again.
  void splice(const Group& later);

  /// Drops the instructions and loads that no store needs.
  void drop_unused();
  /// A program with no reductions for just one of the stores, which loads the other stores that
  /// it needs, if they are whole buffers. Nothing if that cannot be done.
  std::optional<Group> slice(const LoweredGraph& lowered, std::size_t store) const;

 private:
  std::uint8_t append(const ScalarInstruction& instruction);
  std::uint8_t load(const View& view);
  void add_code(std::span<const ScalarInstruction> added, std::span<const StepOperand> inputs,
                std::span<const StepOperand> outputs, const Instructions* needed = nullptr);
};

/// Whether a Group can be assigned the step: a program, or a reduction that its device runs in
/// programs. With no `devices`, none does.
bool can_be_program(const LoweredGraph& lowered, const Step& step, std::span<const Device> devices);

template <class Range>
auto* find_view(Range& operands, const View& view) {
  const auto found = std::ranges::find(operands, view, &StepOperand::view);
  return found == operands.end() ? nullptr : &*found;
}

/// Common coordinates for two groups in which one view of each has the same element at each point.
/// They are the leader's, with axes split where the follower's are finer.
class Alignment {
 public:
  /// Nothing if there are none. The follower may lack axes along which the leader's view is
  /// broadcast, and is then broadcast too.
  static std::optional<Alignment> find(const View& of_leader, const View& of_follower);

  bool broadcasts() const { return broadcasts_; }
  const Shape& shape() const { return shape_; }
  View of_leader(const View& view) const { return moved(view, 0); }
  View of_follower(const View& view) const { return moved(view, 1); }
  /// The counts of row axes and summed axes in the new shape. Nothing if the groups' reductions do
  /// not run along the same axes.
  std::optional<std::pair<int, int>> divide(const Group& leader, const Group& follower) const;

 private:
  /// A new axis: on each side, the old axis that it is a part of, or -1, and the step along that.
  struct Piece {
    std::int64_t size;
    std::array<int, 2> axis;
    std::array<std::int64_t, 2> step;
  };

  bool pair_axes(const std::array<const View*, 2>& views, bool broadcast);
  View moved(View view, std::size_t side) const;

  std::array<Piece, max_rank> pieces_{};
  std::size_t count_ = 0;
  Shape shape_;
  bool broadcasts_ = false;
};

}  // namespace ebb::detail
