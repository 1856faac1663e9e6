// Lowering routes to views and index tables.
#include "framework/ir/lower_route.h"

#include <algorithm>

namespace ebb::detail {
namespace {

using Method = RouteForm::Method;

/// Up to this many terms in a row, each gets a table of its own and the sum fuses with its readers.
constexpr std::uint32_t max_tables = 4;

/// False for a link back to a gradient that there is none of.
bool is_connected(const Route& route, const Link& link) {
  return link.kind != Link::Kind::back || route.feedback->sources[link.source] != no_node;
}

/// How far apart the rows of one value are that the route takes in turn. Those need no copy.
std::optional<std::uint32_t> even_step(const Route& route, std::size_t rows) {
  const List<Link>& links = route.links;
  if (links.size() != rows || route.feedback || route.copies) return {};
  if (links[0].kind == Link::Kind::binding && links[0].row != whole_value) return {};
  const std::int64_t step = rows > 1 ? links[1].row - links[0].row : 0;
  for (std::uint32_t i = 0; i < rows; ++i) {
    if (links[i].to != i || links[i].kind != links[0].kind || links[i].source != links[0].source ||
        links[i].row != links[0].row + step * i || step < 0) {
      return {};
    }
  }
  return step;
}

TableRecipe::Source source_rows(const View& source, bool whole) {
  const auto pitch = static_cast<std::size_t>(whole ? 0 : source.stride(0));
  return {source.buffer, source.byte_offset(), pitch * size_of(source.dtype)};
}

class RouteLowering {
 public:
  explicit RouteLowering(Lowering& node)
      : node_(node),
        route_(*static_cast<const Route*>(node.payload())),
        type_(node.type()),
        form_(form_of(route_, type_)),
        row_shape_(route_.whole ? type_.shape : without_rows(type_.shape)) {}

  View run() {
    switch (form_.method) {
      case Method::zeros: return node_.constant(0);
      case Method::view: return as_view();
      case Method::values: return sum_values();
      case Method::tables: return sum_tables();
      default: return route_.whole ? sum_all() : scatter();
    }
  }

 private:
  View value_of(const Link& link) const {
    if (link.kind == Link::Kind::binding) return node_.binding(link.source);
    const View& source = node_.view(link.source);
    return link.row == whole_value ? source : row_of(source, link.row);
  }

  View as_view() const {
    View view = broadcast(value_of(route_.links[0]), type_.shape);
    if (form_.count > 0)
      view.stride(0) = form_.count * node_.view(route_.links[0].source).stride(0);
    return view;
  }

  /// Makes the rows of all sources dense in that layout. Gives the first of the new rows.
  std::size_t add_recipe(std::size_t rows, Layout layout) {
    TableRecipe& recipe = node_.add_recipe(rows);
    recipe.form = form_;
    recipe.row_bytes = Type{row_shape_, type_.dtype}.bytes();
    for (const Link& link : route_.node_sources) {
      const bool whole = link.row == whole_value;
      View source = node_.view(link.source);
      if (!is_dense(whole ? source : row_of(source, 0), layout))
        source = node_.dense_value(link.source, layout);
      targets_.push_back(recipe.sources.emplace_back(source_rows(source, whole)).buffer);
    }
    if (form_.has_gaps) targets_.push_back(recipe.zeros = node_.zeros(recipe.row_bytes));
    if (!route_.has_bindings || row_shape_.rank() < 3) return recipe.first;
    for (const Link& link : route_.links) {
      if (link.kind != Link::Kind::binding || node_.binding_layout(link.source) == layout) continue;
      const View copy = node_.dense(node_.binding(link.source), type_.dtype, layout);
      recipe.copies[link.source] = {targets_.emplace_back(copy.buffer), copy.byte_offset()};
    }
    return recipe.first;
  }

  View sum_values() {
    View sum = value_of(route_.links[0]);
    for (const Link& link : std::span(route_.links).subspan(1)) sum = add(sum, value_of(link));
    return sum;
  }

