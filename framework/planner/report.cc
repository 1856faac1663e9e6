// What a plan tells the user about itself.
#include "framework/planner/report.h"

#include <algorithm>
#include <ostream>
#include <tuple>

#include "devices/memory/pool_sizes.h"

namespace ebb {
namespace detail {
namespace {

/// Roughly what a kernel and a byte take.
struct Rates {
  double launch, byte;
};
constexpr Rates cpu_rates{2e-7, 1 / 20e9}, gpu_rates{4e-6, 1 / 1500e9};

auto key_of(const SourceLine& origin) {
  return std::tuple(std::string_view(origin.op), origin.where.file, origin.where.line);
}

}  // namespace

PlanCosts::PlanCosts(const BatchedGraph& batched_graph, const LoweredGraph& lowered) {
  constexpr std::size_t most_values = 3;
  const Tape& tape = *batched_graph.tape;
  const EntryId loss = batched_graph.entries.loss;
  NodeId last = no_node;
  std::uint32_t chain = 0;
  for (const Step& step : lowered.steps) {
    const NodeId id = step.node;
    if (last == no_node || tape[id].line != tape[last].line || tape[id].file != tape[last].file ||
        tape.called(id) != tape.called(last))
      costs.push_back({{tape, id}});
    last = id;
    std::size_t bytes = 0;
    for (const StepOperand& operand : lowered.operands_of(step))
      bytes += distinct_bytes(operand.view);
    const bool is_copy = Routes::route_of(tape, id) != nullptr;
    const Rates rates = tape.catalog().devices()[step.device].is_gpu() ? gpu_rates : cpu_rates;
    Cost& cost = costs.back();
    const bool follows = step.chain != 0 && step.chain == std::exchange(chain, step.chain);
    const std::size_t kernels = step.loop == 0 && !follows ? 1 : 0;
    cost.kernels += kernels;
    cost.bytes += bytes;
    cost.copied_bytes += is_copy && step.loop == 0 ? bytes : 0;
    cost.seconds +=
        static_cast<double>(kernels) * rates.launch + static_cast<double>(bytes) * rates.byte;

    for (const StepOperand& output : lowered.outputs(step)) {
      const Storage& buffer = lowered.buffers[output.view.buffer];
      const auto place =
          std::ranges::upper_bound(largest, buffer.bytes, std::greater(), &Value::bytes);
      if (buffer.kind == Storage::Kind::external || output.view.offset != 0 ||
          place - largest.begin() == most_values)
        continue;
      const bool is_gradient = loss != Request::no_loss && id > batched_graph.places[loss].node();
      largest.insert(place, {{tape, id}, output.view.shape, buffer.bytes, is_copy, is_gradient});
      if (largest.size() > most_values) largest.pop_back();
    }
  }
}

std::string PlanCosts::largest_values() const {
  std::string text;
  for (const Value& value : largest) {
    const char* role = value.is_gradient ? "the gradient of "
                       : value.is_copy   ? "a batch of operands for "
                                         : "";
    text += fmt::format("{}{} {} from {}{}{}", text.empty() ? "" : ", ", format_bytes(value.bytes),
                        value.shape, role, std::string_view(value.origin.op),
                        suffix(value.origin.where));
  }
  return text;
}

PlanSummary::PlanSummary(const Tape& graph, const Request& request,
                         const BatchedGraph& batched_graph, std::size_t launches,
                         std::shared_ptr<const PlanCosts> plan_costs)
    : nodes(request.heads.size() + request.inner_ops),
      batches(batched_graph.batches),
      kernels(launches),
      costs(std::move(plan_costs)) {
  notes.reserve(batched_graph.grouped.notes.size());
  for (const BatchNote& note : batched_graph.grouped.notes)
    notes.push_back({note, {graph, request.nodes[note.example]}});
}

PlanReport PlanSummary::report() const {
  struct Line : PlanReport::Unbatched {
    std::uint64_t kinds = 0, worst = 0;
  };
  Map<decltype(key_of(notes[0].origin)), Line> lines;
  for (const Note& note : notes) {
    Line& line = lines[key_of(note.origin)];
    line.op = note.origin.op;
    line.where = note.origin.where;
    line.nodes += note.ops;
    line.batches += note.batches;
    line.kinds += note.ops == 1 ? 1 : 0;
    if (note.reason && note.batches > line.worst) line.reason = note.reason;
    if (note.reason) line.worst = std::max<std::uint64_t>(line.worst, note.batches);
  }
  std::size_t all_bytes = 0;
  for (const PlanCosts::Cost& cost : costs->costs) {
    all_bytes += cost.bytes;
    const auto found = lines.find(key_of(cost.origin));
    if (found == lines.end()) continue;
    found->second.kernels += cost.kernels;
    found->second.bytes += cost.bytes;
    found->second.copied_bytes += cost.copied_bytes;
    found->second.seconds += cost.seconds;
  }
  PlanReport report{nodes, batches, kernels, false, {}};
  for (auto& [key, line] : lines) {
    const bool is_apart = line.worst > 1 || line.kinds > 1;
    const bool copies_much = line.copied_bytes >= std::max<std::size_t>(all_bytes / 10, 1 << 20);
    if (!is_apart) line.reason = "their operands are copied into a batch";
    if ((is_apart && line.kernels > 1) || copies_much) report.unbatched.push_back(line);
  }
  std::ranges::stable_sort(report.unbatched, std::greater(), &PlanReport::Unbatched::seconds);
  return report;
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const PlanReport& report) {
  const auto counted = [](std::uint64_t count, const char* one, const char* many) {
    return fmt::format("{} {}", count, count == 1 ? one : many);
  };
  out << fmt::format("{} in {} and {}; the plan was {}\n", counted(report.nodes, "node", "nodes"),
                     counted(report.batches, "batch", "batches"),
                     counted(report.kernels, "kernel", "kernels"),
                     report.reused ? "reused" : "new");
  for (const PlanReport::Unbatched& line : report.unbatched) {
    out << fmt::format(
        "  {}{}: {} in {} and {}, on {}{}: {}\n", line.op, detail::suffix(line.where),
        counted(line.nodes, "node", "nodes"), counted(line.batches, "batch", "batches"),
        counted(line.kernels, "kernel", "kernels"), detail::format_bytes(line.bytes),
        line.copied_bytes > 0 ? fmt::format(" ({} copied)", detail::format_bytes(line.copied_bytes))
                              : "",
        line.reason);
  }
  return out;
}

}  // namespace ebb
