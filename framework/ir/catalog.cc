// Interning of types and signatures, and the checks that all shape rules share.
#include "framework/ir/catalog.h"

#include <algorithm>

#include "devices/base/fail.h"
#include "framework/ir/core_ops.h"

namespace ebb::detail {
namespace {

const char* obstacle_to_batching(const Inference& node) {
  const bool needs_rule = !node.inputs.empty() || !node.op.pack;
  if (!node.op.batch && !node.op.is_trace() && needs_rule) return "the op has no rule for batches";
  for (const List<Type>* types : {&node.inputs, &node.outputs}) {
    for (const Type& type : *types) {
      if (type.shape.rank() == max_rank) return "there is no axis left for the batch";
      if (type.shape.size() == 0) return "a value is empty";
    }
  }
  if (!node.op.has(Op::cannot_batch)) return nullptr;
  return node.op.has(Op::is_cell) ? "an op in the cell cannot be batched" : unbatchable_part;
}

bool has_plain_gradient(const Inference& node) {
  if (node.op.has(Op::is_cell) && node.outputs.size() > 1) return false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_floating(node.inputs[i].dtype) && (node.op.no_gradient & operand_bit(i))) return false;
  }
  return node.op.gradient && std::ranges::all_of(node.outputs, is_floating, &Type::dtype);
}

List<std::int64_t> kin_words(const Catalog& catalog, const Signature& signature) {
  const Op& op = *signature.op;
  List<std::int64_t> words{reinterpret_cast<std::intptr_t>(op.family ? op.family : &op)};
  if (op.takes_list()) return {words[0], signature.operand_type(0)};
  const auto add_type = [&](TypeId id) {
    const Type& type = catalog.type(id);
    words.push_back(type.shape.rank() << 16 | type.device << 8 | static_cast<int>(type.dtype));
  };
  words.insert(words.end(), {signature.arity, std::ssize(signature.outputs)});
  for (std::size_t i = 0; i < signature.arity; ++i) add_type(signature.operand_type(i));
  std::ranges::for_each(signature.outputs, add_type);
  // An op that cannot pack still has kin, so that the ops after it can.
  const std::uint64_t sizes = op.pack || op.is_trace() ? op.size_attributes : ~std::uint64_t{0};
  for (std::size_t i = 0; i < signature.attributes.size(); ++i) {
    if (!(sizes & operand_bit(i))) words.push_back(signature.attributes[i]);
  }
  return words;
}

Hash hash_of_words(std::span<const std::int64_t> words) {
  Hash hash;
  for (const std::int64_t word : words) hash.add(word ^ word >> 32);
  return hash;
}

/// About what a type or a signature takes besides its own words.
constexpr std::size_t overhead_words = 20;

}  // namespace

Catalog::Catalog(const Context& context, Recycler& recycler)
    : recycler_(&recycler), devices_(context.devices()) {
  const Device& cpu = context.device("cpu");
  if (std::ranges::find(devices_, cpu) == devices_.end()) devices_.push_back(cpu);
  for (std::size_t device = 0; device < devices_.size(); ++device) {
    intern({{}, DType::i64, static_cast<DeviceId>(device)});
  }
}

DeviceId Catalog::id_of(const Device& device) const {
  const auto found = std::ranges::find(devices_, device);
  if (found == devices_.end()) {
    fail("this {} belongs to another Context than the graph's", device.name());
  }
  return static_cast<DeviceId>(found - devices_.begin());
}

template <class T>
std::span<const T> Catalog::keep(std::span<const T> values) {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 8);
  const std::size_t bytes = (values.size_bytes() + 7) / 8 * 8;
  if (blocks_.empty() || block_used_ + bytes > blocks_.back().capacity()) {
    RawArray<std::byte> block;
    block.reserve(std::max(bytes, std::size_t{1024} << std::min<std::size_t>(blocks_.size(), 10)));
    blocks_.push_back(std::move(block));
    block_used_ = 0;
  }
  auto* copy = reinterpret_cast<T*>(blocks_.back().data() + block_used_);
  std::uninitialized_copy(values.begin(), values.end(), copy);
  block_used_ += bytes;
  return {copy, values.size()};
}

Hash Catalog::hash_of(const Type& type) {
  Hash hash(type.device * 256 + static_cast<int>(type.dtype));
  for (const std::int64_t size : type.shape) hash.add(size);
  return hash;
}

TypeId Catalog::intern(const Type& type) {
  const Hash hash = hash_of(type);
  const TypeId id = type_index_.find(hash, [&](TypeId known) {
    const Type& other = *types_[known].type;
    return other.dtype == type.dtype && other.device == type.device && other.shape == type.shape;
  });
  if (id != HashIndex::absent) return id;

  const std::size_t bytes = type.bytes();  // Refuses negative and enormous sizes.
  const KnownType kept{keep<Type>({&type, 1}).data(), bytes};
  // Memory is taken first, so that running out of memory cannot put the two lists out of step.
  if (types_.size() == types_.capacity()) types_.reserve(2 * types_.size() + 16);
  const TypeId added = type_index_.add(hash);
  words_ += overhead_words;
  types_.push_back(kept);
  return added;
}

