// Choosing sizes, recording the function at each, and checking that it stays the same function.
#include "nodes/onnx/export/probes.h"

#include <algorithm>
#include <random>

#include "devices/base/fail.h"

namespace ebb::detail::onnx::exporting {
namespace {

using AxisSizes = std::map<std::string, std::int64_t>;

constexpr std::size_t probe_count = 11;

/// Both ends, their neighbours and some between. A size of 1 is left out, since ops that it makes
/// needless are not recorded.
std::vector<std::int64_t> sizes_to_try(const std::string& axis, const OnnxSizes& sizes,
                                       std::minstd_rand& random) {
  const std::int64_t least = sizes.least, most = sizes.most, step = sizes.step;
  if (least < 1 || step < 1 || std::max({least, most, step}) >= std::int64_t{1} << 31)
    fail("the sizes of \"{}\" and their step must be from 1 to 2^31", axis);
  const std::int64_t first = least > 1 ? least : least + step;
  if (most < first + 2 * step) fail("\"{}\" needs at least three sizes above 1", axis);
  const std::int64_t last = (most - first) / step;
  std::vector<std::int64_t> tried{0, last, 1, last - 1, 2};
  while (tried.size() < probe_count) tried.push_back(std::int64_t(random()) % (last + 1));
  for (std::int64_t& size : tried) size = first + size * step;
  return tried;
}

std::vector<AxisSizes> choose_sizes(const OnnxExportOptions& options) {
  std::map<std::string, OnnxSizes> ranges;
  for (const OnnxExportInput& input : options.inputs) {
    for (const OnnxAxis& axis : input.shape) {
      if (axis.name.empty() == (axis.size < 0))
        fail("each axis of \"{}\" needs either a size or a name", input.name);
      if (!axis.name.empty()) ranges[axis.name];
    }
  }
  for (const auto& [axis, sizes] : options.sizes) {
    if (!ranges.contains(axis)) fail("sizes are given for \"{}\", which is no input's axis", axis);
    ranges[axis] = sizes;
  }
  std::vector<AxisSizes> probes(ranges.empty() ? 1 : probe_count);
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp): an export is repeatable.
  // Each axis goes through its list at another pace, so that no two change together.
  for (std::size_t pace = 0; const auto& [axis, sizes] : ranges) {
    const std::vector<std::int64_t> tried = sizes_to_try(axis, sizes, random);
    for (std::size_t i = 0; i < probe_count; ++i)
      probes[i][axis] = tried[(i * (1 + pace % (probe_count - 1)) + 2 * pace) % probe_count];
    ++pace;
  }
  return probes;
}

/// " with batch = 2, length = 5".
std::string at_sizes(const AxisSizes& sizes) {
  std::string text;
  for (const auto& [axis, size] : sizes)
    text += fmt::format("{} {} = {}", text.empty() ? " with" : ",", axis, size);
  return text;
}

std::string called_at(const std::string& called, Location where) {
  if (!where.file) return called;
  const std::string_view path = where.file;
  return fmt::format("{} ({}:{})", called, path.substr(path.rfind('/') + 1), where.line);
}

/// The host may have made anything of such a value, and the file would hold that as a constant.
void refuse_reads(const Listing& listing, Problems& problems) {
  std::vector<bool> varies;
  for (const ListedOp& op : listing.ops) {
    varies.push_back(op.kind == ListedOp::Kind::argument ||
                     std::ranges::any_of(op.operands, [&](auto x) { return bool(varies[x.op]); }));
  }
  for (const auto& [value, where] : listing.reads) {
    if (varies[value.op])
      problems.add("a read", where, "the host gets a value that depends on an input");
  }
}

/// What the outputs need, in an order that follows from the structure alone. A scalar from the host
/// is listed for each use, since a graph shares those that happen to be equal.
Listing needed_part(const Listing& all) {
  Listing part;
  std::vector<std::optional<std::size_t>> places(all.ops.size());
  const auto is_number = [](const ListedOp& op) {
    return op.kind == ListedOp::Kind::stored && !op.parameter && op.results[0].shape.rank() == 0;
  };
  const auto placed = [&](ListedValue value) {
    if (is_number(all.ops[value.op])) part.ops.push_back(all.ops[value.op]);
    return ListedValue{places[value.op].value_or(part.ops.size() - 1), value.result};
  };
  for (const ListedValue& output : all.outputs) {
    // With no recursion, as a chain of ops may be long. Each has the number of operands visited.
    std::vector<std::pair<std::size_t, std::size_t>> path{{output.op, 0}};
    while (!path.empty()) {
      const std::size_t at = path.back().first, next = path.back().second++;
      const ListedOp& op = all.ops[at];
      if (places[at] || is_number(op)) {
        path.pop_back();
      } else if (next < op.operands.size()) {
        path.emplace_back(op.operands[next].op, 0);
      } else {
        ListedOp copy = op;
        std::ranges::transform(copy.operands, copy.operands.begin(), placed);
        places[at] = part.ops.size();
        part.ops.push_back(std::move(copy));
      }
    }
    part.outputs.push_back(placed(output));
  }
  return part;
}

/// Whether they differ at most in sizes and settings, which the rules deal with.
bool are_alike(const ListedOp& a, const ListedOp& b) {
  const auto rank_and_type = [](const ListedType& x) { return std::pair(x.shape.rank(), x.dtype); };
  // A parameter has one name, so its address tells it from any other.
  const auto identity = [](const ListedOp& op) {
    return op.parameter ? &op.parameter->name() : nullptr;
  };
  return a.kind == b.kind && a.name == b.name && a.operands == b.operands &&
         a.formula == b.formula && identity(a) == identity(b) &&
         std::ranges::equal(a.results, b.results, {}, rank_and_type, rank_and_type);
}

/// Empty if there is none.
std::string difference(const Probe& a, const Probe& b) {
  const auto &left = a.listing.ops, &right = b.listing.ops;
  const auto [one, other] = std::ranges::mismatch(left, right, are_alike);
  if (one == left.end() && other == right.end() && a.listing.outputs == b.listing.outputs)
    return "";
  const auto named = [](auto op, const std::vector<ListedOp>& ops) {
    return op == ops.end() ? "its end" : called_at(op->called, op->where);
  };
  return fmt::format(
      "the function records other ops at other sizes, so a size would be baked in: it reaches "
      "{}{}, "
      "but {}{}; use ops on the whole axis in place of a loop or a branch, or leave "
      "out of `sizes` one at which an op does nothing",
      named(one, left), at_sizes(a.sizes), named(other, right), at_sizes(b.sizes));
}

void record_probe(Probe& probe, const Function& function, const OnnxExportOptions& options,
                  std::span<const std::string_view> whole, Problems& problems) {
  Graph& graph = probe.graph;
  graph.set_training(false);
  std::vector<Expr> inputs;
  for (const OnnxExportInput& input : options.inputs) {
    Shape shape;
    for (const OnnxAxis& axis : input.shape)
      shape.push_back(axis.name.empty() ? axis.size : probe.sizes.at(axis.name));
    inputs.push_back(graph.zeros(shape, {.dtype = input.dtype}, {}));
  }
  Listing all = list_ops(
      graph, inputs, [&] { return function(graph, inputs); }, whole);
  refuse_reads(all, problems);
  roll_up_sequences(all);
  probe.listing = needed_part(all);
}

}  // namespace

