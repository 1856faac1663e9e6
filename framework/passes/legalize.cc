// Gives each call types that its device runs.
//
// Ops lower in their own type. A call that its device does not offer in that type, or that is in a
// loop, is widened to the compute type. Casts go before and after it, as programs of their own,
// which fusion then merges with their neighbours.
#include <algorithm>

#include "devices/memory/device_state.h"
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

auto& type_in(auto& primitive) {
  const auto field = [](auto& kind) -> auto& {
    if constexpr (requires { kind.dtype; }) {
      return kind.dtype;
    } else {
      return kind.compute;
    }
  };
  return std::visit(field, primitive);
}

bool is_optional(const Primitive& primitive) {
  const auto* product = std::get_if<Product>(&primitive);
  const auto* attention = std::get_if<Attention>(&primitive);
  return (product && product->has_epilogue()) || (attention && is_low_precision(attention->dtype));
}

bool is_taken_as_it_is(const Primitive& primitive) {
  return std::visit([]<class What>(const What&) { return keeps_its_types<What>; }, primitive);
}

/// The same elements of a buffer that holds them in the compute type.
View widened_view(View view, BufferId buffer) {
  view.buffer = buffer;
  view.dtype = compute_type(view.dtype);
  view.unaligned = false;
  return view;
}

class Widener {
 public:
  explicit Widener(LoweredGraph& lowered) : lowered_(lowered), facts_(lowered.buffers.size()) {
    for (const BufferId target : lowered.targets) facts_[target].leaves_its_op = true;
    for (const Step& step : lowered.steps) survey(step);
  }

  /// `calls` lists the steps to widen, in order.
  void run(std::span<const Step* const> calls) {
    for (const Step& step : lowered_.steps) {
      if (steps_.empty() || steps_.back().loop != step.loop) loop_start_ = std::ssize(steps_);
      std::ranges::binary_search(calls, &step) ? widen(step) : keep(step);
    }
    lowered_.steps = std::move(steps_);
  }

 private:
  /// About one of the buffers that the pass is given.
  struct Facts {
    Step writer;                 ///< the last; it has no outputs if the buffer is external
    bool leaves_its_op = false;  ///< it has readers besides the programs of its writer's node
    /// Has the same elements in the compute type once `is_filled`, for all calls to share.
    BufferId wide = View::no_buffer;
    bool is_filled = false;
    bool is_replaced = false;  ///< by `wide`, and so never written
  };

  void survey(const Step& step) {
    for (const StepOperand& input : lowered_.inputs(step)) {
      Facts& facts = facts_[input.view.buffer];
      facts.leaves_its_op |= step.kind != Step::Kind::program || facts.writer.node != step.node;
      if (facts.wide == View::no_buffer) facts.wide = widens_into(step);
    }
    for (const StepOperand& output : lowered_.outputs(step))
      facts_[output.view.buffer].writer = step;
  }

  /// If the step is an op's own cast of a whole buffer to its compute type, the buffer that it
  /// fills. Calls share that too, as a softmax does with its gradient.
  BufferId widens_into(const Step& step) const {
    if (step.loop != 0 || step.inputs != 1 || step.instructions != 1) return View::no_buffer;
    const View &from = lowered_.inputs(step)[0].view, &to = lowered_.outputs(step)[0].view;
    const bool widens = to.dtype != from.dtype && to == widened_view(from, to.buffer) &&
                        lowered_.is_whole(from) && lowered_.is_whole(to) &&
                        lowered_.buffers[to.buffer].kind != Storage::Kind::external;
    return widens ? to.buffer : View::no_buffer;
  }

  void keep(const Step& step) {
    for (std::uint32_t i = step.first_operand; i < step.first_operand + step.inputs; ++i) {
      View& input = lowered_.operands[i].view;
      Facts& facts = facts_[input.buffer];
      if (facts.is_replaced) {
        input = widened_view(input, facts.wide);
      } else if (facts.wide != View::no_buffer && facts.wide == widens_into(step)) {
        if (std::exchange(facts.is_filled, true)) return;  // An earlier call needed it.
      }
    }
    steps_.push_back(step);
  }

  void widen(const Step& call) {
    Primitive& primitive = lowered_.primitives[call.primitive];
    const DType own = std::exchange(type_in(primitive), compute_type(type_in(primitive)));
    auto* product = std::get_if<Product>(&primitive);
    if (product) product->aligned = true;
    if (product) product->wide = false;
    for (std::uint32_t i = 0; i < call.inputs; ++i) {
      const View narrow = lowered_.inputs(call)[i].view;
      if (narrow.dtype != own) continue;
      const View wide = widen_input(call, narrow);
      lowered_.operands[call.first_operand + i].view = wide;
      if (product && wide.strides != narrow.strides)
        (i == 0 ? product->a : product->b) = {false, wide.shape[2], wide.stride(0)};
    }
    steps_.push_back(call);
    for (std::uint32_t k = 0; k < call.outputs; ++k) {
      const View narrow = lowered_.outputs(call)[k].view;
      if (narrow.dtype != own) continue;
      const View wide = allocate_like(narrow);
      lowered_.operands[call.first_operand + call.inputs + k].view = wide;
      Facts& facts = facts_[narrow.buffer];
      // An op rounds only its results, so a product is not rounded before its bias is added.
      facts.is_replaced = !facts.leaves_its_op && lowered_.is_whole(narrow) &&
                          lowered_.buffers[narrow.buffer].kind == Storage::Kind::temporary;
      if (facts.is_replaced) {
        facts.wide = wide.buffer;
      } else {
        facts.writer = steps_.emplace_back(lowered_.make_copy(call, wide, narrow));
      }
    }
  }