SignatureId Catalog::add_leaf_signature(TypeId type) {
  static constexpr Op op{.name = "input", .infer = infer_given_type};
  const SignatureId id =
      intern(op, Attributes::of(std::int64_t{type}), 0, [](std::size_t) { return 0; });
  return types_[type].leaf = id;
}

SignatureId Catalog::add_signature(Hash hash, const Op& op, Attributes given, std::size_t arity,
                                   const void* context,
                                   TypeId (*operand_type)(const void*, std::size_t)) {
  const Recycler::Use recycling(*recycler_);
  List<std::int64_t> words(arity + given.size());
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = i < arity ? operand_type(context, i) : given[i - arity];
  }
  Inference inference{op, *this, given, {}, {}};
  inference.inputs.reserve(arity);
  for (std::size_t i = 0; i < arity; ++i) {
    const Type& input = inference.inputs.emplace_back(type(static_cast<TypeId>(words[i])));
    if (input.device != inference.inputs[0].device && !op.has(Op::spans_devices)) {
      fail("the operands are on {} and {}; bring them together with to_device",
           devices_[inference.inputs[0].device].name(), devices_[input.device].name());
    }
  }
  op.infer(inference);
  if (inference.outputs.empty()) fail("there is no result");

  List<TypeId> outputs;
  for (const Type& output : inference.outputs) outputs.push_back(intern(output));
  const std::span<const std::int64_t> kept = keep<std::int64_t>(words);
  Signature signature{&op, static_cast<std::uint32_t>(arity), kept.subspan(arity),
                      keep<TypeId>(outputs)};
  signature.obstacle = obstacle_to_batching(inference);
  signature.is_plain = has_plain_gradient(inference);
  signature.words = kept;
  signature.differentiable =
      op.gradient && std::ranges::any_of(inference.outputs, is_floating, &Type::dtype);
  if (signatures_.size() == signatures_.capacity())
    signatures_.reserve(2 * signatures_.size() + 16);
  const SignatureId added = signature_index_.add(hash);
  try {
    signature.kin = find_kin(signature);
  } catch (...) {
    signature_index_.remove_last(hash);
    throw;
  }
  words_ += signature.words.size() + overhead_words;
  signatures_.push_back(signature);
  return added;
}

SignatureId Catalog::find_kin(const Signature& signature) {
  const auto own = static_cast<SignatureId>(signatures_.size());
  if (signature.runs_alone()) return own;
  const List<std::int64_t> words = kin_words(*this, signature);
  const std::uint32_t known = kin_index_.find(hash_of_words(words), [&](std::uint32_t other) {
    return std::ranges::equal(kins_[other].words, words);
  });
  if (known != HashIndex::absent) return kins_[known].first;
  const Kin kin{keep<std::int64_t>(words), own};
  if (kins_.size() == kins_.capacity()) kins_.reserve(2 * kins_.size() + 16);
  kin_index_.add(hash_of_words(words));
  return kins_.emplace_back(kin).first;
}

void Catalog::truncate(const Extent& extent) noexcept {
  for (; !kins_.empty() && kins_.back().first >= extent.signatures; kins_.pop_back())
    kin_index_.remove_last(hash_of_words(kins_.back().words));
  for (; signatures_.size() > extent.signatures; signatures_.pop_back()) {
    const Signature& last = signatures_.back();
    signature_index_.remove_last(hash_of(last.op, last.attributes, last.arity,
                                         [&](std::size_t i) { return last.operand_type(i); }));
    SignatureId& leaf = types_[last.outputs[0]].leaf;
    if (leaf == signatures_.size() - 1) leaf = HashIndex::absent;
  }
  for (; types_.size() > extent.types; types_.pop_back())
    type_index_.remove_last(hash_of(*types_.back().type));
  made_ops_.erase(made_ops_.lower_bound(static_cast<SignatureId>(extent.signatures)),
                  made_ops_.end());
  blocks_.resize(extent.blocks);
  block_used_ = extent.block_used;
  words_ = extent.words;
  try {
    if (types_.size() < types_.capacity() / 4) types_.shrink_to_fit();
    if (signatures_.size() < signatures_.capacity() / 4) signatures_.shrink_to_fit();
    type_index_.shrink();
    signature_index_.shrink();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the spare room only stays.
  }
}

void Inference::require_one_type() const {
  for (const Type& input : inputs) {
    if (input.dtype != inputs[0].dtype) {
      const bool floats = is_floating(input.dtype) && is_floating(inputs[0].dtype);
      fail("the operands are {} and {}; cast one{}", inputs[0].dtype, input.dtype,
           floats ? ", or set the graph's precision" : " of them");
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