  View sum_tables() {
    Layout layout = Layout::row_major;
    if (form_.follows_first_link) layout = layout_of(value_of(route_.links[0])).value_or(layout);
    const std::size_t first = add_recipe(std::size_t{form_.count} * form_.rows, layout);
    const auto table = [&](std::size_t k) {
      const View one =
          node_.table(first + k * form_.rows, form_.rows, targets_, row_shape_, layout);
      if (k == 0) node_.last_recipe().first_table = one.buffer;
      return one;
    };
    List<View> tables;
    for (std::size_t k = 0; k < form_.count; ++k) tables.push_back(table(k));
    View sum = node_.allocate(tables[0].shape, type_.dtype, layout);
    node_.copy(sum, tables[0]);
    for (std::size_t k = 1; k < form_.count; ++k) sum = add(sum, tables[k]);
    return route_.whole ? row_of(sum, 0) : sum;
  }

  View add(const View& a, const View& b) {
    return node_.program(std::array{a, b}, [](const Scalar* x) { return x[0] + x[1]; });
  }

  /// All terms side by side.
  View gather_terms(std::size_t first) {
    return node_.dense(
        node_.table(first, form_.count, targets_, {row_shape_.size()}, Layout::row_major));
  }

  View sum_all() {
    const View terms = gather_terms(add_recipe(form_.count, Layout::row_major));
    const View sum = node_.allocate(type_.shape, compute_type(terms.dtype));
    node_.call(Reduction{Reduction::Kind::sum, terms.dtype, 1, terms.shape[0], terms.shape[1]},
               {terms}, sum);
    return sum;
  }

  View scatter() {
    const std::size_t first = add_recipe(2 * std::size_t{form_.count}, Layout::row_major);
    const View terms = gather_terms(first), sum = node_.allocate(type_.shape, terms.dtype);
    node_.call(Indexing{Indexing::Kind::scatter_add, terms.dtype, DType::i64, 1, type_.shape[0],
                        terms.shape[1], terms.shape[0]},
               {terms, node_.integers(first + form_.count, form_.count)}, sum);
    return sum;
  }

