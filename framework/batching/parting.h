// When ops that could be one batch do better apart, since batching them would copy too much.
#pragma once

#include "framework/batching/batched_graph.h"

namespace ebb::detail {

/// So many bytes of copies of one value make its readers a batch of their own.
constexpr std::size_t least_shared_copies = 1 << 15;

/// Whether operand `i` is much larger than the result, and some of the ops share theirs.
bool read_little_of_shared(const BatchedGraph& graph, std::span<const EntryId> ops, std::size_t i);

inline constexpr const char* too_large = "each is large enough to run alone";

/// Of ops with different sizes, moves those to the end that would bring a pack too many rows or
/// bytes. Gives the number of the others.
std::size_t put_tall_last(const BatchedGraph& graph, std::span<EntryId> ops);

/// Null if the ops should be a batch. `weights` are the operands that they share, as bits.
const char* why_alone(const BatchedGraph& graph, std::span<const EntryId> ops,
                      std::uint64_t weights, bool is_mixed);

}  // namespace ebb::detail
