// A loop as ordinary kernels: one for each statement and each size of level.
#include <algorithm>

#include "devices/primitives/backend.h"

namespace ebb::detail {
namespace {

class StepwiseLoop final : public Kernel {
 public:
  StepwiseLoop(Backend& backend, const Loop& loop, const Scratch& scratch) : levels_(loop.levels) {
    for (const Loop::Statement& statement : loop.statements)
      steps_.push_back(row_bytes(statement, loop.rows));
    for (const Loop::Level& level : levels_) {
      auto& kernels = kernels_[level.count];
      if (!kernels.empty()) continue;
      for (const Loop::Statement& statement : loop.statements) {
        const auto prepare = [&](auto&& part) {
          return backend.prepare(std::forward<decltype(part)>(part), scratch);
        };
        kernels.push_back(std::visit(prepare, for_rows(statement, loop.rows, level.count)));
        workspace_bytes_ = std::max(workspace_bytes_, kernels.back()->workspace_bytes());
      }
    }
  }

  void run(void* const* operands, void* workspace) override {
    std::array<void*, Program::max_operands> moved{};
    for (const Loop::Level& level : levels_) {
      const auto& kernels = kernels_.at(level.count);
      void* const* operand = operands;
      for (std::size_t statement = 0; statement < kernels.size(); ++statement) {
        for (std::size_t i = 0; i < steps_[statement].size(); ++i) {
          moved[i] = static_cast<std::byte*>(*operand++) +
                     static_cast<std::size_t>(level.first) * steps_[statement][i];
        }
        kernels[statement]->run(moved.data(), workspace);
      }
    }
  }

  std::size_t workspace_bytes() const override { return workspace_bytes_; }

  bool settled() override {
    bool all = true;
    for (const auto& [count, kernels] : kernels_) {
      for (const auto& kernel : kernels) all &= kernel->settled();
    }
    return all;
  }

 private:
  List<Loop::Level> levels_;
  List<List<std::size_t>> steps_;                             ///< by statement and operand
  Map<std::int64_t, List<std::unique_ptr<Kernel>>> kernels_;  ///< by size and statement
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> stepwise_loop(Backend& backend, const Loop& loop, const Scratch& scratch) {
  return std::make_unique<StepwiseLoop>(backend, loop, scratch);
}

}  // namespace ebb::detail
