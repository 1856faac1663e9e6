// Attention, as the graphs of small operations that cuDNN recognises and runs as one kernel.
//
// cuDNN matches patterns, so each step here must stay as it is, even a product with 1.
#include <limits>
#include <utility>

#include "devices/cuda/cudnn/attention_support.h"
#include "devices/cuda/cudnn/operations.h"
#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

using Four = std::array<std::int64_t, 4>;
using Place = Operation::Place;

/// Sizes are batch, heads, rows, columns.
struct TensorLayout {
  static TensorLayout dense(const Four& sizes, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return {sizes, {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1}, type};
  }
  TensorLayout transposed() const {
    return {{sizes[0], sizes[1], sizes[3], sizes[2]},
            {strides[0], strides[1], strides[3], strides[2]},
            type};
  }
  TensorLayout as(cudnnDataType_t other) const { return {sizes, strides, other}; }
  std::size_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

  Four sizes, strides;
  cudnnDataType_t type;
};

struct Value {
  cudnnBackendDescriptor_t raw = nullptr;
  TensorLayout layout{};
};

/// Where a product stops, for each sample, along the rows and columns of its result and along the
/// axis that it sums over. An empty value stands for the whole axis.
struct ProductEnds {
  Value rows = {}, columns = {}, depth = {};
};

/// Each method that adds an operation takes its result, and returns it.
class GraphWriter {
 public:
  Operation take() && { return std::move(operation_); }

  /// One that exists only inside the kernel.
  Value unstored(const TensorLayout& layout) { return tensor(layout, nullptr); }
  Value operand(const TensorLayout& layout, int index, std::size_t offset = 0) {
    const Place place{Place::Kind::operand, index, offset};
    return tensor(layout, &place);
  }
  Value scratch(const TensorLayout& layout) {
    const Place place{Place::Kind::scratch, 0, operation_.scratch_bytes};
    operation_.scratch_bytes += round_up(layout.count() * sizeof(float), 256);
    return tensor(layout, &place);
  }
  /// The same i32 for each of `batch` samples.
  Value length(std::int64_t batch, std::int64_t value) {
    operation_.fills.push_back(
        {operation_.scratch_bytes, static_cast<std::size_t>(batch), static_cast<unsigned>(value)});
    return scratch(TensorLayout::dense({batch, 1, 1, 1}, CUDNN_DATA_INT32));
  }
  Value number(double value) {
    const Place place{Place::Kind::number, 0, 0, static_cast<float>(value)};
    return tensor(TensorLayout::dense({1, 1, 1, 1}), &place);
  }

  Value pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> inputs,
                  const Value& result, std::int64_t axis = -1) {
    Descriptor how(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    how.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode);
    how.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
            result.layout.type == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
    if (axis >= 0) how.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
    Descriptor node(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    node.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finished(std::move(how)));
    node.set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F);
    node.set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F);
    return add(std::move(node),
               {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                CUDNN_ATTR_OPERATION_POINTWISE_TDESC},
               inputs, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  }
  /// Into an unstored f32 value like the first input.
  Value pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Value> inputs) {
    return pointwise(mode, inputs, unstored(inputs.begin()->layout.as(CUDNN_DATA_FLOAT)));
  }

  Value product(const Value& a, const Value& b, const Value& result, const ProductEnds& ends = {}) {
    Descriptor how(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    how.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    Descriptor node(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    node.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, finished(std::move(how)));
    for (const auto& [name, end] :
         {std::pair(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, ends.rows),
          {CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, ends.columns},
          {CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, ends.depth}}) {
      if (end.raw != nullptr) node.set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, end.raw);
    }
    return add(std::move(node),
               {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC}, {a, b},
               CUDNN_ATTR_OPERATION_MATMUL_CDESC, result);
  }

  Value reduce(cudnnReduceTensorOp_t kind, const Value& x, const Value& result) {
    Descriptor how(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    how.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind);
    how.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    Descriptor node(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    node.set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, finished(std::move(how)));
    return add(std::move(node), {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}, {x},
               CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result);
  }

  Value transpose(const Value& x, cudnnDataType_t type) {
    return add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR),
               {CUDNN_ATTR_OPERATION_RESHAPE_XDESC}, {x}, CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
               unstored(x.layout.transposed().as(type)));
  }

  Value bernoulli(double probability, const Value& seed, const Value& offset, const Value& result) {
    Descriptor how(CUDNN_BACKEND_RNG_DESCRIPTOR);
    how.set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_TYPE_RNG_DISTRIBUTION,
            CUDNN_RNG_DISTRIBUTION_BERNOULLI);
    how.set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE, probability);
    Descriptor node(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR);
    node.set(CUDNN_ATTR_OPERATION_RNG_DESC, finished(std::move(how)));
    return add(std::move(node),
               {CUDNN_ATTR_OPERATION_RNG_SEED, CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC},
               {seed, offset}, CUDNN_ATTR_OPERATION_RNG_YDESC, result);
  }

 private:
  const Descriptor& finished(Descriptor part) {
    part.finalize();
    return operation_.parts.emplace_back(std::move(part));
  }

  Value tensor(const TensorLayout& layout, const Place* place) {
    if (place) operation_.places.push_back(*place);
    Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, layout.type);
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.sizes);
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides);
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, place ? std::ssize(operation_.places) : ++unstored_id_);
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 16);
    tensor.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, place == nullptr);
    tensor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN,
               place != nullptr && place->kind == Place::Kind::number);
    return {finished(std::move(tensor)).get(), layout};
  }

  Value add(Descriptor node, std::initializer_list<cudnnBackendAttributeName_t> names,
            std::initializer_list<Value> inputs, cudnnBackendAttributeName_t output,
            const Value& result) {
    const auto* name = names.begin();
    for (const Value& input : inputs) node.set(*name++, CUDNN_TYPE_BACKEND_DESCRIPTOR, input.raw);
    node.set(output, CUDNN_TYPE_BACKEND_DESCRIPTOR, result.raw);
    node.finalize();
    operation_.nodes.push_back(std::move(node));
    return result;
  }

  Operation operation_;
  std::int64_t unstored_id_ = 1000;
};

