// What a plan tells the user about itself.
#include "framework/planner/report.h"

#include <algorithm>
#include <ostream>
#include <tuple>

namespace ebb {

detail::PlanSummary::PlanSummary(const Tape& graph, const Request& request,
                                 const BatchedGraph& batched_graph, std::size_t launches)
    : nodes(request.heads.size()), batches(batched_graph.batches), kernels(launches) {
  notes.reserve(batched_graph.notes.size());
  for (const BatchNote& note : batched_graph.notes) {
    const NodeId node = request.nodes[note.example];
    notes.push_back({note, graph.signature(node).op->name, graph.location(node)});
  }
}

PlanReport detail::PlanSummary::report() const {
  PlanReport report{nodes, batches, kernels, false, {}};

  Map<std::tuple<std::string_view, const char*, std::uint32_t, const char*>, std::size_t> lines;
  List<std::uint64_t> kinds(notes.size());
  for (const Note& note : notes) {
    const auto [line, is_new] =
        lines.try_emplace({note.op, note.where.file, note.where.line, note.reason}, lines.size());
    if (is_new) report.unbatched.push_back({std::string(note.op), note.where, 0, 0, note.reason});
    report.unbatched[line->second].nodes += note.ops;
    report.unbatched[line->second].batches += note.batches;
    ++kinds[line->second];
  }
  // A note explains one class of like nodes. Often the real cause is that a line has many classes.
  for (std::size_t i = 0; i < report.unbatched.size(); ++i) {
    PlanReport::Unbatched& line = report.unbatched[i];
    if (kinds[i] == 1 || kinds[i] == line.nodes) continue;
    line.reason += fmt::format(", and shapes, options or weights make {} kinds of them", kinds[i]);
  }
  std::ranges::stable_sort(report.unbatched, std::greater(), &PlanReport::Unbatched::batches);
  return report;
}

std::ostream& operator<<(std::ostream& out, const PlanReport& report) {
  out << fmt::format("{} nodes in {} batches and {} kernels; the plan was {}\n", report.nodes,
                     report.batches, report.kernels, report.reused ? "reused" : "new");
  for (const PlanReport::Unbatched& line : report.unbatched) {
    out << fmt::format("  {}{}: {} in {}: {}\n", line.op, detail::suffix(line.where),
                       line.nodes == 1 ? "1 node" : fmt::format("{} nodes", line.nodes),
                       line.batches == 1 ? "1 batch" : fmt::format("{} batches", line.batches),
                       line.reason);
  }
  return out;
}

}  // namespace ebb
