// Gathering values into batches and packs, and taking them out.
#include "framework/ir/places.h"

#include <algorithm>

#include "devices/memory/device_state.h"
#include "framework/ir/core_ops.h"

namespace ebb::detail {
namespace {

/// For a batch: its first axis, then those of the rows' axes, then the others.
Permutation packing_order(AxisSet axes) {
  Permutation order = identity_permutation;
  std::ranges::sort(order.begin() + 1, order.end(), {},
                    [&](int axis) { return std::pair((axes & axis_bit(axis - 1)) == 0, axis); });
  return order;
}

Expr reshaped(const Expr& x, const Shape& shape) {
  Tape& tape = Tape::of(handle_of(x), "reshape", {});
  Type type = type_of(x);
  return std::exchange(type.shape, shape) == shape ? x : reshape_to(x, tape.catalog().intern(type));
}

/// The reverse of from_rows().
Expr to_rows(const Expr& groups, AxisSet axes) {
  const Shape &all = type_of(groups).shape, shape = without_rows(all);
  return reshaped(lies_in_order(shape, axes) ? groups : reorder(groups, packing_order(axes)),
                  with_rows(all[0] * rows_in(shape, axes), row_shape(shape, axes)));
}

}  // namespace

Shape row_shape(Shape shape, AxisSet axes) {
  for (; axes != 0; axes &= axes - 1) shape[std::countr_zero(axes)] = 1;
  return shape;
}

bool lies_in_order(const Shape& shape, AxisSet axes) {
  return rows_in(shape, axes_before(std::bit_width(axes)) & ~axes) == 1;
}

Expr from_rows(const Expr& rows, const Shape& shape, AxisSet axes) {
  const Shape all = with_rows(type_of(rows).shape[0] / rows_in(shape, axes), shape);
  if (lies_in_order(shape, axes)) return reshaped(rows, all);
  const Permutation order = packing_order(axes);
  return reorder(reshaped(rows, permute(View{.shape = all}, order).shape), inverse(order));
}

GatheringCosts::GatheringCosts(const Device& device) {
  const std::size_t threads = state_of(device).backend().threads();
  row = device.is_gpu() ? 1 << 12 : threads << 8;
  kernel = device.is_gpu() ? 1 << 22 : threads << 14;
  planned_op = device.is_gpu() ? 1 << 22 : threads << 17;
}

NodeId Gatherer::whole(Place place, TypeId type) {
  if (place.kind == Link::Kind::node && place.row == whole_value) return place.source;
  const auto [known, is_new] =
      wholes_.try_emplace({place.kind, place.source, place.row, place.axes, type});
  if (!is_new) return known->second;
  if (place.axes == 0)
    return known->second = routes_.add(type, {.links = {place.link(0)}, .whole = true});
  Type rows = tape_.catalog().type(type);
  const Shape shape = rows.shape;
  rows.shape = with_rows(rows_in(shape, place.axes), row_shape(shape, place.axes));
  Route route{.one_for_each = true};
  for (std::uint32_t to = 0; to < rows.shape[0]; ++to)
    route.links.push_back(place.after(to).link(to));
  const NodeId own = routes_.add(tape_.catalog().intern(rows), std::move(route));
  return known->second =
             handle_of(reshaped(from_rows(tape_.expr(own), shape, place.axes), shape)).index;
}

Place Gatherer::repack(Place place, TypeId type, AxisSet axes) {
  const Shape& shape = tape_.catalog().type(type).shape;
  const AxisSet added = axes & ~place.axes;
  if (rows_in(shape, axes ^ place.axes) == 1) return {place.kind, axes, place.source, place.row};
  if (place.kind == Link::Kind::binding && lies_in_order(shape, axes))
    return {place.kind, axes, place.source, 0};
  if (place.kind != Link::Kind::node || (place.axes & ~axes) != 0 || !come_after(added, place.axes))
    return in_pack(Place::of(whole(place, type)), type, axes);

  const auto [known, is_new] = repacked_.try_emplace({place.source, added});
  const std::int64_t factor = rows_in(shape, added);
  if (is_new) {
    const Expr source = tape_.expr(place.source);
    const bool is_whole = place.row == whole_value;
    known->second =
        handle_of(to_rows(is_whole ? reshaped(source, with_rows(1, shape)) : source, added)).index;
    note_rows(known->second, factor * (is_whole ? 1 : real_rows_[place.source]));
  }
  return Place{place.kind, axes, known->second, 0}.after(factor * std::max(place.row, 0));
}

void Gatherer::note_rows(NodeId node, std::int64_t rows) {
  if (real_rows_.size() <= node) real_rows_.resize(2 * std::size_t{tape_.size()});
  real_rows_[node] = rows;
}

bool Gatherer::is_all_of(NodeId node, TypeId type, std::int64_t rows) const {
  return node < real_rows_.size() && real_rows_[node] == rows && tape_[node].type == type;
}

NodeId Gatherer::add_padded(TypeId type, Route route, std::int64_t group, NodeId also) {
  List<Link>& links = route.links;
  const auto rows = static_cast<std::size_t>(tape_.catalog().type(type).shape[0]);
  for (; route.one_for_each && links.size() < rows; ++route.padding) {
    Link link = links.end()[-group];
    link.to = static_cast<std::uint32_t>(links.size());
    links.push_back(link);
  }
  return routes_.add(type, std::move(route), also);
}

NodeId Gatherer::gather(std::span<const Place> places, TypeId type, std::int64_t capacity,
                        std::int64_t group, Feedback* feedback, NodeId also) {
  const TypeId all = routes_.batch_type(type, static_cast<std::size_t>(capacity));
  Place expected{Link::Kind::node, 0, places[0].node(), 0};
  if (is_all_of(expected.source, all, std::ssize(places)) &&
      (group == 1 || capacity == std::ssize(places)) &&
      std::ranges::all_of(places, [&](Place place) {
        return place == std::exchange(expected, expected.after(1));
      })) {
    return expected.source;
  }
  Route route{.one_for_each = true};
  route.links.reserve(static_cast<std::size_t>(capacity));
  route.links.resize(places.size());
  for (std::uint32_t row = 0; row < places.size(); ++row) {
    route.links[row] = in_pack(places[row], type, 0).link(row);
    if (places[row].kind == Link::Kind::back) route.feedback = feedback;
  }
  if (!route.feedback) also = no_node;
  return add_padded(all, std::move(route), group, also);
}

NodeId Gatherer::gather(std::span<const RowRun> runs, TypeId row, std::int64_t group) {
  std::int64_t rows = 0;
  NodeId source = runs[0].first ? runs[0].first->node() : no_node;
  bool has_zeros = false;
  for (const auto& [first, count] : runs) {
    if (!first || first->node() != source || first->row != rows) source = no_node;
    has_zeros |= !first;
    rows += count;
  }
  const auto capacity = static_cast<std::size_t>(routes_.capacity(rows / group) * group);
  const TypeId all = routes_.batch_type(row, capacity);
  if (is_all_of(source, all, rows) && (group == 1 || std::cmp_equal(capacity, rows))) return source;
  const Hash hash(all, runs[0].first.value_or(Place()).source,
                  runs.back().first.value_or(Place()).row);
  const std::uint32_t known = gathered_index_.find(hash, [&](std::uint32_t other) {
    return tape_[gathered_[other].node].type == all &&
           std::ranges::equal(gathered_[other].runs, runs);
  });
  if (known != HashIndex::absent && group == 1) return gathered_[known].node;
  Route route{.one_for_each = !has_zeros};
  route.links.reserve(capacity);
  std::uint32_t to = 0;
  for (const auto& [first, count] : runs) {
    for (std::uint32_t i = 0; first && i < count; ++i)
      route.links.push_back(first->after(i).link(to + i));
    to += static_cast<std::uint32_t>(count);
  }
  const NodeId node = add_padded(all, std::move(route), group);
  if (group > 1) return node;
  gathered_.push_back({{runs.begin(), runs.end()}, node});
  gathered_index_.add(hash);
  return node;
}

}  // namespace ebb::detail
