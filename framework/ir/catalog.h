// Gives small numbers to the types and signatures that a graph meets, so that nodes are small,
// shape rules run once, and equal structure can be recognised by comparing integers.
#pragma once

#include <ebb/context.h>

#include <map>
#include <memory>

#include "framework/ir/hash_index.h"
#include "framework/ir/op.h"
#include "framework/ir/raw_array.h"

namespace ebb::detail {

using SignatureId = std::uint32_t;

inline constexpr char unbatchable_part[] = "a part of the op cannot be batched";

/// An op with its attributes and operand types. Nodes that share one do the same work.
struct Signature {
  const Op* op = nullptr;
  std::uint32_t arity = 0;
  Attributes attributes;
  std::span<const TypeId> outputs;
  bool differentiable = false;
  /// A gradient passes from every output to every floating operand.
  bool is_plain = false;
  /// Why nodes with this signature cannot be batched, or null.
  const char* obstacle = nullptr;
  std::span<const std::int64_t> words = {};  ///< the operands' types, and then the attributes
  /// The first signature that differs from this one at most in sizes, so that they may share a
  /// pack.
  SignatureId kin = 0;

  /// A composite's own pack rule does not need its parts.
  bool runs_alone() const { return obstacle && !(obstacle == unbatchable_part && op->pack); }
  TypeId operand_type(std::size_t i) const { return static_cast<TypeId>(words[i]); }
};

class Catalog {
 public:
  /// The recycler must outlive the catalog.
  Catalog(const Context& context, Recycler& recycler);

  /// The graph's, for the lists that shape rules and layers make while they record.
  Recycler& recycler() const { return *recycler_; }

  /// The context's chosen devices, then the CPU if it is not one of them.
  const std::vector<Device>& devices() const { return devices_; }
  /// A device of another context is an error.
  DeviceId id_of(const Device& device) const;

  TypeId intern(const Type& type);
  /// Stays valid as more are added.
  const Type& type(TypeId id) const { return *types_[id].type; }
  std::size_t bytes(TypeId id) const { return types_[id].bytes; }

  /// `operand_type(i)` gives a TypeId. Runs the shape rule if the signature is new.
  template <class OperandType>
  SignatureId intern(const Op& op, Attributes attributes, std::size_t arity,
                     const OperandType& operand_type) {
    const SignatureId id = find(op, attributes, arity, operand_type);
    if (id != HashIndex::absent) [[likely]] {
      return id;
    }
    return add_signature(hash_of(&op, attributes, arity, operand_type), op, attributes, arity,
                         &operand_type, [](const void* function, std::size_t i) -> TypeId {
                           return (*static_cast<const OperandType*>(function))(i);
                         });
  }
  /// The same, but gives HashIndex::absent if it is new.
  template <class OperandType>
  [[gnu::always_inline]] SignatureId find(const Op& op, Attributes attributes, std::size_t arity,
                                          const OperandType& operand_type) const {
    const auto matches = [&](SignatureId known) {
      const Signature& other = signatures_[known];
      if (other.op != &op || other.arity != arity || other.attributes.size() != attributes.size())
        return false;
      const std::int64_t* word = other.words.data();
      for (std::size_t i = 0; i < arity; ++i) {
        if (*word++ != operand_type(i)) return false;
      }
      for (std::size_t i = 0; i < attributes.size(); ++i) {
        if (*word++ != attributes[i]) return false;
      }
      return true;
    };
    return signature_index_.find(hash_of(&op, attributes, arity, operand_type), matches);
  }
  /// That of an input or a parameter.
  SignatureId leaf_signature(TypeId type) {
    return types_[type].leaf != HashIndex::absent ? types_[type].leaf : add_leaf_signature(type);
  }
  /// A scalar i64.
  static TypeId index_type(DeviceId device) { return device; }
  /// Valid until the next one is added.
  const Signature& signature(SignatureId id) const { return signatures_[id]; }

  /// Ops that are made at run time, each for a signature that serves as its key. Null if there is
  /// none yet. It lasts as long as the signatures that name it.
  Op* made_op(SignatureId key) const {
    const auto found = made_ops_.find(key);
    return found == made_ops_.end() ? nullptr : found->second.get();
  }
  /// `bytes` is about how much memory the op holds.
  Op& add_made_op(SignatureId key, std::shared_ptr<Op> op, std::size_t bytes) {
    words_ += bytes / 8;
    return *(made_ops_[key] = std::move(op));
  }
  /// The shape rule of an op that is never recorded, but only makes such keys.
  static void infer_key(Inference& node) { node.give({}); }

  struct Extent {
    std::size_t types = 0, signatures = 0, blocks = 0, block_used = 0, words = 0;
    bool operator==(const Extent&) const = default;
  };
  Extent extent() const {
    return {types_.size(), signatures_.size(), blocks_.size(), block_used_, words_};
  }
  /// Whether far more has gathered than that many nodes can need.
  bool overgrown(std::size_t nodes) const { return words_ > (1U << 21) + 128 * nodes; }
  /// Forgets what has been added since.
  void truncate(const Extent& extent) noexcept;

 private:
  template <class OperandType>
  static Hash hash_of(const Op* op, Attributes attributes, std::size_t arity,
                      const OperandType& operand_type) {
    Hash hash(reinterpret_cast<std::uintptr_t>(op));
    for (std::size_t i = 0; i < arity; ++i) hash.add(operand_type(i));
    for (std::size_t i = 0; i < attributes.size(); ++i)
      hash.add(attributes[i] ^ attributes[i] >> 32);
    return hash;
  }
  static Hash hash_of(const Type& type);
  SignatureId add_signature(Hash hash, const Op& op, Attributes given, std::size_t arity,
                            const void* context, TypeId (*operand_type)(const void*, std::size_t));
  SignatureId add_leaf_signature(TypeId type);
  /// Adds a kin if the signature, which is about to be added, is the first of it.
  SignatureId find_kin(const Signature& signature);
  /// A copy that stays where it is for as long as the catalog lasts.
  template <class T>
  std::span<const T> keep(std::span<const T> values);

  Recycler* recycler_;
  std::vector<Device> devices_;
  LastingHashIndex type_index_, signature_index_, kin_index_;
  struct Kin {
    std::span<const std::int64_t> words;  ///< all that its signatures have in common
    SignatureId first;
  };
  std::vector<Kin> kins_;
  std::size_t words_ = 0;  ///< a measure of the memory held
  struct KnownType {
    const Type* type;
    std::size_t bytes;
    SignatureId leaf = HashIndex::absent;
  };
  std::vector<RawArray<std::byte>> blocks_;  ///< of keep()
  std::size_t block_used_ = 0;               ///< of the last
  std::vector<KnownType> types_;
  std::vector<Signature> signatures_;
  std::map<SignatureId, std::shared_ptr<Op>> made_ops_;
};

}  // namespace ebb::detail
