// Arrays as text, laid out as NumPy does.
#include <ebb/print.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ostream>

#include "devices/base/convert.h"
#include "devices/base/fail.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {
namespace {

using Words = std::vector<std::string>;

/// A finite number in three parts: "-1", "25" and "+03" for -1.25e+03.
struct Decimal {
  Decimal(double value, bool scientific, int places) {
    const std::string text =
        scientific ? fmt::format("{:.{}e}", value, places) : fmt::format("{:.{}f}", value, places);
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    const std::size_t end = std::min(text.find('e'), text.size());
    const std::size_t point = std::min(text.find('.'), end);
    whole = text.substr(0, point);
    if (point < end) fraction = text.substr(point + 1, end - point - 1);
    if (scientific) exponent = text.substr(end + 1);
  }

  /// With the fewest places that tell the value from its type's others, or else with `limit`.
  static Decimal shortest(double value, DType dtype, bool scientific, int limit) {
    for (int places = 0;; ++places) {
      Decimal decimal(value, scientific, places);
      if (places < limit && rounded_to(dtype, decimal.parsed) != value) continue;
      decimal.fraction.erase(decimal.fraction.find_last_not_of('0') + 1);
      return decimal;
    }
  }

  std::string whole, fraction, exponent;
  double parsed = 0;
};

bool needs_exponents(const std::vector<double>& values, DType dtype) {
  double least = HUGE_VAL, greatest = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    greatest = std::max(greatest, std::abs(value));
  }
  // Beyond this, digits before the point would mean nothing.
  const double large = dtype == DType::f64 ? 1e8 : dtype == DType::f32 ? 1e6 : 1e3;
  return greatest >= large || least < rounded_to(dtype, 1e-4) ||
         rounded_to(dtype, greatest / least) > 1000;
}

/// The points line up.
Words float_words(const std::vector<double>& values, DType dtype, int precision) {
  const bool scientific = needs_exponents(values, dtype);
  std::size_t places = 0, exponent_width = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    const Decimal decimal = Decimal::shortest(value, dtype, scientific, precision);
    places = std::max(places, decimal.fraction.size());
    exponent_width = std::max(exponent_width, decimal.exponent.size());
  }
  Words words;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      words.emplace_back(std::isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
    } else if (scientific) {
      Decimal decimal(value, true, static_cast<int>(places));
      decimal.exponent.insert(1, exponent_width - decimal.exponent.size(), '0');
      words.push_back(fmt::format("{}.{}e{}", decimal.whole, decimal.fraction, decimal.exponent));
    } else {
      const Decimal decimal = Decimal::shortest(value, dtype, false, precision);
      words.push_back(fmt::format("{}.{:<{}}", decimal.whole, decimal.fraction, places));
    }
  }
  return words;
}

class ArrayPrinter {
 public:
  ArrayPrinter(const Tensor& tensor, const PrintOptions& options)
      : shape_(tensor.shape()), dtype_(tensor.dtype()), options_(options) {
    const TensorState& state = state_of(tensor);
    std::vector<std::byte> bytes(state.bytes);
    state_of(state.device).backend().download(bytes.data(), state.block.data(), bytes.size());
    pick(bytes, 0, 0);
    if (is_floating(dtype_)) words_ = float_words(floats_, dtype_, options.precision);
    std::size_t width = dtype_ == DType::boolean && shape_.rank() > 0 ? 5 : 0;
    for (const std::string& word : words_) width = std::max(width, word.size());
    for (std::string& word : words_) word.insert(0, width - word.size(), ' ');
  }

  std::string text() { return shape_.rank() == 0 ? words_[0] : block(0); }

 private:
  static constexpr std::int64_t gap = -1;

  /// The positions along an axis that are shown, and a gap for those left out.
  std::vector<std::int64_t> shown(int axis) const {
    const std::int64_t size = shape_[axis], edge = options_.edge_items;
    const bool cut = shape_.size() > options_.threshold && size > 2 * edge;
    std::vector<std::int64_t> positions;
    for (std::int64_t i = 0; i < size; ++i) {
      if (cut && i == edge) {
        positions.push_back(gap);
        i = size - edge;
      }
      positions.push_back(i);
    }
    return positions;
  }

  void pick(const std::vector<std::byte>& bytes, int axis, std::int64_t row) {
    if (axis < shape_.rank()) {
      for (const std::int64_t i : shown(axis)) {
        if (i != gap) pick(bytes, axis + 1, row * shape_[axis] + i);
      }
      return;
    }
    const std::byte* element = &bytes[static_cast<std::size_t>(row) * size_of(dtype_)];
    if (is_floating(dtype_))
      return convert(element, dtype_, &floats_.emplace_back(), DType::f64, 1);
    std::int64_t value = 0;
    convert(element, dtype_, &value, DType::i64, 1);
    words_.push_back(dtype_ != DType::boolean ? std::to_string(value) : value ? "True" : "False");
  }

  std::string block(int axis) {
    if (axis + 1 == shape_.rank()) return innermost();
    const std::string separator =
        std::string(static_cast<std::size_t>(shape_.rank() - axis - 1), '\n') +
        std::string(static_cast<std::size_t>(axis) + 1, ' ');
    std::string text = "[";
    for (const std::int64_t i : shown(axis)) {
      if (text.size() > 1) text += separator;
      text += i == gap ? "..." : block(axis + 1);
    }
    return text + ']';
  }

  /// Wrapped so that all the brackets, opening and closing, would fit on each line.
  std::string innermost() {
    const std::int64_t room = options_.line_width - 2 * shape_.rank();
    std::string text = "[", line;
    for (const std::int64_t i : shown(shape_.rank() - 1)) {
      const std::string word = i == gap ? "..." : words_[next_word_++];
      if (!line.empty() && std::ssize(line) + 1 + std::ssize(word) > room) {
        text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
        text.append(static_cast<std::size_t>(shape_.rank()), ' ');
        line.clear();
      }
      line += line.empty() ? word : ' ' + word;
    }
    return text + line + ']';
  }

  Shape shape_;
  DType dtype_;
  PrintOptions options_;
  std::vector<double> floats_;
  Words words_;  ///< for the elements that are shown, in order
  std::size_t next_word_ = 0;
};

}  // namespace
}  // namespace detail

std::string to_string(const Tensor& tensor, const PrintOptions& options) try {
  if (options.precision < 0 || options.edge_items < 1 || options.line_width < 1) {
    detail::fail(
        "to_string: precision must be at least 0, and edge_items and line_width at least 1, not "
        "{}, {} and {}",
        options.precision, options.edge_items, options.line_width);
  }
  return tensor.shape().size() == 0 ? "[]" : detail::ArrayPrinter(tensor, options).text();
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("to_string");
}

std::string to_string(Operand value, const PrintOptions& options) {
  return to_string(Expr(value).to_tensor(value.where), options);
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

std::ostream& operator<<(std::ostream& out, const Expr& value) {
  return out << value.to_tensor(Location{});
}

std::ostream& operator<<(std::ostream& out, const Parameter& parameter) {
  return out << parameter.value();
}

}  // namespace ebb