  Lowering& node_;
  const Route& route_;
  const Type& type_;
  RouteForm form_;
  Shape row_shape_;
  List<BufferId> targets_;
};

/// Calls `visit(link, row)` with where each link's source lies.
template <class Visit>
void for_each_address(const Route& route, const TableRecipe& recipe, BufferId first_binding,
                      const Visit& visit) {
  const Link *link = route.links.data(), *const end = link + route.links.size();
  while (link != end) {
    const Link::Kind kind = link->kind;
    const std::uint32_t source = link->source;
    if (kind == Link::Kind::binding) {
      const auto copy = recipe.copies.empty() ? recipe.copies.end() : recipe.copies.find(source);
      const auto row = static_cast<std::size_t>(std::max(link->row, 0));
      visit(*link++, copy != recipe.copies.end()
                         ? copy->second
                         : Row{first_binding + source, row * recipe.row_bytes});
      continue;
    }
    const auto node_source = [&] {
      return std::ranges::lower_bound(route.node_sources, source, {}, &Link::source) -
             route.node_sources.begin();
    };
    const TableRecipe::Source rows =
        kind == Link::Kind::back ? recipe.back_sources[source] : recipe.sources[node_source()];
    for (; link != end && link->source == source && link->kind == kind; ++link) {
      // A whole value has no pitch.
      if (rows.buffer != View::no_buffer)
        visit(*link,
              Row{rows.buffer, rows.first + static_cast<std::size_t>(link->row) * rows.pitch});
    }
  }
}

void fill_route(const Route& route, const TableRecipe& recipe, BufferId first_binding, Row* rows) {
  const RouteForm& form = recipe.form;
  const std::size_t size = form.method == Method::tables ? form.rows : 1;
  if (form.has_gaps) std::fill_n(rows, form.count * size, Row{recipe.zeros});
  const auto for_each = [&](const auto& visit) {
    for_each_address(route, recipe, first_binding, visit);
  };
  if (form.method == Method::tables && form.count == 1)
    return for_each([rows](Link link, Row row) { rows[link.to] = row; });
  if (form.method == Method::tables) {
    List<std::uint32_t> terms(size);
    return for_each([&](Link link, Row row) { rows[terms[link.to]++ * size + link.to] = row; });
  }
  for_each([&rows](Link /*link*/, Row row) { *rows++ = row; });
}

void note_once(List<BufferId>& list, BufferId buffer) {
  if (std::ranges::find(list, buffer) == list.end()) list.push_back(buffer);
}

/// Points the recipe at the feedback's sources, and adds those and its tables to the loop.
void close_tables(TableRecipe& recipe, const Route& route, const Lowering& lowering,
                  LoweredGraph& lowered, LoweredLoop& loop) {
  const std::span<const BufferId> known = lowered.targets_of(recipe.first_table);
  List<BufferId> targets(known.begin(), known.end());
  recipe.back_sources.resize(route.feedback->sources.size());
  for (const std::uint32_t slot : route.back_sources) {
    const NodeId source = route.feedback->sources[slot];
    if (source == no_node) continue;
    recipe.back_sources[slot] = source_rows(lowering.view(source), false);
    note_once(loop.sources, lowering.view(source).buffer);
    note_once(targets, lowering.view(source).buffer);
  }
  for (std::uint32_t k = 0; k < recipe.form.count; ++k)
    lowered.set_targets(loop.tables.emplace_back(recipe.first_table + k), targets);
}

}  // namespace

RouteForm form_of(const Route& route, const Type& type) {
  const auto rows = static_cast<std::uint32_t>(route.whole ? 1 : type.shape[0]);
  if (const auto step = even_step(route, rows)) return {Method::view, rows, *step};
  const bool pads = route.owner->fineness > 0;
  // Where sizes change, a table's layout must not follow from whichever binding comes first.
  const bool follows = !route.feedback && !route.whole && type.shape.rank() > 3 &&
                       !route.links.empty() &&
                       !(route.has_bindings && (pads || route.links[0].row != whole_value));
  if (route.one_for_each || route.copies) return {Method::tables, rows, 1, false, follows};
  List<std::uint32_t> terms(rows);
  std::uint32_t most = 0, all = 0;
  for (const Link& link : route.links) {
    if (!is_connected(route, link)) continue;
    most = std::max(most, ++terms[link.to]);
    ++all;
  }
  if (most == 0) return {Method::zeros};
  if (most <= max_tables && route.whole) return {Method::values};
  if (most <= max_tables || route.feedback)
    return {Method::tables, rows, most, pads || all < most * rows, follows};
  return {Method::terms, rows, static_cast<std::uint32_t>(route.owner->capacity(all)), pads};
}

void lower_route(Lowering& node) { node.give(RouteLowering(node).run()); }

void lower_numbers(Lowering& node) {
  const std::size_t count = node.type().bytes() / sizeof(std::int64_t);
  View view = node.integers(node.add_recipe(count).first, count);
  view.dtype = node.type().dtype;
  view.shape = node.type().shape;
  node.give(view);
}

void connect_loops(const Tape& tape, const Routes& routes, const Lowering& lowering,
                   LoweredGraph& lowered) {
  List<List<TableRecipe*>> readers(routes.feedbacks().size());
  for (TableRecipe& recipe : lowered.recipes) {
    const Route* route = Routes::route_of(tape, recipe.node);
    if (route && route->feedback) readers[route->feedback->number].push_back(&recipe);
  }
  for (const Feedback& feedback : routes.feedbacks()) {
    if (readers[feedback.number].empty()) continue;
    LoweredLoop& loop = lowered.loops.emplace_back();
    loop.feedback = feedback.number;
    loop.levels = feedback.levels;
    for (TableRecipe* recipe : readers[feedback.number])
      close_tables(*recipe, *Routes::route_of(tape, recipe->node), lowering, lowered, loop);
  }
}

void fill_tables(const Tape& tape, std::span<const TableRecipe> recipes, BufferId first_binding,
                 std::span<Row> rows) {
  for (const TableRecipe& recipe : recipes) {
    Row* next = &rows[recipe.first];
    const Route* route = Routes::route_of(tape, recipe.node);
    if (!route) {
      for (const std::int64_t word : Routes::numbers_of(tape, recipe.node)->words)
        *next++ = {View::no_buffer, static_cast<std::size_t>(word)};
      continue;
    }
    fill_route(*route, recipe, first_binding, next);
    if (recipe.form.method != Method::terms || route->whole) continue;
    next += recipe.form.count;
    for (std::size_t i = 0; i < recipe.form.count; ++i)
      next[i] = {View::no_buffer, i < route->links.size() ? route->links[i].to : recipe.form.rows};
  }
}

}  // namespace ebb::detail
