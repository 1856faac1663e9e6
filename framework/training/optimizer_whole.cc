// The steps of an optimizer that is not sharded, and so holds all its moments.
#include <ebb/buffer.h>

#include "framework/graph/graph_state.h"
#include "framework/training/optimizer_state.h"

namespace ebb::detail {
namespace {

class WholeStepper final : public Stepper {
 public:
  explicit WholeStepper(OptimizerState& optimizer) : optimizer_(optimizer) {}

  void backward(const Operand& loss, const StepOptions& /*options*/) override {
    run_backward(loss, optimizer_.scope);
  }

  double collect(const StepOptions& options, std::vector<UpdatePiece>& pieces) override {
    for (std::size_t i = 0; i < optimizer_.slots.size(); ++i) {
      const OptimizerSlot& slot = optimizer_.slots[i];
      ParameterState& parameter = *slot.parameter;
      if (std::int64_t{options.samples} == 0) parameter.drop_gradient();
      if (!is_due(parameter)) continue;
      reserve_moments(i);
      auto& [moments, rows] = memory_[i];
      Update::Range range{.values = parameter.values(),
                          .gradient = parameter.gradient(),
                          .first = moments[0].data(),
                          .second = moments[1].data(),
                          .count = static_cast<std::int64_t>(parameter.count),
                          .step = slot.steps + 1,
                          .third = moments[2].data()};
      if (has_sparse_gradient(parameter)) {
        if (parameter.touched.rows().empty()) continue;
        range.rows = upload_rows(parameter.device(), rows, parameter.touched.rows());
        range.row_count = std::ssize(parameter.touched.rows());
        range.width = range.count / parameter.shape[0];
      }
      pieces.push_back({&slot, range});
    }
    return 1;
  }

  void finish(bool updated) override {
    for (OptimizerSlot& slot : optimizer_.slots) {
      ParameterState& parameter = *slot.parameter;
      if (!is_due(parameter)) continue;
      if (updated) {
        ++slot.steps;
        parameter.gradient_is_clear = has_sparse_gradient(parameter);
        parameter.model->updated(parameter);
      }
      parameter.drop_gradient();
    }
  }

  void read_moment(std::size_t slot, std::size_t moment, std::size_t offset,
                   std::span<std::byte> to) override {
    const ParameterState& parameter = *optimizer_.slots[slot].parameter;
    parameter.backend().download(to.data(), own_share(slot, moment).data + offset, to.size());
  }

  void reserve_moments(std::size_t slot) override {
    memory_.resize(optimizer_.slots.size());
    const ParameterState& parameter = *optimizer_.slots[slot].parameter;
    for (const Moment& moment : optimizer_.moments_of(slot)) {
      Block& block = memory_[slot].moments[moment.index];
      if (block.data()) continue;
      block = Block(parameter.device(), parameter.bytes());
      parameter.backend().zero(block.data(), parameter.bytes());
    }
  }

  Share own_share(std::size_t slot, std::size_t moment) override {
    return {memory_[slot].moments[moment].data(), 0, optimizer_.slots[slot].parameter->count};
  }

 private:
  /// Allocated by the parameter's first step.
  struct Memory {
    std::array<Block, moment_count> moments;
    Block rows;
  };

  static bool is_due(const ParameterState& parameter) {
    return parameter.has_gradient && parameter.count > 0;
  }

  OptimizerState& optimizer_;
  std::vector<Memory> memory_;  ///< by slot
};

}  // namespace

std::unique_ptr<Stepper> make_whole_stepper(OptimizerState& optimizer) {
  return std::make_unique<WholeStepper>(optimizer);
}

void run_backward(const Operand& loss, const Scope& only, RunObserver* observer) {
  require_parameters(only, "minimize");
  GraphState& graph = graph_of(handle_of(loss), "minimize", loss.where);
  graph.backward(graph.recorder.tape().id_of(handle_of(loss), "minimize", loss.where), &only,
                 loss.where, observer);
}

const std::int64_t* upload_rows(const Device& device, Block& block,
                                std::span<const std::int64_t> rows) {
  if (!block.data() || block.size() < rows.size_bytes())
    block = Block(device, 2 * rows.size_bytes());
  upload_bytes(device, block.data(), rows.data(), rows.size_bytes());
  return reinterpret_cast<const std::int64_t*>(block.data());
}

}  // namespace ebb::detail
