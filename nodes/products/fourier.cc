// Real Fourier transforms, and the products that rest on them. Each of the two transforms is, but
// for weights, the other's gradient.
#include <ebb/fourier.h>
#include <ebb/functions.h>
#include <ebb/linear_algebra.h>

#include <cmath>

#include "nodes/products/matrices.h"

namespace ebb {

using namespace detail;

namespace {

constexpr std::int64_t longest_signal = std::int64_t{1} << 30;

/// Neither divides by the length.
Expr spectrum_of(const Expr& signal);
Expr signal_of(const Expr& spectrum, std::int64_t length);

/// Multiplies the frequencies whose mirror images a spectrum leaves out. The others of a real
/// signal are real, so it zeroes their imaginary parts.
Expr scaled_pairs(const Expr& spectrum, std::int64_t length, double factor) {
  // Flat, since a kernel is slow on a last axis of 2.
  const Expr flat = flatten(spectrum, -2), places = positions(flat, type_of(flat).shape[-1]);
  const auto end = static_cast<double>(length + length % 2);
  const Expr counts = cast(places != 1 && places <= end, type_of(flat).dtype);
  const Expr weights = where(places > 1 && places < end, factor, counts);
  return reshape(where(weights, flat * weights, zero_for(flat)), type_of(spectrum).shape);
}

template <bool inverse>
void lower_fourier(Lowering& node) {
  const View x = node.dense(node.input()), y = node.allocate(node.type().shape, x.dtype);
  const Shape& signals = inverse ? y.shape : x.shape;
  node.call(Fourier{x.dtype, inverse, leading_axes(signals, 1).size(), signals[-1]}, {x}, y);
  node.give(y);
}

constexpr Op rfft_op{.name = "rfft",
                     .infer =
                         [](Inference& node) {
                           const Shape& shape = node.inputs[0].shape;
                           node.give(joined(leading_axes(shape, 1), {shape[-1] / 2 + 1, 2}));
                         },
                     .gradient =
                         [](Backward& b) {
                           const std::int64_t length = b.x_type().shape[-1];
                           b.give(0, signal_of(scaled_pairs(b.dy(), length, 0.5), length));
                         },
                     .lower = lower_fourier<false>,
                     .batch = Batching::same_op,
                     .traits = Op::cannot_loop};

constexpr Op irfft_op{
    .name = "irfft",
    .infer =
        [](Inference& node) {
          node.give(joined(leading_axes(node.inputs[0].shape, 2), {node.attributes[0]}));
        },
    .gradient =
        [](Backward& b) { b.give(0, scaled_pairs(spectrum_of(b.dy()), b.attributes()[0], 2)); },
    .lower = lower_fourier<true>,
    .batch = Batching::same_op,
    .traits = Op::cannot_loop};

Expr spectrum_of(const Expr& signal) { return record(rfft_op, {signal}); }

Expr signal_of(const Expr& spectrum, std::int64_t length) {
  return record(irfft_op, {spectrum}, Attributes::of(length));
}

[[gnu::cold]] void lower_complex_product(Lowering& node) {
  const int last = node.type().shape.rank() - 1;
  const auto part = [&](const View& x, int which) { return narrow(x, last, which, 1); };
  const View y = node.allocate(node.type().shape, node.type().dtype);
  const std::array parts{part(node.input(0), 0), part(node.input(0), 1), part(node.input(1), 0),
                         part(node.input(1), 1)};
  const double sign = node.attributes()[0] != 0 ? -1 : 1;
  node.program(part(y, 0), parts,
               [=](const Scalar* v) { return v[0] * v[2] - sign * v[1] * v[3]; });
  node.program(part(y, 1), parts,
               [=](const Scalar* v) { return v[0] * v[3] + sign * v[1] * v[2]; });
  node.give(y);
}

/// Of two spectra with one shape. The first may be conjugated.
Expr complex_product(const Expr& first, const Expr& second, bool conjugates) {
  static constexpr Op op{.name = "complex_product",
                         .infer = [](Inference& node) { node.give(node.inputs[0].shape); },
                         .gradient =
                             [](Backward& b) {
                               const bool was_conjugated = b.attributes()[0] != 0;
                               if (b.wants(0))
                                 b.give(0, was_conjugated ? complex_product(b.dy(), b.x(1), true)
                                                          : complex_product(b.x(1), b.dy(), true));
                               if (b.wants(1))
                                 b.give(1, complex_product(b.x(0), b.dy(), !was_conjugated));
                             },
                         .lower = lower_complex_product,
                         .batch = Batching::same_op,
                         .traits = Op::cannot_loop};
  return record(op, {first, second}, Attributes::of(std::int64_t{conjugates}));
}

/// The sums of a[j] b[(k + direction * j) mod n].
[[gnu::cold]] Expr circular_product(const Operand& a, const Operand& b, int direction,
                                    const char* action) {
  const std::int64_t n = common_length(a, b, action);
  const Type &left = type_of(a), &right = type_of(b);
  const std::optional<Shape> whole = broadcast_shapes(left.shape, right.shape);
  if (n > 8 && whole && is_floating(left.dtype) && left.dtype == right.dtype) {
    const Shape bins = joined(leading_axes(*whole, 1), {n / 2 + 1, 2});
    const Expr first = broadcast_to(spectrum_of(widened(a)), bins);
    const Expr second = broadcast_to(spectrum_of(widened(b)), bins);
    const Expr sums = signal_of(complex_product(first, second, direction > 0), n);
    return cast(sums * (1 / static_cast<double>(n)), left.dtype);
  }
  const Expr k = positions(a, n);
  const Expr from =
      remainder(unsqueeze(k, 1) + direction * k, constant_for(k, static_cast<double>(n)));
  const Expr circulant = take(b, right.shape.rank() - 1, cast(flatten(from), DType::i64));
  return squeeze(matmul(reshape(circulant, joined(right.shape, {n})), unsqueeze(a, -1)), -1);
}

void check_signal_length(const Operand& x, std::int64_t length, const char* action) {
  if (length < 1 || length > longest_signal) {
    fail_at(x.where, "{}: the length must be from 1 to 2^30, not {}, for {}", action, length,
            type_of(x).shape);
  }
}

/// Cuts an axis, or pads it with zeros.
Expr fitted(const Expr& x, int from_end, std::int64_t size) {
  const Shape& shape = type_of(x).shape;
  return pad_axis(x, shape.rank() + from_end, 0, size - shape[from_end]);
}

Expr forward_transform(const Operand& x, std::optional<std::int64_t> wanted, bool normalized) {
  const DType dtype = floating_type(x, "rfft").dtype;
  const std::int64_t length = wanted.value_or(shape_with_axes(x, 1, "rfft")[-1]);
  check_signal_length(x, length, "rfft");
  const Expr y = spectrum_of(fitted(widened(x), -1, length));
  return cast(normalized ? y * (1 / std::sqrt(static_cast<double>(length))) : y, dtype);
}

Expr inverse_transform(const Operand& x, std::optional<std::int64_t> wanted, bool normalized) {
  const Type& type = floating_type(x, "irfft");
  if (type.shape.rank() < 2 || type.shape[-1] != 2) {
    fail_at(x.where, "irfft: needs real and imaginary parts [..., bins, 2], not {}", type.shape);
  }
  if (!wanted && type.shape[-2] < 2)
    fail_at(x.where, "irfft: {} has fewer than two bins, so give the length", type.shape);
  const std::int64_t length = wanted.value_or(2 * (type.shape[-2] - 1));
  check_signal_length(x, length, "irfft");
  const auto count = static_cast<double>(length);
  const Expr y = signal_of(fitted(widened(x), -2, length / 2 + 1), length);
  return cast(y * (1 / (normalized ? std::sqrt(count) : count)), type.dtype);
}

Expr centred_window(const Operand& x, const Expr& window, std::int64_t size, const char* action) {
  const Type& type = type_of(window);
  if (type.dtype != type_of(x).dtype || type.shape.rank() != 1 || type.shape[0] > size) {
    fail_at(x.where, "{}: the window must be a vector of at most {} in {}, not {} {}", action, size,
            type_of(x).dtype, type.dtype, type.shape);
  }
  const std::int64_t spare = size - type.shape[0];
  return pad_axis(widened(window), 0, spare / 2, spare - spare / 2);
}

/// Adds the frames up, and divides by what the squares of their windows add up to.
Expr overlapped_frames(const Operand& x, const std::optional<Expr>& window, std::int64_t size,
                       std::int64_t hop, bool is_centred, bool normalized,
                       std::optional<std::int64_t> wanted) {
  const Type& type = floating_type(x, "istft");
  if (hop < 1 || hop > size || wanted.value_or(1) < 1)
    fail_at(x.where, "istft: needs a hop from 1 to the size {}, not {}, and a length of at least 1",
            size, hop);
  if (type.shape.rank() < 3 || type.shape[-3] != size / 2 + 1 || type.shape[-2] == 0 ||
      type.shape[-1] != 2)
    fail_at(x.where, "istft: needs [..., {}, frames, 2], not {}", size / 2 + 1, type.shape);
  const Expr frames = irfft(transpose(widened(x), -3, -2), {size, normalized});
  const Expr weights =
      window ? centred_window(x, *window, size, "istft") : constant_for(frames, 1, {size});
  const std::int64_t count = type.shape[-2], reach = size + hop * (count - 1);
  const std::int64_t margin = is_centred ? size / 2 : 0,
                     length = wanted.value_or(reach - 2 * margin);
  const auto add_up = [&](const Expr& all) {
    return slice(fold(all, type_of(all).shape.rank() - 2, reach, hop), -1, margin,
                 std::min(reach, margin + length));
  };
  const Expr signal =
      add_up(frames * weights) / add_up(broadcast_to(square(weights), {count, size}));
  return cast(fitted(signal, -1, length), type.dtype);
}

Expr framed_transform(const Operand& x, const std::optional<Expr>& window, std::int64_t size,
                      std::int64_t hop, std::optional<PadMode> centring, bool normalized) {
  const DType dtype = floating_type(x, "stft").dtype;
  const Shape& shape = shape_with_axes(x, 1, "stft");
  if (size < 1 || hop < 1)
    fail_at(x.where, "stft: the size and the hop must be at least 1, not {} and {}", size, hop);
  const std::int64_t margin = centring ? size / 2 : 0;
  const bool reflects = centring == PadMode::reflect || centring == PadMode::circular;
  if (shape[-1] + 2 * margin < size || (reflects && shape[-1] <= margin)) {
    fail_at(x.where, "stft: the signal {} is too short for frames of {}{}", shape, size,
            reflects ? "; PadMode::constant can pad it by more than its length" : "");
  }
  Expr frames = widened(x);
  if (centring) frames = pad(frames, {margin, margin}, {.mode = *centring});
  frames = unfold(frames, -1, size, hop);
  if (window) frames = frames * centred_window(x, *window, size, "stft");
  return cast(transpose(rfft(frames, {.normalized = normalized}), -3, -2), dtype);
}

}  // namespace

Expr circular_convolution(Operand a, Operand b) {
  constexpr const char* name = "circular_convolution";
  return composite(name, circular_product, a, b, -1, name);
}

Expr circular_correlation(Operand a, Operand b) {
  constexpr const char* name = "circular_correlation";
  return composite(name, circular_product, a, b, 1, name);
}

Expr rfft(Operand signal, const FftOptions& options) {
  return composite("rfft", forward_transform, signal, std::optional<std::int64_t>(options.length),
                   options.normalized);
}

Expr irfft(Operand spectrum, const FftOptions& options) {
  return composite("irfft", inverse_transform, spectrum,
                   std::optional<std::int64_t>(options.length), options.normalized);
}

Expr stft(Operand signal, Integer size, const StftOptions& options) {
  const std::int64_t hop = options.hop.value_or(std::max<std::int64_t>(size / 4, 1));
  return composite("stft", framed_transform, signal, options.window, std::int64_t{size}, hop,
                   options.center ? std::optional(options.pad_mode) : std::nullopt,
                   options.normalized);
}

Expr istft(Operand spectrogram, Integer size, const IstftOptions& options) {
  const std::int64_t hop = options.hop.value_or(std::max<std::int64_t>(size / 4, 1));
  return composite("istft", overlapped_frames, spectrogram, options.window, std::int64_t{size}, hop,
                   options.center, options.normalized, std::optional<std::int64_t>(options.length));
}

}  // namespace ebb
