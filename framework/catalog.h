// Gives small numbers to the types and signatures that a graph meets, so that nodes are small,
// shape rules run once, and equal structure can be recognised by comparing integers.
#pragma once

#include <ebb/context.h>

#include <memory>

#include "framework/op.h"
#include "framework/planning_memory.h"

namespace ebb::detail {

using SignatureId = std::uint32_t;

/// Numbers distinct sequences of words from 0. Equal means equal in every word, not just in hash.
class Interner {
 public:
  static constexpr std::uint32_t absent = ~std::uint32_t{0};

  /// `word(i)` gives the sequence, so that it need not be gathered first.
  template <class Word>
  std::uint32_t find(std::size_t size, const Word& word) const {
    for (std::size_t slot = hash(size, word);; ++slot) {
      const std::uint32_t id = slots_[slot & (slots_.size() - 1)];
      if (id == absent) return absent;
      const std::span<const std::int64_t> known = (*this)[id];
      if (known.size() != size) continue;
      std::size_t same = 0;
      while (same < size && known[same] == word(same)) ++same;
      if (same == size) return id;
    }
  }
  /// Adds a sequence that find() does not know.
  std::uint32_t add(std::vector<std::int64_t> words);

  /// Finds it, or else adds it.
  template <class Word>
  std::uint32_t intern(std::size_t size, const Word& word) {
    const std::uint32_t id = find(size, word);
    return id != absent ? id : add(gather(size, word));
  }
  template <class Word>
  static std::vector<std::int64_t> gather(std::size_t size, const Word& word) {
    std::vector<std::int64_t> words(size);
    for (std::size_t i = 0; i < size; ++i) words[i] = word(i);
    return words;
  }

  /// Stays valid as more are added.
  std::span<const std::int64_t> operator[](std::uint32_t id) const { return sequences_[id]; }
  /// A measure of the memory held, in words.
  std::size_t weight() const { return weight_; }

 private:
  template <class Word>
  static std::size_t hash(std::size_t size, const Word& word) {
    std::uint64_t mixed = 0;
    for (std::size_t i = 0; i < size; ++i) {
      mixed = ((mixed >> 29) ^ mixed ^ static_cast<std::uint64_t>(word(i))) * 0x9E3779B97F4A7C15;
    }
    return mixed >> 32;
  }
  void place(std::uint32_t id);

  std::vector<std::vector<std::int64_t>> sequences_;
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(64, absent);
  std::size_t weight_ = 0;
};

/// An op with its attributes and operand types. Nodes that share one do the same work.
struct Signature {
  const Op* op = nullptr;
  std::uint32_t arity = 0;
  Attributes attributes;
  std::vector<TypeId> outputs;
  bool differentiable = false;
  /// Why nodes with this signature cannot be batched, or null.
  const char* obstacle = nullptr;
  const std::int64_t* operand_types = nullptr;

  TypeId operand_type(std::size_t i) const { return static_cast<TypeId>(operand_types[i]); }
};

class Catalog {
 public:
  explicit Catalog(const Context& context);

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
    const auto word = [&](std::size_t i) -> std::int64_t {
      if (i == 0) return reinterpret_cast<std::intptr_t>(&op);
      if (i == 1) return static_cast<std::int64_t>(arity);
      return i < 2 + arity ? operand_type(i - 2) : attributes[i - 2 - arity];
    };
    const std::size_t size = 2 + arity + attributes.size();
    const SignatureId id = signature_ids_.find(size, word);
    if (id != Interner::absent) [[likely]] {
      return id;
    }
    return add_signature(op, arity, Interner::gather(size, word));
  }
  /// Valid until the next one is added.
  const Signature& signature(SignatureId id) const { return signatures_[id]; }

  /// For lists that die with the making of one plan.
  PlanningMemory* planning() const { return planning_.get(); }

  /// Whether so much has gathered that the owner should start a new catalog when it can.
  bool overgrown() const { return type_ids_.weight() + signature_ids_.weight() > (1U << 22); }

 private:
  SignatureId add_signature(const Op& op, std::size_t arity, std::vector<std::int64_t> words);

  std::vector<Device> devices_;
  Interner type_ids_, signature_ids_;
  struct KnownType {
    std::unique_ptr<Type> type;
    std::size_t bytes;
  };
  std::vector<KnownType> types_;
  std::vector<Signature> signatures_;
  std::unique_ptr<PlanningMemory> planning_ = std::make_unique<PlanningMemory>();
};

}  // namespace ebb::detail
