// Going through the probes' ops side by side, and writing their inputs, constants and outputs.
#include "nodes/onnx/export/translation.h"

#include <algorithm>

#include "devices/base/fail.h"

namespace ebb::detail::onnx::exporting {
namespace {

std::string stored_bytes(const ListedOp& op, const Device& cpu) {
  const ListedType& type = op.results[0];
  std::string bytes(type.shape.size() * size_of(type.dtype), '\0');
  if (!bytes.empty()) to_device(op.stored, cpu).evaluate_into(bytes.data(), bytes.size());
  return bytes;
}

/// Numbers from the host that differ among the probes: all equal, or counting up.
void write_changing_constant(Step& step) {
  Reals firsts;
  bool is_uniform = true, counts = true;
  for (const ListedOp* op : step.probes) {
    const Reals values = op->stored.to_vector<double>();
    firsts.push_back(values.empty() ? 0 : values[0]);
    for (std::size_t i = 1; i < values.size(); ++i) {
      is_uniform &= values[i] == values[0];
      counts &= values[i] == values[0] + static_cast<double>(i);
    }
  }
  if (!is_uniform && !counts) {
    fail(
        "these numbers from the host change with a dynamic axis, and would be baked in; "
        "compute them with ops");
  }
  Builder& file = step.file;
  const Term& y = step.y[0];
  if (is_uniform) return step.give(file.filled(firsts, y.dtype, y.shape));
  const DType wide = compute_type(y.dtype);
  const Extent count = step.each([](auto& op, auto) { return op.results[0].shape.size(); });
  const Name places = file.cast({file.positions(count), DType::i64}, wide);
  const Term sums{file.add("Add", {places, file.number(firsts, wide)}), wide, {count}};
  step.give(file.reshape(file.cast(sums, y.dtype), y.shape));
}

void write_stored(Step& step, const Device& cpu) {
  const ListedOp& first = step.op();
  const auto& [shape, dtype] = first.results[0];
  Writer& writer = step.file.writer;
  std::string bytes = stored_bytes(first, cpu);
  if (first.parameter)
    return step.give(writer.add_parameter(first.parameter->name(), dtype, shape, std::move(bytes)));
  for (const ListedOp* op : std::span(step.probes).subspan(1)) {
    if (op->results != first.results || stored_bytes(*op, cpu) != bytes)
      return write_changing_constant(step);
  }
  if (shape.size() == 1 && is_floating(dtype)) step.y[0].uniform = first.stored.item();
  step.give(writer.add_constant(dtype, shape, std::move(bytes)));
}

void write_op(Step& step) {
  const ListedOp& op = step.op();
  if (op.kind == ListedOp::Kind::custom) fail("ONNX has no operator for a custom op");
  // ONNX allows 16 bits in few operators, and runtimes have kernels for fewer.
  if (is_low_precision(step.y[0].dtype) && op.name != "cast" && op.name != "embedding")
    fail("it computes in {}; cast its operands to f32", step.y[0].dtype);
  if (!op.formula.empty()) return write_formula(step);
  const auto rules = op.kind == ListedOp::Kind::whole ? layer_rules() : basic_rules();
  const auto rule = std::ranges::find(rules, op.name, &Rule::name);
  if (rule == rules.end())
    fail("there is no export of {}", op.name == op.called ? "this op" : "its part " + op.name);
  rule->write(step);
}

/// The size of a dynamic axis in each probe.
Extent extent_of(std::span<const Probe> probes, const std::string& axis) {
  Integers sizes;
  for (const Probe& probe : probes) sizes.push_back(probe.sizes.at(axis));
  return Extent(sizes);
}

OnnxExportInput declared(const Name& name, const Term& value, std::span<const Probe> probes) {
  OnnxExportInput output{name, {}, value.dtype};
  for (const Extent& size : value.shape) {
    OnnxAxis& axis = output.shape.emplace_back(size.is_fixed() ? size[0] : -1);
    for (const auto& named : probes[0].sizes) {
      if (extent_of(probes, named.first) == size) axis = named.first;
    }
  }
  return output;
}

}  // namespace

Extent Step::each(const std::function<std::int64_t(const ListedOp&, std::size_t)>& of) const {
  Integers values;
  for (const ListedOp* probe : probes) values.push_back(of(*probe, values.size()));
  return Extent(std::move(values));
}

Extent Step::setting(std::size_t word) const {
  return each([&](const ListedOp& own, auto) {
    if (own.settings.size() != op().settings.size()) fail("its options change with a dynamic axis");
    return own.settings.at(word);
  });
}

void translate(std::span<const Probe> probes, const OnnxExportOptions& options, const Device& cpu,
               Builder& file, Problems& problems) {
  for (const OnnxExportInput& input : options.inputs) {
    Term term{input.name, input.dtype};
    for (const OnnxAxis& axis : input.shape)
      term.shape.push_back(axis.name.empty() ? axis.size : extent_of(probes, axis.name));
    file.writer.add_input(input);
    file.offer_axes(term, true);
  }
  const Listing& listing = probes[0].listing;
  std::vector<std::vector<Term>> results;
  for (const ListedOp& op : listing.ops) {
    Step step{file, {}};
    for (const Probe& probe : probes) step.probes.push_back(&probe.listing.ops[results.size()]);
    for (const ListedValue& x : op.operands)
      file.offer_axes(step.x.emplace_back(results[x.op][x.result]));
    for (std::size_t k = 0; k < op.results.size(); ++k) {
      Term& y = step.y.emplace_back(Term{{}, op.results[k].dtype});
      for (int axis = 0; axis < op.results[k].shape.rank(); ++axis)
        y.shape.push_back(step.each([&](auto& own, auto) { return own.results[k].shape[axis]; }));
    }
    try {
      if (op.kind == ListedOp::Kind::argument) {
        step.give(options.inputs[step.fixed(0)].name);
      } else if (op.kind == ListedOp::Kind::stored) {
        write_stored(step, cpu);
      } else {
        write_op(step);
      }
    } catch (const Error& error) {
      problems.add(op.called, op.where, error.what());
    }
    results.push_back(std::move(step.y));
  }
  for (std::size_t k = 0; const ListedValue& output : listing.outputs) {
    const Term& value = results[output.op][output.result];
    file.writer.add_output(declared(options.outputs[k++], value, probes), value);
  }
}

}  // namespace ebb::detail::onnx::exporting
