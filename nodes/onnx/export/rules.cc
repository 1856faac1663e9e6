// The rules for the ops that all others are composed of.
#include <algorithm>
#include <cmath>

#include "devices/base/fail.h"
#include "nodes/onnx/export/translation.h"
#include "nodes/rules/shapes.h"

namespace ebb::detail::onnx::exporting {
namespace {

void pass_on(Step& step) { step.give(step.x[0]); }

void write_fill(Step& step) {
  // An i64 that no double holds is a difference.
  if (!step.x.empty()) return step.give("Sub", step.operands());
  Reals values;
  for (const ListedOp* op : step.probes) values.push_back(settings_as<double>(*op, 1));
  Term& y = step.y[0];
  if (step.setting(1).is_fixed()) y.uniform = values[0];
  step.give(step.file.filled(values, y.dtype, y.shape));
}

void write_permute(Step& step) {
  const auto order = step.fixed<std::array<int, max_rank>>(0);
  step.give("Transpose", {step.x[0]},
            {{"perm", Integers(order.begin(), order.begin() + step.x[0].rank())}});
}

void write_slice(Step& step) {
  const auto axis = step.fixed<int>(0);
  const Extent& length = step.x[0].shape[axis];
  // A place at a fixed distance from the end needs no formula.
  const auto place = [&](std::size_t word) {
    Extent own = step.setting(word);
    const Extent back = step.each([&](auto&, std::size_t i) { return own[i] - length[i]; });
    if (own.is_fixed() || !back.is_fixed()) return own;
    return back == 0 ? Extent(std::numeric_limits<std::int64_t>::max()) : back;
  };
  step.give(step.file.slice(step.x[0], axis, place(1), place(2)));
}

void write_stack(Step& step) {
  Names rows;
  for (const Term& x : step.x) rows.push_back(step.file.unsqueeze(x, 0));
  step.give(step.file.concatenate(rows, 0));
}

void write_unfold(Step& step) {
  Builder& file = step.file;
  const auto axis = step.fixed<int>(0);
  const Term& y = step.y[0];
  const Extent size = step.setting(1);
  const Extent end =
      step.each([&](auto&, auto i) { return step.x[0].shape[axis][i] - size[i] + 1; });
  const Name starts = file.add("Unsqueeze", {file.positions(end, step.setting(2)), file.list({1})});
  const Name cells = file.add("Add", {starts, file.positions(size)});
  step.give(file.move_axis(file.add("Gather", {step.x[0], cells}, {{"axis", axis}}), y.rank(),
                           axis + 1, y.rank() - 1));
}

/// Runtimes choose among few types, so all integers and bools go as i64.
Term choose(Builder& file, const Name& condition, const Term& a, const Term& b) {
  const DType wide = compute_type(a.dtype);
  return file.cast({file.add("Where", {condition, file.cast(a, wide), file.cast(b, wide)}), wide},
                   a.dtype);
}

/// Indices [shared axes..., count], with the rank of `shape` and the count along `axis`.
Term aligned_indices(Builder& file, const Term& indices, const Extents& shape, int axis) {
  Extents aligned(shape.size(), 1);
  std::copy(indices.shape.begin(), indices.shape.end() - 1, aligned.begin());
  aligned[axis] = indices.shape.back();
  return file.reshape(file.cast(indices, DType::i64), aligned);
}

/// Ebb's take(). An index that is out of range gives 0, unless the user's op has checked them all.
Term taken_from(Step& step, const Term& x, int axis, const Term& given, const Extents& shape) {
  constexpr std::array checked{"gather", "index_select", "pick", "sort", "topk", "flip", "pad"};
  Builder& file = step.file;
  const auto take = [&](const Term& indices) -> Term {
    const Name y =
        indices.rank() == 1
            ? file.add("Gather", {x, indices}, {{"axis", axis}})
            : file.add("GatherElements",
                       {x, file.expand(aligned_indices(file, indices, shape, axis), shape)},
                       {{"axis", axis}});
    return {y, x.dtype, shape};
  };
  const Term indices = file.cast(given, DType::i64);
  if (std::ranges::count(checked, step.op().called) > 0) return take(indices);
  const Extent last = step.each([&](auto&, std::size_t i) { return x.shape[axis][i] - 1; });
  Term inside = indices;
  inside.name =
      file.add("Max", {file.add("Min", {indices, file.list({last})}), file.number(0, DType::i64)});
  const Name is_inside = file.add("Equal", {aligned_indices(file, indices, shape, axis),
                                            aligned_indices(file, inside, shape, axis)});
  Term y = choose(file, is_inside, take(inside), {file.number(0, x.dtype), x.dtype});
  y.shape = shape;
  return y;
}

void write_take(Step& step) {
  if (step.x.size() != 2) fail("there is no export of this op");
  step.give(taken_from(step, step.x[0], step.fixed<int>(0), step.x[1], step.y[0].shape));
}

/// One element of each row of x, by operand 1.
Name picked_from(Step& step, const Term& x) {
  Extents column = x.shape;
  column.back() = 1;
  const Term y = taken_from(step, x, x.rank() - 1, step.file.reshape(step.x[1], column), column);
  return step.file.reshape(y, step.y[0].shape);
}

void write_cross_entropy(Step& step) {
  Term logarithms = step.x[0];
  logarithms.name = step.file.add("LogSoftmax", {step.x[0]});
  step.give("Neg", {picked_from(step, logarithms)});
}

void write_scatter(Step& step, const char* reduction, double start) {
  Builder& file = step.file;
  const auto axis = step.fixed<int>(0);
  const Term &x = step.x[0], &y = step.y[0];
  step.give("ScatterElements",
            {file.filled({start}, y.dtype, y.shape),
             file.expand(aligned_indices(file, step.x[1], x.shape, axis), x.shape), x},
            {{"axis", axis}, {"reduction", reduction}});
}

/// A matrix that a parameter may hold in 16 bits.
const Term& unquantized(const Term& weight) {
  if (!is_floating(weight.dtype)) fail("its weight is quantized; export the model before that");
  return weight;
}

/// Rows of a table, or all of it.
void write_rows(Step& step) {
  Builder& file = step.file;
  Term rows = unquantized(step.x[0]);
  if (step.x.size() > 1) rows.name = file.add("Gather", {rows, file.cast(step.x[1], DType::i64)});
  step.give(file.cast(rows, step.y[0].dtype));
}

void write_linear(Step& step) {
  Builder& file = step.file;
  Names operands = step.operands();
  operands[1] = file.cast(unquantized(step.x[1]), step.y[0].dtype);
  if (step.x[0].rank() == 2) return step.give("Gemm", operands, {{"transB", 1}});
  step.give("MatMul", {operands[0], file.move_axis(operands[1], 2, 1, 0)});
  if (operands.size() > 2) step.give("Add", {step.y[0], operands[2]});
}

void write_sum(Step& step) {
  if (step.op().settings.empty()) return step.give("Sum", step.operands());
  step.x[0] = step.file.cast(step.x[0], step.y[0].dtype);  // That of i32 is i64.
  write_reduction(step, "ReduceSum");
}

void write_position(Step& step, const char* op) {
  const int axis = std::countr_zero(step.fixed<std::uint64_t>(0));
  step.give(op, {step.x[0]}, {{"axis", axis}, {"keepdims", step.fixed(1)}});
}

void write_sort(Step& step) {
  const Name x = step.file.cast(step.x[0], compute_type(step.x[0].dtype));
  step.give(step.file.writer.add_node("TopK", {x, step.file.list({step.setting(1)})},
                                      {{"axis", step.fixed(3)}, {"largest", step.fixed(2)}}, 2)[1]);
}

/// The results are the normalized value, the mean and the reciprocal of the deviation.
void write_norm(Step& step) {
  constexpr std::int64_t centered = 0, rms = 1;
  Builder& file = step.file;
  const std::int64_t axes = step.fixed(0), kind = step.fixed(1);
  const auto epsilon = step.fixed<double>(2);
  if (kind != centered && kind != rms) fail("it is in training mode");
  const Term &x = step.x[0], &weight = step.x[1], &bias = step.x[2];
  const auto mean_of = [&](const Name& values) {
    return axes == 0 ? values : file.add("ReduceMean", {values, axes_of(file, axes)});
  };
  const Name distance = kind == rms ? x.name : file.add("Sub", {x, mean_of(x)});
  const Name variance = mean_of(file.add("Mul", {distance, distance}));
  const Name deviation =
      file.add("Sqrt", {file.add("Add", {variance, file.number(epsilon, x.dtype)})});
  step.y[1].name = kind == rms ? file.filled({0}, x.dtype, step.y[1].shape) : mean_of(x);
  step.y[2].name = file.add("Reciprocal", {deviation});

  // The operator computes in f32.
  const int first = x.rank() - weight.rank();
  if (kind == centered && x.dtype == DType::f32 && axes != 0 && bias.shape == weight.shape &&
      axes == (1 << x.rank()) - (1 << first) &&
      weight.shape == Extents(x.shape.begin() + first, x.shape.end())) {
    return step.give("LayerNormalization", step.operands(),
                     {{"axis", first}, {"epsilon", static_cast<float>(epsilon)}});
  }
  step.give("Mul", {file.add("Div", {distance, deviation}), weight});
  if (bias.uniform != 0) step.give("Add", {step.y[0], bias});
}

}  // namespace

Name axes_of(Builder& file, std::int64_t mask) {
  Extents axes;
  for (int axis = 0; axis < max_rank; ++axis) {
    if (has_axis(mask, axis)) axes.emplace_back(axis);
  }
  return file.list(axes);
}

void write_reduction(Step& step, const char* op, std::size_t first) {
  if (step.fixed(first) == 0) return pass_on(step);
  step.give(op, {step.x[0], axes_of(step.file, step.fixed(first))},
            {{"keepdims", step.fixed(first + 1)}});
}

std::span<const Rule> basic_rules() {
  // clang-format off
  static constexpr auto table = std::to_array<Rule>({
      {"add", [](Step& s) { s.give("Add", s.operands()); }},
      {"arange", [](Step& s) { s.give(s.file.cast({s.file.positions(s.y[0].shape[0]), DType::i64}, s.y[0].dtype)); }},
      {"argmax", [](Step& s) { write_position(s, "ArgMax"); }},
      {"argmin", [](Step& s) { write_position(s, "ArgMin"); }},
      {"axis_to_front", [](Step& s) { s.give(s.file.move_axis(s.x[0], s.x[0].rank(), s.fixed<int>(0), 0)); }},
      {"broadcast_to", [](Step& s) { s.y[0] = s.file.expand(s.x[0], s.y[0].shape); }},
      {"cast", [](Step& s) { s.give(s.file.cast(s.x[0], s.y[0].dtype)); }},
      {"composed_op", pass_on},
      {"concatenate", [](Step& s) { s.give(s.file.concatenate(s.operands(), s.fixed(0))); }},
      {"cross_entropy", write_cross_entropy},
      {"cumsum", [](Step& s) { s.give("CumSum", {s.x[0], s.file.number(s.fixed<int>(0), DType::i64)}, {{"reverse", s.fixed(1)}}); }},
      {"decode", write_rows},
      {"embedding", write_rows},
      {"fill", write_fill},
      {"gather", write_take},
      {"linear", write_linear},
      {"log_softmax", [](Step& s) { s.give("LogSoftmax", {s.x[0]}, {{"axis", s.fixed(0)}}); }},
      {"matmul", [](Step& s) { s.give("MatMul", s.operands()); }},
      {"max", [](Step& s) { write_reduction(s, "ReduceMax"); }},
      {"max_pool2d", write_max_pool2d},
      {"min", [](Step& s) { write_reduction(s, "ReduceMin"); }},
      {"norm", write_norm},
      {"permute", write_permute},
      {"pick", [](Step& s) { s.give(picked_from(s, s.x[0])); }},
      {"reshape", [](Step& s) { s.give(s.file.reshape(s.x[0], s.y[0].shape)); }},
      {"scatter_add", [](Step& s) { write_scatter(s, "add", 0); }},
      {"segment_max", [](Step& s) { write_scatter(s, "max", -HUGE_VAL); }},
      {"slice", write_slice},
      {"softmax", [](Step& s) { s.give("Softmax", {s.x[0]}, {{"axis", s.fixed(0)}}); }},
      {"sort", write_sort},
      {"stack", write_stack},
      {"sum", write_sum},
      {"to_device", pass_on},
      {"unfold", write_unfold},
      {"where", [](Step& s) { s.give(choose(s.file, s.file.cast(s.x[0], DType::boolean), s.x[1], s.x[2])); }},
  });
  // clang-format on
  return table;
}

}  // namespace ebb::detail::onnx::exporting
