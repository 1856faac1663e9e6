// The rules for the composites and layers that ONNX has operators for.
//
// A composite's settings start with its name and, unless its body is a lambda, its body. An
// optional operand has a word that says whether it is there (nodes/rules/composite.h).
#include <ebb/axes.h>
#include <ebb/spatial.h>

#include <algorithm>
#include <cmath>

#include "nodes/onnx/export/translation.h"
#include "nodes/spatial/padding.h"

namespace ebb::detail::onnx::exporting {
namespace {

/// Gives `op` on operands of which the first gets a batch axis if it has none.
void give_for_batch(Step& step, bool has_batch, const char* op, const Attributes& attributes) {
  Names operands = step.operands();
  if (!has_batch) operands[0] = step.file.unsqueeze(step.x[0], 0);
  step.give(op, operands, attributes);
  if (!has_batch) step.give(step.file.squeeze(step.y[0], 0));
}

/// The window along spatial axis `i`, whose size in the operand is `input`.
using WindowOf = std::function<WindowAxis(const ListedOp&, int i, std::int64_t input)>;

void write_window(Step& step, const char* op, int count, const WindowOf& window,
                  Attributes attributes = {}) {
  const Term& x = step.x[0];
  const auto add = [&](const char* name, const auto... fields) {
    Integers values;
    for (const auto field : {fields...}) {
      for (int i = 0; i < count; ++i) {
        const Extent value = step.each([&](const ListedOp& own, std::size_t probe) {
          return window(own, i, x.shape[x.rank() - count + i][probe]).*field;
        });
        values.push_back(value.fixed("its window or its padding"));
      }
    }
    attributes.emplace_back(name, values);
  };
  add("kernel_shape", &WindowAxis::size);
  add("strides", &WindowAxis::stride);
  add("dilations", &WindowAxis::dilation);
  add("pads", &WindowAxis::before, &WindowAxis::after);
  give_for_batch(step, x.rank() == count + 2, op, attributes);
}

/// For an op whose settings hold the windows of an image, from word `first` on.
WindowOf recorded_window(std::size_t first) {
  return [=](const ListedOp& op, int i, std::int64_t /*input*/) {
    return settings_as<std::array<WindowAxis, 2>>(op, first).at(i);
  };
}

/// For one whose settings hold the user's options.
WindowOf window_by_options(int count, const Integers& sizes, const Sizes& stride,
                           const Padding& padding, const Sizes& dilation = 1) {
  return [=](const ListedOp& /*op*/, int i, std::int64_t input) {
    return with_padding({.size = sizes[i], .stride = stride[i], .dilation = dilation[i]}, padding,
                        i, count, input);
  };
}

Integers filter_sizes(const Step& step) {
  Integers sizes;
  for (const Extent& size : std::span(step.x[1].shape).subspan(2))
    sizes.push_back(size.fixed("its window"));
  return sizes;
}

void write_conv(Step& step) {
  const auto count = step.fixed<int>(2);
  const auto [stride, padding, dilation, groups] = step.fixed<ConvOptions>(3);
  write_window(step, "Conv", count,
               window_by_options(count, filter_sizes(step), stride, padding, dilation),
               {{"group", std::int64_t{groups}}});
}

void write_conv_transpose(Step& step) {
  const auto count = step.fixed<int>(2);
  const auto [stride, padding, extra, dilation, groups] = step.fixed<ConvTransposeOptions>(3);
  Integers extras(count);
  for (int i = 0; i < count; ++i) extras[i] = extra[i];
  write_window(step, "ConvTranspose", count,
               window_by_options(count, filter_sizes(step), stride, padding, dilation),
               {{"group", std::int64_t{groups}}, {"output_padding", extras}});
}

void write_pool(Step& step, const char* op, int count, std::size_t first,
                Attributes attributes = {}) {
  const auto pool = step.fixed<PoolSettings>(first);
  if (pool.ceil_mode != 0) attributes.emplace_back("ceil_mode", pool.ceil_mode);
  const auto window = [&](const ListedOp& /*op*/, int i, std::int64_t input) {
    WindowAxis axis =
        with_padding({.input = input, .size = pool.window[i], .stride = pool.stride[i]},
                     pool.padding, i, count, input);
    // Before opset 22, shapes count a window that starts in the padding, so unread padding goes.
    if (pool.ceil_mode != 0) axis.after += std::min<std::int64_t>(overhang_of(axis), 0);
    if (axis.after < 0) fail("with ceil_mode, its last window would start beyond the operand");
    return axis;
  };
  write_window(step, op, count, window, attributes);
}

void write_average_pool(Step& step) {
  write_pool(step, "AveragePool", step.fixed<int>(2), 3,
             {{"count_include_pad", step.fixed(3 + sizeof(PoolSettings) / 8)}});
}

void write_global_average(Step& step) {
  const int rank = step.x[0].rank();
  step.give("ReduceMean", {step.x[0], step.file.list({rank - 2, rank - 1})}, {{"keepdims", 0}});
}

void write_mean(Step& step) {
  const Term& y = step.y[0];
  // ONNX leaves the mean of nothing undefined.
  if (std::ranges::count(step.x[0].shape, Extent(0)) > 0)
    return step.give(step.file.filled({NAN}, y.dtype, y.shape));
  write_reduction(step, "ReduceMean", 2);
}

void write_product(Step& step) {
  const auto axes = step.fixed<Axes>(2);
  step.give("ReduceProd", {step.x[0], step.file.list(Extents(axes.begin(), axes.end()))},
            {{"keepdims", step.fixed(2 + sizeof(Axes) / 8)}, {"noop_with_empty_axes", 1}});
}

void write_batch_norm(Step& step) {
  give_for_batch(step, step.fixed(0) == 1, "BatchNormalization",
                 {{"epsilon", static_cast<float>(step.fixed<double>(1))}});
}

/// The operands are the sequence, each part of the state for each unit, and each unit's weights.
/// `gates` are the places in Ebb's weights of ONNX's gates.
void write_recurrent(Step& step, const char* op, const Integers& gates, std::size_t parts,
                     Attributes attributes) {
  Builder& file = step.file;
  const auto layers = step.fixed<std::size_t>(0), directions = step.fixed<std::size_t>(1);
  const std::size_t units = layers * directions, weights = step.fixed(2) != 0 ? 4 : 2;
  const std::int64_t width = step.x[1].shape.back()[0];
  const bool has_batch = step.x[0].rank() == 3;
  const auto with_batch = [&](const Term& x) {
    return has_batch ? x : file.unsqueeze(x, x.rank() - 1);
  };
  attributes.insert(
      attributes.end(),
      {{"hidden_size", width}, {"direction", directions == 2 ? "bidirectional" : "forward"}});
  Name sequence = with_batch(step.x[0]);
  for (std::size_t first = 0; first < units; first += directions) {
    const auto by_direction = [&](const std::function<Name(std::size_t unit)>& of) {
      Names rows;
      for (std::size_t d = 0; d < directions; ++d)
        rows.push_back(file.unsqueeze({of(first + d)}, 0));
      return file.concatenate(rows, 0);
    };
    const auto reordered = [&](std::size_t from, std::size_t count) {
      return by_direction([&](std::size_t unit) {
        Names blocks;
        for (const Term& weight :
             std::span(step.x).subspan(1 + parts * units + unit * weights + from, count)) {
          for (const std::int64_t gate : gates)
            blocks.push_back(file.slice(weight, 0, gate * width, (gate + 1) * width));
        }
        return file.concatenate(blocks, 0);
      });
    };
    Names inputs{sequence, reordered(0, 1), reordered(1, 1), weights == 4 ? reordered(2, 2) : "",
                 ""};
    for (std::size_t part = 0; part < parts; ++part) {
      inputs.push_back(by_direction(
          [&](std::size_t unit) { return with_batch(step.x[1 + part * units + unit]).name; }));
    }
    const Names outputs = file.writer.add_node(op, inputs, attributes, 1 + parts);
    // From [positions, directions, batch, width].
    sequence = file.add("Reshape", {file.move_axis(outputs[0], 4, 1, 2), file.list({0, 0, -1})});
    for (std::size_t i = 0; i < parts * directions; ++i) {
      const std::size_t part = i / directions, d = i % directions;
      const Name last = file.squeeze(file.slice(outputs[1 + part], 0, d, d + 1), 0);
      step.y[1 + part * units + first + d].name = has_batch ? last : file.squeeze(last, 0);
    }
  }
  step.give(has_batch ? sequence : file.squeeze(sequence, 1));
}

void write_rnn(Step& step) {
  const Names functions(step.fixed(1), step.fixed(3) != 0 ? "Relu" : "Tanh");
  write_recurrent(step, "RNN", {0}, 1, {{"activations", functions}});
}

}  // namespace

void write_max_pool2d(Step& step) { write_window(step, "MaxPool", 2, recorded_window(0)); }

std::span<const Rule> layer_rules() {
  // clang-format off
  static constexpr auto table = std::to_array<Rule>({
      {"BatchNorm", write_batch_norm},
      {"GRU", [](Step& s) { write_recurrent(s, "GRU", {1, 0, 2}, 1, {{"linear_before_reset", 1}}); }},
      {"LSTM", [](Step& s) { write_recurrent(s, "LSTM", {0, 3, 1, 2}, 2, {}); }},
      {"RNN", write_rnn},
      {"avg_pool1d", write_average_pool},
      {"avg_pool2d", write_average_pool},
      {"avg_pool3d", write_average_pool},
      {"conv1d", write_conv},
      {"conv2d", [](Step& s) { write_window(s, "Conv", 2, recorded_window(4), {{"group", s.fixed(3)}}); }},
      {"conv3d", write_conv},
      {"conv_transpose1d", write_conv_transpose},
      {"conv_transpose2d", write_conv_transpose},
      {"conv_transpose3d", write_conv_transpose},
      {"det", [](Step& s) { s.give("Det", {s.x[0]}); }},
      {"global_avg_pool2d", write_global_average},
      {"max_pool1d", [](Step& s) { write_pool(s, "MaxPool", 1, 2); }},
      {"max_pool3d", [](Step& s) { write_pool(s, "MaxPool", 3, 2); }},
      {"mean", write_mean},
      {"prod", write_product},
  });
  // clang-format on
  return table;
}

}  // namespace ebb::detail::onnx::exporting
