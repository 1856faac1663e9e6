// Decodes a request, differentiates it and finds what is dead.
#include "framework/planner/program.h"

#include "framework/core_ops.h"
#include "framework/differentiate.h"

namespace ebb::detail {
namespace {

void decode(const Tape& graph, const Request& request, Program& program) {
  Tape& tape = *program.tape;
  const std::uint32_t* word = request.key.data();
  std::uint32_t bindings = 0;
  program.entries.reserve(request.nodes.size());
  for (const NodeId original : request.nodes) {
    Program::Entry& entry = program.entries.emplace_back(Program::Entry{*word++});
    if (entry.has(Request::stored)) entry.value = bindings++;
    if (entry.has(Request::gradient)) entry.gradient = bindings++;
    if (entry.has(Request::leaf)) {
      record_leaf(tape, *word++, graph.location(original));
    } else if (!entry.has(Request::further_output)) {
      const SignatureId signature = *word++;
      const std::uint32_t arity = tape.catalog().signature(signature).arity;
      tape.append(signature, {word, arity}, graph.location(original));
      word += arity;
    }
  }
}

void add_gradient(NodeId loss, Program& program) {
  std::vector<NodeId> parameters;
  for (NodeId id = 0; id < program.entries.size(); ++id) {
    if (program.entries[id].has(Request::gradient)) parameters.push_back(id);
  }
  program.differentiated =
      differentiate(*program.tape, loss, parameters, [&](NodeId parameter, NodeId term) {
        program.terms.push_back({parameter, term, program.tape->size()});
      });
}

void find_needed(Program& program) {
  const Tape& tape = *program.tape;
  program.needed.resize(tape.size());
  for (const Program::Term& term : program.terms) program.needed[term.term] = true;
  for (NodeId id = 0; id < program.entries.size(); ++id) {
    if (program.entries[id].has(Request::wanted)) program.needed[id] = true;
  }
  bool runs = false;
  for (NodeId id = tape.size(); id-- > 0;) {
    runs |= program.needed[id] && !program.is_stored(id);
    if (tape[id].output > 0 || !std::exchange(runs, false)) continue;
    for (const NodeId operand : tape.operands(id)) program.needed[operand] = true;
  }
}

}  // namespace

Program make_program(const Tape& graph, const Request& request) {
  Program program;
  program.tape = Tape::create(graph.catalog(), nullptr);
  decode(graph, request, program);
  program.backward = request.key.back() != Request::no_loss;
  if (program.backward) add_gradient(request.key.back(), program);
  find_needed(program);
  return program;
}

}  // namespace ebb::detail
