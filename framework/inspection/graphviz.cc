// Graphs and plans in Graphviz's DOT language, and plans as text.
#include <ebb/graphviz.h>

#include <set>

#include "framework/graph/graph_state.h"
#include "framework/inspection/text_table.h"

namespace ebb {
namespace detail {
namespace {

class Drawing {
 public:
  /// Empty lines are left out.
  void add_box(std::size_t id, const TextRow& lines, const char* colour) {
    std::string label;
    for (const std::string& line : lines) {
      if (!label.empty() && !line.empty()) label += "\\n";
      for (const char letter : line) {
        if (letter == '"' || letter == '\\') label += '\\';
        label += letter == '&' ? "&amp;" : std::string(1, letter);
      }
    }
    text_ += fmt::format("  n{} [label=\"{}\", fillcolor=\"{}\"];\n", id, label, colour);
  }
  void add_arrow(std::size_t from, std::size_t to) {
    text_ += fmt::format("  n{} -> n{};\n", from, to);
  }

  std::string finish(std::size_t left_out) const {
    const std::string note =
        left_out > 0 ? fmt::format("  label=\"{} earlier boxes are left out\";\n", left_out) : "";
    return "digraph {\n"
           "  graph [fontname=\"Helvetica\", nodesep=0.2, ranksep=0.25];\n"
           "  node [shape=box, style=\"filled,rounded\", fontname=\"Helvetica\", fontsize=10];\n"
           "  edge [arrowsize=0.6];\n" +
           note + text_ + "}\n";
  }

 private:
  std::string text_;
};

constexpr const char *plain_colour = "#ffffff", *input_colour = "#e5e5e5",
                     *parameter_colour = "#cfe2f7", *cell_colour = "#d9f0d3",
                     *backward_colour = "#fde0c5";

void draw_node(Drawing& drawing, const Tape& tape, NodeId head) {
  const Signature& signature = tape.signature(head);
  const bool is_parameter = tape[head].has(Node::parameter),
             is_cell = signature.op->has(Op::is_cell);
  std::string name = tape.called(head);
  if (is_parameter) {
    name = tape.recorder()->graph().bindings.of(head).parameter->name;
  } else if (tape[head].has(Node::constant)) {
    name = "number";
  } else if (signature.arity == 0) {
    name = signature.op->name;
  } else if (!is_cell && name != signature.op->name) {
    name += fmt::format(": {}", signature.op->name);
  }
  const Type& type = tape.type(head);
  std::string result = fmt::format("{} {}", type.dtype, type.shape);
  if (signature.outputs.size() > 1) result += fmt::format(" +{}", signature.outputs.size() - 1);
  if (type.device != 0) result += " on " + tape.catalog().devices()[type.device].name();
  const char* leaf_colour = is_parameter ? parameter_colour : input_colour;
  const char* op_colour = is_cell ? cell_colour : plain_colour;
  drawing.add_box(head, {name, result, is_parameter ? "" : file_and_line(tape.location(head))},
                  signature.arity == 0 ? leaf_colour : op_colour);
}

std::vector<LaunchNote> preview(const Operand& value, bool backward, const char* action,
                                std::string* stages = nullptr) {
  const Handle& handle = handle_of(value);
  return graph_of(handle, action, value.where)
      .preview(handle.index, backward, action, value.where, stages);
}

std::string list_stages(const Operand& value, bool backward) try {
  std::string stages;
  preview(value, backward, "plan_to_text", &stages);
  return stages;
} catch (const std::bad_alloc&) {
  throw OutOfMemory("plan_to_text");
}

std::string draw_plan(const Operand& value, bool backward, const DotOptions& options) try {
  const std::vector<LaunchNote> notes = preview(value, backward, "plan_to_dot");
  const std::size_t first = notes.size() - std::min(notes.size(), options.max_nodes);
  Drawing drawing;
  for (std::size_t i = first; i < notes.size(); ++i) {
    const Work& work = notes[i].work;
    drawing.add_box(i,
                    {fmt::format("{}. {}", i + 1, work.kernel), work.shapes,
                     work.where.empty() ? work.op : work.op + ", " + work.where, work.parameter},
                    work.backward ? backward_colour : plain_colour);
    for (const std::size_t earlier : notes[i].after) {
      if (earlier >= first) drawing.add_arrow(earlier, i);
    }
  }
  return drawing.finish(first);
} catch (const std::bad_alloc&) {
  throw OutOfMemory("plan_to_dot");
}

}  // namespace
}  // namespace detail

std::string graph_to_dot(Operand value, const DotOptions& options) try {
  using namespace detail;
  const Tape& tape = Tape::of(handle_of(value), "graph_to_dot", value.where);
  if (tape.recorder()->is_tracing()) {
    fail_at(value.where, "graph_to_dot: not possible inside a cell; draw its result outside");
  }
  const auto head_of = [&](NodeId id) { return id - tape[id].output; };
  // Breadth first, so that what is drawn of a large graph hangs together.
  std::vector<NodeId> order{head_of(handle_of(value).index)};
  std::vector<NodeId> places(order[0] + 1, no_node);
  places[order[0]] = 0;
  Drawing drawing;
  for (std::size_t i = 0; i < order.size(); ++i) {
    const NodeId head = order[i];
    if (i < options.max_nodes) draw_node(drawing, tape, head);
    std::set<NodeId> drawn;
    for (const NodeId operand : tape.operands(head)) {
      const NodeId source = head_of(operand);
      if (places[source] == no_node) {
        places[source] = static_cast<NodeId>(order.size());
        order.push_back(source);
      }
      if (std::max<std::size_t>(i, places[source]) < options.max_nodes &&
          drawn.insert(source).second) {
        drawing.add_arrow(source, head);
      }
    }
  }
  return drawing.finish(order.size() - std::min(order.size(), options.max_nodes));
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("graph_to_dot");
}

std::string plan_to_dot(Operand value, const DotOptions& options) {
  return detail::draw_plan(value, false, options);
}

std::string backward_plan_to_dot(Operand loss, const DotOptions& options) {
  return detail::draw_plan(loss, true, options);
}

std::string plan_to_text(Operand value) { return detail::list_stages(value, false); }

std::string backward_plan_to_text(Operand loss) { return detail::list_stages(loss, true); }

}  // namespace ebb
