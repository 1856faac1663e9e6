// Has a product add a residual and apply a relu as it stores its result, where a device offers
// that.
#include "framework/passes/passes.h"

namespace ebb::detail {
namespace {

/// Whether the program stores `opcode` of its two inputs, or of its one input and 0.
bool is_just(const LoweredGraph& lowered, const Step& step, Opcode opcode, std::uint32_t inputs) {
  if (step.inputs != inputs || step.instructions != 3) return false;
  const auto code = lowered.code_of(step);
  return code[2] == Instruction{opcode, 0, 1} && code[0].opcode == Opcode::load &&
         (inputs == 2 || code[1].constant == 0);
}

/// Makes `step`, which reads the product's result as its input `place`, the product. False, with
/// nothing changed, if the device cannot do both.
bool take_in(LoweredGraph& lowered, const Step& call, Step& step, std::uint32_t place) {
  Product product = std::get<Product>(lowered.primitives[call.primitive]);
  const View from = lowered.inputs(step)[place].view, to = lowered.outputs(step)[0].view;
  const auto lies_alike = [&](const View& view) {
    return view.dtype == from.dtype && view.strides == from.strides && view.is_aligned() &&
           view.access == Access::direct;
  };
  if (product.rectified || product.accumulate || product.wide || !lowered.is_whole(from) ||
      !lies_alike(to) || lowered.buffers[to.buffer].kind == Storage::Kind::external) {
    return false;
  }
  List<StepOperand> operands(lowered.inputs(call).begin(), lowered.inputs(call).end());
  if (is_just(lowered, step, Opcode::add, 2)) {
    operands.push_back({lowered.inputs(step)[1 - place].view});
    if (std::exchange(product.has_residual, true) || !lies_alike(operands.back().view))
      return false;
  } else if (!(product.rectified = is_just(lowered, step, Opcode::maximum, 1))) {
    return false;
  }
  if (!is_legal(lowered, call, product)) return false;
  lowered.primitives[call.primitive] = product;
  step = call;
  step.first_operand = static_cast<std::uint32_t>(lowered.operands.size());
  step.inputs = static_cast<std::uint32_t>(operands.size());
  operands.push_back({to});
  lowered.operands.insert(lowered.operands.end(), operands.begin(), operands.end());
  return true;
}

}  // namespace

void fuse_epilogues(LoweredGraph& lowered) {
  List<std::uint32_t> reads;
  // A product that waited longer would keep its operands alive.
  Step* latest = nullptr;
  for (Step& step : lowered.steps) {
    if (step.loop != 0 || step.kind != Step::Kind::program) {
      const bool is_product = step.loop == 0 && step.kind == Step::Kind::call &&
                              std::holds_alternative<Product>(lowered.primitives[step.primitive]);
      latest =
          is_product && is_low_precision(lowered.outputs(step)[0].view.dtype) ? &step : nullptr;
      continue;
    }
    if (latest && reads.empty()) reads = lowered.count_reads();
    for (std::uint32_t place = 0; latest && place < step.inputs; ++place) {
      const BufferId result = lowered.outputs(*latest)[0].view.buffer;
      if (lowered.inputs(step)[place].view.buffer == result && reads[result] == 1 &&
          lowered.buffers[result].kind == Storage::Kind::temporary &&
          take_in(lowered, *latest, step, place)) {
        std::exchange(latest, &step)->outputs = 0;
        break;
      }
    }
  }
  lowered.drop_replaced_steps();
}

}  // namespace ebb::detail
