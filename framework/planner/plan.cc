// The planner: takes a request through every stage.
#include "framework/planner/plan.h"

#include <cstdlib>

#include "framework/ir/lower_route.h"
#include "framework/planner/kept_values.h"
#include "framework/planner/launches.h"
#include "framework/planner/report.h"
#include "framework/planner/stage_text.h"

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

/// By binding.
std::map<BufferId, std::string> parameter_names(const Request& request, const Inquiry& inquiry) {
  std::map<BufferId, std::string> names;
  for (EntryId id = 0; inquiry.parameter_name && id < request.entries.size(); ++id) {
    const Entry& entry = request.entries[id];
    if (!entry.has(Entry::parameter)) continue;
    names[entry.binding] = inquiry.parameter_name(request.nodes[id]);
    if (entry.has(Entry::gradient)) names[entry.binding + 1] = names[entry.binding] + ".grad";
  }
  return names;
}

bool verifies_by_default() {
#ifdef NDEBUG
  constexpr bool is_debug_build = false;
#else
  constexpr bool is_debug_build = true;
#endif
  static const char* const setting = secure_getenv("EBB_VERIFY");
  static const bool verifies = setting ? setting == std::string_view("1") : is_debug_build;
  return verifies;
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
        kept_(request, batched_graph_, lowering_, lowered_) {}

  /// Nothing if a recurrence has a step that a Loop cannot hold.
  std::optional<Plan> run(const Inquiry& inquiry) {
    const std::map<BufferId, std::string> names = parameter_names(request_, inquiry);
    const bool verifies = passes_.verify || verifies_by_default();
    std::optional<StageText> text;
    if (inquiry.stages)
      text.emplace(*inquiry.stages, graph_, request_, batched_graph_, lowered_, names);
    const auto finish_stage = [&](const char* stage) {
      if (verifies) verify(lowered_, stage);
      if (text) text->add(stage);
    };

    lowered_.rows.reserve(batched_graph_.routes->link_count() * 3 / 2);
    lower_nodes();
    connect_loops(*batched_graph_.routes, lowering_, lowered_);
    kept_.keep_needed();
    finish_stage("lower");
    const std::vector<Device>& devices = graph_.catalog().devices();
    const PassContext context{passes_, request_.is_backward(), devices};
    for (const Pass& pass : all_passes()) {
      if (!pass.is_on(context)) continue;
      pass.run(lowered_, context);
      finish_stage(pass.name);
    }
    if (!can_run_loops(lowered_)) return {};
    // A read cannot know what later requests will need, so it keeps all that reaches memory.
    if (request_.keeps_all || !passes_.placement) kept_.keep_written();
    const bool may_overlap = passes_.replay && std::ranges::any_of(devices, [](const Device& one) {
                               return state_of(one).backend().can_capture();
                             });
    const Placement placement = place(lowered_, devices.size(), passes_.placement, may_overlap);
    if (verifies) verify(lowered_, placement);
    if (text) text->add(placement);

    list_effects(placement);
    // Tuning borrows the memory that the frame will have.
    const Pool lender = request_.is_backward() ? Pool::gradients : Pool::scratch;
    add_launches(lowered_, placement, devices, {lender, may_overlap}, plan_);
    if (passes_.batching) offer_weights(lowered_, !request_.is_backward(), weights_, plan_);
    if (inquiry.parameter_name) plan_.notes = note_launches(batched_graph_, lowered_, names);
    plan_.rows = std::move(lowered_.rows);
    plan_.summary = std::allocate_shared<PlanSummary>(
        RecyclingAllocator<PlanSummary>(), graph_, request_, batched_graph_, plan_.launches.size());
    return std::move(plan_);
  }

 private:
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
      for (; head < end; ++head) {
        if (runs) kept_.note_computed(head);
      }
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

  void list_effects(const Placement& placement) {
    plan_.gradients.assign(gradients_.begin(), gradients_.end());
    for (const EntryId head : entries_.heads) {
      if (!entries_.is_active(head)) continue;
      plan_.differentiated += graph_.catalog().signature(entries_[head].signature).outputs.size();
      if (entries_[head].has(Entry::looks_up))
        plan_.lookups.push_back({head, entries_.reached_lookups(head)});
    }
    kept_.list(placement, plan_);
  }

  const Tape& graph_;
  const Request& request_;
  const Passes& passes_;
  WeightCache& weights_;
  BatchedGraph batched_graph_;
  const Entries& entries_;
  LoweredGraph lowered_;
  Lowering lowering_;
  KeptValues kept_;
  Set<EntryId> gradients_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Tape& graph, const Request& request, const Passes& passes,
               WeightCache& weights, const Inquiry& inquiry) {
  for (bool with_loops = passes.loops;; with_loops = false) {
    if (auto plan = Planner(graph, request, passes, weights, with_loops).run(inquiry))
      return *std::move(plan);
  }
}

}  // namespace ebb::detail
