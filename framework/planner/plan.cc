// The planner: takes a request through every pass, and decides which values it keeps.
#include "framework/planner/plan.h"

#include "framework/ir/lower_route.h"
#include "framework/planner/launches.h"
#include "framework/planner/report.h"

namespace ebb::detail {
namespace {

List<Lowering::Binding> bindings_of(const Request& request) {
  List<Lowering::Binding> bindings(request.bindings.size());
  for (const Entry& entry : request.entries) {
    if (!entry.has(Entry::stored)) continue;
    const Layout layout =
        entry.has(Entry::channels_last) ? Layout::channels_last : Layout::row_major;
    bindings[entry.binding] = {entry.type, layout, entry.has(Entry::unaligned),
                               entry.has(Entry::parameter), entry.has(Entry::wrapped)};
    if (entry.has(Entry::gradient)) bindings[entry.binding + 1] = {entry.type};
  }
  return bindings;
}

class Planner {
 public:
  Planner(const Tape& graph, const Request& request, const Passes& passes, WeightCache& weights,
          bool with_loops)
      : graph_(graph),
        request_(request),
        passes_(passes),
        weights_(weights),
        batched_graph_(make_batched_graph(graph, request, passes.batching, with_loops)),
        entries_(batched_graph_.entries),
        lowering_(*batched_graph_.tape, lowered_, bindings_of(request),
                  !batched_graph_.routes->feedbacks().empty()),
        values_(batched_graph_.tape->size()) {}

  /// Nothing if a loop turns out to need a step that none can hold.
  std::optional<Plan> run(bool with_notes) {
    lowered_.rows.reserve(batched_graph_.routes->link_count() * 3 / 2);
    lower_nodes();
    connect_loops(*batched_graph_.routes, lowering_, lowered_);
    keep_before_fusion();
    const std::vector<Device>& devices = graph_.catalog().devices();
    const PassContext context{passes_, request_.is_backward(), devices};
    for (const Pass& pass : all_passes()) {
      if (pass.is_on(context)) pass.run(lowered_, context);
    }
    if (!can_run_loops(lowered_)) return {};
    // A read cannot know what later requests will need, so it keeps all that reaches memory.
    if (request_.keeps_all || !passes_.placement) keep_written();
    const bool may_overlap = passes_.replay && std::ranges::any_of(devices, [](const Device& one) {
                               return state_of(one).backend().can_capture();
                             });
    const Placement placement = place(lowered_, devices.size(), passes_.placement, may_overlap);
    list_effects(placement);
    // Tuning borrows the memory that the frame will have.
    const Pool lender = request_.is_backward() ? Pool::gradients : Pool::scratch;
    add_launches(lowered_, placement, devices, {lender, may_overlap}, plan_);
    if (passes_.batching) offer_weights(lowered_, !request_.is_backward(), weights_, plan_);
    if (with_notes) plan_.notes = note_launches(graph_, request_, batched_graph_, lowered_);
    plan_.rows = std::move(lowered_.rows);
    plan_.summary = std::allocate_shared<PlanSummary>(
        RecyclingAllocator<PlanSummary>(), graph_, request_, batched_graph_, plan_.launches.size());
    return std::move(plan_);
  }

 private:
  /// What becomes of one of the batched graph's nodes.
  struct Value {
    bool computed = false;

    bool wanted = false, again = false;
    std::uint32_t views = 0;  ///< how many lead to it from a value that is in memory
    /// If kept: where it lies, and the layout of each entry.
    BufferId buffer = View::no_buffer;
    std::size_t byte_offset = 0;
    Layout layout = Layout::row_major;
  };

