// Telling a model's weights from the constants that exporters store in the same way.
#include "nodes/onnx/weights.h"

#include <ebb/arithmetic.h>
#include <ebb/logic.h>
#include <ebb/reductions.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace ebb::detail::onnx {
namespace {

template <class Test>
bool every_position(const Array& array, const Test& test) {
  for (std::size_t i = 0, count = array.size(); i < count; ++i) {
    if (!test(i)) return false;
  }
  return true;
}

/// If the array holds zeros and just one other number, that one.
std::optional<double> only_other_than_zero(const Array& array) {
  double other = 0;
  const auto fits = [&](std::size_t i) {
    if (other == 0) other = array.real(i);
    return array.real(i) == 0 || array.real(i) == other;
  };
  return every_position(array, fits) && !array.is_uniform() ? std::optional(other) : std::nullopt;
}

bool looks_like_mask(const Array& array, Place place) {
  const double other = only_other_than_zero(array).value_or(0);
  // A few weights may be ones and zeros by chance.
  const bool by_chance = place == Place::bias || (place == Place::weight && array.size() <= 16);
  return other <= -100 || (other != 0 && !by_chance);
}

/// The sines and cosines of a row's angles have squares that average 1/2. A row may be padding.
bool is_sinusoidal(const Array& array) {
  if (array.shape().rank() < 2 || array.shape()[-1] < 4 || only_other_than_zero(array))
    return false;
  const auto width = static_cast<std::size_t>(array.shape()[-1]);
  double squares = 0;
  std::size_t rows = 0;
  const auto fits = [&](std::size_t i) {
    squares += array.real(i) * array.real(i);
    if ((i + 1) % width != 0 || squares == 0) return std::abs(array.real(i)) <= 1;
    ++rows;
    return std::abs(std::exchange(squares, 0) / static_cast<double>(width) - 0.5) < 4e-3;
  };
  return every_position(array, fits) && rows > 1;
}

/// For a file that does not say what was a parameter.
bool stands_as_weight(std::string_view name, const Array& array, Place place) {
  const Shape& shape = array.shape();
  const std::string_view own_name = name.substr(name.rfind('.') + 1);
  if (shape.rank() == 0 || place == Place::elsewhere || place == Place::fixed) return false;
  if (own_name == "weight") return true;
  if (own_name.ends_with("mask") || looks_like_mask(array, place)) return false;
  const bool is_vector = std::ranges::max(shape) == shape.size();
  if (is_vector && is_one_of(own_name, "beta bias gamma")) return true;
  switch (place) {
    case Place::operand: return false;
    case Place::exponent: return shape.size() == 1;
    case Place::bias: return is_vector;
    case Place::gain: return is_vector && shape.size() > 1;
    case Place::factor: return shape.size() > 1;
    case Place::table: return shape.rank() == 2;
    default: return true;
  }
}

}  // namespace

bool looks_learned(const Source& source, const Candidate& candidate) {
  const Array& array = *candidate.array;
  const Slot& slot = source.slots[candidate.slot];
  // Masks of huge numbers and sinusoidal tables may be frozen parameters, which no file marks.
  // Training them would do harm: weight decay turns infinity into NaN.
  if (!every_position(array, [&](std::size_t i) { return std::abs(array.real(i)) < 1e30; }) ||
      (candidate.place != Place::weight && is_sinusoidal(array))) {
    return false;
  }
  if (slot.origin != Origin::unknown) return slot.origin == Origin::parameter;
  // In a model without inputs, initializers stand in their place too.
  const bool is_free = source.inputs.empty() && candidate.place != Place::fixed;
  return stands_as_weight(slot.parted_from == absent ? slot.name : "", array,
                          is_free ? std::max(candidate.place, Place::weight) : candidate.place);
}

bool has_made_up_name(const Source& source, int slot) {
  std::string_view name = source.slots[slot].name;
  if (!source.slots[slot].member.empty()) return name != source.slots[slot].member;
  if (name.starts_with("val_")) name.remove_prefix(4);
  return source.dialect.by_pytorch &&
         (name.starts_with("onnx::") || name.find_first_not_of("0123456789") == std::string::npos);
}

Structure structure_of(const Source& source, const Candidate& candidate) {
  const Slot& slot = source.slots[candidate.slot];
  const Array& array = *candidate.array;
  const Shape& shape = array.shape();
  const bool may_be_computed =
      slot.origin == Origin::unknown ? has_made_up_name(source, candidate.slot) : slot.is_computed;
  if (!may_be_computed || shape.rank() < 2 || array.is_uniform()) return {};
  std::size_t zeros = 0;
  for (std::size_t i = 0; i < array.size(); ++i) zeros += array.real(i) == 0;
  Structure structure{candidate.place == Place::weight && zeros >= array.size() / 8 && zeros > 1 &&
                      !only_other_than_zero(array)};
  for (int axis = 0; slot.is_computed && axis + 1 < shape.rank(); ++axis) {
    const std::size_t size = shape[axis], step = count_between(shape, axis + 1, shape.rank());
    const auto repeats = [&](std::size_t i) {
      return i / step % size == 0 || array.real(i) == array.real(i - step);
    };
    if (size > 1 && every_position(array, repeats)) structure.repeated_axes.push_back(axis);
  }
  return structure;
}

Expr Structure::imposed_on(Expr weight) const {
  if (masked) weight = where(weight == 0, detach(weight), weight);
  if (repeated_axes.empty()) return weight;
  return detach(weight) + sum(weight - detach(weight), repeated_axes, {.keep_dims = true});
}

}  // namespace ebb::detail::onnx
