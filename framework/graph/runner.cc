// How a graph computes: from targets to a request, to a plan, to stored values.
#include "framework/graph/runner.h"

#include <algorithm>
#include <bit>

#include "devices/base/log.h"
#include "framework/graph/recorder.h"
#include "framework/planner/report.h"

namespace ebb::detail {
namespace {

[[noreturn]] void refuse_run(const Error& error, const Plan& plan, const Request& request) {
  const bool keeps_much = request.keeps_all && plan.results.size() > 2 &&
                          std::ranges::any_of(plan.devices, [](const Plan::Needs& needs) {
                            return needs.results > needs.frame;
                          });
  const char* advice =
      keeps_much
          ? ". This read keeps the values on its way for a gradient, and evaluate_into() would not"
      : plan.summary->batches < plan.summary->nodes ? ". Fewer samples in a step would need less"
                                                    : "";
  fail("{}. The largest values are {}{}", error.what(), plan.summary->costs->largest_values(),
       advice);
}

}  // namespace

Runner::Runner(Tape& tape, StoredValues& values, Bindings& bindings, const RowUses& rows,
               const Passes& passes)
    : wrapped(tape),
      packed_weights(bindings),
      tape_(tape),
      values_(values),
      bindings_(bindings),
      rows_(rows),
      passes_(passes),
      positions_before_run_(tape.catalog().devices().size()) {}

template <class Select>
const Request& Runner::select_to_run(const Select& select) {
  mark_computed();
  const Request& request = select();
  const auto keep = [this](NodeId reader) { hold(reader); };
  return !wrapped.empty() && wrapped.seal(request, values_, keep) ? select() : request;
}

Keep Runner::usual_keep() const {
  return has_differentiated_[tape_.recorder()->training] ? Keep::all : Keep::live;
}

void Runner::run_read(std::span<const NodeId> targets, Keep keep) {
  history.has_failed = true;
  if (inspector) inspector(tape_, targets, false, nullptr);
  run(select_to_run([&]() -> auto& { return selector_.read(tape_, targets, keep); }));
}

void Runner::compute(NodeId id) {
  if (awaits_result(tape_[id])) return run_read({&id, 1}, usual_keep());
  values_.on(tape_.type(id).device).flush();
}

void Runner::compute(std::span<const NodeId> ids) {
  targets_.clear();
  std::ranges::copy_if(ids, std::back_inserter(targets_),
                       [&](NodeId id) { return awaits_result(tape_[id]); });
  if (!targets_.empty()) run_read(targets_, usual_keep());
}

/// The held values go in the same run, since a later one would have to start again.
void Runner::compute_sparingly(NodeId id) {
  if (!awaits_result(tape_[id])) return compute(id);
  targets_.assign(1, id);
  compute_with_held(Keep::none);
}

void Runner::compute_held() {
  targets_.clear();
  compute_with_held(usual_keep());
}

void Runner::compute_with_held(Keep keep) {
  const auto first = std::ssize(targets_);
  std::ranges::copy_if(held_, std::back_inserter(targets_),
                       [&](NodeId id) { return awaits_result(tape_[id]); });
  std::sort(targets_.begin() + first, targets_.end());
  if (!targets_.empty()) run_read(targets_, keep);
  held_.clear();
}

void Runner::hold(NodeId id) {
  Node& node = tape_[id];
  if (!node.has(Node::held) && awaits_result(node)) {
    held_.push_back(id);
    std::ranges::push_heap(held_);
    bindings_.listen(*this);
  }
  node.set(Node::held);
}

void Runner::backward(NodeId loss, const Scope* only, BackwardLock& lock, RunObserver* observer) {
  history.has_failed = true;
  if (inspector) inspector(tape_, {&loss, 1}, true, only);
  has_differentiated_[tape_.recorder()->training] = true;
  mark_computed();
  // Sealing looks at the ops that read wrapped inputs, one by one.
  const bool has_motifs = passes_.batching && passes_.loops && wrapped.empty();
  if (has_motifs) motifs_.begin(tape_, loss);
  const auto select = [&]() -> auto& {
    return selector_.backward(tape_, loss, bindings_.all(), only, lock,
                              has_motifs ? &motifs_ : nullptr);
  };
  run(select_to_run(select), observer, has_motifs ? std::cref(select) : std::function<void()>());
}

std::vector<LaunchNote> Runner::preview(NodeId id, bool backward, BackwardLock& lock,
                                        std::string* stages) {
  mark_computed();
  const Request& request =
      backward ? selector_.backward(tape_, id, bindings_.all(), nullptr, lock, nullptr)
               : selector_.read(tape_, {&id, 1}, usual_keep());
  return Draft(tape_, request, passes_).make_plan(passes_, packed_weights, inquiry(stages)).notes;
}

Inquiry Runner::inquiry(std::string* stages) const {
  return {[this](NodeId id) { return bindings_.of(id).parameter->name; }, stages};
}

void Runner::run(const Request& request, RunObserver* observer,
                 const std::function<void()>& select_again) try {
  const Recycler::Use recycling(tape_.catalog().recycler());
  Timeline* timeline = state_of(tape_.catalog().devices()[0]).timeline;
  if (std::exchange(profiled_, timeline != nullptr) != (timeline != nullptr)) plans_.clear();
  Executor* executor = plans_.find(request);
  history.reused_plan = true;
  std::optional<Executor> once;
  if (!executor)
    executor =
        timed_on_host(timeline, "planning", [&] { return &plan(request, select_again, once); });
  ++(history.reused_plan ? history.statistics.plans_reused : history.statistics.plans_built);
  launch(*executor, request, observer);
} catch (const std::bad_alloc&) {
  throw OutOfMemory(request.is_backward() ? "backward" : "read");
}

Executor& Runner::plan(const Request& request, const std::function<void()>& select_again,
                       std::optional<Executor>& once) {
  Draft draft(tape_, request, passes_);
  if (select_again && motifs_.review(tape_, request, draft.batched_graph())) {
    select_again();
    Executor* known = plans_.find(request);
    return known ? *known : plan(request, select_again, once);
  }
  if (Executor* known = plans_.refit(request, draft, packed_weights)) return *known;
  history.reused_plan = false;
  Passes passes = passes_;
  const bool is_kept = passes.plan_reuse && plans_.admits(request, draft);
  passes.replay &= is_kept;
  Plan plan = draft.make_plan(passes, packed_weights, profiled_ ? inquiry(nullptr) : Inquiry{});
  tell(state_of(tape_.catalog().devices()[0]).log(), LogLevel::debug,
       "planned {} kernels for {} of {} values", plan.launches.size(),
       request.is_backward() ? "a backward pass" : "a read", request.entries.size());
  return is_kept ? plans_.add(request, draft, std::move(plan)) : once.emplace(std::move(plan));
}

void Runner::add_bindings(const Plan::Refitting& refitting, const Request& request) {
  const std::size_t first = bases_.size();
  if (refitting.is_refitted) bases_.resize(first + refitting.bindings);
  for (std::size_t i = 0; i < refitting.slots.size(); ++i)
    bases_[first + refitting.own_slots[i]] = request.bindings[refitting.slots[i]];
  bases_.insert(bases_.end(), request.bindings.begin(), request.bindings.end());
}

/// All memory is taken before any kernel runs, so a request that does not fit changes nothing.
void Runner::launch(Executor& executor, const Request& request, RunObserver* observer) {
  const Plan& plan = executor.plan();
  const std::vector<Device>& devices = tape_.catalog().devices();
  values_.reserve(plan.results.size());
  // Rounded up, or each batch that is the largest so far would allocate.
  computed_.reserve(std::bit_ceil(plan.computed.size()));
  bases_.reserve(
      std::bit_ceil(3 * devices.size() + plan.refitting.bindings + request.bindings.size()));

  const auto free_temporaries = [&] {
    for (std::size_t device = 0; device < devices.size(); ++device) {
      values_.on(device).gradients.rewind(0);
      values_.on(device).scratch.rewind(0);
    }
  };
  const auto take = [&](Stack& stack, std::size_t bytes) {
    try {
      bases_.push_back(bytes > 0 ? stack.allocate(bytes) : nullptr);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      refuse_run(error, plan, request);
    }
  };
  for (std::size_t device = 0; device < devices.size(); ++device) {
    values_.on(device).flush();
    positions_before_run_[device] = values_.on(device).values.position();
  }
  ShardGatherer* gatherer = nullptr;
  try {
    bases_.clear();
    for (std::size_t device = 0; device < devices.size(); ++device) {
      GraphMemory& memory = values_.on(device);
      take(request.is_backward() ? memory.gradients : memory.scratch, plan.devices[device].frame);
      take(memory.values, plan.devices[device].results);
      take(memory.scratch, plan.devices[device].workspace);
    }
    add_bindings(plan.refitting, request);
    if (!request.sharded.empty()) {
      const ParameterState& first = *request.sharded[0];
      Stack& scratch = values_.on(tape_.catalog().id_of(first.device())).scratch;
      if (first.sharded->gatherer().arrange(plan, request.sharded, bases_, scratch))
        observer = gatherer = &first.sharded->gatherer();
    }
    const std::span<void* const> bases =
        passes_.replay ? staging_.enter(executor, bases_, values_.on(0).scratch, devices[0])
                       : bases_;
    if (executor.run(devices, bases, passes_.replay, observer)) ++history.statistics.replays;
    staging_.leave(devices[0]);
  } catch (...) {
    if (gatherer) gatherer->interrupt();
    free_temporaries();
    for (std::size_t device = 0; device < devices.size(); ++device) {
      values_.on(device).rewind(positions_before_run_[device]);
    }
    throw;
  }
  free_temporaries();
  note_effects(plan, request);
  history.has_failed = false;
}

void Runner::mark_computed() noexcept {
  for (const EntryId entry : computed_) tape_[request_nodes_[entry]].set(computed_flag_);
  computed_.clear();
}

void Runner::truncate(NodeId nodes) noexcept {
  if (nodes == 0) computed_.clear();
  mark_computed();
  for (; !held_.empty() && held_[0] >= nodes; held_.pop_back()) std::ranges::pop_heap(held_);
  wrapped.truncate(nodes);
  motifs_.truncate(nodes);
  selector_.truncate(nodes);
}

void Runner::note_effects(const Plan& plan, const Request& request) {
  for (const std::uint32_t entry : plan.gradients) {
    const ParameterBinding& binding = bindings_.of(request.nodes[entry]);
    binding.parameter->has_gradient = true;
    binding.parameter->gradient_is_clear = false;
    binding.parameter->touched.all |= binding.used_whole;
  }
  rows_.mark_touched(plan, request);
  computed_.assign(plan.computed.begin(), plan.computed.end());
  request_nodes_ = request.nodes;
  computed_flag_ = request.keeps_all || request.is_backward() ? Node::worth_keeping : Node::spared;
  for (const Plan::Result& result : plan.results) {
    const NodeId id = request.nodes[result.entry];
    values_.note_stored(id);
    tape_[id].value = Executor::resolve(bases_, result.address);
    tape_[id].set(Node::borrowed, false);
    tape_[id].set(Node::channels_last, result.layout == Layout::channels_last);
  }
  history.summary = plan.summary;
  history.statistics.nodes_evaluated += plan.computed.size() + request.inner_values;
  history.statistics.nodes_differentiated += plan.differentiated + request.inner_values;
  history.statistics.kernels_run += plan.launches.size();
}

}  // namespace ebb::detail