  void lower_nodes() {
    const Tape& tape = *batched_graph_.tape;
    auto term = batched_graph_.terms.begin();
    for (NodeId head = 0; head < tape.size();) {
      const auto end = static_cast<NodeId>(head + tape.signature(head).outputs.size());
      bool runs = false;
      for (NodeId id = head; id < end; ++id) {
        const BatchedGraph::NodeFacts& facts = batched_graph_.facts[id];
        if (facts.needed && facts.stored_as != no_node)
          lowering_.bind(id, lowering_.view(facts.stored_as));
        runs |= facts.needed && facts.stored_as == no_node;
      }
      if (runs) lowering_.lower(head);
      for (; head < end; ++head) values_[head].computed = runs;
      for (; term != batched_graph_.terms.end() && term->ready <= head; ++term)
        add_to_gradient(*term);
    }
  }

  void add_to_gradient(const BatchedGraph::Term& term) {
    const Entry& entry = entries_[term.parameter];
    lowering_.visit(term.term);
    const bool is_first = gradients_.insert(term.parameter).second;
    const View gradient = lowering_.binding(entry.binding + 1);
    const View& value = lowering_.view(term.term);
    if (is_first && !entry.has(Entry::adds)) return lowering_.copy(gradient, value);
    lowering_.program(gradient, std::array{gradient, value},
                      [](const Scalar* x) { return x[0] + x[1]; });
  }

  /// False if the view is only a window on other values. Those cost nothing to make again.
  bool keep(NodeId id, const View& view) {
    Value& value = values_[id];
    if (!lowered_.is_whole(view) || lowered_.buffers[view.buffer].kind == Storage::Kind::external)
      return false;
    const std::optional<Layout> layout =
        layout_of(batched_graph_.facts[id].batched ? row_of(view, 0) : view);
    if (!layout || (value.wanted && layout != Layout::row_major)) return false;
    lowered_.buffers[view.buffer].kind = Storage::Kind::result;
    value.buffer = view.buffer;
    value.layout = *layout;
    return true;
  }

  void keep_copy(NodeId id) {
    const View& view = lowering_.view(id);
    lowering_.visit(id);
    const View copy = lowering_.allocate(view.shape, view.dtype);
    lowering_.copy(copy, view);
    keep(id, copy);
  }

  /// Each request would go through a long chain of views again, so its end is kept: where it lies,
  /// if that stays as it is, or else once the chain costs about as much as a copy.
  void shorten_chain(NodeId id, const View& view) {
    constexpr std::uint32_t few_views = 16, elements_for_a_view = 1024;
    Value& value = values_[id];
    if (value.views < few_views) return;
    if (is_dense(view) && is_lasting(view.buffer)) {
      value.buffer = view.buffer;
      value.byte_offset = view.byte_offset();
    } else if (value.views >= view.shape.size() / elements_for_a_view) {
      keep_copy(id);
    }
    if (value.buffer != View::no_buffer) value.views = 0;
  }

  bool is_lasting(BufferId buffer) const {
    return lowered_.buffers[buffer].kind == Storage::Kind::result ||
           (buffer < request_.bindings.size() && !lowering_.is_borrowed(buffer));
  }

  /// By entry: whether an op that has not been computed before reads it.
  List<bool> find_newly_read() const {
    List<bool> is_read(entries_.size());
    for (const EntryId head : entries_.heads) {
      const Entry& op = entries_[head];
      if (op.has(Entry::again)) continue;
      for (const EntryId id : request_.edges.subspan(op.first_operand, op.arity))
        is_read[id] = true;
    }
    return is_read;
  }

