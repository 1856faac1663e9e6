// Models, scopes and parameters.
#include <algorithm>
#include <set>

#include "devices/base/fail.h"
#include "devices/base/rounding.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {
namespace {

void check_name(const char* action, std::string_view name) {
  if (name.empty() || name.starts_with('.') || name.ends_with('.')) {
    fail("{}: the name \"{}\" is empty, or starts or ends with a dot", action, name);
  }
}

std::vector<Parameter> members_of(const Scope& scope, bool buffers) {
  std::vector<Parameter> found;
  for (ParameterState* parameter : state_of(scope).members(scope.prefix())) {
    if (parameter->is_buffer() == buffers) found.push_back(state_of(scope).handle(*parameter));
  }
  return found;
}

}  // namespace

std::byte* ParameterState::values() const {
  if (!sharded) own_values();
  return memory();
}

std::byte* ParameterState::memory() const {
  if (sharded) {
    fail(
        "\"{}\" is fully sharded, so no replica holds it whole; to make it whole again, call shard "
        "without `full` on every replica",
        name);
  }
  if (!bucket->values.data()) bucket->values = Block(device(), bucket->capacity);
  return bucket->values.data() + offset;
}

Share ParameterState::own_values() const {
  require_whole();
  if (is_pending()) draw_pending(*this);
  return own_memory();
}

Share ParameterState::own_memory() const {
  return sharded ? sharded->own(ShardedParameter::Form::values) : Share{memory(), 0, count};
}

void ParameterState::read(std::size_t first, std::size_t elements, void* to, DType to_type) const {
  if (!sharded)
    return read_elements(device(), values() + first * size_of(dtype), dtype, to, to_type, elements);
  const Block part(device(), elements * size_of(dtype), Pool::scratch);
  sharded->gather(ShardedParameter::Form::values, first, elements, part.data());
  read_elements(device(), part.data(), dtype, to, to_type, elements);
}

void ParameterState::require_whole() const {
  if (torn_by == TornBy::nothing) return;
  fail(
      "\"{}\" cannot be used, since a load failed midway and left it half replaced; load a {} "
      "again",
      name, torn_by == TornBy::model ? "model" : "checkpoint");
}

std::byte* ParameterState::gradient() const {
  if (sharded) {
    fail("\"{}\" is fully sharded, so no replica holds a gradient of its own for it", name);
  }
  if (!bucket->gradients.data()) bucket->gradients = Block(device(), bucket->capacity);
  return bucket->gradients.data() + offset;
}

ModelState::ModelState(const Context& context, const ModelOptions& options)
    : context_(context),
      device_(options.device.value_or(context.device())),
      dtype_(options.dtype),
      shared_(options.shared) {
  if (!is_floating(dtype_)) fail("Model: parameters have a floating type, not {}", dtype_);
}

ParameterState* ModelState::find(const std::string& name) {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &parameters_[found->second];
}

std::vector<ParameterState*> ModelState::members(const std::string& prefix) {
  std::vector<ParameterState*> found;
  for (auto at = index_.lower_bound(prefix); at != index_.end() && at->first.starts_with(prefix);
       ++at) {
    found.push_back(&parameters_[at->second]);
  }
  std::ranges::sort(found, {}, &ParameterState::index);
  return found;
}

bool ModelState::has_members(const std::string& prefix) const {
  const auto first = index_.lower_bound(prefix);
  return first != index_.end() && first->first.starts_with(prefix);
}

Parameter ModelState::handle(ParameterState& parameter) {
  return PrivateAccess::make<Parameter>(
      std::shared_ptr<ParameterState>(shared_from_this(), &parameter));
}

Bucket& ModelState::bucket_for(const Device& device, std::size_t bytes, bool for_buffer) {
  std::size_t total = 0;
  for (Bucket& bucket : buckets_) {
    if (bucket.device != device || bucket.holds_buffers != for_buffer) continue;
    if (bucket.capacity > 0 && bucket.used + bytes <= bucket.capacity) return bucket;
    total += bucket.used;
  }
  // Spare capacity grows with the model, so that many small parameters share few buckets.
  const std::size_t spare = std::clamp<std::size_t>(total / 8, 1 << 14, 1 << 22);
  if (shared_ && device.is_gpu()) {
    fail("add: a shared model's parameters must be on the CPU, not on {}", device.name());
  }
  const bool may_wait = state_of(device).is_replica && !for_buffer;
  Block values = shared_    ? Block::shared(bytes + spare)
                 : may_wait ? Block()
                            : Block(device, bytes + spare);
  return buckets_.emplace_back(Bucket{device, 0, bytes + spare, std::move(values), {}, for_buffer});
}

void ModelState::place(ParameterState& parameter, const Device& device, bool is_buffer) {
  parameter.bucket =
      &bucket_for(device, round_up(parameter.bytes(), parameter_alignment), is_buffer);
  parameter.offset = parameter.bucket->used;
}

Parameter ModelState::add(const std::string& name, const Shape& shape,
                          const Initializer& initializer, const BufferOptions& options,
                          bool is_buffer) {
  if (find(name)) fail("add: the model already has a parameter named \"{}\"", name);
  const ParameterTransaction transaction(*this);
  ParameterState parameter{
      .model = this,
      .index = parameters_.size(),
      .name = name,
      .shape = shape,
      .dtype = options.dtype.value_or(is_buffer ? compute_type(dtype_) : dtype_),
      .count = static_cast<std::size_t>(shape.size()),
      .trainable = !is_buffer && !is_low_precision(dtype_)};
  place(parameter, options.device.value_or(device_), is_buffer);
  parameter.shared = shared_;
  initialize(parameter, initializer, !shared_);
  ParameterState& added = parameters_.emplace_back(std::move(parameter));
  added.bucket->used += round_up(added.bytes(), parameter_alignment);
  index_.emplace(name, added.index);
  return handle(added);
}

