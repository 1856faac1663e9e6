// Lowering routes to views and index tables.
#include "framework/batching/lower_route.h"

#include <algorithm>
#include <unordered_map>

namespace ebb::detail {
namespace {

/// Up to this many terms in a row, each gets a table of its own and the sum fuses with its readers.
constexpr std::uint32_t max_tables = 4;

class RouteLowering {
 public:
  explicit RouteLowering(Lowering& node)
      : node_(node),
        route_(*static_cast<const Route*>(node.payload())),
        type_(node.type()),
        rows_(route_.whole ? 1 : static_cast<std::size_t>(type_.shape[0])),
        row_shape_(route_.whole ? type_.shape : without_rows(type_.shape)) {}

  View run() {
    if (const std::optional<View> view = as_view()) return *view;
    std::vector<std::uint32_t> terms(rows_);
    std::uint32_t most = 0;
    for (const Link& link : route_.links) {
      if (is_connected(link)) most = std::max(most, ++terms[link.to]);
    }
    if (most == 0) return node_.constant(0);
    if (route_.whole) return most > max_tables ? sum_all() : sum_values();
    return most > max_tables && !route_.feedback ? scatter() : sum_tables(most);
  }

 private:
  /// Where a source's rows lie, each dense in `layout_`.
  struct Rows {
    BufferId buffer = 0;
    std::size_t first = 0, pitch = 0;  ///< bytes
  };

  bool is_connected(const Link& link) const {
    return link.kind != Link::Kind::back || route_.feedback->sources[link.source] != no_node;
  }

  View value_of(const Link& link) const {
    if (link.kind == Link::Kind::binding) return node_.binding(link.source);
    const View& source = node_.view(link.source);
    return link.row == whole_value ? source : row_of(source, link.row);
  }

  /// Evenly spaced rows of one value need no copy.
  std::optional<View> as_view() const {
    const std::vector<Link>& links = route_.links;
    if (links.size() != rows_ || route_.feedback) return {};
    if (route_.whole) return value_of(links[0]);
    const std::int64_t step = rows_ > 1 ? links[1].row - links[0].row : 0;
    for (std::uint32_t i = 0; i < rows_; ++i) {
      if (links[i].to != i || links[i].kind != links[0].kind ||
          links[i].source != links[0].source || links[i].row != links[0].row + step * i ||
          step < 0) {
        return {};
      }
    }
    View view = broadcast(value_of(links[0]), type_.shape);
    if (step > 0) view.stride(0) = step * node_.view(links[0].source).stride(0);
    return view;
  }

  Rows rows_of(NodeId id, bool whole) {
    View source = node_.view(id);
    if (!is_dense(whole ? source : row_of(source, 0), layout_)) {
      source = node_.dense_value(id, layout_);
    }
    const std::int64_t pitch = whole ? 0 : source.stride(0);
    return {source.buffer, source.byte_offset(),
            static_cast<std::size_t>(pitch) * size_of(source.dtype)};
  }

  Row address_of(const Link& link) {
    if (link.kind == Link::Kind::binding) {
      if (node_.binding_layout(link.source) == layout_) return {link.source, 0};
      const View value = node_.dense(node_.binding(link.source), type_.dtype, layout_);
      return {value.buffer, value.byte_offset()};
    }
    if (link.source != last_source_) {
      const auto [place, is_new] = sources_.try_emplace(last_source_ = link.source);
      if (is_new) place->second = rows_of(link.source, link.row == whole_value);
      last_rows_ = place->second;
    }
    const auto row = static_cast<std::size_t>(std::max(link.row, 0));
    return {last_rows_.buffer, last_rows_.first + row * last_rows_.pitch};
  }

  View sum_values() {
    View sum = value_of(route_.links[0]);
    for (const Link& link : std::span(route_.links).subspan(1)) sum = add(sum, value_of(link));
    return sum;
  }

