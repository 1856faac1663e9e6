// Applying an op to members that differ in their sizes.
#include "framework/ir/packing.h"

#include <algorithm>

#include "framework/ir/trace.h"

namespace ebb::detail {
namespace {

const Trace& trace_of(const Catalog& catalog, SignatureId signature) {
  return static_cast<const Trace&>(*catalog.signature(signature).op);
}

bool are_equal(const auto& range) {
  return std::ranges::adjacent_find(range, std::not_equal_to()) == range.end();
}

}  // namespace

Packing::Packing(Gatherer& gatherer, std::span<const SignatureId> members,
                 std::span<const Place> operands, List<BatchValue>& results)
    : gatherer_(gatherer),
      catalog_(gatherer.tape().catalog()),
      members_(members),
      operands_(operands),
      results_(results),
      first_result_(results.size()),
      axes_(inputs() + outputs()) {
  const auto compare = [&](TypeId a, TypeId b, AxisSet& axes) {
    if (a != b) axes |= differing_axes(catalog_.type(a).shape, catalog_.type(b).shape);
  };
  const Signature& first = signature(0);
  for (const SignatureId id : members) {
    const Signature& other = catalog_.signature(id);
    AxisSet* axes = axes_.data();
    for (std::size_t i = 0; i < first.arity; ++i)
      compare(first.operand_type(i), other.operand_type(i), *axes++);
    for (std::size_t k = 0; k < first.outputs.size(); ++k)
      compare(first.outputs[k], other.outputs[k], *axes++);
  }
}

bool Packing::apply(Gatherer& gatherer, std::span<const SignatureId> members,
                    std::span<const Place> operands, List<BatchValue>& results) {
  Packing node(gatherer, members, operands, results);
  if (are_equal(members)) return node.apply_alike();
  const Op& op = node.op();
  if (op.pack && op.pack(node)) return true;
  results.resize(node.first_result_);
  return op.is_trace() && node.apply_steps();
}

bool Packing::apply_alike() {
  if (signature(0).obstacle && inputs() > 0) return false;
  List<BatchValue> operands;
  for (std::size_t i = 0; i < inputs(); ++i)
    operands.push_back({handle_of(x(i)).index, !is_shared(i)});
  for (std::size_t i = 0; i < inputs(); ++i) {
    if (operands[i].batched && (op().shared_operands & operand_bit(i))) return false;
  }
  const RowCount rows(routes().capacity(std::ssize(members_)), std::ssize(members_));
  Batching::apply(tape(), &routes(), members_[0], operands, rows, results_);
  return true;
}

bool Packing::have_like_steps(const Catalog& catalog, SignatureId a, SignatureId b) {
  const Trace &first = trace_of(catalog, a), &second = trace_of(catalog, b);
  const auto are_alike = [&](const Trace::Step& one, const Trace::Step& other) {
    return catalog.signature(one.signature).kin == catalog.signature(other.signature).kin &&
           one.operands == other.operands;
  };
  return a == b || (first.outputs == second.outputs &&
                    std::ranges::equal(first.steps, second.steps, are_alike));
}

/// Opens all members' traces side by side.
bool Packing::apply_steps() {
  const std::size_t count = members();
  List<const Trace*> traces;
  traces.reserve(count);
  for (const SignatureId id : members_) {
    if (traces.emplace_back(&trace_of(catalog_, id))->recomputes ||
        !have_like_steps(catalog_, members_[0], id))
      return false;
  }
  List<Place> places(operands_.begin(), operands_.end()), operands;
  List<SignatureId> members(count);
  List<BatchValue> values(inputs());
  for (std::size_t step = 0; step < traces[0]->steps.size(); ++step) {
    const Trace::Step& first = traces[0]->steps[step];
    const Tape::Site site(tape(), first.where, first.part_of);
    for (std::size_t member = 0; member < count; ++member)
      members[member] = traces[member]->steps[step].signature;
    operands.clear();
    for (const std::uint32_t value : first.operands)
      operands.insert(operands.end(), &places[value * count], &places[value * count] + count);
    const std::size_t known = values.size();
    // The planner gathers a list for the ops of a request only.
    const bool is_list = catalog_.signature(first.signature).op->takes_list();
    if ((is_list && !are_equal(members)) || !apply(gatherer_, members, operands, values))
      return false;
    places.resize(values.size() * count);
    for (std::size_t value = known; value < values.size(); ++value) {
      place_members(
          gatherer_, values[value], count,
          [&](std::size_t member) -> auto& {
            return catalog_.type(catalog_.signature(members[member]).outputs[value - known]).shape;
          },
          [&](std::size_t member, Place place) { places[value * count + member] = place; });
    }
  }
  for (const std::uint32_t output : traces[0]->outputs) {
    const bool is_operand = output < inputs();
    results_.push_back(
        is_operand ? BatchValue{handle_of(x(output)).index, !is_shared(output), x_axes(output)}
                   : values[output]);
  }
  return true;
}

bool Packing::has_same_attributes() const {
  const auto words_of = [&](SignatureId id) {
    return catalog_.signature(id).words.subspan(inputs());
  };
  return std::ranges::all_of(members_, [&](SignatureId id) {
    return std::ranges::equal(words_of(id), words_of(members_[0]));
  });
}

bool Packing::is_shared(std::size_t i) const {
  return x_axes(i) == 0 && are_equal(operands_.subspan(i * members(), members()));
}

std::int64_t Packing::y_rows(std::size_t k) const {
  std::int64_t rows = 0;
  for (std::size_t member = 0; member < members(); ++member)
    rows += rows_in(y_shape(k, member), y_axes(k));
  return rows;
}

Shape Packing::y_pack_shape(std::size_t k) const {
  return with_rows(routes().capacity(y_rows(k)), row_shape(y_shape(k), y_axes(k)));
}

bool Packing::is_worth_copying(std::int64_t rows, std::size_t row_bytes) const {
  const GatheringCosts costs(catalog_.devices()[x_type().device]);
  return costs.of(rows, rows * row_bytes) <= 4 * members() * costs.planned_op;
}

Expr Packing::x(std::size_t i) const {
  if (!is_shared(i)) return x_over(i, x_axes(i));
  return tape().expr(gatherer_.whole(operands_[i * members()], signature(0).operand_type(i)));
}

Expr Packing::x_over(std::size_t i, AxisSet axes) const {
  const std::span<const Place> places = operands_.subspan(i * members(), members());
  List<RowRun> runs;
  runs.reserve(members());
  for (std::size_t member = 0; member < members(); ++member) {
    const Place place = places[member].axes == axes ? places[member] : place_of(i, member, axes);
    const std::int64_t count = rows_in(x_shape(i, member), axes);
    // Most often they all make one run.
    if (member > 0 && place.row > 0 && runs.back().first->row >= 0 &&
        runs.back().first->after(runs.back().count) == place) {
      runs.back().count += count;
    } else {
      runs.push_back({place, count});
    }
  }
  return gather(runs, x_type(i), axes);
}

Expr Packing::gather(std::span<const RowRun> runs, Type type, AxisSet axes,
                     std::int64_t group) const {
  type.shape = row_shape(type.shape, axes);
  return tape().expr(gatherer_.gather(runs, catalog_.intern(type), group));
}

Expr Packing::numbers(List<std::int64_t> words, DType dtype) const {
  return tape().expr(routes().numbers(std::move(words), y_type().device, dtype));
}

Expr Packing::numbers_by_row(List<std::int64_t> words, DType dtype) const {
  const std::int64_t last = words.back();
  words.resize(static_cast<std::size_t>(routes().capacity(std::ssize(words))), last);
  return numbers(std::move(words), dtype);
}

bool Packing::give(const Expr& pack) {
  results_.push_back({handle_of(pack).index, true, y_axes(next_output())});
  return true;
}

std::int64_t Packing::group_over(AxisSet axes) const {
  return rows_in(y_shape(next_output()), axes & ~y_axes(next_output()));
}

bool Packing::can_give_over(AxisSet axes) const {
  const AxisSet own = y_axes(next_output());
  return (own & ~axes) == 0 && (group_over(axes) == 1 || come_after(axes & ~own, own));
}

bool Packing::give_rows(std::span<const RowRun> runs, AxisSet axes) {
  if (!can_give_over(axes)) return false;
  const Type& type = y_type(next_output());
  const AxisSet own = y_axes(next_output());
  return give(from_rows(gather(runs, type, axes, group_over(axes)), row_shape(type.shape, own),
                        axes & ~own));
}

bool Packing::give_pack(const Expr& pack, AxisSet axes) {
  const RowRun all{Place{Link::Kind::node, axes, handle_of(pack).index, 0},
                   y_rows(next_output()) * group_over(axes)};
  gatherer_.note_rows(handle_of(pack).index, all.count);
  return give_rows({&all, 1}, axes);
}

bool Packing::give_by_rows(std::span<const BatchValue> operands, Attributes attributes) {
  List<TypeId> types;
  std::int64_t rows = 0;
  for (const BatchValue& operand : operands) {
    Type type = tape().type(operand.node);
    if (operand.batched) {
      if (op().shared_operands & operand_bit(types.size())) return false;
      rows = type.shape[0];
      type.shape = without_rows(type.shape);
    }
    types.push_back(operand.batched ? catalog_.intern(type) : tape()[operand.node].type);
  }
  const SignatureId row =
      catalog_.intern(op(), attributes, types.size(), [&](std::size_t i) { return types[i]; });
  Batching::apply(tape(), &routes(), row, operands, {rows, y_rows()}, results_);
  for (std::size_t k = 0; k < outputs(); ++k) results_[first_result_ + k].axes = y_axes(k);
  return true;
}

bool Packing::by_rows(Packing& node) {
  if (node.y_axes() == 0) return false;
  List<BatchValue> operands;
  for (std::size_t i = 0; i < node.inputs(); ++i) {
    if (node.x_axes(i) == 0 && !node.is_shared(i)) return false;
    // An axis of 1 may broadcast in some members only.
    for (std::size_t member = 0; node.x_axes(i) != 0 && member < node.members(); ++member) {
      if (rows_in(node.x_shape(i, member), node.x_axes(i)) !=
          rows_in(node.y_shape(0, member), node.y_axes()))
        return false;
    }
    operands.push_back({handle_of(node.x(i)).index, node.x_axes(i) != 0});
  }
  return node.give_by_rows(operands, node.attributes());
}

}  // namespace ebb::detail
