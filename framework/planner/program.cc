// Batches a request, differentiates it and finds what is dead.
#include "framework/planner/program.h"

#include "framework/core_ops.h"
#include "framework/differentiate.h"

namespace ebb::detail {
namespace {

void add_gradient(const Request& request, Program& program, bool defer_products) {
  Tape& tape = *program.tape;
  const Entries& entries = program.entries;
  if (!entries.is_active(entries[entries.loss].head)) return;
  List<NodeId> sources;
  Map<NodeId, EntryId> parameters;
  for (const EntryId id : request.notable) {
    if (!entries[id].has(Entry::gradient) || !entries.is_active(id)) continue;
    parameters[sources.emplace_back(program.places[id].node())] = id;
  }
  if (program.earlier_levels != no_node) sources.push_back(program.earlier_levels);
  const NodeId loss = program.places[entries.loss].node();
  const Seed seed{loss, handle_of(fill(tape, tape[loss].type, 1)).index};
  const auto add_term = [&](NodeId parameter, NodeId term) {
    program.terms.push_back({parameters[parameter], term, tape.size()});
  };
  differentiate(tape, {&seed, 1}, sources, std::cref(add_term), defer_products);
}

void find_needed(const Request& request, Program& program) {
  const Tape& tape = *program.tape;
  program.facts.resize(tape.size());
  List<NodeId> pending;
  const auto need = [&](NodeId id) {
    if (id != no_node && !std::exchange(program.facts[id].needed, true)) pending.push_back(id);
  };
  for (const Program::Term& term : program.terms) need(term.term);
  for (const EntryId id : request.notable) {
    if (program.entries[id].has(Entry::wanted)) need(program.places[id].node());
  }
  List<bool> runs(tape.size());
  while (!pending.empty()) {
    const NodeId id = pending.back(), head = id - tape[id].output;
    pending.pop_back();
    need(program.facts[id].stored_as);
    if (program.facts[id].stored_as != no_node || runs[head]) continue;
    runs[head] = true;
    for (const NodeId operand : tape.operands(head)) need(operand);
    if (const Route* route = Routes::route_of(tape, head); route && route->feedback) {
      for (const std::uint32_t slot : route->back_sources) need(route->feedback->sources[slot]);
    }
  }
}

}  // namespace

Program::Program(Catalog& catalog, const Request& request)
    : entries(catalog, request),
      tape(Tape::create(catalog, nullptr)),
      routes(std::make_unique<Routes>(*tape)),
      places(entries.size()) {}

Program make_program(const Tape& graph, const Request& request, bool batching, bool with_loops) {
  Program program(graph.catalog(), request);
  Batches batches = batching ? find_batches(graph.catalog(), program.entries, with_loops)
                             : no_batches(program.entries);
  record_batches(graph, request, batches, program);
  program.notes = std::move(batches.notes);
  if (request.is_backward()) add_gradient(request, program, batching);
  find_needed(request, program);
  return program;
}

}  // namespace ebb::detail
