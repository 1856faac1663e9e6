// Writing out a batched graph as words.
#include "framework/planner/outline.h"

#include "framework/ir/lower_route.h"

namespace ebb::detail {
namespace {

class OutlineWriter {
 public:
  OutlineWriter(const Request& request, const BatchedGraph& batched_graph)
      : request_(request),
        batched_graph_(batched_graph),
        tape_(*batched_graph.tape),
        bindings_(request.bindings.size()) {}

  Outline run() {
    for (const Entry& entry : request_.entries) {
      // A table would point at a copy of it.
      if (entry.has(Entry::channels_last)) return {};
      if (entry.has(Entry::stored)) bindings_[entry.binding].entry = &entry;
    }
    outline_.words.reserve(6 * std::size_t{tape_.size()});
    add(request_.is_backward(), request_.keeps_all, tape_.size());
    for (NodeId id = 0; id < tape_.size(); ++id) add_node(id);
    for (const BatchedGraph::Term& term : batched_graph_.terms) {
      add(term.term, term.ready);
      add_binding(request_.entries[term.parameter].binding);
    }
    return std::move(outline_);
  }

 private:
  struct Binding {
    const Entry* entry = nullptr;
    std::uint32_t number = 0;  ///< counting from 1, once it is among the slots
  };

  void add(auto... words) { (outline_.words.push_back(static_cast<std::uint32_t>(words)), ...); }

  void add_node(NodeId id) {
    const BatchedGraph::NodeFacts& facts = batched_graph_.facts[id];
    add(tape_[id].signature, facts.stored_as,
        tape_[id].arity << 8 | facts.store << 7 | facts.live << 6 | facts.needed << 5 |
            facts.placed << 4 | facts.batched << 3 | facts.cell_output << 2 | facts.wanted << 1 |
            facts.again);
    for (const NodeId operand : tape_.operands(id)) add(operand);
    if (const Route* route = Routes::route_of(tape_, id); route && facts.needed)
      add_route(*route, tape_.type(id));
  }

  void add_route(const Route& route, const Type& type) {
    using enum RouteForm::Method;
    const RouteForm form = form_of(route, type);
    add(form.method, form.count, form.has_gaps << 2 | form.follows_first_link << 1 | route.whole);
    const bool reads_first = form.method == view || form.follows_first_link;
    const std::size_t direct = form.method == values ? route.links.size() : reads_first ? 1 : 0;
    add(direct, route.back_sources.size());
    for (const Link& link : std::span(route.links).first(direct)) {
      add(link.kind, form.method == tables ? link.row == whole_value : link.row);
      link.kind == Link::Kind::binding ? add_binding(link.source) : add(link.source);
    }
    for (const Link& link : route.node_sources) add(link.row == whole_value);
    for (const std::uint32_t slot : route.back_sources) add(slot, route.feedback->sources[slot]);
    add(route.feedback ? route.feedback->number : no_node);
  }

  void add_binding(std::uint32_t slot) {
    Binding& binding = bindings_[slot];
    if (binding.number == 0) {
      for (std::uint32_t k = 0; k < binding.entry->binding_count(); ++k)
        outline_.slots.push_back(slot + k);
      binding.number = static_cast<std::uint32_t>(outline_.slots.size());
    }
    add(binding.number, binding.entry->type, binding.entry->flags);
  }

  const Request& request_;
  const BatchedGraph& batched_graph_;
  const Tape& tape_;
  List<Binding> bindings_;
  Outline outline_;
};

}  // namespace

Outline outline_of(const Request& request, const BatchedGraph& batched_graph) {
  return batched_graph.routes->fineness == 0 ? Outline()
                                             : OutlineWriter(request, batched_graph).run();
}

}  // namespace ebb::detail
