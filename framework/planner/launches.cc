// From placed steps to prepared kernels and their addresses.
#include "framework/planner/launches.h"

#include <algorithm>

#include "framework/passes/chain_members.h"

namespace ebb::detail {
namespace {

/// A Scratch for one kernel.
class Lender {
 public:
  Lender(const Device& device, Pool pool) : pool_(state_of(device).pool(pool)) {}
  void* operator()(std::size_t bytes) {
    if (!stack_) stack_.emplace(pool_);
    try {
      return stack_->allocate(bytes);
    } catch (const Error&) {
      return nullptr;  // The back end then chooses without timing.
    }
  }

 private:
  MemoryPool& pool_;
  std::optional<Stack> stack_;
};

std::unique_ptr<Kernel> prepare_loop(Backend& backend, const Loop& loop, const Scratch& scratch) {
  std::unique_ptr<Kernel> whole = backend.prepare_loop(loop, scratch);
  return whole ? std::move(whole) : stepwise_loop(backend, loop, scratch);
}

class Launcher {
 public:
  Launcher(const LoweredGraph& lowered, const Placement& placement, std::span<const Device> devices,
           LaunchOptions options, Plan& plan)
      : lowered_(lowered),
        placement_(placement),
        devices_(devices),
        options_(options),
        plan_(plan) {}

  void run() {
    describe_memory();
    plan_.launches.reserve(lowered_.steps.size());
    plan_.addresses.reserve(lowered_.operands.size());
    lowered_.for_each_launch([&](std::span<const Step> steps) { add_launch(steps); });
    if (options_.may_overlap) spread_workspaces();
  }

 private:
  void describe_memory() {
    for (const Footprint& footprint : placement_.devices) plan_.devices.push_back({footprint});
    if (lowered_.rows.empty()) return;
    plan_.buffers.resize(lowered_.buffers.size());
    for (BufferId id = 0; id < lowered_.buffers.size(); ++id) {
      plan_.buffers[id] = address_of(lowered_, placement_, {id});
      const Storage& buffer = lowered_.buffers[id];
      if (buffer.kind != Storage::Kind::table) continue;
      plan_.tables.push_back({buffer.device, placement_.offsets[id] / sizeof(void*), buffer.first,
                              buffer.bytes / sizeof(void*)});
    }
  }

  /// For one step, or all those of a loop or a chain.
  void add_launch(std::span<const Step> steps) {
    const Step& first = steps[0];
    Launch launch;
    launch.first_address = static_cast<std::uint32_t>(plan_.addresses.size());
    launch.device = first.device;
    for (const Step& step : steps) {
      for (const StepOperand& operand : lowered_.operands_of(step)) {
        const View& view = operand.view;
        plan_.addresses.push_back(
            address_of(lowered_, placement_, {view.buffer, view.byte_offset()}));
      }
    }
    if (first.kind == Step::Kind::transfer) {
      launch.source = lowered_.buffers[lowered_.inputs(first)[0].view.buffer].device;
      launch.bytes = lowered_.buffers[lowered_.outputs(first)[0].view.buffer].bytes;
    } else {
      launch.kernel = prepare(steps, std::span(plan_.addresses).subspan(launch.first_address));
      std::size_t& workspace = plan_.devices[first.device].workspace;
      workspace = std::max(workspace, launch.kernel->workspace_bytes());
      if (options_.may_overlap) list_uses(steps, launch);
    }
    plan_.launches.push_back(std::move(launch));
  }

  /// Lists the memory that a launch touches, so that independent ones can overlap. Some may not: a
  /// loop may need the whole device, and a user's kernel or a table may reach anywhere.
  void list_uses(std::span<const Step> steps, Launch& launch) {
    const auto has_table = [](const StepOperand& one) { return one.view.access == Access::table; };
    if (steps[0].loop != 0 || steps[0].kind == Step::Kind::custom ||
        std::ranges::any_of(lowered_.operands_of(steps[0]), has_table)) {
      return;
    }
    launch.first_use = static_cast<std::uint32_t>(plan_.uses.size());
    for (const Step& step : steps) {
      const std::span<const StepOperand> operands = lowered_.operands_of(step);
      for (std::size_t i = 0; i < operands.size(); ++i, ++launch.uses) {
        const BufferId buffer = operands[i].view.buffer;
        plan_.uses.push_back({address_of(lowered_, placement_, {buffer}),
                              lowered_.buffers[buffer].bytes, i >= step.inputs});
      }
    }
  }

