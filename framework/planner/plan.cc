// The planner: takes a request through every pass.
#include "framework/planner/plan.h"

#include <algorithm>
#include <map>

#include "framework/planner/lowering.h"
#include "framework/planner/program.h"

namespace ebb::detail {
namespace {

class Planner {
 public:
  Planner(const Tape& graph, const Request& request, const Passes& passes)
      : passes_(passes),
        devices_(graph.catalog().devices()),
        program_(make_program(graph, request)),
        lowering_(*program_.tape, schedule_) {}

  Plan run() {
    plan_.differentiated = program_.differentiated;
    lower_program();
    keep_wanted();
    // This makes step-by-step reading linear, and lets continuations share what precedes a mark.
    keep_computed([&](NodeId id) { return program_.entries[id].has(Request::again); });
    if (passes_.fusion) {
      elide_copies(schedule_);
      fuse_maps(schedule_);
    }
    // A read cannot know what later requests will need, so it keeps all that reaches memory.
    if (!program_.backward || !passes_.placement) keep_written();
    placement_ = place(schedule_, devices_.size(), passes_.placement);
    describe_memory();
    plan_.launches.reserve(schedule_.steps.size());
    for (const Step& step : schedule_.steps) add_launch(step);
    return std::move(plan_);
  }

 private:
  void lower_program() {
    const Tape& tape = *program_.tape;
    auto term = program_.terms.begin();
    for (NodeId head = 0; head < tape.size();) {
      const auto end = static_cast<NodeId>(head + tape.signature(head).outputs.size());
      bool runs = false;
      for (NodeId id = head; id < end; ++id) {
        if (!program_.needed[id]) continue;
        if (program_.is_stored(id)) {
          bind_stored(id);
        } else {
          runs = true;
          if (id < program_.entries.size()) plan_.computed.push_back(id);
        }
      }
      if (runs) lowering_.lower(head);
      head = end;
      for (; term != program_.terms.end() && term->ready <= head; ++term) add_to_gradient(*term);
    }
  }

  void bind_stored(NodeId id) {
    const Program::Entry& entry = program_.entries[id];
    const Layout layout =
        entry.has(Request::channels_last) ? Layout::channels_last : Layout::row_major;
    lowering_.visit(id);
    lowering_.bind(id, lowering_.external(entry.value, layout));
  }

  void add_to_gradient(const Program::Term& term) {
    const Program::Entry& entry = program_.entries[term.parameter];
    lowering_.visit(term.parameter);
    const auto [place, is_first] = gradients_.try_emplace(term.parameter);
    View& gradient = place->second;
    if (is_first) {
      gradient = lowering_.external(entry.gradient, Layout::row_major);
      plan_.gradients.push_back(term.parameter);
    }
    const View& value = lowering_.view(term.term);
    if (is_first && !entry.has(Request::adds)) return lowering_.copy(gradient, value);
    lowering_.map(gradient, std::array{gradient, value},
                  [](const Scalar* x) { return x[0] + x[1]; });
  }

  bool owns_buffer(const View& view) const {
    return schedule_.is_whole(view) &&
           schedule_.buffers[view.buffer].kind != Storage::Kind::external;
  }

  void keep(NodeId id, const View& view) {
    schedule_.buffers[view.buffer].kind = Storage::Kind::result;
    kept_.push_back(view.buffer);
    plan_.results.push_back({id, {}, is_dense(view) ? Layout::row_major : Layout::channels_last});
    is_kept_[id] = true;
  }

  void keep_wanted() {
    is_kept_.resize(program_.entries.size());
    for (NodeId id = 0; id < program_.entries.size(); ++id) {
      if (!program_.entries[id].has(Request::wanted)) continue;
      View view = lowering_.view(id);
      if (!owns_buffer(view) || !is_dense(view)) {
        lowering_.visit(id);
        view = lowering_.allocate(view.shape, view.dtype);
        lowering_.copy(view, lowering_.view(id));
      }
      keep(id, view);
    }
  }

  /// Other values are views of the ones kept, or of stored ones, and cost nothing to make again.
  template <class Predicate>
  void keep_computed(const Predicate& chosen) {
    for (const NodeId id : plan_.computed) {
      if (!is_kept_[id] && owns_buffer(lowering_.view(id)) && chosen(id)) {
        keep(id, lowering_.view(id));
      }
    }
  }