void ModelState::rehouse(ParameterState& parameter, std::unique_ptr<ShardedParameter> sharded) {
  if (sharded) {
    const bool has_vacant =
        buckets_.back().capacity == 0 && buckets_.back().device == parameter.device();
    parameter.bucket = has_vacant
                           ? &buckets_.back()
                           : &buckets_.emplace_back(Bucket{parameter.device(), 0, 0, {}, {}});
    parameter.offset = 0;
  } else {
    place(parameter, parameter.device(), false);
    parameter.bucket->used += round_up(parameter.bytes(), parameter_alignment);
  }
  parameter.sharded = std::move(sharded);
  parameter.gradient_is_clear = false;
  ++parameter.moves;
}

void ModelState::drop_unused_buckets() {
  std::set<const Bucket*> used;
  for (const ParameterState& parameter : parameters_) used.insert(parameter.bucket);
  buckets_.remove_if([&](const Bucket& bucket) { return !used.contains(&bucket); });
}

void ModelState::truncate(std::size_t count) noexcept {
  for (; parameters_.size() > count; parameters_.pop_back()) {
    const ParameterState& last = parameters_.back();
    index_.erase(last.name);
    last.bucket->used = last.offset;
  }
  const auto is_in_last = [&](const ParameterState& one) { return one.bucket == &buckets_.back(); };
  while (!buckets_.empty() && std::ranges::none_of(parameters_, is_in_last)) buckets_.pop_back();
}

void require_parameters(const Scope& scope, const char* action) {
  if (!scope.prefix().empty() && !state_of(scope).has_members(scope.prefix())) {
    fail("{}: the model has no parameter whose name starts with \"{}\"", action, scope.prefix());
  }
}

}  // namespace detail

void Parameter::refuse() {
  detail::fail("this Parameter refers to nothing: assign one from Model::add first");
}

const std::string& Parameter::name() const { return state().name; }
const Shape& Parameter::shape() const { return state().shown_shape(); }
DType Parameter::dtype() const { return state().shown_dtype(); }
const Device& Parameter::device() const { return state().device(); }
bool Parameter::trainable() const { return state().trainable; }

void Parameter::set_trainable(bool trainable) const {
  if (trainable && state().is_coded()) {
    detail::fail("set_trainable: \"{}\" is held in 16 bits or fewer, which cannot be trained",
                 name());
  }
  if (trainable && state().is_buffer()) {
    detail::fail("set_trainable: \"{}\" is a buffer; to train it, create it with add", name());
  }
  state().trainable = trainable;
}

Tensor Parameter::value() const {
  if (state().awaits_update) state().model->settle_buffers();
  if (state().quantized) return dequantized(state());
  if (!state().sharded) return detail::snapshot(device(), shape(), dtype(), state().values());
  auto whole = std::make_shared<detail::TensorState>(device(), shape(), dtype());
  state().sharded->gather(detail::ShardedParameter::Form::values, 0, state().count,
                          whole->block.data());
  return detail::PrivateAccess::make<Tensor>(std::move(whole));
}

Tensor Parameter::gradient() const {
  if (!state().has_gradient && !state().sharded) return Tensor::zeros(device(), shape(), dtype());
  return detail::snapshot(device(), shape(), dtype(), state().gradient());
}

void Parameter::set(Values values) const {
  detail::ParameterState& parameter = state();
  detail::check_count(parameter.name.c_str(), shape(), values);
  parameter.model->begin_update();
  parameter.require_whole();
  if (parameter.sharded) {
    parameter.sharded->begin_change(
        std::hash<std::string_view>()(
            {static_cast<const char*>(values.data()), values.size() * size_of(values.dtype())}) +
        parameter.index);
  }
  write_weights(parameter, 0, values);
  parameter.pending.reset();
  parameter.model->replaced(parameter);
}

void Parameter::initialize(const Initializer& initializer) const {
  detail::ParameterState& parameter = state();
  parameter.model->begin_update();
  parameter.require_whole();
  detail::initialize(parameter, initializer, parameter.is_pending());
  parameter.model->replaced(parameter);
}

Scope Scope::scope(std::string_view name) const {
  detail::check_name("scope", name);
  return {state_, prefix_ + std::string(name) + '.'};
}

Parameter Scope::add(std::string_view name, const Shape& shape, const Initializer& initializer,
                     const ParameterOptions& options) const {
  detail::check_name("add", name);
  return state_->add(prefix_ + std::string(name), shape, initializer, {options.device}, false);
}

Parameter Scope::add_buffer(std::string_view name, const Shape& shape,
                            const Initializer& initializer, const BufferOptions& options) const {
  detail::check_name("add_buffer", name);
  return state_->add(prefix_ + std::string(name), shape, initializer, options, true);
}

Parameter Scope::parameter(std::string_view name) const {
  detail::ParameterState* found = state_->find(prefix_ + std::string(name));
  if (!found) detail::fail("the model has no parameter named \"{}{}\"", prefix_, name);
  return state_->handle(*found);
}

std::vector<Parameter> Scope::parameters() const { return detail::members_of(*this, false); }
std::vector<Parameter> Scope::buffers() const { return detail::members_of(*this, true); }

void Scope::set_trainable(bool trainable) const {
  detail::require_parameters(*this, "set_trainable");
  for (const Parameter& parameter : parameters()) parameter.set_trainable(trainable);
}

Model::Model(const Context& context, const ModelOptions& options)
    : Scope(std::make_shared<detail::ModelState>(context, options), "") {}

}  // namespace ebb
