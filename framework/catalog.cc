// Interning of types and signatures, and the checks that all shape rules share.
#include "framework/catalog.h"

#include <algorithm>

#include "devices/fail.h"

namespace ebb::detail {

namespace {

const char* obstacle_to_batching(const Inference& node) {
  if (node.op.has(Op::cannot_batch)) return "an op in the cell cannot be batched";
  if (!node.op.batch && !node.op.has(Op::is_cell)) return "the op has no rule for batches";
  for (const std::vector<Type>* types : {&node.inputs, &node.outputs}) {
    for (const Type& type : *types) {
      if (type.shape.rank() == max_rank) return "there is no axis left for the batch";
      if (type.shape.size() == 0) return "a value is empty";
    }
  }
  return nullptr;
}

}  // namespace

void Interner::place(std::uint32_t id) {
  const std::vector<std::int64_t>& words = sequences_[id];
  std::size_t slot = hash(words.size(), [&](std::size_t i) { return words[i]; });
  while (slots_[slot & (slots_.size() - 1)] != absent) ++slot;
  slots_[slot & (slots_.size() - 1)] = id;
}

std::uint32_t Interner::add(std::vector<std::int64_t> words) {
  const auto id = static_cast<std::uint32_t>(sequences_.size());
  if (4 * sequences_.size() >= slots_.size()) {
    slots_ = std::vector<std::uint32_t>(2 * slots_.size(), absent);
    for (std::uint32_t known = 0; known < id; ++known) place(known);
  }
  constexpr std::size_t overhead = 16;
  weight_ += words.size() + overhead;
  sequences_.push_back(std::move(words));
  place(id);
  return id;
}

Catalog::Catalog(const Context& context) : devices_(context.devices()) {
  const Device& cpu = context.device("cpu");
  if (std::ranges::find(devices_, cpu) == devices_.end()) devices_.push_back(cpu);
}

DeviceId Catalog::id_of(const Device& device) const {
  const auto found = std::ranges::find(devices_, device);
  if (found == devices_.end()) {
    fail("this {} belongs to another Context than the graph's", device.name());
  }
  return static_cast<DeviceId>(found - devices_.begin());
}

TypeId Catalog::intern(const Type& type) {
  const auto word = [&](std::size_t i) -> std::int64_t {
    return i == 0 ? type.device * 256 + static_cast<int>(type.dtype) : type.shape.begin()[i - 1];
  };
  const auto size = static_cast<std::size_t>(type.shape.rank()) + 1;
  const TypeId id = type_ids_.find(size, word);
  if (id != Interner::absent) return id;

  const std::size_t bytes = type.bytes();  // Refuses negative and enormous sizes.
  KnownType kept{std::make_unique<Type>(type), bytes};
  // Room comes first, so that running out of memory cannot put the two lists out of step.
  if (types_.size() == types_.capacity()) types_.reserve(2 * types_.size() + 16);
  const TypeId added = type_ids_.add(Interner::gather(size, word));
  types_.push_back(std::move(kept));
  return added;
}

SignatureId Catalog::add_signature(const Op& op, std::size_t arity,
                                   std::vector<std::int64_t> words) {
  // The attributes point into `words`, whose storage the interner takes over as it is.
  const Attributes attributes(std::span<const std::int64_t>(words).subspan(2 + arity));
  Inference inference{op, *this, attributes, {}, {}};
  for (std::size_t i = 0; i < arity; ++i) {
    const Type& input = inference.inputs.emplace_back(type(static_cast<TypeId>(words[2 + i])));
    if (input.device != inference.inputs[0].device && !op.has(Op::spans_devices)) {
      fail("the operands are on {} and {}; bring them together with to_device",
           devices_[inference.inputs[0].device].name(), devices_[input.device].name());
    }
  }
  op.infer(inference);

  Signature signature{&op, static_cast<std::uint32_t>(arity), attributes, {}};
  signature.obstacle = obstacle_to_batching(inference);
  signature.operand_types = words.data() + 2;
  for (const Type& output : inference.outputs) signature.outputs.push_back(intern(output));
  signature.differentiable =
      op.gradient && std::ranges::any_of(inference.outputs, is_floating, &Type::dtype);
  if (signatures_.size() == signatures_.capacity())
    signatures_.reserve(2 * signatures_.size() + 16);
  const SignatureId added = signature_ids_.add(std::move(words));
  signatures_.push_back(std::move(signature));
  return added;
}

void Inference::require_one_type() const {
  for (const Type& input : inputs) {
    if (input.dtype != inputs[0].dtype) {
      fail("the operands are {} and {}; cast one, or set the graph's precision", inputs[0].dtype,
           input.dtype);
    }
  }
}

void Inference::require_floating() const {
  require_one_type();
  if (!is_floating(inputs[0].dtype)) {
    fail("needs floating operands, not {}; cast them first", inputs[0].dtype);
  }
}

}  // namespace ebb::detail