  void keep_before_fusion() {
    // Of what it computes a second time, a sparing read keeps only the part that new ops start
    // from.
    const bool is_sparing = !request_.keeps_all && !request_.is_backward();
    const List<bool> is_newly_read = is_sparing ? find_newly_read() : List<bool>();
    for (const EntryId id : request_.notable) {
      Value& value = values_[batched_graph_.places[id].source];
      value.wanted |= entries_[id].has(Entry::wanted);
      value.again |= entries_[id].has(Entry::again) && (!is_sparing || is_newly_read[id]);
    }
    for (NodeId id = 0; id < values_.size(); ++id) {
      Value& value = values_[id];
      const View& view = lowering_.view(id);
      if (value.wanted && !keep(id, view)) keep_copy(id);
      const std::span<const NodeId> operands = batched_graph_.tape->operands(id);
      if (value.computed && operands.size() == 1 && !value.wanted &&
          lowering_.view(operands[0]).buffer == view.buffer) {
        value.views = values_[operands[0]].views + 1;
      }
      // This makes step-by-step reading linear, and lets continuations share what precedes a mark.
      // A cell's other outputs are the state that its next call will need.
      const bool likely =
          value.again || (batched_graph_.facts[id].cell_output && !request_.is_backward());
      if (!likely || !value.computed || value.wanted || keep(id, view)) continue;
      // A request for one piece of a split lists them all, so many pieces are worth their copies.
      constexpr std::size_t few_outputs = 16;
      if (value.again && !request_.is_backward() &&
          batched_graph_.tape->signature(id).outputs.size() > few_outputs) {
        keep_copy(id);
      } else if (value.again) {
        shorten_chain(id, view);
      }
    }
  }

  /// Fusion may have dropped the stores of some of a concatenation's pieces, so elements count.
  void keep_written() {
    List<std::int64_t> written(lowered_.buffers.size());
    for (const Step& step : lowered_.steps) {
      for (const StepOperand& output : lowered_.outputs(step)) {
        written[output.view.buffer] += output.view.shape.size();
      }
    }
    for (NodeId id = 0; id < values_.size(); ++id) {
      Value& value = values_[id];
      const View& view = lowering_.view(id);
      if (batched_graph_.facts[id].placed && value.computed && value.buffer == View::no_buffer &&
          !view.is_constant() && written[view.buffer] == view.shape.size()) {
        keep(id, view);
      }
    }
  }

  void list_effects(const Placement& placement) {
    plan_.gradients.assign(gradients_.begin(), gradients_.end());
    for (const EntryId head : entries_.heads) {
      if (entries_.is_active(head)) plan_.differentiated += outputs_of(head);
    }
    plan_.computed.resize(entries_.size());
    std::uint32_t* computed = plan_.computed.data();
    for (EntryId id = 0; id < entries_.size(); ++id) {
      const Place& place = batched_graph_.places[id];
      if (place.kind != Link::Kind::node) continue;
      const Value& value = values_[place.source];
      if (value.computed && !entries_[id].has(Entry::stored)) *computed++ = id;
      if (value.buffer != View::no_buffer) add_result(id, value, placement);
    }
    plan_.computed.resize(static_cast<std::size_t>(computed - plan_.computed.data()));
  }

  std::size_t outputs_of(EntryId head) const {
    return graph_.catalog().signature(entries_[head].signature).outputs.size();
  }

  void add_result(EntryId id, const Value& value, const Placement& placement) {
    const Entry& entry = entries_[id];
    if (entry.has(Entry::stored) && !entry.has(Entry::wanted)) return;
    const auto row = static_cast<std::size_t>(std::max(batched_graph_.places[id].row, 0));
    const Row start{value.buffer, value.byte_offset + row * graph_.catalog().bytes(entry.type)};
    plan_.results.push_back({id, address_of(lowered_, placement, start), value.layout});
  }

  const Tape& graph_;
  const Request& request_;
  const Passes& passes_;
  WeightCache& weights_;
  BatchedGraph batched_graph_;
  const Entries& entries_;
  LoweredGraph lowered_;
  Lowering lowering_;
  List<Value> values_;  ///< by node
  Set<EntryId> gradients_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Tape& graph, const Request& request, const Passes& passes,
               WeightCache& weights, bool with_notes) {
  for (bool with_loops = true;; with_loops = false) {
    if (auto plan = Planner(graph, request, passes, weights, with_loops).run(with_notes))
      return *std::move(plan);
  }
}

}  // namespace ebb::detail
