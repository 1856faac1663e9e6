// Learning motifs from recurrences, and finding them on a tape.
#include "framework/batching/motifs.h"

#include <algorithm>

#include "framework/ir/core_ops.h"

namespace ebb::detail {
namespace {

// With less, there is little to gain.
constexpr NodeId least_motif_nodes = 512;
constexpr std::uint32_t least_motif_parts = 3, least_motif_levels = 3;
constexpr std::size_t most_motifs = 16;

/// Fills in what matching needs, from the ops `heads` in their order on the tape. Gives the nodes
/// of the motif's values, or none if the last op does not need all others.
List<NodeId> describe_motif(const Tape& tape, std::span<const NodeId> heads, Motif& motif) {
  const auto head_of = [&](NodeId id) { return id - tape[id].output; };
  List<NodeId> nodes;
  for (const NodeId head : heads) {
    for (const NodeId operand : tape.operands(head)) {
      if (!std::ranges::binary_search(heads, head_of(operand)) &&
          std::ranges::count(nodes, operand) == 0)
        nodes.push_back(operand);
    }
  }
  motif.arguments = static_cast<std::uint32_t>(nodes.size());
  for (const NodeId head : heads) {
    for (NodeId k = 0; k < tape.signature(head).outputs.size(); ++k) nodes.push_back(head + k);
  }
  motif.values = static_cast<std::uint32_t>(nodes.size());
  const auto value_of = [&](NodeId id) {
    return static_cast<std::uint32_t>(std::ranges::find(nodes, id) - nodes.begin());
  };
  Set<std::uint32_t> reached{value_of(heads.back())};
  for (auto head = heads.rbegin(); head != heads.rend(); ++head) {
    if (!reached.contains(value_of(*head))) return {};
    motif.parts.push_back({tape[*head].signature, value_of(*head),
                           static_cast<std::uint32_t>(tape.signature(*head).outputs.size()),
                           tape[*head].arity});
    for (const NodeId operand : tape.operands(*head)) {
      const std::uint32_t output = value_of(operand) < motif.arguments ? 0 : tape[operand].output;
      const std::uint32_t value = value_of(operand) - output;
      motif.sources.push_back({value, output, reached.insert(value).second});
    }
  }
  return nodes;
}

/// Gives the catalog's own copy of the motif, with its steps. `nodes` are the values of one call.
Motif& intern_motif(const Tape& tape, Motif motif, std::span<const NodeId> nodes) {
  static constexpr Op key_op{
      .name = "motif", .infer = Catalog::infer_key, .traits = Op::spans_devices};
  Catalog& catalog = tape.catalog();
  List<std::int64_t> words{std::ssize(motif.parts), std::ssize(motif.outputs)};
  for (const Motif::Part& part : motif.parts) {
    const Node& node = tape[nodes[part.first_value]];
    words.insert(words.end(),
                 {part.signature, reinterpret_cast<std::intptr_t>(node.file), node.line});
  }
  for (const Motif::Source& source : motif.sources) words.push_back(source.value + source.output);
  words.insert(words.end(), motif.outputs.begin(), motif.outputs.end());
  words.insert(words.end(), motif.weights.begin(), motif.weights.end());
  const auto type_of = [&](std::size_t i) { return tape[nodes[i]].type; };
  const std::span<const std::int64_t> attributes = words;
  if (Op* known = catalog.made_op(catalog.find(key_op, attributes, motif.arguments, type_of)))
    return static_cast<Motif&>(*known);

  const auto kept = std::make_shared<Motif>(std::move(motif));
  const Tape::Owner body = Tape::create(catalog, nullptr);
  List<NodeId> leaves, operands;
  for (std::size_t i = 0; i < kept->arguments; ++i)
    leaves.push_back(record_leaf(*body, kept->argument_types.emplace_back(type_of(i)), {}));
  for (auto part = kept->parts.rbegin(); part != kept->parts.rend(); ++part) {
    const NodeId head = nodes[part->first_value];
    operands.clear();
    for (const NodeId operand : tape.operands(head))
      operands.push_back(static_cast<NodeId>(std::ranges::find(nodes, operand) - nodes.begin()));
    const Tape::Site site(*body, tape.location(head), tape.part_of(head));
    body->append(part->signature, operands, {});
  }
  kept->address = static_cast<const Op*>(kept.get());
  define_op(*kept, *body, leaves, std::exchange(kept->outputs, {}));
  // The catalog owns it before a signature names it, and keeps or forgets both together.
  catalog.add_made_op(catalog.intern(key_op, attributes, kept->arguments, type_of), kept,
                      sizeof(Motif) + 4 * sizeof(Trace::Step) * kept->steps.size());
  return *kept;
}

/// Whether the request has no call of the motif, or would teach it: the calls make a recurrence,
/// each needs its last op, and every result is used.
bool serves(const Motif& motif, const BatchedGraph& batched_graph) {
  const Batches& batches = batched_graph.grouped;
  const auto is_call = [&](const Batch& batch) {
    return batched_graph.entries[batches.members[batch.first]].signature == motif.signature;
  };
  bool has_calls = false;
  for (const Batch& batch : batches.all) {
    if (!is_call(batch)) continue;
    has_calls = true;
    for (const EntryId head : std::span(batches.members).subspan(batch.first, batch.count)) {
      if (batches.uses[head + motif.outputs.size() - 1] == 0) return false;
    }
  }
  return !has_calls || std::ranges::any_of(batches.recurrences, [&](const Recurrence& loop) {
    return loop.levels.size() >= least_motif_levels && is_call(batches.all[loop.first_batch]) &&
           std::find(loop.exported.begin(), loop.exported.end(), false) == loop.exported.end();
  });
}

}  // namespace

void Motifs::begin(const Tape& tape, NodeId loss) {
  first_ = std::min(end_, loss);
  end_ = loss;
  has_learnt_ = end_ - first_ < least_motif_nodes;
  in_use_.assign(known_.begin(), has_learnt_ ? known_.begin() : known_.end());
  find_calls(tape);
}

bool Motifs::match(const Tape& tape, const Motif& motif, NodeId last) {
  constexpr unsigned notable =
      Node::worth_keeping | Node::spared | Node::held | Node::store | Node::looks_up;
  NodeId* const values = values_.data();
  values[motif.parts[0].first_value] = last;
  const Motif::Source* source = motif.sources.data();
  for (const Motif::Part& part : motif.parts) {
    const NodeId head = values[part.first_value];
    if (head - first_ >= end_ - first_ || head + part.outputs > end_ ||
        tape[head].signature != part.signature || tape[head].output != 0 ||
        owners_[head - first_] != 0)
      return false;
    for (NodeId k = 0; k < part.outputs; ++k) {
      if (tape[head + k].value || tape[head + k].has(notable)) return false;
      values[part.first_value + k] = head + k;
    }
    for (const NodeId operand : tape.operands(head)) {
      if (source->is_first) {
        values[source->value] = operand - source->output;
      } else if (values[source->value] != operand - source->output) {
        return false;
      }
      ++source;
    }
  }
  // Then no argument needs a result, not even through other calls.
  NodeId first_result = no_node;
  for (const std::uint32_t output : motif.outputs)
    first_result = std::min(first_result, values[output]);
  for (const NodeId argument : std::span(values, motif.arguments)) {
    if (argument >= first_result && tape[argument].arity > 0) return false;
  }
  return std::ranges::none_of(motif.weights,
                              [&](std::uint32_t i) { return tape[values[i]].has(Node::varies); });
}

void Motifs::find_calls(const Tape& tape) {
  calls_.clear();
  nodes_.clear();
  owners_.assign(in_use_.empty() ? 0 : end_ - first_, 0);
  for (auto at = static_cast<NodeId>(owners_.size()); at-- > 0;) {
    if (owners_[at] != 0) continue;
    for (const Motif* motif : in_use_) {
      if (tape[first_ + at].signature != motif->parts[0].signature ||
          tape[first_ + at].line != motif->steps.back().where.line ||
          !match(tape, *motif, first_ + at))
        continue;
      calls_.push_back({motif, static_cast<std::uint32_t>(nodes_.size())});
      nodes_.insert(nodes_.end(), values_.begin(), values_.begin() + motif->arguments);
      for (const std::uint32_t output : motif->outputs) nodes_.push_back(values_[output]);
      for (std::uint32_t value = motif->arguments; value < motif->values; ++value)
        owners_[values_[value] - first_] = static_cast<std::uint32_t>(calls_.size());
      break;
    }
  }
}

Motif* Motifs::learn(const Tape& tape, const Request& request, const Batches& batches,
                     const Recurrence& loop) {
  if (loop.statements < least_motif_parts) return nullptr;
  const auto statements = std::span(batches.all).subspan(loop.first_batch, loop.statements);
  const auto node_at = [&](const Batch& statement, std::uint32_t row) {
    return request.nodes[batches.members[statement.first + row]];
  };
  // In the first level, arguments may be the same by chance.
  const std::uint32_t example = statements[0].count - 1;
  List<NodeId> heads;
  for (const Batch& statement : statements) {
    const NodeId head = heads.emplace_back(node_at(statement, example));
    if (tape[head].value || call_of(head) || tape.signature(head).op->has(Op::is_cell) ||
        is_junction(tape, head))
      return nullptr;
  }
  const Batch& last = statements[std::ranges::max_element(heads) - heads.begin()];
  std::ranges::sort(heads);
  Motif motif;
  const List<NodeId> nodes = describe_motif(tape, heads, motif);
  if (nodes.empty() || motif.arguments > 63) return nullptr;

  const auto value_of = [&](NodeId id) {
    return static_cast<std::uint32_t>(std::ranges::find(nodes, id) - nodes.begin());
  };
  auto is_exported = loop.exported.begin();
  for (const Batch& statement : statements) {
    const NodeId head = node_at(statement, example);
    for (NodeId k = 0; k < tape.signature(head).outputs.size(); ++k) {
      if (*is_exported++) motif.outputs.push_back(value_of(head + k));
    }
    for (std::uint64_t rest = statement.weights; rest != 0; rest &= rest - 1)
      motif.weights.push_back(value_of(tape.operands(head)[std::countr_zero(rest)]));
  }
  std::ranges::sort(motif.outputs);
  std::ranges::sort(motif.weights);
  values_.resize(std::max<std::size_t>(values_.size(), motif.values));
  owners_.resize(end_ - first_);
  for (std::uint32_t row = 0; row < last.count; ++row) {
    const NodeId id = node_at(last, row);
    if (tape[id].line != tape[heads.back()].line || !match(tape, motif, id)) return nullptr;
  }
  Motif& kept = intern_motif(tape, std::move(motif), nodes);
  kept.signature = tape.catalog().intern(kept, {}, kept.arguments,
                                         [&](std::size_t i) { return kept.argument_types[i]; });
  return kept.is_refused ? nullptr : &kept;
}

bool Motifs::review(const Tape& tape, const Request& request, const BatchedGraph& batched_graph) {
  const auto is_unfit = [&](const Motif* motif) {
    return request.splits_call || !serves(*motif, batched_graph);
  };
  if (std::ranges::any_of(in_use_, is_unfit)) {
    for (Motif* motif : in_use_) motif->is_refused = has_learnt_ && is_unfit(motif);
    std::erase_if(known_, [](const Motif* motif) { return motif->is_refused; });
    in_use_.clear();
  } else {
    if (std::exchange(has_learnt_, true)) return false;
    const std::size_t before = in_use_.size();
    for (const Recurrence& loop : batched_graph.grouped.recurrences) {
      Motif* motif = learn(tape, request, batched_graph.grouped, loop);
      if (motif && std::ranges::count(in_use_, motif) == 0 && in_use_.size() < most_motifs)
        in_use_.push_back(motif);
    }
    if (in_use_.size() == before) return false;
    known_ = in_use_;
  }
  find_calls(tape);
  return true;
}

}  // namespace ebb::detail
