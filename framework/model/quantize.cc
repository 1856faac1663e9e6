// Coding matrices in 8 or 4 bits, and moving them to buckets of that size.
#include <Eigen/Core>
#include <algorithm>

#include "devices/base/fail.h"
#include "devices/base/rounding.h"
#include "framework/model/model_state.h"
#include "framework/model/tensor_state.h"

namespace ebb {
namespace detail {
namespace {

using WeightBlock = Eigen::Array<float, coded_block, 1>;

/// From -middle up to middle - 1.
WeightBlock nearest_codes(const WeightBlock& weights, float scale, float middle) {
  if (scale == 0 || !std::isfinite(scale)) return WeightBlock::Zero();
  constexpr float rounder = 0x1.8p23F;
  return ((weights / scale).max(-middle).min(middle - 1) + rounder) - rounder;
}

/// For each column of some rows, how much an error there counts, which is more where activations
/// are large. An embedding's own columns show where that is. A linear layer has small weights
/// there.
Eigen::ArrayXf importance_of_columns(const CodedRow& row, bool is_table,
                                     std::span<const float> weights) {
  Eigen::ArrayXf shares = Eigen::ArrayXf::Zero(row.blocks() * coded_block);
  float rows = 0;
  for (; !weights.empty(); weights = weights.subspan(row.columns)) {
    const auto squares = Eigen::Map<const Eigen::ArrayXf>(weights.data(), row.columns).square();
    const float mean = squares.mean();
    if (!std::isnormal(mean)) continue;
    shares.head(row.columns) += squares / mean;
    ++rows;
  }
  // The fewer rows there are, the less they tell.
  shares = (shares + 2) / std::max(rows, 1.0F);
  return is_table ? shares : Eigen::ArrayXf(1 / (shares * shares.sqrt()));
}

/// Codes reach further below 0 than above it, so the weight of greatest size gets a negative one.
/// With few codes, it pays to try several, and to fit the scale to each.
float choose_scale(const WeightBlock& weights, const WeightBlock& importance, int bits) {
  if (!weights.isFinite().all()) return std::numeric_limits<float>::quiet_NaN();
  const float low = weights.minCoeff(), high = weights.maxCoeff(), peak = high > -low ? high : low;
  const auto middle = static_cast<float>(1 << (bits - 1));
  if (bits > 4 || peak == 0) return nearest_bf16(peak / (1 - middle));
  const WeightBlock unit = weights / peak;
  // A model loses more by an error in a large weight.
  const WeightBlock counts = importance * (unit.square() + 3 * unit.square().mean());
  float best = -1 / middle, most = 0;
  for (int trial = -4; trial <= 4; ++trial) {
    const WeightBlock codes =
        nearest_codes(unit, -1 / (middle + 0.25F * static_cast<float>(trial)), middle);
    const float overlap = (counts * codes * unit).sum(),
                scale = overlap / (counts * codes.square()).sum();
    if (overlap * scale <= most) continue;
    most = overlap * scale;
    best = scale;
  }
  return nearest_bf16(best * peak);
}

std::vector<float> floats_of(const ParameterState& parameter, std::size_t first,
                             std::size_t count) {
  std::vector<float> floats(count);
  parameter.read(first, count, floats.data(), DType::f32);
  return floats;
}

}  // namespace

void encode_rows(const CodedRow& row, bool is_table, std::span<const float> weights,
                 std::byte* to) {
  const int bits = bits_of(row.coding), middle = 1 << (bits - 1);
  const auto group = static_cast<std::size_t>(rows_coded_together(row.columns) * row.columns);
  Eigen::ArrayXf importance = Eigen::ArrayXf::Ones(row.blocks() * coded_block);
  for (std::size_t done = 0; !weights.empty();
       weights = weights.subspan(row.columns), done += row.columns, to += row.bytes()) {
    if (bits == 4 && done % group == 0)
      importance =
          importance_of_columns(row, is_table, weights.first(std::min(group, weights.size())));
    std::fill_n(to, row.bytes(), std::byte{});
    for (std::int64_t first = 0; first < row.columns; first += coded_block) {
      WeightBlock block = WeightBlock::Zero();
      std::copy_n(&weights[first], std::min<std::int64_t>(coded_block, row.columns - first),
                  block.data());
      const float scale = choose_scale(block, importance.segment<coded_block>(first), bits);
      const std::uint16_t stored = float_to_bf16(scale);
      std::memcpy(to + row.code_bytes() + first / coded_block * sizeof stored, &stored,
                  sizeof stored);
      const WeightBlock codes = nearest_codes(block, scale, static_cast<float>(middle));
      for (int i = 0; i < coded_block; ++i)
        to[(first + i) * bits / 8] |=
            std::byte((static_cast<int>(codes[i]) + middle) << (i * bits % 8));
    }
  }
}

void write_weights(const ParameterState& parameter, std::size_t first, const Values& values) {
  if (parameter.sharded) {
    const std::size_t element = size_of(parameter.dtype);
    const Share own = parameter.own_memory().within(first, values.size(), element);
    if (own.count == 0) return;
    std::vector<std::byte> all(values.size() * element);
    convert_given(values, all.data(), parameter.dtype);
    return parameter.backend().upload(own.data, &all[(own.first - first) * element],
                                      own.count * element);
  }
  if (!parameter.quantized) {
    return write_elements(parameter.device(), parameter.memory() + first * size_of(parameter.dtype),
                          parameter.dtype, values);
  }
  const CodedRow row{parameter.quantized->coding, parameter.quantized->shape[1]};
  std::vector<float> weights(values.size());
  convert_given(values, weights.data(), DType::f32);
  std::vector<std::byte> bytes(weights.size() / row.columns * row.bytes());
  encode_rows(row, parameter.is_table, weights, bytes.data());
  parameter.backend().upload(parameter.memory() + first / row.columns * row.bytes(), bytes.data(),
                             bytes.size());
}

Tensor dequantized(const ParameterState& parameter) {
  auto tensor = std::make_shared<TensorState>(parameter.device(), parameter.shown_shape(),
                                              parameter.shown_dtype());
  const Decoding decoding{tensor->dtype, parameter.coded_row().value_or(CodedRow{}),
                          parameter.shape[0], parameter.shape[0]};
  const std::array<void*, 2> operands{parameter.values(), tensor->block.data()};
  const std::unique_ptr<Kernel> kernel = parameter.backend().prepare(decoding, {});
  const Block workspace(parameter.device(), kernel->workspace_bytes(), Pool::scratch);
  const Backend::Use use(parameter.backend());
  kernel->run(operands.data(), workspace.data());
  return PrivateAccess::make<Tensor>(std::move(tensor));
}

void ModelState::move_to(ParameterState& parameter, const ParameterState& moved) {
  moved.bucket->used += round_up(moved.bytes(), parameter_alignment);
  parameter.bucket = moved.bucket;
  parameter.offset = moved.offset;
  parameter.gradient_is_clear = false;
  updated(parameter);
  if (!parameter.quantized && !moved.quantized) return;
  parameter.shape = moved.shape;
  parameter.dtype = moved.dtype;
  parameter.count = moved.count;
  parameter.quantized = moved.quantized;
  ++parameter.form;
  parameter.trainable = parameter.sparse = false;
  parameter.drop_gradient();
}

/// If it throws, the parameter is as it was.
void ModelState::move_out(ParameterState& parameter, std::optional<Coding> coding) {
  ParameterState moved{
      .model = this, .name = {}, .shape = parameter.shape, .dtype = parameter.dtype};
  if (coding) {
    moved.is_table = parameter.is_table;
    moved.quantized = {*coding, parameter.shape, compute_type(parameter.dtype)};
    moved.shape[1] = CodedRow{*coding, parameter.shape[1]}.bytes();
    moved.dtype = DType::u8;
  }
  moved.count = static_cast<std::size_t>(moved.shape.size());
  place(moved, parameter.device(), coding.has_value());
  parameter.require_whole();
  const bool is_drawn = !parameter.is_pending();
  if (is_drawn && coding) {
    const auto width = static_cast<std::size_t>(parameter.shape[1]),
               most =
                   round_up(std::size_t{1} << 18, rows_coded_together(parameter.shape[1]) * width);
    for (std::size_t first = 0; first < parameter.count; first += most)
      write_weights(moved, first,
                    floats_of(parameter, first, std::min(most, parameter.count - first)));
  } else if (is_drawn) {
    parameter.backend().copy(moved.memory(), parameter.memory(), parameter.bytes());
  }
  if (parameter.has_gradient && !coding)
    parameter.backend().copy(moved.gradient(), parameter.gradient(), parameter.bytes());

  move_to(parameter, moved);
}

void ModelState::unquantize(ParameterState& parameter, const Values& values) {
  begin_update();
  ParameterState moved{.model = this,
                       .name = {},
                       .shape = parameter.shown_shape(),
                       .dtype = dtype_,
                       .count = values.size()};
  place(moved, parameter.device(), false);
  write_weights(moved, 0, values);
  move_to(parameter, moved);
  parameter.pending.reset();
  replaced(parameter);
}

void ModelState::quantize(std::span<ParameterState* const> matrices, Coding coding) {
  const auto is_sharded = [](const ParameterState* matrix) { return matrix->sharded != nullptr; };
  if (shared_ || !agreement.expired() || std::ranges::any_of(matrices, is_sharded))
    fail("quantize: the model is shared or sharded; save it, and load it into one that is not");
  begin_update();
  std::vector<bool> is_chosen(parameters_.size());
  std::map<const Bucket*, std::vector<ParameterState*>> leaving;
  for (const ParameterState* matrix : matrices) {
    is_chosen[matrix->index] = true;
    leaving[matrix->bucket];
    matrix->bucket->used = matrix->bucket->capacity;  // Nothing moves into it.
  }
  for (ParameterState& parameter : parameters_) {
    if (const auto found = leaving.find(parameter.bucket); found != leaving.end())
      found->second.push_back(&parameter);
  }
  for (auto bucket = buckets_.begin(); !leaving.empty();) {
    const auto members = leaving.extract(&*bucket);
    for (ParameterState* parameter :
         members ? std::span(members.mapped()) : std::span<ParameterState*>())
      move_out(*parameter, is_chosen[parameter->index] ? std::optional(coding) : std::nullopt);
    bucket = members ? buckets_.erase(bucket) : std::next(bucket);
  }
}

}  // namespace detail

void quantize(const Scope& scope, int bits) try {
  using namespace detail;
  if (bits != 8 && bits != 4) fail("quantize: needs 8 or 4 bits, not {}", bits);
  require_parameters(scope, "quantize");
  std::vector<ParameterState*> matrices = state_of(scope).members(scope.prefix());
  std::erase_if(matrices, [](const ParameterState* one) {
    return !(one->is_linear || one->is_table) || one->is_buffer() || one->count == 0 ||
           one->shape[1] < coded_block || one->shape[1] > widest_quantized;
  });
  state_of(scope).quantize(matrices, bits == 8 ? Coding::q8 : Coding::q4);
} catch (const std::bad_alloc&) {
  throw detail::OutOfMemory("quantize");
}

}  // namespace ebb
