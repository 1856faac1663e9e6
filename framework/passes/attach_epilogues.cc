// Pairs a product with the program that reads its result, so that a CPU can run the program on each
// block of rows while that is in the cache.
#include <algorithm>

#include "devices/memory/device_state.h"
#include "devices/primitives/phases.h"
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// Gives the program the product's [m, n] for its shape. False, with nothing changed, if it cannot
/// run on a block of those rows before the product has done the rest.
bool take_rows_of(LoweredGraph& lowered, const Step& call, Step& step) {
  const auto& product = std::get<Product>(lowered.primitives[call.primitive]);
  const View& result = lowered.outputs(call)[0].view;
  const Shape shape{product.m, product.n}, &own = lowered.outputs(step)[0].view.shape;
  const RowShape rows(step.compute, own, step.row_axes, step.summed_axes);
  if (step.compute != product.dtype || own.size() != shape.size() ||
      (step.row_axes > 0 && (rows.columns != product.n || rows.outer > 1))) {
    return false;
  }
  List<View> views;
  for (const StepOperand& operand : lowered.operands_of(step)) {
    if (operand.view.access != Access::direct) return false;
    const std::optional<View> view = try_reshape(operand.view, shape);
    // The program might be placed over a factor that it reads.
    const auto is_factor = [&](const StepOperand& one) { return one.view.buffer == view->buffer; };
    if (!view || view->stride(1) > 1 || std::ranges::any_of(lowered.inputs(call), is_factor))
      return false;
    if (view->buffer == result.buffer &&
        (view->offset != result.offset || view->dtype != result.dtype ||
         view->strides != Strides{product.c.pitch, 1})) {
      return false;
    }
    views.push_back(*view);
  }
  for (std::size_t i = 0; i < views.size(); ++i)
    lowered.operands[step.first_operand + i].view = views[i];
  step.row_axes = 1;
  step.summed_axes = step.summed_axes > 0 ? 1 : 0;
  return true;
}

bool wants_epilogue(const LoweredGraph& lowered, const Step& step) {
  if (step.kind != Step::Kind::call || step.loop != 0) return false;
  const auto* product = std::get_if<Product>(&lowered.primitives[step.primitive]);
  return product &&
         lowered.buffers[lowered.outputs(step)[0].view.buffer].kind != Storage::Kind::external &&
         state_of(lowered.legal_on[step.device]).backend().takes_epilogue(*product);
}

}  // namespace

void attach_epilogues(LoweredGraph& lowered) {
  // A product that waited longer for its program would keep its operands alive.
  constexpr std::size_t longest_wait = 3;
  // From the last, so that a product can wait for a pair but never comes between its two steps.
  for (std::size_t i = lowered.steps.size(); i-- > 0;) {
    const std::span rest = std::span(lowered.steps).subspan(i);
    if (!wants_epilogue(lowered, rest[0])) continue;
    const BufferId result = lowered.outputs(rest[0])[0].view.buffer;
    for (Step& step : rest.subspan(1, std::min(longest_wait + 1, rest.size() - 1))) {
      bool reads = false;
      lowered.for_each_read(step, [&](BufferId buffer) { reads |= buffer == result; });
      if (!reads && step.loop == 0) continue;
      if (step.loop == 0 && step.kind == Step::Kind::program && !step.is_epilogue &&
          take_rows_of(lowered, rest[0], step)) {
        step.is_epilogue = true;
        std::rotate(rest.data(), rest.data() + 1, &step);
      }
      break;
    }
  }
}

}  // namespace ebb::detail
