// Recording and differentiating routes and junctions.
#include "framework/ir/routes.h"

#include "devices/base/rounding.h"
#include "framework/ir/batching.h"
#include "framework/ir/core_ops.h"
#include "framework/ir/differentiate.h"
#include "framework/ir/lower_route.h"

namespace ebb::detail {
namespace {

/// The rows of a value's gradient, from all the routes that read it. One route adds them up, so the
/// work follows the rows used, however many routes there are.
class RowTerms final : public DeferredTerms {
 public:
  static constexpr std::size_t slot = 0;
  RowTerms(Routes& routes, bool whole) : routes_(routes) { route_.whole = whole; }

  List<Link>& links() { return route_.links; }
  NodeId total(TypeId type) override { return routes_.add(type, std::move(route_)); }

 private:
  Routes& routes_;
  Route route_;
};

std::span<const Link> real_links(const Route& route) {
  return std::span(route.links).first(route.links.size() - route.padding);
}

void route_gradient(Backward& node) {
  const Route& route = *static_cast<const Route*>(node.payload());
  NodeId dy = handle_of(node.dy()).index;
  if (route.feedback) {
    dy = route.feedback->gradient->sources[route.reader] = record_dense_rows(node.tape(), dy);
  }
  NodeId source = no_node;
  List<Link>* terms = nullptr;
  for (const Link& link : real_links(route)) {
    if (link.kind != Link::Kind::node) continue;
    const bool whole = link.row == whole_value;
    if (link.source != source) {
      const bool is_first = std::exchange(source, link.source) == no_node;
      terms = node.wants_node(source)
                  ? &node.deferred<RowTerms>(source, *route.owner, whole).links()
                  : nullptr;
      if (terms && is_first && terms->empty()) terms->reserve(route.links.size());
    }
    if (!terms) continue;
    terms->push_back({Link::Kind::node, dy,
                      route.whole ? whole_value : static_cast<std::int32_t>(link.to),
                      whole ? 0 : static_cast<std::uint32_t>(link.row)});
  }
}

/// Its operands are not part of its signature, which would otherwise seldom repeat.
constexpr Op route_op{
    .name = "route", .infer = infer_given_type, .gradient = route_gradient, .lower = lower_route};

constexpr Op numbers_op{.name = "numbers", .infer = infer_given_type, .lower = lower_numbers};

/// What later levels send back to output `k` of a recurrence, or no_node.
NodeId returning_gradient(Backward& node, Feedback& forward, std::uint32_t k) {
  Route back;
  back.feedback = forward.gradient;
  for (const Route* reader : forward.readers) {
    if (std::ranges::find(reader->back_sources, k) == reader->back_sources.end()) continue;
    back.links.reserve(back.links.size() + reader->links.size());
    for (const Link& link : real_links(*reader)) {
      if (link.kind != Link::Kind::back || link.source != k) continue;
      back.links.push_back({Link::Kind::back, reader->reader, static_cast<std::int32_t>(link.to),
                            static_cast<std::uint32_t>(link.row)});
    }
  }
  if (back.links.empty()) return no_node;
  return forward.readers[0]->owner->add(node.tape()[handle_of(node.y(k)).index].type,
                                        std::move(back));
}

/// Rows are dense in all but the plain kind.
enum class Junction : std::int64_t { plain, dense_rows, feedback };

void junction_gradient(Backward& node) {
  const bool loops = node.attributes().as<Junction>() == Junction::feedback;
  auto* feedback = loops ? static_cast<Feedback*>(node.payload()) : nullptr;
  if (feedback) feedback->gradient->sources.assign(feedback->readers.size(), no_node);
  for (std::uint32_t k = 0; k < node.outputs(); ++k) {
    if (!node.wants(k) || (feedback && !feedback->gets_gradient[k])) continue;
    const NodeId returning = feedback ? returning_gradient(node, *feedback, k) : no_node;
    if (returning != no_node) {
      node.give(k, add_terms(node.dy(k), node.tape().expr(returning)));
    } else if (node.has_dy(k)) {
      node.give(k, node.dy(k));
    }
  }
}

void lower_junction(Lowering& node) {
  const bool is_plain = node.attributes().as<Junction>() == Junction::plain;
  for (std::size_t k = 0; k < node.inputs(); ++k) {
    node.use_device_of(k);
    const View& value = node.input(k);
    node.give(is_plain || is_dense(row_of(value, 0)) ? value : node.dense(value));
  }
}

constexpr Op junction_op{.name = "cell",
                         .infer = [](Inference& node) { node.outputs = node.inputs; },
                         .gradient = junction_gradient,
                         .lower = lower_junction,
                         .batch = Batching::same_op,
                         .traits = Op::spans_devices | Op::keeps_elements};

}  // namespace

NodeId Routes::add(TypeId type, Route route, NodeId also) {
  Route& kept = routes_.emplace_back(std::move(route));
  kept.owner = this;
  link_count_ += kept.links.size();
  if (kept.feedback) {
    kept.reader = static_cast<std::uint32_t>(kept.feedback->readers.size());
    kept.feedback->readers.push_back(&kept);
  }
  if (listed_.size() < tape_.size()) listed_.resize(2 * std::size_t{tape_.size()});
  const auto differs = [](const Link& a, const Link& b) {
    return a.kind != b.kind || a.source != b.source;
  };
  for (auto link = kept.links.begin(); link != kept.links.end(); ++link) {
    if (link != kept.links.begin() && !differs(link[-1], *link)) continue;
    if (link->kind == Link::Kind::binding) {
      kept.has_bindings = true;
    } else if (link->kind == Link::Kind::node) {
      if (std::exchange(listed_[link->source], routes_.size()) != routes_.size())
        kept.node_sources.push_back(*link);
    } else if (std::ranges::find(kept.back_sources, link->source) == kept.back_sources.end()) {
      kept.back_sources.push_back(link->source);
    }
  }
  std::ranges::sort(kept.node_sources, {}, &Link::source);
  std::ranges::sort(kept.back_sources);
  operands_.clear();
  if (also != no_node) operands_.push_back(also);
  for (const Link& link : kept.node_sources) operands_.push_back(link.source);
  const std::int64_t attribute = type;
  const SignatureId signature =
      tape_.catalog().intern(route_op, Attributes::of(attribute), 0, [](std::size_t) { return 0; });
  const NodeId id = tape_.append(signature, operands_, {});
  tape_[id].value = &kept;
  return id;
}

NodeId Routes::once(SignatureId signature, std::span<const NodeId> operands) {
  Hash hash(signature);
  for (const NodeId operand : operands) hash.add(operand);
  const std::uint32_t known = single_index_.find(hash, [&](std::uint32_t number) {
    const NodeId other = singles_[number];
    return tape_[other].signature == signature &&
           std::ranges::equal(tape_.operands(other), operands);
  });
  if (known != HashIndex::absent) return singles_[known];
  const NodeId head = singles_.emplace_back(tape_.append(signature, operands, {}));
  single_index_.add(hash);
  return head;
}

NodeId Routes::constant(SignatureId signature, std::span<const NodeId> operands) {
  const NodeId head = once(signature, operands);
  for (NodeId k = 0; k < tape_.signature(head).outputs.size(); ++k)
    tape_[head + k].set(Node::constant);
  return head;
}

NodeId Routes::numbers(List<std::int64_t> words, DeviceId device, DType dtype) {
  const std::int64_t type =
      tape_.catalog().intern({{words.size() * 8 / size_of(dtype)}, dtype, device});
  Hash hash(type);
  for (std::size_t i = 0; i < words.size(); i += 1 + words.size() / 16) hash.add(words[i]);
  const std::uint32_t known = number_index_.find(hash, [&](std::uint32_t other) {
    return tape_[number_nodes_[other]].type == type && numbers_[other].words == words;
  });
  if (known != HashIndex::absent) return number_nodes_[known];
  link_count_ += words.size();
  const NodeId id =
      number_nodes_.emplace_back(tape_.record(numbers_op, {}, Attributes::of(type), {}));
  tape_[id].value = &numbers_.emplace_back(Numbers{this, std::move(words)});
  number_index_.add(hash);
  return id;
}

NodeId Routes::mask(std::int64_t ones, std::int64_t size, DeviceId device) {
  const auto [known, is_new] = masks_.try_emplace({ones, size, device});
  if (!is_new) return known->second;
  List<std::int64_t> words(static_cast<std::size_t>(size / 2));
  std::fill_n(words.begin(), ones / 2, std::bit_cast<std::int64_t>(std::array{1.F, 1.F}));
  if (ones % 2 == 1) words[ones / 2] = std::bit_cast<std::int64_t>(std::array{1.F, 0.F});
  return known->second = numbers(std::move(words), device, DType::f32);
}

std::int64_t Routes::capacity(std::int64_t rows) const {
  // Such rows are most often the samples, whose number stays the same.
  if (fineness == 0 || rows <= 64 || std::has_single_bit(std::uint64_t(rows))) return rows;
  // Others always get some padding, since a batch with none would have a plan of its own.
  return round_up(rows + 1, step_at(rows));
}

std::int64_t Routes::step_at(std::int64_t rows) const {
  return std::max<std::int64_t>(std::bit_floor(std::uint64_t(rows)) / fineness, 8);
}

TypeId Routes::batch_type(TypeId row, std::size_t rows) {
  Type type = tape_.catalog().type(row);
  type.shape = with_rows(rows, type.shape);
  return tape_.catalog().intern(type);
}

NodeId Routes::repeat(NodeId value, RowCount rows) {
  Route route{.padding = rows.all - rows.real};
  route.links.reserve(rows.all);
  for (std::uint32_t to = 0; to < rows.all; ++to) {
    route.links.push_back({Link::Kind::node, value, whole_value, to});
  }
  return add(batch_type(tape_[value].type, rows.all), std::move(route));
}

Feedback& Routes::add_feedback(std::span<const Loop::Level> levels) {
  Feedback& forward = feedbacks_.emplace_back();
  forward.levels.assign(levels.begin(), levels.end());
  forward.gradient = &feedbacks_.emplace_back();
  forward.gradient->levels.assign(levels.rbegin(), levels.rend());
  forward.number = static_cast<std::uint32_t>(feedbacks_.size()) - 2;
  forward.gradient->number = forward.number + 1;
  return forward;
}

const Route* Routes::route_of(const Tape& tape, NodeId id) {
  return tape.signature(id).op == &route_op ? static_cast<const Route*>(tape[id].value) : nullptr;
}

const Numbers* Routes::numbers_of(const Tape& tape, NodeId id) {
  return tape.signature(id).op == &numbers_op ? static_cast<const Numbers*>(tape[id].value)
                                              : nullptr;
}

NodeId record_junction(Tape& tape, std::span<const NodeId> values, Feedback* feedback) {
  const Junction kind = feedback ? Junction::feedback : Junction::plain;
  const NodeId first = tape.record(junction_op, values, Attributes::of(kind), {});
  if (!feedback) return first;
  tape[first].value = feedback;
  for (NodeId k = 0; k < values.size(); ++k) feedback->sources.push_back(first + k);
  return first;
}

bool is_junction(const Tape& tape, NodeId id) { return tape.signature(id).op == &junction_op; }

NodeId record_dense_rows(Tape& tape, NodeId batch) {
  return tape.record(junction_op, {&batch, 1}, Attributes::of(Junction::dense_rows), {});
}

}  // namespace ebb::detail
