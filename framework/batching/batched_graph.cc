// Batches a request, differentiates it and finds what is dead.
#include "framework/batching/batched_graph.h"

#include "framework/ir/core_ops.h"
#include "framework/ir/differentiate.h"

namespace ebb::detail {
namespace {

void add_gradient(const Request& request, BatchedGraph& batched_graph, bool defer_products) {
  Tape& tape = *batched_graph.tape;
  const Entries& entries = batched_graph.entries;
  if (!entries.is_active(entries[entries.loss].head)) return;
  List<NodeId> sources;
  Map<NodeId, EntryId> parameters;
  for (const EntryId id : request.notable) {
    if (!entries[id].has(Entry::gradient) || !entries.is_active(id)) continue;
    parameters[sources.emplace_back(batched_graph.places[id].node())] = id;
  }
  if (batched_graph.earlier_levels != no_node) sources.push_back(batched_graph.earlier_levels);
  const NodeId loss = batched_graph.places[entries.loss].node();
  const Seed seed{loss, handle_of(fill(tape, tape[loss].type, 1)).index};
  const auto add_term = [&](NodeId parameter, NodeId term) {
    batched_graph.terms.push_back({parameters[parameter], term, tape.size()});
  };
  differentiate(tape, {&seed, 1}, sources, std::cref(add_term), defer_products);
}

void find_needed(const Request& request, BatchedGraph& batched_graph) {
  const Tape& tape = *batched_graph.tape;
  batched_graph.facts.resize(tape.size());
  List<NodeId> pending;
  const auto need = [&](NodeId id) {
    if (id != no_node && !std::exchange(batched_graph.facts[id].needed, true))
      pending.push_back(id);
  };
  for (const BatchedGraph::Term& term : batched_graph.terms) need(term.term);
  for (const EntryId id : request.notable) {
    if (batched_graph.entries[id].has(Entry::wanted)) need(batched_graph.places[id].node());
  }
  List<bool> runs(tape.size());
  while (!pending.empty()) {
    const NodeId id = pending.back(), head = id - tape[id].output;
    pending.pop_back();
    need(batched_graph.facts[id].stored_as);
    if (batched_graph.facts[id].stored_as != no_node || runs[head]) continue;
    runs[head] = true;
    for (const NodeId operand : tape.operands(head)) need(operand);
    if (const Route* route = Routes::route_of(tape, head); route && route->feedback) {
      for (const std::uint32_t slot : route->back_sources) need(route->feedback->sources[slot]);
    }
  }
}

/// A value that is computed a second time is usually kept. A read that is to spare memory keeps
/// only those that new ops read, and the live ones.
void find_notable(const Request& request, BatchedGraph& batched_graph) {
  const Entries& entries = batched_graph.entries;
  const bool is_sparing = !request.keeps_all && !request.is_backward();
  List<bool> is_newly_read(is_sparing ? entries.size() : 0);
  for (const EntryId head : entries.heads.first(is_sparing ? entries.heads.size() : 0)) {
    const Entry& op = entries[head];
    if (op.has(Entry::again)) continue;
    for (const EntryId id : request.edges.subspan(op.first_operand, op.arity))
      is_newly_read[id] = true;
  }
  for (const EntryId id : request.notable) {
    if (batched_graph.places[id].kind != Link::Kind::node) continue;
    BatchedGraph::NodeFacts& facts = batched_graph.facts[batched_graph.places[id].source];
    facts.live |= entries[id].has(Entry::live);
    facts.store |= entries[id].has(Entry::store) && !entries[id].has(Entry::stored);
    facts.wanted |= entries[id].has(Entry::wanted);
    facts.again |= entries[id].has(Entry::again) &&
                   (!is_sparing || is_newly_read[id] || entries[id].has(Entry::live));
  }
}

/// A CPU pays for each row of padding. A GPU, and a small step, pay mostly for each new plan.
std::uint32_t fineness_for(const Catalog& catalog, const Entries& entries, const Batches& batches) {
  const auto is_opaque = [&](const Batch& batch) {
    return catalog.signature(entries[batches.members[batch.first]].signature)
        .op->has(Op::is_opaque);
  };
  if (!batches.is_irregular || std::ranges::any_of(batches.all, is_opaque)) return 0;
  std::size_t bytes = 0;
  for (const Batch& batch : batches.all)
    bytes += batch.count * catalog.bytes(entries[batches.members[batch.first]].type);
  return catalog.devices()[0].is_gpu() || bytes < 1 << 19 ? 8 : 64;
}

}  // namespace

BatchedGraph::BatchedGraph(Catalog& catalog, const Request& request)
    : entries(catalog, request),
      tape(Tape::create(catalog, nullptr)),
      routes(std::make_unique<Routes>(*tape)),
      places(entries.size()) {}

BatchedGraph make_batched_graph(const Tape& graph, const Request& request, const Passes& passes,
                                std::uint32_t shifts) {
  Catalog& catalog = graph.catalog();
  BatchedGraph batched_graph(catalog, request);
  batched_graph.shifts = shifts;
  const Batches& batches = batched_graph.grouped =
      passes.batching ? find_batches(catalog, batched_graph.entries, passes.loops, shifts)
                      : no_batches(batched_graph.entries);
  if (passes.plan_reuse)
    batched_graph.routes->fineness = fineness_for(catalog, batched_graph.entries, batches);
  record_batches(graph, request, batched_graph);
  if (request.is_backward()) add_gradient(request, batched_graph, passes.batching && shifts == 1);
  find_needed(request, batched_graph);
  find_notable(request, batched_graph);
  return batched_graph;
}

}  // namespace ebb::detail
