// Lowering routes to views and index tables.
#include "framework/ir/lower_route.h"

#include <algorithm>

namespace ebb::detail {
namespace {

/// Up to this many terms in a row, each gets a table of its own and the sum fuses with its readers.
constexpr std::uint32_t max_tables = 4;

/// Until connect_loops(), a back link's row has this plus its source for a buffer, and its row for
/// an offset.
constexpr BufferId first_open_buffer = BufferId{1} << 31;

class RouteLowering {
 public:
  explicit RouteLowering(Lowering& node)
      : node_(node),
        route_(*static_cast<const Route*>(node.payload())),
        links_(route_.links),
        type_(node.type()),
        rows_(route_.whole ? 1 : static_cast<std::size_t>(type_.shape[0])),
        row_shape_(route_.whole ? type_.shape : without_rows(type_.shape)) {}

  View run() {
    if (const std::optional<View> view = as_view()) return *view;
    const bool all_connected = std::ranges::none_of(route_.back_sources, [&](std::uint32_t slot) {
      return route_.feedback->sources[slot] == no_node;
    });
    if (!all_connected) {
      std::ranges::copy_if(links_, std::back_inserter(connected_), [&](const Link& link) {
        return link.kind != Link::Kind::back || route_.feedback->sources[link.source] != no_node;
      });
      links_ = connected_;
    }
    if (route_.one_for_each && !route_.whole) return sum_tables(1);
    terms_.resize(rows_);
    std::uint32_t most = 0;
    for (const Link& link : links_) most = std::max(most, ++terms_[link.to]);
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

  View value_of(const Link& link) const {
    if (link.kind == Link::Kind::binding) return node_.binding(link.source);
    const View& source = node_.view(link.source);
    return link.row == whole_value ? source : row_of(source, link.row);
  }

  /// Evenly spaced rows of one value need no copy.
  std::optional<View> as_view() const {
    const List<Link>& links = route_.links;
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

  /// Calls `visit(link, row)` with where each link's source lies.
  template <class Visit>
  void for_each_address(const Visit& visit) {
    Link run{Link::Kind::binding};
    Rows rows;
    for (const Link link : links_) {
      if (link.kind == Link::Kind::binding) {
        const bool serves = node_.binding_layout(link.source) == layout_;
        visit(link, serves ? Row{link.source, 0} : copy_of(link.source));
        continue;
      }
      if (link.kind != run.kind || link.source != run.source) {
        run = link;
        rows = link.kind == Link::Kind::back ? Rows{first_open_buffer + link.source, 0, 1}
                                             : rows_of(link);
      }
      // A whole value has no pitch.
      visit(link, Row{rows.buffer, rows.first + static_cast<std::size_t>(link.row) * rows.pitch});
    }
  }

  [[gnu::noinline]] Row copy_of(std::uint32_t binding) {
    const View value = node_.dense(node_.binding(binding), type_.dtype, layout_);
    return {targets_.emplace_back(value.buffer), value.byte_offset()};
  }

  [[gnu::noinline]] Rows rows_of(Link link) {
    const auto [place, is_new] = sources_.try_emplace(link.source);
    if (is_new) {
      place->second = rows_of(link.source, link.row == whole_value);
      targets_.push_back(place->second.buffer);
    }
    return place->second;
  }

  View sum_values() {
    View sum = value_of(route_.links[0]);
    for (const Link& link : std::span(route_.links).subspan(1)) sum = add(sum, value_of(link));
    return sum;
  }

  [[gnu::noinline]] View sum_tables(std::uint32_t count) {
    if (!route_.feedback && row_shape_.rank() >= 3) {
      layout_ = layout_of(value_of(route_.links[0])).value_or(Layout::row_major);
    }
    const std::size_t first = node_.rows().size();
    node_.rows().resize(first + count * rows_);
    Row* const rows = &node_.rows()[first];
    if (links_.size() < count * rows_) {
      const BufferId zeros =
          targets_.emplace_back(node_.zeros(Type{row_shape_, type_.dtype}.bytes()));
      for (Row& row : std::span(rows, count * rows_)) row.buffer = zeros;
    }
    if (count == 1) {
      for_each_address([rows](Link link, Row row) { rows[link.to] = row; });
    } else {
      std::ranges::fill(terms_, 0);
      for_each_address([rows, terms = terms_.data(), count = rows_](Link link, Row row) {
        rows[terms[link.to]++ * count + link.to] = row;
      });
    }
    List<View> tables;
    for (std::size_t k = 0; k < count; ++k) {
      tables.push_back(node_.table(first + k * rows_, rows_, targets_, row_shape_, layout_));
      if (route_.feedback) node_.open_tables()[route_.feedback].push_back(tables.back().buffer);
    }
    View sum = node_.allocate(type_.shape, type_.dtype, layout_);
    node_.copy(sum, tables[0]);
    for (std::size_t k = 1; k < count; ++k) sum = add(sum, tables[k]);
    return sum;
  }

  View add(const View& a, const View& b) {
    return node_.program(std::array{a, b}, [](const Scalar* x) { return x[0] + x[1]; });
  }

  /// All terms side by side.
  View gather_terms() {
    const std::size_t first = node_.rows().size();
    node_.rows().resize(first + links_.size());
    Row* next = &node_.rows()[first];
    for_each_address([&next](Link /*link*/, Row row) { *next++ = row; });
    return node_.dense(
        node_.table(first, links_.size(), targets_, {row_shape_.size()}, Layout::row_major));
  }

  View sum_all() {
    const View terms = gather_terms(), sum = node_.allocate(type_.shape, compute_type(terms.dtype));
    node_.call(Reduction{Reduction::Kind::sum, terms.dtype, 1, terms.shape[0], terms.shape[1]},
               {terms}, sum);
    return sum;
  }

  View scatter() {
    const View terms = gather_terms(), sum = node_.allocate(type_.shape, terms.dtype);
    List<Row> targets;
    targets.reserve(route_.links.size());
    for (const Link& link : route_.links) targets.push_back({View::no_buffer, link.to});
    node_.call(Indexing{Indexing::Kind::scatter_add, terms.dtype, DType::i64, 1, type_.shape[0],
                        terms.shape[1], terms.shape[0]},
               {terms, node_.integers(targets)}, sum);
    return sum;
  }

  Lowering& node_;
  const Route& route_;
  std::span<const Link> links_;  ///< but for those back to a gradient that there is none of
  List<Link> connected_;
  List<std::uint32_t> terms_;  ///< by row
  List<BufferId> targets_;
  const Type& type_;
  std::size_t rows_;
  Shape row_shape_;
  Layout layout_ = Layout::row_major;
  Map<NodeId, Rows> sources_;
};

void note_once(List<BufferId>& list, BufferId buffer) {
  if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
}

/// Points a table's open rows at the feedback's sources, and adds both to the loop.
void close_table(BufferId table, const Feedback& feedback, const Lowering& lowering,
                 LoweredGraph& lowered, LoweredLoop& loop) {
  const std::span<const BufferId> known = lowered.targets_of(table);
  List<BufferId> targets(known.begin(), known.end());
  BufferId open = 0, buffer = 0;
  std::size_t first = 0, pitch = 0;
  for (Row& row : std::span(lowered.rows)
                      .subspan(lowered.buffers[table].first, lowered.rows_of(table).size())) {
    if (row.buffer < first_open_buffer) continue;
    if (row.buffer != open) {
      open = row.buffer;
      const View& source = lowering.view(feedback.sources[open - first_open_buffer]);
      buffer = source.buffer;
      first = source.byte_offset();
      pitch = static_cast<std::size_t>(source.stride(0)) * size_of(source.dtype);
      note_once(loop.sources, buffer);
      note_once(targets, buffer);
    }
    row = {buffer, first + row.byte_offset * pitch};
  }
  lowered.set_targets(table, targets);
  loop.tables.push_back(table);
}

}  // namespace

void lower_route(Lowering& node) { node.give(RouteLowering(node).run()); }

void connect_loops(const Routes& routes, Lowering& lowering, LoweredGraph& lowered) {
  for (const Feedback& feedback : routes.feedbacks()) {
    const auto found = lowering.open_tables().find(&feedback);
    if (found == lowering.open_tables().end()) continue;
    LoweredLoop& loop = lowered.loops.emplace_back();
    loop.levels = feedback.levels;
    for (const BufferId table : found->second)
      close_table(table, feedback, lowering, lowered, loop);
  }
}

}  // namespace ebb::detail