class AttentionWriter : public GraphWriter {
 public:
  explicit AttentionWriter(const Attention& attention)
      : a_(attention),
        type_(cudnn_type(a_.dtype)),
        scores_(TensorLayout::dense({a_.batch, a_.heads, a_.queries, a_.keys})),
        rows_(TensorLayout::dense({a_.batch, a_.heads, a_.queries, 1})),
        q_(operand(given(0), 0)),
        k_transposed_(operand(given(1).transposed(), 1)) {
    if (!must_mask_tail(a_)) return;
    queries_end_ = length(a_.batch, a_.queries);
    keys_end_ = length(a_.batch, a_.keys);
  }

  void write_forward() {
    const Value scores = masked(scaled_scores(number(a_.scale)));
    const Value peak = reduce(CUDNN_REDUCE_TENSOR_MAX, scores, unstored(rows_));
    const Value powers = pointwise(CUDNN_POINTWISE_EXP, {subtract(scores, peak)});
    const Value total = reduce(CUDNN_REDUCE_TENSOR_ADD, powers, unstored(rows_));
    const Value logarithm = pointwise(CUDNN_POINTWISE_LOG, {total});
    pointwise(CUDNN_POINTWISE_ADD, {peak, logarithm}, operand(rows_, 6));
    Value weights = unstored(scores_.as(type_));
    if (a_.dropout == 0) {
      pointwise(CUDNN_POINTWISE_DIV, {powers, total}, weights);
    } else {
      const Value all = pointwise(CUDNN_POINTWISE_DIV, {powers, total});
      const Value kept = multiply(all, dropout_mask());
      pointwise(CUDNN_POINTWISE_MUL, {kept, number(1 / (1 - a_.dropout))}, weights);
    }
    product(weights, operand(given(2), 2), operand(packed(0), 5));
  }

  void write_gradient() {
    const bool drops = a_.dropout != 0;
    const Value mask = drops ? dropout_mask() : Value{};
    const Value boost = drops ? number(1 / (1 - a_.dropout)) : Value{};
    const Value dy = operand(packed(0), 7), scale = number(a_.scale);
    const Value alignment =
        reduce(CUDNN_REDUCE_TENSOR_ADD, multiply(dy, operand(packed(0), 5)), unstored(rows_));
    const Value row_sums =
        pointwise(CUDNN_POINTWISE_MUL, {alignment, number(1 - a_.dropout)}, scratch(rows_));

    const Value weights =
        pointwise(CUDNN_POINTWISE_EXP, {masked(subtract(scaled_scores(scale), operand(rows_, 6)))});

    give_over_queries(drops ? multiply(multiply(weights, mask), boost) : weights, dy, 2);

    Value slopes = product(dy, operand(given(2).transposed(), 2), unstored(scores_),
                           {queries_end_, keys_end_});
    if (drops) slopes = multiply(slopes, mask);
    slopes = multiply(subtract(slopes, row_sums), weights);
    if (drops) slopes = multiply(slopes, boost);
    slopes = multiply(slopes, scale);
    give_over_queries(slopes, q_, 1);
    const Value k = transpose(k_transposed_, CUDNN_DATA_FLOAT);
    const Value dq = product(slopes, k, scratch(TensorLayout::dense(packed(0).sizes)),
                             {.rows = queries_end_, .depth = keys_end_});
    pointwise(CUDNN_POINTWISE_IDENTITY, {dq}, gradient(0));
  }

