// The part of a graph that one read or backward pass needs, described without any address.
#pragma once

#include <ebb/model.h>

#include "framework/ir/tape.h"

namespace ebb::detail {

using EntryId = std::uint32_t;

/// One value of a request. An op is known by its head: the entry of its first output.
struct Entry {
  enum Flag : std::uint32_t {
    leaf = 1 << 0,
    stored = 1 << 1,         ///< its value is a binding
    channels_last = 1 << 2,  ///< of the stored value
    unaligned = 1 << 3,      ///< the stored value does not start at a multiple of 16
    wanted = 1 << 4,         ///< must be a result, in row-major order
    again = 1 << 5,  ///< is likely to be needed again, so it or what it follows from is kept
    parameter = 1 << 6,
    gradient = 1 << 7,   ///< a parameter whose gradient is the binding after its value
    adds = 1 << 8,       ///< and that gradient's memory holds its value already
    varies = 1 << 9,     ///< it depends on more than parameters and numbers written in expressions
    flows = 1 << 10,     ///< a gradient would flow from here to a parameter that is to get one
    wrapped = 1 << 11,   ///< the stored value is the host program's memory
    looks_up = 1 << 12,  ///< it uses rows of a sparse parameter
    live = 1 << 13,      ///< the program can still use it, so it is kept if it is computed
    store = 1 << 14,     ///< as Node::store
    /// A fully sharded parameter. Its values in bf16 and in f16 are two further bindings.
    sharded = 1 << 15,
  };

  std::uint32_t flags = 0;
  TypeId type = 0;
  SignatureId signature = 0;
  EntryId head = 0;
  std::uint32_t first_operand = 0, arity = 0;  ///< among the edges; only a head has any
  std::uint32_t binding = 0;

  bool has(std::uint32_t any) const { return (flags & any) != 0; }
  /// Of a stored value: how many bindings it has, from `binding` on.
  std::uint32_t binding_count() const {
    return 1 + (has(gradient) ? 1 : 0) + (has(sharded) ? 2 : 0);
  }
};

/// The first four members are all that the planner may decide by, so a plan fits every request in
/// which they are the same. Operands come before their users.
struct Request {
  static constexpr EntryId no_loss = ~EntryId{0};

  std::span<const Entry> entries;
  std::span<const EntryId> edges;
  EntryId loss = no_loss;
  bool keeps_all = false;  ///< that reaches memory, and not only what the flags ask for

  // What follows from those.
  std::span<const EntryId> heads;
  bool has_cuts = false;  ///< whether an op may stop a gradient that would flow from its operand
  List<EntryId> notable;  ///< with `wanted`, `again`, `live`, `store` or `gradient`

  // What a run needs besides.
  std::span<void* const> bindings;
  std::span<const NodeId> nodes;  ///< by entry
  const Scope* only = nullptr;    ///< if set, no other parameter gets a gradient
  /// The ops and the values that calls of motifs stand for, beyond their own entries.
  std::size_t inner_ops = 0, inner_values = 0;
  bool splits_call = false;       ///< it needs such a value by itself too, and so computes it twice
  List<ParameterState*> sharded;  ///< the parameters that have stand-ins among the bindings

  bool is_backward() const { return loss != no_loss; }
};

}  // namespace ebb::detail
