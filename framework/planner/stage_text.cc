// A request as text after each stage of planning.
#include "framework/planner/stage_text.h"

#include "framework/ir/core_ops.h"
#include "framework/planner/launch_notes.h"

namespace ebb::detail {
namespace {

/// Escapes what would break a line, as a user's name for an op or a file may hold anything.
std::string printable(std::string_view name) {
  const std::string quoted = fmt::format("{:?}", name);
  return quoted.substr(1, quoted.size() - 2);
}

/// "linear backward, model.cc:12". The op is left out if the line `shows` it already.
std::string comment_on(const Work& work, std::string_view shows = {}) {
  const std::string op = work.op == shows ? "" : work.op + (work.backward ? " backward" : "");
  const std::string text = op + (op.empty() || work.where.empty() ? "" : ", ") + work.where;
  return text.empty() ? "" : "  # " + printable(text);
}

/// "v3: f32 [2], v4: f32 [2]", for the outputs of one op.
std::string declare(char prefix, std::uint32_t first, std::size_t count, const Catalog& catalog,
                    const std::function<TypeId(std::uint32_t)>& type_of) {
  return abridged(count, [&](std::size_t k) {
    const Type& type = catalog.type(type_of(first + static_cast<std::uint32_t>(k)));
    const std::string device =
        type.device == 0 ? "" : " on " + catalog.devices()[type.device].name();
    return fmt::format("{}{}: {} {}{}", prefix, first + k, type.dtype, type.shape, device);
  });
}

}  // namespace

StageText::StageText(std::string& text, const Tape& graph, const Request& request,
                     const BatchedGraph& batched_graph, const LoweredGraph& lowered,
                     const std::map<BufferId, std::string>& parameters)
    : text_(text), batched_graph_(batched_graph), printer_{lowered} {
  for (const auto& [buffer, name] : parameters) printer_.names[buffer] = fmt::format("{:?}", name);
  printer_.comment = [&](const Step& step) {
    return comment_on(origin_of(batched_graph, step.node));
  };

  text_ = "== request\n";
  for (EntryId id = 0; id < request.entries.size(); ++id) {
    const Entry& entry = request.entries[id];
    if (entry.has(Entry::stored)) printer_.names.try_emplace(entry.binding, fmt::format("v{}", id));
    if (entry.head == id) add_entry(graph, request, id);
  }
  text_ += "== batch\n";
  const Tape& tape = *batched_graph.tape;
  for (NodeId id = 0; id < tape.size(); ++id) {
    if (tape[id].output == 0) add_node(id);
    if (request.is_backward() && id == batched_graph.places[request.loss].node())
      text_ += "== differentiate\n";
  }
  for (const BatchedGraph::Term& term : batched_graph.terms) {
    text_ += fmt::format("{} += n{}\n",
                         printer_.buffer(request.entries[term.parameter].binding + 1), term.term);
  }
}

void StageText::add_entry(const Tape& graph, const Request& request, EntryId head) {
  const Entry& entry = request.entries[head];
  const NodeId node = request.nodes[head];
  const char* op = graph.signature(node).op->name;
  std::size_t outputs = 1;
  while (head + outputs < request.entries.size() && request.entries[head + outputs].head == head)
    ++outputs;
  text_ += declare('v', head, outputs, graph.catalog(),
                   [&](EntryId id) { return request.entries[id].type; });
  if (entry.has(Entry::parameter)) {
    text_ += fmt::format(" = parameter {}\n", printer_.buffer(entry.binding));
    return;
  }
  const auto operand = [&](std::size_t i) {
    return fmt::format("v{}", request.edges[entry.first_operand + i]);
  };
  std::string value = fmt::format("{}({})", printable(op), abridged(entry.arity, operand));
  if (entry.arity == 0 && entry.has(Entry::stored)) {
    value = graph[node].has(Node::constant) ? "number"
            : graph[node].has(Node::input)  ? "input"
                                            : "stored";
  }
  const Work origin{"", graph.called(node), file_and_line(graph.location(node))};
  text_ += fmt::format(" = {}{}\n", value, comment_on(origin, op));
}

void StageText::add_node(NodeId head) {
  const Tape& tape = *batched_graph_.tape;
  const Signature& signature = tape.signature(head);
  bool runs = false;
  for (NodeId id = head; id < head + signature.outputs.size(); ++id) {
    const BatchedGraph::NodeFacts& facts = batched_graph_.facts[id];
    if (facts.needed && facts.stored_as != no_node)
      text_ += fmt::format("n{} = n{}\n", id, facts.stored_as);
    runs |= facts.needed && facts.stored_as == no_node;
  }
  if (!runs) return;
  const Work origin{"", tape.called(head), file_and_line(tape.location(head))};
  text_ += fmt::format("{} = {}({}){}\n",
                       declare('n', head, signature.outputs.size(), tape.catalog(),
                               [&](NodeId id) { return tape[id].type; }),
                       printable(signature.op->name), arguments_of(head),
                       comment_on(origin, signature.op->name));
}

std::string StageText::arguments_of(NodeId head) const {
  const Tape& tape = *batched_graph_.tape;
  if (const std::optional<double> value = fill_value(tape, head)) return fmt::format("{}", *value);
  const Route* route = Routes::route_of(tape, head);
  if (!route) {
    const std::span<const NodeId> operands = tape.operands(head);
    return abridged(operands.size(),
                    [&](std::size_t i) { return fmt::format("n{}", operands[i]); });
  }
  return abridged(route->links.size(), [&](std::size_t i) {
    const Link& link = route->links[i];
    const std::string to = link.to == i ? "" : fmt::format("{}: ", link.to);
    if (link.kind == Link::Kind::binding) return to + printer_.buffer(link.source);
    const NodeId source =
        link.kind == Link::Kind::back ? route->feedback->sources[link.source] : link.source;
    if (source == no_node) return to + "0";
    return fmt::format("{}n{}{}", to, source,
                       link.row == whole_value ? "" : fmt::format("[{}]", link.row));
  });
}

void StageText::add(const char* stage) {
  const std::string before = std::exchange(steps_, printer_.steps());
  text_ += fmt::format("== {}{}", stage, steps_ == before ? ": no change\n" : "\n" + steps_);
}

}  // namespace ebb::detail