  /// Kernels that share a workspace cannot overlap, so they take turns in one that is a bit larger.
  void spread_workspaces() {
    constexpr std::size_t most_added = 32 << 20;
    for (std::size_t device = 0; device < plan_.devices.size(); ++device) {
      std::size_t& size = plan_.devices[device].workspace;
      const std::size_t limit = size + std::min(size, most_added);
      std::size_t next = 0;
      for (Launch& launch : plan_.launches) {
        const std::size_t bytes = launch.kernel ? launch.kernel->workspace_bytes() : 0;
        if (launch.device != device || bytes == 0) continue;
        launch.workspace_offset = next + bytes > limit ? 0 : next;
        size = std::max(size, launch.workspace_offset + bytes);
        next = round_up(launch.workspace_offset + bytes, 256);
      }
    }
  }

  std::unique_ptr<Kernel> prepare(std::span<const Step> steps, std::span<const Address> addresses) {
    const Step& step = steps[0];
    Lender lender(devices_[step.device], options_.lender);
    const Scratch borrow = std::ref(lender);
    Backend& backend = state_of(devices_[step.device]).backend();
    if (step.loop != 0) {
      List<Plan::LoopLaunch>& loops = plan_.refitting.loops;
      loops.push_back(
          {plan_.launches.size(), lowered_.loops[step.loop - 1].feedback, to_loop(steps)});
      return prepare_loop(backend, loops.back().loop, borrow);
    }
    if (step.chain != 0) {
      return backend.prepare_chain(chain_of(steps, addresses), [&](const Primitive& statement) {
        Lender own(devices_[step.device], options_.lender);
        return backend.prepare(statement, std::ref(own));
      });
    }
    if (step.kind == Step::Kind::custom) return lowered_.kernel_makers[step.primitive](backend);
    if (step.kind == Step::Kind::call) {
      goes_backwards(step, false);
      return backend.prepare(lowered_.primitives[step.primitive], borrow);
    }
    Program program = to_program(lowered_, step);
    program.backwards = goes_backwards(step, true);
    note_overwrites(program, addresses);
    return backend.prepare(std::move(program), borrow);
  }

  /// Kernels over large values alternate in direction, so that each starts on the part that the
  /// last left in the cache. One that cannot turn is taken to go forwards.
  bool goes_backwards(const Step& step, bool can_turn) {
    const auto is_large = [&](const StepOperand& operand) {
      return lowered_.buffers[operand.view.buffer].bytes >= 8 << 20;
    };
    if (std::ranges::none_of(lowered_.operands_of(step), is_large)) return false;
    return went_backwards_ = can_turn && !went_backwards_;
  }

  Chain chain_of(std::span<const Step> steps, std::span<const Address> addresses) {
    if (lives_.empty()) lives_ = lowered_.find_lifetimes();
    const auto is_kept = [&](BufferId buffer) {
      return lowered_.buffers[buffer].kind != Storage::Kind::temporary ||
             &lowered_.steps[lives_[buffer].last] > &steps.back();
    };
    Chain chain = to_chain(lowered_, steps, lowered_.chain_rows[steps[0].chain - 1], is_kept);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      auto* program = std::get_if<Program>(&chain.statements[i].primitive);
      const bool backwards = goes_backwards(steps[i], program != nullptr);
      if (program != nullptr) {
        program->backwards = backwards;
        note_overwrites(*program, addresses);
      }
      addresses = addresses.subspan(chain.statements[i].links.size());
    }
    return chain;
  }

  Loop to_loop(std::span<const Step> steps) const {
    Loop loop{0, lowered_.loops[steps[0].loop - 1].levels, {}};
    for (const Loop::Level& level : loop.levels) loop.rows += level.count;
    const auto to_statement = [](const auto& primitive) -> Loop::Statement {
      if constexpr (std::is_convertible_v<decltype(primitive), Loop::Statement>) {
        return primitive;
      } else {
        fail("a loop was formed of a step that it cannot hold");
      }
    };
    for (const Step& step : steps) {
      loop.statements.push_back(
          step.kind == Step::Kind::program
              ? to_program(lowered_, step)
              : std::visit(to_statement, lowered_.primitives[step.primitive]));
    }
    return loop;
  }

