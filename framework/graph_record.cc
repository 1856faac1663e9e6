// How a graph grows and shrinks: inputs, parameters, marks and clearing.
#include <algorithm>
#include <bit>

#include "framework/core_ops.h"
#include "framework/graph_state.h"
#include "framework/tensor_state.h"

namespace ebb::detail {

GraphState::GraphState(const Context& context, const GraphOptions& options)
    : context_(context),
      options_(options),
      catalog_(context),
      tape_(Tape::create(catalog_, this)),
      bindings_(*tape_, *this) {
  if (options.precision && !is_floating(*options.precision)) {
    fail("Graph: the precision must be a floating type, not {}", *options.precision);
  }
  for (const Device& device : catalog_.devices()) {
    memory_.push_back(std::make_unique<GraphMemory>(device));
  }
  positions_before_run_.resize(memory_.size());
}

GraphStatistics GraphState::statistics() const {
  GraphStatistics statistics = statistics_;
  statistics.nodes = tape_->size();
  return statistics;
}

Expr GraphState::add_input(const Type& type, void* value, std::uint32_t index_bound,
                           Location where) {
  const NodeId id = record_leaf(*tape_, catalog_.intern(type), where);
  Node& node = (*tape_)[id];
  node.value = value;
  node.operands = index_bound;
  node.set(Node::input);
  return tape_->expr(id);
}

Expr GraphState::input(const Type& type, const Values& values, Location where) {
  return add_input(type, memory_[type.device]->store(values, type.dtype),
                   index_bound(values, type.dtype), where);
}

Expr GraphState::input(const Tensor& tensor, Location where) {
  const TensorState& from = tensor.state();
  const Type type{from.shape, from.dtype, catalog_.id_of(from.device)};
  // A copy, so that a step has the same addresses whichever tensor it is given.
  void* value = memory_[type.device]->allocate_input(from.bytes);
  if (from.bytes > 0) from.device.state().backend().copy(value, from.block.data(), from.bytes);
  Expr x = add_input(type, value, from.index_bound, where);
  if (!options_.precision || !is_floating(type.dtype)) return x;
  return cast({x, where}, *options_.precision);
}

Expr GraphState::parameter(ParameterState& parameter, Location where) {
  const auto substitute = substitutes.find(&parameter);
  ParameterState& used = substitute == substitutes.end() ? parameter : *substitute->second;
  return tape_->expr(bindings_.bind(used, options_.precision, where));
}

Expr GraphState::random_stream(DeviceId device, Location where) {
  if (private_random) ++private_random->sequence;
  const RandomStream stream =
      private_random ? *private_random : catalog_.devices()[device].state().next_random_stream();
  return input({{2}, DType::i64, device}, std::bit_cast<std::array<std::int64_t, 2>>(stream),
               where);
}

void GraphState::check_indices(NodeId id, std::int64_t limit, const char* action, Location where) {
  const Node& node = (*tape_)[id];
  if (node.has(Node::input) && node.operands != no_index_bound && node.operands <= limit) return;
  evaluate(id, action, where);
  for (const std::int64_t index : tape_->expr(id).to_vector<std::int64_t>()) {
    if (index < 0 || index >= limit) {
      fail_at(where, "{}: the index {} is outside the range [0, {})", action, index, limit);
    }
  }
}

std::uint64_t GraphState::mark() {
  if (!marks_.empty() && marks_.back().extent.nodes == tape_->size()) return marks_.back().serial;
  mark_positions_.resize(marks_.size() * memory_.size());
  for (const auto& memory : memory_) {
    memory->flush();
    mark_positions_.push_back(memory->values.position());
  }
  marks_.push_back({++last_serial_, tape_->mark(), bindings_.all().size(), late_results_.size()});
  return last_serial_;
}

bool GraphState::revert(std::uint64_t serial) {
  const auto mark = std::ranges::lower_bound(marks_, serial, {}, &MarkState::serial);
  if (mark == marks_.end() || mark->serial != serial) return false;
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
  tape_->truncate(mark->extent);
  bindings_.truncate(mark->bindings);
  marks_.erase(mark + 1, marks_.end());
  return true;
}

void GraphState::clear() {
  tape_->truncate({});
  bindings_.clear();
  for (const auto& memory : memory_) memory->rewind(0);
  kept_.clear();
  marks_.clear();
  late_results_.clear();
  if (catalog_.overgrown()) {
    plans_.clear();
    catalog_ = Catalog(context_);
  }
}

}  // namespace ebb::detail
