// The arithmetic that a device implements. A primitive is plain data and holds no address.
//
// Unless one says otherwise: `dtype` is f32 or f64, every extent is at least 1, operands are dense
// and row-major, pointers are aligned to an element, and a result overlaps no other operand and is
// overwritten whatever it held. "Operands" lists the pointers that a kernel gets, the results last.
// A device may offer products, Convolution, Pooling, Indexing and Segments in 16 bits too, with
// sums in f32.
// An op may ask for any primitive in its own type; the planner casts where a device lacks that.
// The results of Reduction and Softmax have the compute type even then.
#pragma once

#include <ebb/dtype.h>

#include <array>
#include <cstdint>
#include <span>
#include <variant>

#include "devices/primitives/coding.h"
#include "devices/primitives/program.h"

namespace ebb::detail {

// Program (program.h) also serves as the strided copy, the cast and the fill.
// Operands: its inputs, then its outputs.

/// Operands: [outer, length, inner], [outer, inner].
struct Reduction {
  /// Sums are accurate for any length. An extreme is NaN if any element is. Positions are i64; the
  /// first wins ties. Sums and extremes of i32 and i64 are optional (Backend::offers).
  enum class Kind : std::uint8_t { sum, max, min, argmax, argmin };
  Kind kind = Kind::sum;
  DType dtype = DType::f32;
  std::int64_t outer = 1, length = 1, inner = 1;
  bool gives_position() const { return kind == Kind::argmax || kind == Kind::argmin; }
  bool operator==(const Reduction&) const = default;
};

/// `batch` times C[m, n] = A[m, k] B[k, n]. Operands: A, B, C.
struct Product {
  struct Matrix {
    bool transposed = false;        ///< stored column by column; never so for C
    std::int64_t pitch = 1;         ///< elements between stored lines, at least a line's length
    std::int64_t batch_stride = 0;  ///< in elements; 0 shares A or B across the batch
    bool operator==(const Matrix&) const = default;
  };
  DType dtype = DType::f32;
  std::int64_t batch = 1, m = 1, n = 1, k = 1;
  Matrix a, b, c;
  bool accumulate = false;  ///< adds to C
  bool aligned = false;     ///< all pointers are multiples of 16
  /// Optional (Backend::offers). Adds a vector of n to each row. It is the operand after B.
  bool biased = false;
  bool wide = false;          ///< C is f32 where `dtype` has 16 bits. Never with an epilogue.
  bool has_residual = false;  ///< Optional. Adds the operand before C, which lies as C does.
  bool rectified = false;     ///< Optional. Stores the maximum of the sum and 0, which keeps NaN.

