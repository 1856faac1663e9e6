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

}  // namespace

BatchedGraph::BatchedGraph(Catalog& catalog, const Request& request)
    : entries(catalog, request),
      tape(Tape::create(catalog, nullptr)),
      routes(std::make_unique<Routes>(*tape)),
      places(entries.size()) {}

BatchedGraph make_batched_graph(const Tape& graph, const Request& request, bool batching,
                                bool with_loops) {
  BatchedGraph batched_graph(graph.catalog(), request);
  Batches batches = batching ? find_batches(graph.catalog(), batched_graph.entries, with_loops)
                             : no_batches(batched_graph.entries);
  record_batches(graph, request, batches, batched_graph);
  batched_graph.notes = std::move(batches.notes);
  if (request.is_backward()) add_gradient(request, batched_graph, batching);
  find_needed(request, batched_graph);
  return batched_graph;
}

}  // namespace ebb::detail
