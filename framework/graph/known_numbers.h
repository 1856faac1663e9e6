// The nodes of the numbers that expressions have written, so that equal numbers are one node.
#pragma once

#include <optional>

#include "framework/ir/tape.h"

namespace ebb::detail {

/// It may miss a number once a thousand or so others have followed it.
class KnownNumbers {
 public:
  std::optional<NodeId> find(std::uint64_t bits, TypeId type) const {
    std::uint32_t place = latest_[chain_of(bits)];
    for (int tries = 0; place != 0 && tries < 8; ++tries) {
      const Number& number = numbers_[place - 1];
      if (number.bits == bits && number.type == type) return number.node;
      place = number.earlier;
    }
    return {};
  }

  void add(std::uint64_t bits, TypeId type, NodeId node) {
    numbers_.push_back({bits, type, node, latest_[chain_of(bits)]});
    latest_[chain_of(bits)] = static_cast<std::uint32_t>(numbers_.size());
  }

  /// Forgets all but the first `nodes` nodes.
  void truncate(std::size_t nodes) noexcept {
    for (; !numbers_.empty() && numbers_.back().node >= nodes; numbers_.pop_back()) {
      latest_[chain_of(numbers_.back().bits)] = numbers_.back().earlier;
    }
  }

 private:
  // Places count from 1.
  struct Number {
    std::uint64_t bits;
    TypeId type;
    NodeId node;
    std::uint32_t earlier;  ///< in its chain
  };

  static std::size_t chain_of(std::uint64_t bits) { return Hash(bits).value() >> 24; }

  std::vector<Number> numbers_;
  std::array<std::uint32_t, 256> latest_{};  ///< by chain
};

}  // namespace ebb::detail