  static void note_overwrites(Program& program, std::span<const Address> addresses) {
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      for (std::size_t i = 0; i < program.inputs.size(); ++i) {
        if (program.inputs[i].access == Access::direct &&
            addresses[i] == addresses[program.inputs.size() + k])
          program.outputs[k].overwrites = static_cast<std::int8_t>(i);
      }
    }
  }

  const LoweredGraph& lowered_;
  const Placement& placement_;
  std::span<const Device> devices_;
  LaunchOptions options_;
  Plan& plan_;
  List<Lifetime> lives_;  ///< once a chain needs them
  bool went_backwards_ = true;
};

}  // namespace

Address address_of(const LoweredGraph& lowered, const Placement& placement, const Row& place) {
  const Storage& buffer = lowered.buffers[place.buffer];
  if (buffer.host != View::no_buffer)
    return address_of(lowered, placement, {buffer.host, place.byte_offset});
  if (buffer.kind == Storage::Kind::external) {
    return {Address::base_of(placement.devices.size(), Address::frame) + place.buffer,
            place.byte_offset};
  }
  const auto base = buffer.kind == Storage::Kind::result ? Address::results : Address::frame;
  return {Address::base_of(buffer.device, base),
          placement.offsets[place.buffer] + place.byte_offset};
}

void offer_weights(const LoweredGraph& lowered, bool is_read, WeightCache& cache, Plan& plan) {
  // The key of a product's weight: twice the parameter's buffer, plus 1 if it is transposed.
  const auto weight_of = [&](const Step& step) -> std::optional<std::uint64_t> {
    if (step.kind != Step::Kind::call) return {};
    const auto* product = std::get_if<Product>(&lowered.primitives[step.primitive]);
    if (!product) return {};
    const BufferId buffer = lowered.inputs(step)[1].view.buffer;
    if (!lowered.buffers[buffer].is_parameter) return {};
    return 2 * std::uint64_t{buffer} + (product->b.transposed ? 1 : 0);
  };
  // Bytes are never trained.
  const auto has_frozen_weight = [&](const Step& step) {
    if (step.kind != Step::Kind::call) return false;
    const Primitive& primitive = lowered.primitives[step.primitive];
    if (std::holds_alternative<ByteProduct>(primitive))
      return lowered.buffers[lowered.inputs(step)[1].view.buffer].is_parameter;
    const auto* shape = std::get_if<Convolution>(&primitive);
    return shape && shape->is_frozen;
  };
  Map<std::uint64_t, int> uses;
  for (const Step& step : lowered.steps) {
    if (const auto weight = weight_of(step)) ++uses[*weight];
  }
  const Launch* launch = plan.launches.data();
  Plan::LoopLaunch* loop = plan.refitting.loops.data();
  lowered.for_each_launch([&](std::span<const Step> steps) {
    const bool is_loop = steps[0].loop != 0;
    for (std::size_t statement = 0; statement < steps.size(); ++statement) {
      const auto weight = weight_of(steps[statement]);
      if (weight ? !(is_read || is_loop || uses[*weight] > 1)
                 : !has_frozen_weight(steps[statement]))
        continue;
      launch->kernel->reuse_weight(statement, cache);
      if (is_loop) loop->reused_weights.push_back(statement);
    }
    ++launch;
    if (is_loop) ++loop;
  });
}

void set_levels(const Routes& routes, std::span<const Device> devices, Pool lender,
                WeightCache& cache, Plan& plan) {
  for (Plan::LoopLaunch& own : plan.refitting.loops) {
    const List<Loop::Level>& levels = routes.feedbacks()[own.feedback].levels;
    if (own.loop.levels == levels) continue;
    Launch& launch = plan.launches[own.launch];
    own.loop.levels = levels;
    if (launch.kernel->take_levels(own.loop)) continue;
    Lender scratch(devices[launch.device], lender);
    launch.kernel =
        prepare_loop(state_of(devices[launch.device]).backend(), own.loop, std::ref(scratch));
    for (const std::size_t statement : own.reused_weights)
      launch.kernel->reuse_weight(statement, cache);
    launch.workspace_offset = 0;
    std::size_t& workspace = plan.devices[launch.device].workspace;
    workspace = std::max(workspace, launch.kernel->workspace_bytes());
  }
}

void add_launches(const LoweredGraph& lowered, const Placement& placement,
                  std::span<const Device> devices, LaunchOptions options, Plan& plan) {
  Launcher(lowered, placement, devices, options, plan).run();
}

}  // namespace ebb::detail
