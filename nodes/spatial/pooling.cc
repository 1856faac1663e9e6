// Max pooling.
#include <ebb/rearranging.h>

#include <limits>

#include "nodes/spatial/window.h"

namespace ebb {

using namespace detail;

namespace {

Pooling primitive(const Lowering& node, Pooling::Kind kind, const View& x) {
  return {kind, x.dtype, batch_size(x.shape), x.shape[-3], node.attributes().as<Window>()};
}

View image_input(Lowering& node, std::size_t i) {
  return node.dense(node.input(i), Layout::channels_last);
}

/// The images cut into windows: [..., height', width', window height, window width].
Expr pooling_windows(Expr images, const Window& window, double padding) {
  const int rank = type_of(images).shape.rank();
  for (int i = 0; i < 2; ++i) {
    const WindowAxis& axis = window.at(i);
    images = pad_axis(images, rank - 2 + i, axis.before, axis.after, constant_for(images, padding));
    images = unfold(images, rank - 2 + i, axis.size, axis.stride);
  }
  return images;
}

/// For each window, the cell of `values` at the place where x has its maximum y.
Expr at_pooling_winners(const Expr& values, const Expr& x, const Expr& y, const Window& window) {
  const int cells = type_of(x).shape.rank();
  constexpr double none = std::numeric_limits<double>::quiet_NaN();
  if (window[0].size * window[1].size <= 16) {
    // One choice for each of a few cells, from the last back, fuses and keeps the channels last.
    const Expr own = pooling_windows(x, window, none), given = pooling_windows(values, window, 0);
    Expr chosen = zero_for(y);
    for (std::int64_t i = window[0].size; i-- > 0;) {
      for (std::int64_t j = window[1].size; j-- > 0;) {
        const auto cell = [&](const Expr& windows) {
          return select(select(windows, -1, j), -1, i);
        };
        chosen = where(equal(cell(own), y), cell(given), chosen);
      }
    }
    return chosen;
  }
  const Expr wins = equal(flatten(pooling_windows(x, window, none), cells), unsqueeze(y, -1));
  const Expr first = argmax(wins, cells, {.keep_dims = true});
  return squeeze(take_along(flatten(pooling_windows(values, window, 0), cells), cells, first),
                 cells);
}

/// Operands: the pooling's input, its result and the result's gradient.
constexpr Op gradient_op{
    .name = "max_pool2d_gradient",
    .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
    .gradient =
        [](Backward& node) {
          // Which cell wins does not change with a small change in the first two operands.
          if (!node.wants(2)) return;
          node.give(2, at_pooling_winners(node.dy(), node.x(0), node.x(1),
                                          node.attributes().as<Window>()));
        },
    .lower =
        [](Lowering& node) {
          const View x = image_input(node, 0), y = image_input(node, 1), dy = image_input(node, 2);
          const View dx = node.allocate(x.shape, x.dtype, Layout::channels_last);
          node.call(primitive(node, Pooling::Kind::gradient, x), {x, y, dy}, dx);
          node.give(dx);
        },
    .batch =
        [](Batching& b) {
          give_images(b, record(b.op(), {all_images(b, 0), all_images(b, 1), all_images(b, 2)},
                                b.attributes()));
        },
    .no_gradient = operand_bit(0) | operand_bit(1),
    .traits = Op::cannot_loop};

constexpr Op max_pool_op{
    .name = "max_pool2d",
    .infer =
        [](Inference& node) {
          const auto [height, width] = node.attributes.as<Window>();
          node.give(joined(leading_axes(node.inputs[0].shape, 2), {height.output, width.output}));
        },
    .gradient =
        [](Backward& b) {
          const auto spread = [&](const Expr& dy) {
            return record(gradient_op, {b.x(), b.y(), dy}, b.attributes());
          };
          const auto shortcut = b.may_defer() ? through_relu(b.x(), b.y(), b.dy()) : std::nullopt;
          shortcut ? b.give_node(shortcut->first, spread(shortcut->second))
                   : b.give(0, spread(b.dy()));
        },
    .lower =
        [](Lowering& node) {
          const View x = image_input(node, 0);
          const View y = node.allocate(node.type().shape, x.dtype, Layout::channels_last);
          node.call(primitive(node, Pooling::Kind::forward, x), {x}, y);
          node.give(y);
        },
    .batch =
        [](Batching& b) { give_images(b, record(b.op(), {all_images(b, 0)}, b.attributes())); },
    .traits = Op::cannot_loop};

}  // namespace

Expr max_pool2d(Operand image, const MaxPoolOptions& options) {
  const SpatialAxes axes(image, 2, max_pool_op.name);
  const PoolSettings settings(options);
  const Window window{axes.pool(0, settings), axes.pool(1, settings)};
  return record(max_pool_op, {image}, Attributes::of(window));
}

}  // namespace ebb