  bool has_epilogue() const { return biased || has_residual || rectified; }
  bool operator==(const Product&) const = default;
};

/// C[m, n] = A[m, k] transpose(W), for n coded rows of k weights. `dtype` is that of A and C, and
/// sums are in f32. Optional (Backend::offers). Pointers are multiples of 16. Operands: A, W, C.
struct CodedProduct {
  DType dtype = DType::f32;
  CodedRow row;
  std::int64_t m = 1, n = 1;
  bool operator==(const CodedProduct&) const = default;
};

/// C[m, n] = (A[m, k] - a_zero) (B[k, n] - b_zero), for factors in i8 or u8, each with zero points
/// of its own type. Sums are exact, and wrap around as i32 does. Optional (Backend::offers).
/// Operands: A, B, a_zero, b_zero, C.
struct ByteProduct {
  struct Factor {
    bool is_signed = false;
    bool has_one_zero = true;  ///< if not, each row of A or column of B has its own
    bool operator==(const Factor&) const = default;
  };
  DType dtype = DType::i32;  ///< of C: i32, or f32 for the same sums rounded
  std::int64_t m = 1, n = 1, k = 1;
  Factor a = {}, b = {};
  bool operator==(const ByteProduct&) const = default;
};

/// Gives `count` of a coded matrix's rows in any floating `dtype`: all, or those that i64 indices
/// name. An index that is out of range gives zeros. Operands: the matrix, any indices, the rows.
struct Decoding {
  DType dtype = DType::f32;
  CodedRow row;
  std::int64_t rows = 1, count = 1;
  bool is_indexed = false;
  bool operator==(const Decoding&) const = default;
};

/// A store [outer, capacity, width] of any floating `dtype`, with `count` rows replaced from a
/// position on, which is one f64. The result may be the store itself, and then no other row is
/// touched. Operands: the position, the rows [outer, count, width], the store, the result.
struct Append {
  DType dtype = DType::f32;
  std::int64_t outer = 1, capacity = 1, count = 1, width = 1;
  bool starts = false;  ///< the store is zeros, and is not among the operands
  bool operator==(const Append&) const = default;
};

/// Attention of a few queries to the first rows of two such stores, in any floating `dtype`: those
/// before the position, and one more for each query. Each of `lines` has keys and values of its
/// own, which `group` heads share. Operands: the position, q [lines, group, queries, width], the
/// keys, the values, y.
struct StoredAttention {
  static constexpr std::int64_t widest = 256;
  DType dtype = DType::f32;
  bool causal = false;  ///< query i sees the keys up to the position plus i
  std::int64_t lines = 1, group = 1, queries = 1, capacity = 1, width = 1;
  double scale = 1;
  bool operator==(const StoredAttention&) const = default;
};

/// Along rows, for a loop, whose programs hold no reductions. -inf is a legal mask.
/// Operands: [rows, length], [rows, length].
struct Softmax {
  DType dtype = DType::f32;
  bool logarithm = false;
  std::int64_t rows = 1, length = 1;
  bool operator==(const Softmax&) const = default;
};

/// Pairs picked[o, j, i] with whole[o, indices[o, j], i], for whole [outer, length, inner], indices
/// [outer, count] and picked [outer, count, inner]. The caller checks the indices; one that is out
/// of range all the same gathers 0 and scatters nothing.
struct Indexing {
  enum class Kind : std::uint8_t {
    gather,       ///< Operands: whole, indices, picked.
    scatter_add,  ///< Operands: picked, indices, whole. Sums from zero, in an order that is fixed.
    scatter_max,  ///< The same for the greatest, from -inf. It is NaN if any element is.
  };
  Kind kind = Kind::gather;
  DType dtype = DType::f32;
  DType index_type = DType::i64;  ///< i64 or i32
  std::int64_t outer = 1, length = 1, inner = 1, count = 1;
  /// For scatter_add: adds to `whole`, at a cost that does not grow with `length`.
  bool accumulate = false;
  /// So many neighbouring outer positions share one list of indices. In a loop it is 1.
  std::int64_t sharers = 1;
  bool operator==(const Indexing&) const = default;
};

/// Pairs long [outer, rows, inner] with short [outer, count, inner]. Segment s is the rows from
/// offsets[s] up to offsets[s + 1], of count + 1 numbers in i64 that start at 0. Only the last
/// segments may be empty, and rows may be left over after them.
struct Segments {
  enum class Kind : std::uint8_t {
    sum,     ///< Operands: long, offsets, short. An empty segment gives 0.
    max,     ///< The same. It is NaN if any element is.
    spread,  ///< Operands: short, offsets, long. Rows that are left over get 0.
    /// Operands: a RandomStream for each segment, offsets, long. A segment's elements are numbered
    /// as [outer, its rows, inner]. Rows that are left over repeat the last one.
    draw,
    /// A part of a larger draw, whose rows have `count` elements. Operands: its RandomStream, the
    /// number in i64 of the first element for each outer position, long.
    draw_part,
  };
  Kind kind = Kind::sum;
  DType dtype = DType::f32;
  std::int64_t outer = 1, rows = 1, inner = 1, count = 1;
  bool reduces() const { return kind == Kind::sum || kind == Kind::max; }
  bool operator==(const Segments&) const = default;
};

/// Products whose sizes are data. Operands: A, B, `count` Members, C.
struct RaggedProduct {
  /// In elements. A matrix of several rows and columns has a stride of 1 along one of those.
  struct Matrix {
    std::int64_t offset, batch_stride, row_stride, column_stride;
  };
  /// `batch` times C[m, n] = A[m, k] B[k, n]. With sizes of 0 it does nothing.
  struct Member {
    std::int64_t m, n, k;
    Matrix a, b, c;
  };
  DType dtype = DType::f32;
  std::int64_t count = 1, batch = 1;
  std::int64_t longest = 1;  ///< no member has a greater size
  std::int64_t cleared = 0;  ///< so many of C's elements are 0 unless a member writes them
  bool operator==(const RaggedProduct&) const = default;
};

/// How a window slides along one axis of an image. With span = dilation * (size - 1) + 1,
/// output = (before + input + after - span) / stride + 1, rounded down.
struct WindowAxis {
  std::int64_t input = 1, output = 1;
  std::int64_t size = 1, stride = 1, dilation = 1;
  std::int64_t before = 0, after = 0;  ///< padding
  bool operator==(const WindowAxis&) const = default;
};

/// Cross-correlation with zero padding, channels last. Pointers are multiples of 16.
/// x is [batch, height, width, channels], y is [batch, height', width', filters] and w is
/// [filters, window height, window width, channels / groups].
struct Convolution {
  enum class Kind : std::uint8_t {
    forward,          ///< Operands: x, w, y.
    input_gradient,   ///< Operands: dy, w, dx.
    filter_gradient,  ///< Operands: x, dy, dw.
  };
  Kind kind = Kind::forward;
  DType dtype = DType::f32;
  std::int64_t batch = 1, channels = 1, filters = 1, groups = 1;
  std::array<WindowAxis, 2> axes{};  ///< height, width
  /// Optional, and forward only. w is a parameter that seldom changes, as it is stored: [filters,
  /// channels / groups, window height, window width]. Kernel::reuse_weight() will be called.
  bool is_frozen = false;

