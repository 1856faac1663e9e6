// The planner: takes a request through every stage.
#include "framework/planner/planner.h"

#include <cstdlib>

#include "framework/ir/lower_route.h"
#include "framework/planner/kept_values.h"
#include "framework/planner/launches.h"
#include "framework/planner/memory_budget.h"
#include "framework/planner/report.h"
#include "framework/planner/stage_text.h"

namespace ebb::detail {
namespace {

List<Lowering::Binding> bindings_of(Catalog& catalog, const Request& request) {
  List<Lowering::Binding> bindings(request.bindings.size());
  for (const Entry& entry : request.entries) {
    if (!entry.has(Entry::stored)) continue;
    const Layout layout =
        entry.has(Entry::channels_last) ? Layout::channels_last : Layout::row_major;
    bindings[entry.binding] = {
        entry.type,
        layout,
        entry.has(Entry::unaligned),
        entry.has(Entry::parameter),
        entry.has(Entry::wrapped),
        entry.has(Entry::parameter) && !request.is_backward() && !request.keeps_all};
    if (entry.has(Entry::gradient)) bindings[entry.binding + 1] = {entry.type};
    if (!entry.has(Entry::sharded)) continue;
    // Such a parameter travels in the type that it is used in, so a plan never holds a cast of it.
    Type type = catalog.type(entry.type);
    std::uint32_t slot = entry.binding + entry.binding_count() - 2;
    bindings[entry.binding].is_frozen = false;
    if (type.dtype == DType::f32) bindings[entry.binding].rounded = slot;
    for (const DType dtype : {DType::bf16, DType::f16}) {
      type.dtype = dtype;
      bindings[slot++] = {.type = catalog.intern(type), .is_parameter = true};
    }
  }
  return bindings;
}

/// By binding.
std::map<BufferId, std::string> parameter_names(const Request& request, const Inquiry& inquiry) {
  std::map<BufferId, std::string> names;
  for (EntryId id = 0; inquiry.parameter_name && id < request.entries.size(); ++id) {
    const Entry& entry = request.entries[id];
    if (!entry.has(Entry::parameter)) continue;
    for (std::uint32_t k = 0; k < entry.binding_count(); ++k)
      names[entry.binding + k] = inquiry.parameter_name(request.nodes[id]);
    if (entry.has(Entry::gradient)) names[entry.binding + 1] = names[entry.binding] + ".grad";
  }
  return names;
}

/// Runs write to gradients and stores, and kernels know parameters by their addresses.
List<std::size_t> copyable_bindings(const Catalog& catalog, const Request& request) {
  List<std::size_t> bytes(request.bindings.size());
  for (const Entry& entry : request.entries) {
    if (entry.has(Entry::stored) && !entry.has(Entry::parameter | Entry::store) &&
        catalog.type(entry.type).device == 0) {
      bytes[entry.binding] = catalog.bytes(entry.type);
    }
  }
  return bytes;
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

/// Tuning borrows the memory that the frame will have.
Pool lender_for(const Request& request) {
  return request.is_backward() ? Pool::gradients : Pool::scratch;
}

/// Fills in what a run does, in terms of the request's entries.
void list_effects(const Request& request, const BatchedGraph& batched_graph, Plan& plan) {
  const Entries& entries = batched_graph.entries;
  const Catalog& catalog = batched_graph.tape->catalog();
  plan.gradients.clear();
  for (const BatchedGraph::Term& term : batched_graph.terms)
    plan.gradients.push_back(term.parameter);
  std::ranges::sort(plan.gradients);
  plan.gradients.erase(std::unique(plan.gradients.begin(), plan.gradients.end()),
                       plan.gradients.end());
  plan.lookups.clear();
  std::size_t differentiated = 0;
  for (const EntryId head : entries.heads) {
    if (!entries.is_active(head)) continue;
    differentiated += catalog.signature(entries[head].signature).outputs.size();
    if (entries[head].has(Entry::looks_up))
      plan.lookups.push_back({head, entries.reached_lookups(head)});
  }
  plan.differentiated = differentiated;
  list_results(request, batched_graph, plan);
}

class Planner {
 public:
  Planner(const Tape& graph, const Request& request, const BatchedGraph& batched_graph,
          const Passes& passes, WeightCache& weights)
      : graph_(graph),
        request_(request),
        passes_(passes),
        weights_(weights),
        batched_graph_(batched_graph),
        entries_(batched_graph_.entries),
        lowering_(*batched_graph_.tape, lowered_, bindings_of(graph.catalog(), request),
                  !batched_graph_.routes->feedbacks().empty()),
        kept_(request, batched_graph_, lowering_, lowered_) {}

  /// Nothing if a recurrence has a step that a Loop cannot hold, or if it needs more `shifts`.
  std::optional<Plan> run(const Inquiry& inquiry, std::uint32_t& shifts) {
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
    connect_loops(*batched_graph_.tape, *batched_graph_.routes, lowering_, lowered_);
    fill_tables(*batched_graph_.tape, lowered_.recipes, 0, lowered_.rows);
    kept_.keep_needed();
    finish_stage("lower");
    const std::vector<Device>& devices = graph_.catalog().devices();
    const PassContext context{passes_, request_.is_backward(), devices};
    for (const Pass& pass : all_passes()) {
      // The last pass forms chains, whose steps must then stay as they are.
      if (&pass == &all_passes().back() && batched_graph_.shifts > 1)
        gather_inputs_again(batched_graph_, lowered_);
      if (!pass.is_on(context)) continue;
      pass.run(lowered_, context);
      finish_stage(pass.name);
    }
    if (!can_run_loops(lowered_)) return {};
    // A read cannot know what a gradient will need, so it keeps all that reaches memory.
    if (!request_.is_backward() || !passes_.placement)
      kept_.keep_written(request_.keeps_all || !passes_.placement);
    const bool may_overlap = passes_.replay && std::ranges::any_of(devices, [](const Device& one) {
                               return state_of(one).backend().can_capture();
                             });
    const Placement placement = place(lowered_, devices.size(), passes_.placement, may_overlap);
    if (verifies) verify(lowered_, placement);
    if (text) text->add(placement);
    // Each shift would go through all levels of a loop again.
    if (request_.is_backward() && passes_.batching && passes_.placement &&
        batched_graph_.shifts == 1 && lowered_.loops.empty() &&
        batched_graph_.grouped.all.size() < request_.heads.size()) {
      shifts = shifts_for(request_, batched_graph_, lowered_, placement);
      if (shifts > 1) return {};
    }

    plan_.refitting.outcomes = kept_.outcomes(placement);
    list_effects(request_, batched_graph_, plan_);
    add_launches(lowered_, placement, devices, {lender_for(request_), may_overlap}, plan_);
    if (passes_.batching) offer_weights(lowered_, !request_.is_backward(), weights_, plan_);
    if (inquiry.parameter_name) add_notes(names);
    if (may_overlap) plan_.copyable = copyable_bindings(graph_.catalog(), request_);
    plan_.rows = std::move(lowered_.rows);
    plan_.refitting.recipes = std::move(lowered_.recipes);
    plan_.summary = std::allocate_shared<PlanSummary>(
        RecyclingAllocator<PlanSummary>(), graph_, request_, batched_graph_, plan_.launches.size(),
        std::allocate_shared<PlanCosts>(RecyclingAllocator<PlanCosts>(), batched_graph_, lowered_));
    return std::move(plan_);
  }

 private:
  void add_notes(const std::map<BufferId, std::string>& parameters) {
    plan_.notes = note_launches(batched_graph_, lowered_, parameters);
    for (std::size_t i = 0; i < plan_.notes.size(); ++i) {
      const auto& kernel = plan_.launches[i].kernel;
      if (kernel && kernel->provider())
        plan_.notes[i].work.kernel += fmt::format(" by {}", kernel->provider());
    }
  }

  void lower_nodes() {
    const Tape& tape = *batched_graph_.tape;
    auto term = batched_graph_.terms.begin();
    for (NodeId head = 0; head < tape.size();) {
      const auto end = static_cast<NodeId>(head + tape.signature(head).outputs.size());
      bool runs = false;
      for (NodeId id = head; id < end; ++id) {
        const BatchedGraph::NodeFacts& facts = batched_graph_.facts[id];
        if (facts.needed && facts.stored_as != no_node) {
          lower_early(facts.stored_as);
          lowering_.bind(id, lowering_.view(facts.stored_as));
        }
        runs |= facts.needed && facts.stored_as == no_node && !lowered_early_.contains(id);
      }
      if (runs) lowering_.lower(head);
      for (; head < end; ++head) {
        if (runs) kept_.note_computed(head);
      }
      for (; term != batched_graph_.terms.end() && term->ready <= head; ++term)
        add_to_gradient(*term);
    }
  }

  /// A route of stored values needs nothing before it.
  void lower_early(NodeId route) {
    if (lowered_early_.insert(route).second) lowering_.lower(route);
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

  const Tape& graph_;
  const Request& request_;
  const Passes& passes_;
  WeightCache& weights_;
  const BatchedGraph& batched_graph_;
  const Entries& entries_;
  LoweredGraph lowered_;
  Lowering lowering_;
  KeptValues kept_;
  Set<EntryId> gradients_;
  Set<NodeId> lowered_early_;
  Plan plan_;
};

}  // namespace

Draft::Draft(const Tape& graph, const Request& request, const Passes& passes)
    : graph_(graph),
      request_(request),
      batched_graph_(make_batched_graph(graph, request, passes)),
      outline_(outline_of(request, *batched_graph_)) {}

Plan Draft::make_plan(const Passes& passes, WeightCache& weights, const Inquiry& inquiry) {
  std::uint32_t shifts = 1;
  std::optional<Plan> plan =
      Planner(graph_, request_, *batched_graph_, passes, weights).run(inquiry, shifts);
  if (!plan) {
    Passes without_loops = passes;
    without_loops.loops = false;
    outline_ = {};
    batched_graph_.emplace(make_batched_graph(graph_, request_, without_loops, shifts));
    return make_plan(passes, weights, inquiry);
  }
  Plan::Refitting& refitting = plan->refitting;
  refitting.buffers = plan->buffers.size();
  refitting.bindings = request_.bindings.size();
  refitting.own_slots = outline_.slots;
  if (outline_.words.empty()) refitting = {};
  return *std::move(plan);
}

void Draft::refit(Plan& plan, WeightCache& weights) const {
  const std::vector<Device>& devices = graph_.catalog().devices();
  Plan::Refitting& refitting = plan.refitting;
  refitting.is_refitted = true;
  refitting.slots = outline_.slots;
  plan.buffers.resize(refitting.buffers + request_.bindings.size());
  auto base = Address::base_of(devices.size(), Address::frame) +
              static_cast<std::uint32_t>(refitting.bindings);
  for (Address& start : std::span(plan.buffers).subspan(refitting.buffers)) start = {base++};
  fill_tables(*batched_graph_->tape, refitting.recipes, static_cast<BufferId>(refitting.buffers),
              plan.rows);
  list_effects(request_, *batched_graph_, plan);
  plan.summary =
      std::allocate_shared<PlanSummary>(RecyclingAllocator<PlanSummary>(), graph_, request_,
                                        *batched_graph_, plan.launches.size(), plan.summary->costs);
  set_levels(*batched_graph_->routes, devices, lender_for(request_), weights, plan);
}

}  // namespace ebb::detail
