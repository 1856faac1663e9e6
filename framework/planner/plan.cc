// The planner: takes a request through every pass, and decides which values it keeps.
#include "framework/planner/plan.h"

#include <set>

#include "framework/batching/lower_route.h"
#include "framework/planner/launches.h"
#include "framework/planner/report.h"

namespace ebb::detail {
namespace {

std::vector<Lowering::Binding> bindings_of(const Entries& entries) {
  std::vector<Lowering::Binding> bindings;
  for (const Entry& entry : entries.all) {
    const Layout layout =
        entry.has(Request::channels_last) ? Layout::channels_last : Layout::row_major;
    if (entry.has(Request::stored))
      bindings.push_back({entry.type, layout, entry.has(Request::unaligned)});
    if (entry.has(Request::gradient)) bindings.push_back({entry.type});
  }
  return bindings;
}

class Planner {
 public:
  Planner(const Tape& graph, const Request& request, const Passes& passes)
      : graph_(graph),
        request_(request),
        passes_(passes),
        program_(make_program(graph, request, passes.batching)),
        entries_(program_.entries),
        schedule_(graph.catalog().planning()),
        lowering_(*program_.tape, schedule_, bindings_of(entries_),
                  !program_.routes->feedbacks().empty()),
        values_(program_.tape->size()) {}

  Plan run() {
    lower_program();
    connect_loops(*program_.routes, lowering_, schedule_);
    keep_before_fusion();
    if (passes_.fusion) {
      elide_copies(schedule_);
      split_maps(schedule_);
    }
    form_loops(schedule_, passes_.fusion);
    if (passes_.fusion) fuse_maps(schedule_);
    // A read cannot know what later requests will need, so it keeps all that reaches memory.
    if (!program_.is_backward() || !passes_.placement) keep_written();
    const std::vector<Device>& devices = graph_.catalog().devices();
    const Placement placement = place(schedule_, devices.size(), passes_.placement);
    list_effects(placement);
    add_launches(schedule_, placement, devices, plan_);
    plan_.report = std::make_shared<PlanReport>(
        make_report(graph_, request_, program_, plan_.launches.size()));
    return std::move(plan_);
  }

 private:
  /// What becomes of one of the program's nodes.
  struct Value {
    bool computed = false;
    bool placed = false;   ///< it holds entries
    bool batched = false;  ///< as its rows
    bool wanted = false, again = false;
    /// If kept: the buffer that it fills, and the layout of each entry.
    BufferId buffer = View::no_buffer;
    Layout layout = Layout::row_major;
  };

  void lower_program() {
    const Tape& tape = *program_.tape;
    auto term = program_.terms.begin();
    for (NodeId head = 0; head < tape.size();) {
      const auto end = static_cast<NodeId>(head + tape.signature(head).outputs.size());
      bool runs = false;
      for (NodeId id = head; id < end; ++id) {
        const Program::NodeFacts& facts = program_.facts[id];
        if (facts.needed && facts.stored_as != no_node)
          lowering_.bind(id, lowering_.view(facts.stored_as));
        runs |= facts.needed && facts.stored_as == no_node;
      }
      if (runs) lowering_.lower(head);
      for (; head < end; ++head) values_[head].computed = runs;
      for (; term != program_.terms.end() && term->ready <= head; ++term) add_to_gradient(*term);
    }
  }

  void add_to_gradient(const Program::Term& term) {
    const Entry& entry = entries_[term.parameter];
    lowering_.visit(term.term);
    const bool is_first = gradients_.insert(term.parameter).second;
    const View gradient = lowering_.binding(entry.binding + 1);
    const View& value = lowering_.view(term.term);
    if (is_first && !entry.has(Request::adds)) return lowering_.copy(gradient, value);
    lowering_.map(gradient, std::array{gradient, value},
                  [](const Scalar* x) { return x[0] + x[1]; });
  }

  /// False if the view is only a window on other values. Those cost nothing to make again.
  bool keep(Value& value, const View& view) {
    if (!schedule_.is_whole(view) || schedule_.buffers[view.buffer].kind == Storage::Kind::external)
      return false;
    const std::optional<Layout> layout = layout_of(value.batched ? row_of(view, 0) : view);
    if (!layout || (value.wanted && layout != Layout::row_major)) return false;
    schedule_.buffers[view.buffer].kind = Storage::Kind::result;
    value.buffer = view.buffer;
    value.layout = *layout;
    return true;
  }

  void keep_copy(NodeId id) {
    const View& view = lowering_.view(id);
    lowering_.visit(id);
    const View copy = lowering_.allocate(view.shape, view.dtype);
    lowering_.copy(copy, view);
    keep(values_[id], copy);
  }

  void keep_before_fusion() {
    for (EntryId id = 0; id < entries_.size(); ++id) {
      const Place& place = program_.places[id];
      if (place.node == no_node) continue;
      Value& value = values_[place.node];
      value.placed = true;
      value.batched = place.row != whole_value;
      value.wanted |= entries_[id].has(Request::wanted);
      value.again |= entries_[id].has(Request::again);
    }
    for (NodeId id = 0; id < values_.size(); ++id) {
      Value& value = values_[id];
      const View& view = lowering_.view(id);
      if (value.wanted && !keep(value, view)) keep_copy(id);
      // This makes step-by-step reading linear, and lets continuations share what precedes a mark.
      // A cell's other outputs are the state that its next call will need.
      const bool likely =
          value.again || (program_.facts[id].cell_output && !program_.is_backward());
      if (!likely || !value.computed || value.wanted || keep(value, view)) continue;
      // A request for one piece of a split lists them all, so many pieces are worth their copies.
      constexpr std::size_t few_outputs = 16;
      if (value.again && !program_.is_backward() &&
          program_.tape->signature(id).outputs.size() > few_outputs) {
        keep_copy(id);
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
    for (NodeId id = 0; id < values_.size(); ++id) {
      Value& value = values_[id];
      const View& view = lowering_.view(id);
      if (value.placed && value.computed && value.buffer == View::no_buffer &&
          !view.is_constant() && written[view.buffer] == view.shape.size()) {
        keep(value, view);
      }
    }
  }

  void list_effects(const Placement& placement) {
    plan_.gradients.assign(gradients_.begin(), gradients_.end());
    plan_.computed.reserve(entries_.size());
    for (EntryId id = 0; id < entries_.size(); ++id) {
      const Entry& entry = entries_[id];
      const Place& place = program_.places[id];
      plan_.differentiated += entry.active && !entry.is_leaf();
      if (place.node == no_node) continue;
      const Value& value = values_[place.node];
      if (value.computed && !entry.has(Request::stored)) plan_.computed.push_back(id);
      if (value.buffer == View::no_buffer ||
          (entry.has(Request::stored) && !entry.has(Request::wanted)))
        continue;
      const std::size_t row = value.batched ? static_cast<std::size_t>(place.row) : 0;
      const Row start{value.buffer, row * graph_.catalog().bytes(entry.type)};
      plan_.results.push_back({id, address_of(schedule_, placement, start), value.layout});
    }
  }

  const Tape& graph_;
  const Request& request_;
  const Passes& passes_;
  Program program_;
  const Entries& entries_;
  Schedule schedule_;
  Lowering lowering_;
  std::vector<Value> values_;  ///< by node
  std::set<EntryId> gradients_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Tape& graph, const Request& request, const Passes& passes) {
  const auto reset = [](PlanningMemory* memory) { memory->reset(); };
  const std::unique_ptr<PlanningMemory, decltype(reset)> lists(graph.catalog().planning(), reset);
  return Planner(graph, request, passes).run();
}

}  // namespace ebb::detail
