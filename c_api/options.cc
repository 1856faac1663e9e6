// Checks the names and values of options.
#include "c_api/options.h"

#include <ebb/activations.h>
#include <ebb/gather.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace ebb::c_api {
namespace {

static_assert(Reduce{EBB_REDUCE_MEAN} == Reduce::mean && Reduce{EBB_REDUCE_SUM} == Reduce::sum &&
              Reduce{EBB_REDUCE_NONE} == Reduce::none);
static_assert(PadMode{EBB_PAD_CONSTANT} == PadMode::constant &&
              PadMode{EBB_PAD_REFLECT} == PadMode::reflect &&
              PadMode{EBB_PAD_REPLICATE} == PadMode::replicate &&
              PadMode{EBB_PAD_CIRCULAR} == PadMode::circular);
static_assert(Interpolation{EBB_INTERPOLATE_NEAREST} == Interpolation::nearest &&
              Interpolation{EBB_INTERPOLATE_LINEAR} == Interpolation::linear &&
              Interpolation{EBB_INTERPOLATE_CUBIC} == Interpolation::cubic);
static_assert(ScatterReduce{EBB_SCATTER_SUM} == ScatterReduce::sum &&
              ScatterReduce{EBB_SCATTER_PROD} == ScatterReduce::prod &&
              ScatterReduce{EBB_SCATTER_MEAN} == ScatterReduce::mean &&
              ScatterReduce{EBB_SCATTER_MAX} == ScatterReduce::max &&
              ScatterReduce{EBB_SCATTER_MIN} == ScatterReduce::min);
static_assert(GridPadding{EBB_GRID_ZEROS} == GridPadding::zeros &&
              GridPadding{EBB_GRID_BORDER} == GridPadding::border &&
              GridPadding{EBB_GRID_REFLECTION} == GridPadding::reflection);

std::int64_t whole(double number, const char* name) {
  if (number != std::trunc(number) || std::abs(number) > largest_whole) {
    refuse(EBB_INVALID_ARGUMENT, "the option \"{}\" is a whole number up to 2^53, not {}", name,
           number);
  }
  return static_cast<std::int64_t>(number);
}

auto is_named(std::string_view name) {
  return [name](const ebb_option& option) { return option.name == name; };
}

}  // namespace

OptionList::OptionList(const ebb_option* options, std::initializer_list<std::string_view> known) {
  std::size_t count = 0;
  for (; options && options[count].name; ++count) {
    if (std::ranges::count(known, std::string_view(options[count].name)) > 0) continue;
    std::string names;
    for (const std::string_view name : known) names.append(names.empty() ? "" : ", ").append(name);
    refuse(EBB_INVALID_ARGUMENT, "there is no option \"{}\"; there are {}", options[count].name,
           names);
  }
  options_ = {options, count};
}

bool OptionList::has(std::string_view name) const {
  return std::ranges::any_of(options_, is_named(name));
}

double OptionList::number(const char* name) const {
  if (std::ranges::count_if(options_, is_named(name)) > 1) {
    refuse(EBB_INVALID_ARGUMENT, "the option \"{}\" is given more than once", name);
  }
  return std::ranges::find_if(options_, is_named(name))->value;
}

std::int64_t OptionList::integer(const char* name, std::int64_t least, std::int64_t most) const {
  const std::int64_t given = whole(number(name), name);
  if (given < least || given > most) {
    refuse(EBB_INVALID_ARGUMENT, "the option \"{}\" is from {} to {}, not {}", name, least, most,
           given);
  }
  return given;
}

std::span<const std::int64_t> OptionList::integers(const char* name,
                                                   std::span<std::int64_t> room) const {
  std::size_t count = 0;
  for (const ebb_option& option : options_) {
    if (!is_named(name)(option)) continue;
    if (count == room.size()) {
      refuse(EBB_INVALID_ARGUMENT, "the option \"{}\" is given more than {} times", name, count);
    }
    room[count++] = whole(option.value, name);
  }
  return room.first(count);
}

Integer OptionList::value(const char* name, As<Integer>) const { return whole(number(name), name); }

DType OptionList::value(const char* name, As<DType>) const {
  return to_dtype(value(name, As<ebb_dtype>()));
}

Reduce OptionList::value(const char* name, As<Reduce>) const {
  return static_cast<Reduce>(integer(name, 0, EBB_REDUCE_NONE));
}

PadMode OptionList::value(const char* name, As<PadMode>) const {
  return static_cast<PadMode>(integer(name, 0, EBB_PAD_CIRCULAR));
}

Interpolation OptionList::value(const char* name, As<Interpolation>) const {
  return static_cast<Interpolation>(integer(name, 0, EBB_INTERPOLATE_CUBIC));
}

GridPadding OptionList::value(const char* name, As<GridPadding>) const {
  return static_cast<GridPadding>(integer(name, 0, EBB_GRID_REFLECTION));
}

OptionList::Activation OptionList::value(const char* name, As<Activation>) const {
  constexpr std::array<Activation, 4> functions{relu, gelu, gelu_tanh, silu};
  return functions[integer(name, 0, EBB_ACTIVATE_SILU)];
}

Sizes OptionList::value(const char* name, As<Sizes>) const {
  std::array<std::int64_t, 6> room{};
  return to_sizes(integers(name, room), name);
}

Padding OptionList::value(const char* name, As<Padding>) const {
  const Sizes cells = value(name, As<Sizes>());
  return cells.count() == 1 && cells[0] == EBB_PADDING_SAME ? Padding::same : Padding(cells);
}

std::string OptionList::value(const char* name, As<std::string>) const {
  std::string text;
  for (const ebb_option& option : options_) {
    if (is_named(name)(option)) text += fmt::format("{}{}", text.empty() ? "" : ",", option.value);
  }
  return text;
}

}  // namespace ebb::c_api