 private:
  /// [batch, positions, heads, width] in memory, with the sizes of q, k or v.
  TensorLayout packed(int i) const {
    const std::int64_t heads = i == 0 ? a_.heads : a_.key_heads;
    const std::int64_t positions = i == 0 ? a_.queries : a_.keys;
    return {{a_.batch, heads, positions, a_.width},
            {positions * heads * a_.width, a_.width, heads * a_.width, 1},
            type_};
  }
  /// Where the gradient of q, k or v goes.
  Value gradient(int i) {
    TensorLayout layout = packed(i);
    if (a_.interleaves()) {
      layout.strides[0] *= 3;
      layout.strides[2] *= 3;
    }
    return operand(layout, 8 + i);
  }
  TensorLayout given(int i) const {
    const auto [batch, head, position] = a_.strides[i];
    return {packed(i).sizes, {batch, head, position, 1}, type_};
  }

  Value multiply(const Value& a, const Value& b) { return pointwise(CUDNN_POINTWISE_MUL, {a, b}); }
  Value subtract(const Value& a, const Value& b) { return pointwise(CUDNN_POINTWISE_SUB, {a, b}); }
  Value scaled_scores(const Value& scale) {
    const Value scores =
        multiply(product(q_, k_transposed_, unstored(scores_), {queries_end_, keys_end_}), scale);
    if (a_.mask[0] == 0) return scores;
    TensorLayout mask = TensorLayout::dense({a_.mask[0], a_.mask[1], a_.mask[2], a_.keys}, type_);
    if (std::exchange(mask.sizes[2], a_.queries) == 1) mask.strides[2] = 0;
    return pointwise(CUDNN_POINTWISE_ADD, {scores, operand(mask, 4)});
  }

  Value index(const Value& scores, int axis) {
    return pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, unstored(scores_.as(CUDNN_DATA_INT32)),
                     axis);
  }
  Value test(cudnnPointwiseMode_t mode, const Value& a, const Value& b) {
    return pointwise(mode, {a, b}, unstored(scores_.as(CUDNN_DATA_BOOLEAN)));
  }
  Value hide_unless(const Value& visible, const Value& scores) {
    return pointwise(CUDNN_POINTWISE_BINARY_SELECT,
                     {scores, number(-std::numeric_limits<double>::infinity()), visible});
  }

  Value masked(Value scores) {
    if (must_mask_tail(a_)) {
      const Value row = index(scores, 2), column = index(scores, 3);
      const Value is_query = test(CUDNN_POINTWISE_CMP_LT, row, queries_end_);
      const Value is_key = test(CUDNN_POINTWISE_CMP_LT, column, keys_end_);
      scores = hide_unless(test(CUDNN_POINTWISE_LOGICAL_AND, is_query, is_key), scores);
    }
    if (!a_.causal) return scores;
    const Value row = index(scores, 2), column = index(scores, 3);
    return hide_unless(test(CUDNN_POINTWISE_CMP_GE, row, column), scores);
  }

  Value dropout_mask() {
    const TensorLayout word = TensorLayout::dense({1, 1, 1, 1}, CUDNN_DATA_INT64);
    const Value seed = operand(word, 3), offset = operand(word, 3, 16);
    return bernoulli(1 - a_.dropout, seed, offset, unstored(scores_));
  }

  /// The gradient of k or v, transpose(a) b, summed over the heads that share it.
  void give_over_queries(const Value& a, const Value& b, int i) {
    const Value left = transpose(a, type_), result = gradient(i);
    const ProductEnds ends{.rows = keys_end_, .depth = queries_end_};
    if (a_.heads == a_.key_heads) {
      product(left, b, result, ends);
      return;
    }
    const Value each =
        unstored(TensorLayout::dense({a_.batch, a_.heads, a_.keys, a_.width}, type_));
    reduce(CUDNN_REDUCE_TENSOR_ADD, product(left, b, each, ends), result);
  }

  const Attention& a_;
  cudnnDataType_t type_;
  TensorLayout scores_, rows_;
  Value q_, k_transposed_;
  Value queries_end_, keys_end_;  ///< empty unless the tail is masked
};

}  // namespace

Operation describe(const Attention& attention) {
  AttentionWriter writer(attention);
  if (attention.kind == Attention::Kind::forward) {
    writer.write_forward();
  } else {
    writer.write_gradient();
  }
  return std::move(writer).take();
}

}  // namespace ebb::detail::gpu