  /// Whether it is a product of the pixels and one matrix.
  [[gnu::always_inline]] bool is_pointwise() const {
    for (const WindowAxis& axis : axes) {
      if (axis.size > 1 || axis.stride > 1 || axis.before != 0 || axis.after != 0) return false;
    }
    return groups == 1;
  }
  bool operator==(const Convolution&) const = default;
};

/// Max pooling, channels last. Pointers are multiples of 16, dilation is 1, and every window holds
/// a real cell. Padding never wins, NaN always does, and the first cell in row-major order wins
/// ties.
struct Pooling {
  enum class Kind : std::uint8_t {
    forward,   ///< Operands: x, y.
    gradient,  ///< Operands: x, y, dy, dx.
  };
  Kind kind = Kind::forward;
  DType dtype = DType::f32;
  std::int64_t batch = 1, channels = 1;
  std::array<WindowAxis, 2> axes{};  ///< height, width
  bool operator==(const Pooling&) const = default;
};

/// The positions of the first `count` elements of each row in sorted order. NaN is the greatest,
/// and equal elements keep their order. `dtype` may be i64 too.
/// Operands: [rows, length], [rows, count] of i64.
struct Sort {
  DType dtype = DType::f32;
  bool descending = false;
  std::int64_t rows = 1, length = 1, count = 1;
  bool needs_only_last = false;  ///< the positions before that one may be in any order
  int idle_bits = 0;             ///< so many of each element's lowest bits are known to be 0
  bool operator==(const Sort&) const = default;
};

/// Running totals along `length`, taken in f64. All operands are [outer, length, inner].
struct Scan {
  enum class Kind : std::uint8_t {
    sum,      ///< Operands: x, y.
    product,  ///< The same.
    /// y[i] = x[i] + factors[i] y[i - 1], where a factor of 0 drops even what is not finite.
    /// Operands: x, factors, y.
    weighted_sum,
  };
  DType dtype = DType::f32;
  bool backwards = false;  ///< from the last element to the first
  std::int64_t outer = 1, length = 1, inner = 1;
  Kind kind = Kind::sum;
  bool operator==(const Scan&) const = default;
};

/// The coordinates of the first `count` true elements of a mask, in row-major order. It has so
/// many. Operands: the mask, [count, its rank] of i64.
struct Finding {
  DType dtype = DType::boolean;  ///< no other
  Shape extents;                 ///< of at least one axis
  std::int64_t count = 1;
  bool operator==(const Finding&) const = default;
};

/// Gaussian elimination with partial pivoting: row i of L U is row order[i] of A. U is upper
/// triangular, and below it lies L, whose diagonal is ones. The sign is that of the order, as a
/// permutation. A singular matrix leaves a 0 on U's diagonal. Operands: A and the factors, both
/// [batch, size, size], the order [batch, size] in i64, and the signs [batch].
struct Elimination {
  DType dtype = DType::f32;
  std::int64_t batch = 1, size = 1;
  bool operator==(const Elimination&) const = default;
};

/// The X with A X = B, for a triangular A, of which no other element is read. If its diagonal holds
/// a 0, X is not finite. Operands: A [batch, size, size], then B and X [batch, size, columns].
struct TriangularSolve {
  DType dtype = DType::f32;
  std::int64_t batch = 1, size = 1, columns = 1;
  bool upper = false;
  bool transposed = false;  ///< A is stored column by column
  bool unit = false;        ///< A's diagonal counts as ones
  bool operator==(const TriangularSolve&) const = default;
};

/// Factors finite matrices A [rows, columns], with no more columns than rows. Every matrix is
/// stored column by column. Operands: `batch` of A, as many of each factor, and a status in i32 for
/// each. Where that is not 0 the method has failed, and the factors mean nothing.
struct Decomposition {
  enum class Kind : std::uint8_t {
    cholesky,  ///< L, with A = L transpose(L). Only the lower triangles of both mean anything.
    // For these, no element of A is beyond ±1. A GPU has them only in f64.
    qr,    ///< Q [rows, columns] and R [columns, columns], of which only the upper triangle is set
    eigh,  ///< of A's lower triangle: rising eigenvalues, and eigenvectors as columns
    svd,   ///< U [rows, columns], falling singular values, and V [columns, columns]
  };
  Kind kind = Kind::cholesky;
  DType dtype = DType::f32;
  std::int64_t batch = 1, rows = 1, columns = 1;
  int factors() const { return kind == Kind::cholesky ? 1 : kind == Kind::svd ? 3 : 2; }
  bool operator==(const Decomposition&) const = default;
};

/// The Fourier transform of real signals, or its inverse. Neither divides by the length. A spectrum
/// holds real and imaginary parts. At the frequencies 0 and length / 2 the latter are 0, and the
/// inverse ignores them. Pointers are multiples of 16.
/// Operands: [batch, length] and [batch, bins(), 2], or the other way round.
struct Fourier {
  DType dtype = DType::f32;
  bool inverse = false;
  std::int64_t batch = 1, length = 1;
  std::int64_t bins() const { return length / 2 + 1; }
  bool operator==(const Fourier&) const = default;
};

/// The order of an Attention's operands.
struct AttentionSlots {
  enum Slot : std::uint8_t { q, k, v, seeds, mask, y, logs, dy, dq, dk, dv, ds, slots };
};

/// y = dropout(softmax(scale * q transpose(k) + mask)) v, without all scores in memory. In bf16 and
/// f16 it is optional (Backend::offers). tiled_attention() runs the other types.
/// y and all gradients are [batch, positions, heads, width]. `logs` is f32 [batch, heads,
/// queries], in which a kernel may leave the softmax's log-sums for its gradient. Pointers are
/// multiples of 16.
struct Attention {
  static constexpr std::int64_t tile = 128;  ///< the queries or keys that a kernel takes at a time
  enum class Kind : std::uint8_t {
    forward,   ///< Operands: those of AttentionSlots, up to `logs`.
    gradient,  ///< Operands: all of them, but `ds` only if `gives_scores`.
  };
  Kind kind = Kind::forward;
  DType dtype = DType::bf16;
  bool causal = false;  ///< query i sees the keys up to i
  std::int64_t batch = 1, heads = 1, key_heads = 1, queries = tile, keys = 1, width = 8;
  /// Of q, k and v: along batch, heads and positions. Multiples of 8 if `width` is, and not 0.
  std::array<std::array<std::int64_t, 3>, 3> strides{};
  /// In 16 bits, `seeds` is four i64 that choose the mask. In other types it is a RandomStream with
  /// a draw for each of [batch, heads, queries, keys]. Without dropout it is not read.
  double scale = 1, dropout = 0;
  /// The mask is dense, with these three sizes and then `keys`, which in 16 bits `tile` divides.
  /// Each is 1 or that of the scores. It leaves each query a key. With sizes of 0 there is none to
  /// read.
  std::array<std::int64_t, 3> mask{};
  /// A form in 16 bits for at most `tile` queries and keys, with no dropout and no shared heads.
  /// Its mask may have any count of keys, leave a query none, and repeat along the batch.
  bool is_short = false;
  /// For a short gradient: `ds` is that of the masked scores, [batch, heads, queries, keys].
  bool gives_scores = false;
  /// If not 0, so many samples lie end to end in a batch of 1, each with at most `longest` queries
  /// and keys. There is no mask or dropout, and `seeds` has offsets as for Segments: those of the
  /// queries, and then those of the keys. Positions that are left over repeat the last one in y,
  /// and get a gradient of 0. This form is optional in any type.
  std::int64_t samples = 0, longest = 0;