  View widen_input(const Step& call, const View& view) {
    Facts& facts = facts_[view.buffer];
    const std::optional<View> whole = whole_to_cast(call, view);
    if (whole) {
      if (facts.wide == View::no_buffer) facts.wide = allocate_like(*whole).buffer;
      if (!std::exchange(facts.is_filled, true))
        cast_before(call, *whole, widened_view(*whole, facts.wide));
      return widened_view(view, facts.wide);
    }
    auto& [from, to] = last_parts_[view.buffer];
    if (from != view) cast_before(call, from = view, to = allocate_like(view));
    return to;
  }

  /// All of the view's buffer, unless the call reads only a part of it. It has the shape in which
  /// it was written, so that the cast fuses with its writer, and in a loop keeps its rows apart.
  std::optional<View> whole_to_cast(const Step& call, const View& view) const {
    const Step& writer = facts_[view.buffer].writer;
    const auto count =
        static_cast<std::int64_t>(lowered_.buffers[view.buffer].bytes / size_of(view.dtype));
    if (view.shape.size() < count) return {};
    for (const StepOperand& output : lowered_.outputs(writer)) {
      if (output.view.buffer == view.buffer && lowered_.is_whole(output.view)) return output.view;
    }
    if (call.loop != 0 && call.loop == writer.loop) return {};
    return View{view.buffer, view.dtype, Access::direct, view.unaligned,
                0,           0,          {count},        dense_strides({count})};
  }

  /// What a loop does not write, such as a weight, is cast once before the loop.
  void cast_before(const Step& call, const View& from, const View& to) {
    Step cast = lowered_.make_copy(call, from, to);
    if (call.loop == 0 || call.loop == facts_[from.buffer].writer.loop)
      return steps_.push_back(cast);
    cast.loop = 0;
    steps_.insert(steps_.begin() + loop_start_++, cast);
  }

  /// A new buffer in the compute type, with the view's layout if that is dense.
  View allocate_like(const View& view) {
    View wide = widened_view(view, static_cast<BufferId>(lowered_.buffers.size()));
    wide.offset = 0;
    wide.strides = dense_strides(view.shape, layout_of(view).value_or(Layout::row_major));
    lowered_.buffers.push_back({Storage::Kind::temporary, lowered_.buffers[view.buffer].device, 0,
                                Type{wide.shape, wide.dtype}.bytes()});
    return wide;
  }

  LoweredGraph& lowered_;
  List<Facts> facts_;                                ///< by buffer
  Map<BufferId, std::pair<View, View>> last_parts_;  ///< the latest cast of a part: from and to
  List<Step> steps_;
  std::ptrdiff_t loop_start_ = 0;  ///< in `steps_`
};

}  // namespace

bool is_legal(const LoweredGraph& lowered, const Step& step, const Primitive& primitive) {
  if (is_taken_as_it_is(primitive)) return true;
  const DType own = type_in(primitive);
  for (const StepOperand& operand : lowered.operands_of(step)) {
    if (is_low_precision(operand.view.dtype) && operand.view.dtype != own) return false;
  }
  if (!is_optional(primitive) && own == compute_type(own)) return true;
  // A loop's own kernel is quicker than a launch for each level, unless a level is large.
  constexpr std::int64_t least_narrow_work = 1 << 25;
  const auto* product = std::get_if<Product>(&primitive);
  if (step.loop != 0) {
    const auto levels = std::ssize(lowered.loops[step.loop - 1].levels);
    if (!product || product->biased ||
        product->batch * product->m / levels * product->n * product->k < least_narrow_work) {
      return false;
    }
  }
  return state_of(lowered.legal_on[step.device]).backend().offers(primitive);
}

bool legalize(LoweredGraph& lowered, std::span<const Device> devices, bool keeps_narrow) {
  lowered.legal_on = devices;
  List<const Step*> calls;
  for (const Step& step : lowered.steps) {
    if (step.kind != Step::Kind::call) continue;
    Primitive& primitive = lowered.primitives[step.primitive];
    const DType own = type_in(primitive);
    const bool may_stay = keeps_narrow || is_optional(primitive) || is_taken_as_it_is(primitive);
    if (own == compute_type(own) || (may_stay && is_legal(lowered, step, primitive))) continue;
    calls.push_back(&step);
  }
  if (!calls.empty()) Widener(lowered).run(calls);
  return !calls.empty();
}

}  // namespace ebb::detail