void Problems::add(std::string problem) {
  if (std::ranges::count(lines_, problem) == 0) lines_.push_back(std::move(problem));
}

void Problems::add(const std::string& called, Location where, std::string_view reason) {
  add(fmt::format("{}: {}", called_at(called, where), reason));
}

void Problems::report() const {
  std::string text;
  for (const std::string& line : lines_) text += (lines_.size() > 1 ? "\n  " : "") + line;
  if (!text.empty()) fail("{}", text);
}

std::vector<Probe> record_probes(const Context& context, const Function& function,
                                 const OnnxExportOptions& options,
                                 std::span<const std::string_view> whole, Problems& problems) {
  std::vector<Probe> probes;
  std::string problem;
  for (const AxisSizes& sizes : choose_sizes(options)) {
    Probe probe{sizes, Graph(context)};
    try {
      record_probe(probe, function, options, whole, problems);
      if (!probes.empty() && problem.empty()) problem = difference(probes[0], probe);
      probes.push_back(std::move(probe));
    } catch (const Error& error) {
      if (!problem.empty()) continue;
      problem = fmt::format("the function fails{}: {}", at_sizes(sizes), error.what());
      if (!sizes.empty()) problem += "; remove a size that is baked in, or narrow `sizes`";
    }
    if (!problem.empty() && !probes.empty()) break;
  }
  if (problem.empty()) return probes;
  problems.add(problem);
  while (probes.size() > 1) probes.pop_back();
  return probes;
}

}  // namespace ebb::detail::onnx::exporting