  /// If so, dq, dk and dv are the thirds of one [batch, positions, 3, heads, width]. That is the
  /// gradient of one projection for q, k and v, which then needs no copy.
  bool interleaves() const { return queries == keys && heads == key_heads; }
  /// As `strides`, for the operand at that place. It means nothing for the seeds and the logs.
  [[gnu::always_inline]] std::array<std::int64_t, 3> strides_of(int operand) const {
    constexpr int dq = AttentionSlots::dq, ds = AttentionSlots::ds;
    if (operand <= AttentionSlots::v) return strides[operand];
    if (operand == AttentionSlots::mask || operand == ds) {
      const auto [samples, own_heads, rows] =
          operand == ds ? std::array{batch, heads, queries} : mask;
      return {samples > 1 ? own_heads * rows * keys : 0, own_heads > 1 ? rows * keys : 0,
              rows > 1 ? keys : 0};
    }
    const std::int64_t pitch =
        (operand > dq ? key_heads : heads) * width * (operand >= dq && interleaves() ? 3 : 1);
    return {(operand > dq ? keys : queries) * pitch, width, pitch};
  }
  bool operator==(const Attention&) const = default;
};

using Primitive =
    std::variant<Program, Reduction, Product, Softmax, Indexing, Convolution, Pooling, Sort, Scan,
                 Elimination, Attention, Segments, RaggedProduct, CodedProduct, Decoding, Append,
                 StoredAttention, TriangularSolve, Decomposition, Fourier, ByteProduct, Finding>;

/// These take operands of several types as they are, so the planner adds no casts for them.
template <class What>
inline constexpr bool keeps_its_types =
    std::is_same_v<What, CodedProduct> || std::is_same_v<What, Decoding> ||
    std::is_same_v<What, Append> || std::is_same_v<What, StoredAttention> ||
    std::is_same_v<What, ByteProduct> || std::is_same_v<What, Finding>;

/// One optimizer step, by PyTorch's formulas, on ranges of flat buffers.
/// It runs outside plans, so its numbers may change on every call.
struct Update {
  enum class Rule : std::uint8_t {
    sgd,    ///< g += decay * p;  first = beta1 * first + g (if `first` is set);  p -= rate * that
    adam,   ///< g += decay * p, then Adam
    adamw,  ///< p *= 1 - rate * decay, then Adam
    adagrad,
    adadelta,  ///< beta2 is rho
    rmsprop,   ///< beta1 is the momentum, and beta2 alpha
    track,     ///< of a running statistic: first = p;  p += rate * (g - p), where g is finite
  };
  struct Range {
    void* values = nullptr;
    void* gradient = nullptr;
    void* first = nullptr;   ///< momentum, Adam's mean, or Adadelta's mean squared change
    void* second = nullptr;  ///< the mean square, or Adagrad's sum of squares
    std::int64_t count = 0;
    std::int64_t step = 1;  ///< this range's step, from 1, for Adam's bias correction
    /// If set, the range is a table with rows of `width` elements, and only these `row_count`
    /// distinct rows are updated. Their gradient is then set to zero. In the device's memory.
    const std::int64_t* rows = nullptr;
    std::int64_t row_count = 0, width = 0;
    void* third = nullptr;  ///< AMSGrad's greatest mean square, or a centred RMSProp's mean
    std::int64_t updated_count() const { return rows != nullptr ? row_count * width : count; }
  };
  Rule rule = Rule::sgd;
  DType dtype = DType::f32;
  double learning_rate = 0, weight_decay = 0, beta1 = 0, beta2 = 0, epsilon = 0;
  std::span<const Range> ranges;
  bool variant = false;  ///< Nesterov's SGD, AMSGrad, or centred RMSProp
  /// The gradient is first multiplied by the factor, and then clamped to ±limit unless that is 0.
  double gradient_factor = 1, gradient_limit = 0;
  double rate_decay = 0, initial_sum = 0;  ///< Adagrad's
};

/// One pass over ranges of flat buffers. Like Update, it runs outside plans.
struct FlatSweep {
  static constexpr std::size_t partial_sums = 1024;
  enum class Kind : std::uint8_t {
    blend,    ///< to = keep * to + weight * from. They may be the same. If keep is 0, to is unread.
    gather,   ///< row i of `to` = row rows[i] of `from`
    take,     ///< the same, and then those rows of `from` are set to zero
    scatter,  ///< row rows[i] of `to` = row i of `from`
    square_sum,  ///< adds the squares of `from`, or of its `rows`, to `sums` in a fixed order
  };
  struct Range {
    void* to = nullptr;
    void* from = nullptr;
    std::int64_t count = 0;              ///< of the elements to visit
    const std::int64_t* rows = nullptr;  ///< count / width distinct ones, in the device's memory
    std::int64_t width = 0;
  };
  Kind kind = Kind::blend;
  DType dtype = DType::f32;
  std::span<const Range> ranges;
  double keep = 0, weight = 1;
  double* sums = nullptr;  ///< `partial_sums` of them, in the device's memory
};

/// Fills an array, of any length, from the device's own generator. Equal fills give equal numbers.
struct RandomFill {
  enum class Kind : std::uint8_t { uniform, normal };  ///< in [0, 1); mean 0 and deviation 1
  Kind kind = Kind::uniform;
  DType dtype = DType::f32;
  std::int64_t count = 1;
  std::uint64_t seed = 0;
};

}  // namespace ebb::detail