  View sum_tables(std::uint32_t count) {
    if (!route_.feedback && row_shape_.rank() >= 3) {
      layout_ = layout_of(value_of(route_.links[0])).value_or(Layout::row_major);
    }
    Row zeros;
    if (route_.links.size() < count * rows_ || route_.feedback) {
      zeros.buffer = node_.dense({.dtype = type_.dtype, .shape = row_shape_}, type_.dtype).buffer;
    }
    std::vector<Row> rows(count * rows_, zeros);
    std::vector<std::uint32_t> terms(rows_);
    std::vector<Lowering::BackRow> back_rows;
    for (const Link& link : route_.links) {
      if (!is_connected(link)) continue;
      const std::uint32_t table = terms[link.to]++;
      if (link.kind == Link::Kind::back) {
        back_rows.push_back({table, link.to, route_.feedback->sources[link.source], link.row});
      } else {
        rows[table * rows_ + link.to] = address_of(link);
      }
    }
    std::vector<View> tables;
    for (std::size_t k = 0; k < count; ++k) {
      tables.push_back(node_.table(std::span(rows).subspan(k * rows_, rows_), row_shape_, layout_));
    }
    if (route_.feedback) {
      auto& pending = node_.back_rows()[route_.feedback];
      for (Lowering::BackRow& row : back_rows) row.table = tables[row.table].buffer;
      pending.insert(pending.end(), back_rows.begin(), back_rows.end());
    }
    View sum = node_.allocate(type_.shape, type_.dtype, layout_);
    node_.copy(sum, tables[0]);
    for (std::size_t k = 1; k < count; ++k) sum = add(sum, tables[k]);
    return sum;
  }

  View add(const View& a, const View& b) {
    return node_.map(std::array{a, b}, [](const Scalar* x) { return x[0] + x[1]; });
  }

  /// All terms side by side.
  View gather_terms() {
    std::vector<Row> rows;
    rows.reserve(route_.links.size());
    for (const Link& link : route_.links) rows.push_back(address_of(link));
    return node_.computable(node_.table(rows, {row_shape_.size()}, Layout::row_major));
  }

  View sum_all() {
    const View terms = gather_terms(), sum = node_.allocate(type_.shape, terms.dtype);
    node_.call(Reduction{Reduction::Kind::sum, terms.dtype, 1, terms.shape[0], terms.shape[1]},
               {terms}, sum);
    return sum;
  }

  View scatter() {
    const View terms = gather_terms(), sum = node_.allocate(type_.shape, terms.dtype);
    std::vector<Row> targets;
    targets.reserve(route_.links.size());
    for (const Link& link : route_.links) targets.push_back({View::no_buffer, link.to});
    node_.call(Indexing{Indexing::Kind::scatter_add, terms.dtype, DType::i64, 1, type_.shape[0],
                        terms.shape[1], terms.shape[0]},
               {terms, node_.integers(targets)}, sum);
    return sum;
  }

  Lowering& node_;
  const Route& route_;
  const Type& type_;
  std::size_t rows_;
  Shape row_shape_;
  Layout layout_ = Layout::row_major;
  std::unordered_map<NodeId, Rows> sources_;
  NodeId last_source_ = no_node;
  Rows last_rows_;
};

}  // namespace

void lower_route(Lowering& node) { node.give(RouteLowering(node).run()); }

void connect_loops(const Routes& routes, Lowering& lowering, Schedule& schedule) {
  const auto note = [](std::vector<BufferId>& list, BufferId buffer) {
    if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
  };
  for (const Feedback& feedback : routes.feedbacks()) {
    const auto found = lowering.back_rows().find(&feedback);
    if (found == lowering.back_rows().end() || found->second.empty()) continue;
    ScheduledLoop& loop = schedule.loops.emplace_back();
    loop.levels = feedback.levels;
    for (const Lowering::BackRow& row : found->second) {
      const View& source = lowering.view(row.source);
      const auto offset = static_cast<std::size_t>(source.offset + row.row * source.stride(0));
      schedule.rows[schedule.buffers[row.table].first + row.to] = {source.buffer,
                                                                   offset * size_of(source.dtype)};
      note(loop.tables, row.table);
      note(loop.sources, source.buffer);
    }
    for (const BufferId table : loop.tables) schedule.list_targets(table);
  }
}

}  // namespace ebb::detail