  /// Fusion may have dropped the stores of some of a concatenation's pieces, so elements count.
  void keep_written() {
    std::vector<std::int64_t> written(schedule_.buffers.size());
    for (const Step& step : schedule_.steps) {
      for (const StepOperand& output : schedule_.outputs(step)) {
        written[output.view.buffer] += output.view.shape.size();
      }
    }
    keep_computed([&](NodeId id) {
      const View& view = lowering_.view(id);
      return written[view.buffer] == view.shape.size();
    });
  }

  Address address_of(BufferId id, std::size_t offset = 0) const {
    const Storage& buffer = schedule_.buffers[id];
    if (buffer.kind == Storage::Kind::external) {
      return {Address::base_of(devices_.size(), Address::frame) + buffer.first, offset};
    }
    const auto base = buffer.kind == Storage::Kind::result ? Address::results : Address::frame;
    return {Address::base_of(buffer.device, base), placement_.offsets[id] + offset};
  }

  void describe_memory() {
    for (const Footprint& footprint : placement_.devices) {
      plan_.devices.push_back(
          {footprint, 0, std::vector<Address>(footprint.tables / sizeof(void*))});
    }
    for (BufferId id = 0; id < schedule_.buffers.size(); ++id) {
      std::size_t slot = placement_.offsets[id] / sizeof(void*);
      for (const Row& row : schedule_.rows_of(id)) {
        plan_.devices[schedule_.buffers[id].device].table_rows[slot++] =
            address_of(row.buffer, row.byte_offset);
      }
    }
    for (std::size_t i = 0; i < kept_.size(); ++i) {
      plan_.results[i].address = address_of(kept_[i]);
    }
  }

  void add_launch(const Step& step) {
    Launch launch;
    launch.first_address = static_cast<std::uint32_t>(plan_.addresses.size());
    launch.device = step.device;
    for (std::uint32_t i = 0; i < step.inputs + step.outputs; ++i) {
      const View& view = schedule_.operands[step.first_operand + i].view;
      plan_.addresses.push_back(address_of(view.buffer, view.byte_offset()));
    }
    if (step.kind == Step::Kind::transfer) {
      launch.source = schedule_.buffers[schedule_.inputs(step)[0].view.buffer].device;
      launch.bytes = schedule_.buffers[schedule_.outputs(step)[0].view.buffer].bytes;
    } else if (step.kind == Step::Kind::call) {
      launch.kernel = prepare(step.device, schedule_.primitives[step.primitive]);
    } else {
      Elementwise program = to_elementwise(schedule_, step);
      note_overwrites(program, std::span(plan_.addresses).subspan(launch.first_address));
      launch.kernel = prepare(step.device, std::move(program));
    }
    plan_.launches.push_back(std::move(launch));
  }

  static void note_overwrites(Elementwise& program, std::span<const Address> addresses) {
    const auto inputs = addresses.first(program.inputs.size());
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      const auto same = std::ranges::find(inputs, addresses[inputs.size() + k]);
      if (same != inputs.end()) {
        program.outputs[k].overwrites = static_cast<std::int8_t>(same - inputs.begin());
      }
    }
  }

  std::unique_ptr<Kernel> prepare(DeviceId id, const Primitive& primitive) {
    DeviceState& device = devices_[id].state();
    std::optional<Stack> stack;
    const auto borrow = [&device, &stack](std::size_t bytes) -> void* {
      if (!stack) stack.emplace(device.pool(Pool::scratch));
      try {
        return stack->allocate(bytes);
      } catch (const Error&) {
        return nullptr;  // The back end then chooses without timing.
      }
    };
    std::unique_ptr<Kernel> kernel = device.backend().prepare(primitive, borrow);
    plan_.devices[id].workspace = std::max(plan_.devices[id].workspace, kernel->workspace_bytes());
    return kernel;
  }

  const Passes& passes_;
  const std::vector<Device>& devices_;
  Program program_;
  Schedule schedule_;
  Lowering lowering_;
  std::map<NodeId, View> gradients_;
  std::vector<BufferId> kept_;  ///< by result
  std::vector<bool> is_kept_;
  Placement placement_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Tape& graph, const Request& request, const Passes& passes) {
  return Planner(graph, request, passes).run();
}

}  // namespace ebb::detail
