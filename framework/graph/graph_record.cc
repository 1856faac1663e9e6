// How a graph grows and shrinks: inputs, parameters, marks and clearing.
#include <algorithm>
#include <bit>

#include "devices/base/log.h"
#include "framework/graph/graph_state.h"
#include "framework/graph/tracer.h"
#include "framework/ir/core_ops.h"
#include "framework/model/tensor_state.h"

namespace ebb::detail {
namespace {

/// A buffer may hold integers, which keep their type.
std::optional<DType> precision_for(const ParameterState& parameter, const GraphOptions& options) {
  return options.precision && is_floating(parameter.dtype) ? options.precision : std::nullopt;
}

}  // namespace

GraphState::GraphState(const Context& context, const GraphOptions& options)
    : context_(context),
      options_(options),
      catalog_(context, recycler_),
      tape_(Tape::create(catalog_, this)),
      empty_caches_{catalog_.extent(), 0},
      bindings_(*tape_, *this) {
  if (options.precision && !is_floating(*options.precision)) {
    fail("Graph: the precision must be a floating type, not {}", *options.precision);
  }
  for (const Device& device : catalog_.devices()) {
    memory_.push_back(std::make_unique<GraphMemory>(device));
  }
  positions_before_run_.resize(memory_.size());
}

GraphState::~GraphState() {
  try {
    if (std::uncaught_exceptions() == 0) finish_buffer_updates();
  } catch (const std::exception& error) {
    tell(state_of(context_.device()).log(), LogLevel::warning,
         "a graph was destroyed before it could update running statistics: {}", error.what());
  }
  drop_buffer_updates(0);
}

Tape& GraphState::tape() { return tracer_ ? tracer_->tape() : *tape_; }

void GraphState::refuse_in_cell(const char* action, Location where) {
  fail_at(where,
          "{}: not possible inside a cell, whose function runs once, to be traced, and has no "
          "values; pass data in as arguments, and use the results outside",
          action);
}

GraphStatistics GraphState::statistics() const {
  GraphStatistics statistics = statistics_;
  statistics.nodes = tape_->size();
  return statistics;
}

Expr GraphState::add_input(TypeId type, void* value, std::uint32_t index_bound, Location where) {
  const NodeId id = record_leaf(*tape_, type, where);
  Node& node = (*tape_)[id];
  node.value = value;
  node.operands = index_bound;
  node.set(Node::input | Node::varies);
  return tape_->expr(id);
}

Expr GraphState::input(const Type& type, const Values& values, Location where) {
  require_outside_cell("input", {});
  Expr x = add_input(catalog_.intern(type), memory_[type.device]->store(values, type.dtype),
                     index_bound(values, type.dtype), where);
  remember_indices(handle_of(x).index, values);
  return x;
}

Expr GraphState::number(const Type& type, double value, Location where) {
  if (tracer_) return fill(tape(), catalog_.intern(type), value);
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const TypeId type_id = catalog_.intern(type);
  if (const std::optional<NodeId> known = numbers_.find(bits, type_id)) return tape_->expr(*known);
  Expr x = input(type, {value}, where);
  Node& node = (*tape_)[handle_of(x).index];
  node.set(Node::constant);
  node.set(Node::varies, false);
  numbers_.add(bits, type_id, handle_of(x).index);
  return x;
}

Expr GraphState::input(const Tensor& tensor, Location where) {
  require_outside_cell("input", where);
  const TensorState& from = state_of(tensor);
  const Type type{from.shape, from.dtype, catalog_.id_of(from.device)};
  // A copy, so that a step has the same addresses whichever tensor it is given.
  void* value = memory_[type.device]->allocate_input(from.bytes);
  if (from.bytes > 0) state_of(from.device).backend().copy(value, from.block.data(), from.bytes);
  Expr x = add_input(catalog_.intern(type), value, from.index_bound, where);
  if (!options_.precision || !is_floating(type.dtype)) return x;
  return cast({x, where}, *options_.precision);
}

ParameterState& GraphState::stand_in_for(ParameterState& parameter) {
  if (Follower* follower = follower_of(parameter)) {
    return follower->copy_of(parameter, [this](const ModelState& before, ModelState& now) {
      packed_weights_.hand_over(before, now);
    });
  }
  const auto substitute = substitutes.find(&parameter);
  return substitute == substitutes.end() ? parameter : *substitute->second;
}

[[gnu::noinline]] NodeId GraphState::bind_anew(ParameterState& parameter, bool for_lookup,
                                               Location where) {
  ParameterState& used = stand_in_for(parameter);
  if (tracer_) {
    const DType dtype =
        for_lookup ? used.dtype : precision_for(used, options_).value_or(used.dtype);
    const Type type{used.shape, dtype, catalog_.id_of(used.device())};
    return handle_of(tracer_->hidden({parameter.model->handle(parameter), for_lookup}, type, where))
        .index;
  }

  if (used.awaits_update) used.model->settle_buffers();
  return bindings_.bind(used, precision_for(used, options_), where).use(for_lookup);
}

Expr GraphState::master(ParameterState& parameter, Location where) {
  const bool is_narrow = options_.precision && is_low_precision(*options_.precision);
  const Expr value = tape().expr(bind(parameter, is_narrow, where));
  return is_narrow ? cast({value, where}, DType::f32) : value;
}

Expr GraphState::random_stream(DeviceId device, Location where) {
  const Type type{{2}, DType::i64, device};
  if (tracer_) return tracer_->hidden({{}, false, device}, type, where);
  if (private_random) ++private_random->sequence;
  const RandomStream stream =
      private_random ? *private_random : state_of(catalog_.devices()[device]).next_random_stream();
  return input(type, std::bit_cast<std::array<std::int64_t, 2>>(stream), where);
}

void GraphState::truncate(Tape::Extent extent) noexcept {
  if (extent.nodes == 0) computed_.entries.clear();
  mark_computed();
  tape_->truncate(extent);
  truncate_indices();
  wrapped_.truncate(*tape_);
  numbers_.truncate(extent.nodes);
  batch_ = 0;
}

/// What the caches have gained since `kept` serves no node that is left.
void GraphState::trim_caches(const CacheExtent& kept) noexcept {
  const bool is_full = catalog_.overgrown(tape_->size());
  traces_.trim(kept.traces, is_full);
  if (!is_full || catalog_.extent() == kept.catalog) return;
  plans_.clear();
  catalog_.truncate(kept.catalog);
}

std::uint64_t GraphState::mark() {
  require_outside_cell("mark", {});
  if (!marks_.empty() && marks_.back().extent.nodes == tape_->size()) return marks_.back().serial;
  mark_positions_.resize(marks_.size() * memory_.size());
  for (const auto& memory : memory_) {
    memory->flush();
    mark_positions_.push_back(memory->values.position());
  }
  marks_.push_back({++last_serial_,
                    tape_->mark(),
                    bindings_.all().size(),
                    late_results_.size(),
                    {catalog_.extent(), traces_.size()}});
  return last_serial_;
}

bool GraphState::revert(std::uint64_t serial) {
  require_outside_cell("revert", {});
  const auto mark = std::ranges::lower_bound(marks_, serial, {}, &MarkState::serial);
  if (mark == marks_.end() || mark->serial != serial) return false;
  finish_buffer_updates();
  const auto is_later = [&](NodeId id) { return id >= mark->extent.nodes; };
  std::size_t* positions =
      &mark_positions_[static_cast<std::size_t>(mark - marks_.begin()) * memory_.size()];

  // The mark moves up past the values that must survive, so each is looked at only once.
  std::size_t surviving = mark->late_results;
  for (const LateResult result : std::span(late_results_).subspan(surviving)) {
    if (is_later(result.node)) continue;
    positions[tape_->type(result.node).device] = result.end;
    late_results_[surviving++] = result;
  }
  late_results_.resize(mark->late_results = surviving);

  for (std::size_t device = 0; device < memory_.size(); ++device) {
    memory_[device]->rewind(positions[device]);
  }
  std::erase_if(kept_, [&](NodeId id) { return is_later(id) || !awaits_result((*tape_)[id]); });
  truncate(mark->extent);
  bindings_.truncate(mark->bindings);
  trim_caches(mark->caches);
  marks_.erase(mark + 1, marks_.end());
  return true;
}

void GraphState::clear() {
  require_outside_cell("clear", {});
  finish_buffer_updates();
  truncate({});
  bindings_.clear();
  for (Follower& follower : followers_) follower.let_go();
  for (const auto& memory : memory_) memory->rewind(0);
  kept_.clear();
  marks_.clear();
  late_results_.clear();
  trim_caches(empty_caches_);
}

void GraphState::follow(const std::shared_ptr<Snapshots>& snapshots) {
  clear();
  const Follower& added = followers_.emplace_back(snapshots);
  followers_.remove_if(
      [&](const Follower& one) { return &one != &added && &one.model() == &added.model(); });
}

Follower* GraphState::follower_of(const ParameterState& parameter) {
  for (Follower& follower : followers_) {
    if (&follower.model() == parameter.model) return &follower;
  }
  return nullptr;
}

}  // namespace ebb::detail
