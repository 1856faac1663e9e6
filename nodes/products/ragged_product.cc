// The pack rule of matmul, and the op that multiplies each member's own matrices.
#include "nodes/products/ragged_product.h"

#include "nodes/rules/composing.h"

namespace ebb::detail {
namespace {

using Member = RaggedProduct::Member;
constexpr std::size_t member_words = sizeof(Member) / sizeof(std::int64_t);

struct ProductSettings {
  std::int64_t type, batch, longest;
  std::int64_t has_padding;
};

Expr ragged_product(const Expr& a, const Expr& b, std::span<const Member> members, Routes& routes,
                    ProductSettings settings);

RaggedProduct::Matrix transposed(RaggedProduct::Matrix matrix) {
  std::swap(matrix.row_stride, matrix.column_stride);
  return matrix;
}

void ragged_product_gradient(Backward& node) {
  const Numbers& table = *Routes::numbers_of(node.tape(), handle_of(node.x(2)).index);
  List<Member> members(table.words.size() / member_words);
  for (std::size_t i = 0; i < 2; ++i) {
    if (!node.wants(i)) continue;
    std::memcpy(members.data(), table.words.data(), members.size() * sizeof(Member));
    for (Member& one : members) {
      const auto [m, n, k, a, b, c] = one;
      one = i == 0 ? Member{m, k, n, c, transposed(b), a} : Member{k, n, m, transposed(a), c, b};
    }
    auto settings = node.attributes().as<ProductSettings>();
    settings.type = node.tape().catalog().intern(node.x_type(i));
    node.give(i, ragged_product(i == 0 ? node.dy() : node.x(0), i == 0 ? node.x(1) : node.dy(),
                                members, *table.owner, settings));
  }
}

void lower_ragged_product(Lowering& node) {
  const auto s = node.attributes().as<ProductSettings>();
  const View c = node.allocate(node.type().shape, node.type().dtype);
  const auto count = node.input(2).shape[0] / static_cast<std::int64_t>(member_words);
  node.call(
      RaggedProduct{c.dtype, count, s.batch, s.longest, s.has_padding != 0 ? c.shape.size() : 0},
      {node.dense(node.input(0)), node.dense(node.input(1)), node.input(2)}, c);
  node.give(c);
}

Expr ragged_product(const Expr& a, const Expr& b, std::span<const Member> members, Routes& routes,
                    ProductSettings settings) {
  static constexpr Op op{"matmul", infer_given_type, ragged_product_gradient, lower_ragged_product};
  List<std::int64_t> words(routes.capacity(std::ssize(members)) * member_words);
  std::memcpy(words.data(), members.data(), members.size_bytes());
  const Expr table =
      Tape::of(handle_of(a), op.name, {}).expr(routes.numbers(std::move(words), type_of(a).device));
  return record(op, {a, b, table}, Attributes::of(settings));
}

/// How the members' matrices lie in one operand or in the result. Where both sizes differ, it is
/// the transpose of the pack, so that a matrix's rows are contiguous.
struct Matrices {
  bool is_turned() const { return rows_differ && columns_differ; }
  /// For the next member.
  RaggedProduct::Matrix add(std::int64_t rows, std::int64_t columns, std::int64_t batch) {
    const std::int64_t first =
        std::exchange(used, used + (rows_differ ? rows : 1) * (columns_differ ? columns : 1));
    if (is_turned()) return {first, capacity, columns, 1};
    if (rows_differ) return {first * batch * columns, columns, batch * columns, 1};
    if (columns_differ) return {first * batch * rows, rows, 1, batch * rows};
    return {first * batch * rows * columns, rows * columns, columns, 1};
  }

  bool rows_differ, columns_differ;
  std::int64_t capacity = 0, used = 0;  ///< rows of the pack
};

/// The axes of an operand that are its matrix's rows and columns. A vector lacks one.
std::pair<AxisSet, AxisSet> matrix_axes(const Packing& node, std::size_t i) {
  const int rank = node.x_shape(i).rank();
  if (rank > 1) return {axis_bit(rank - 2), axis_bit(rank - 1)};
  return {i == 0 ? 0 : 1, i == 0 ? 1 : 0};
}

}  // namespace

bool pack_matmul(Packing& node) {
  const auto [m_axis, k_axis] = matrix_axes(node, 0);
  const auto [depth_axis, n_axis] = matrix_axes(node, 1);
  const AxisSet left = node.x_axes(0), right = node.x_axes(1);
  if (node.is_shared(0) || node.is_shared(1)) return Packing::by_rows(node);
  if ((left & ~(m_axis | k_axis)) != 0 || (right & ~(depth_axis | n_axis)) != 0) {
    const bool is_by_rows = left == right && left == node.y_axes() && !(left & (m_axis | k_axis)) &&
                            node.x_shape(0).rank() == node.x_shape(1).rank();
    return is_by_rows && Packing::by_rows(node);
  }

  const Shape lead =
      *broadcast_shapes(leading_axes(node.x_shape(0), 2), leading_axes(node.x_shape(1), 2));
  const std::int64_t batch = lead.size();
  std::array<Matrices, 3> sides{Matrices{(left & m_axis) != 0, (left & k_axis) != 0},
                                Matrices{(right & depth_axis) != 0, (right & n_axis) != 0},
                                Matrices{(left & m_axis) != 0, (right & n_axis) != 0}};
  std::array<Expr, 2> operands;
  for (std::size_t i = 0; i < 2; ++i) {
    const Expr pack = node.x(i);
    const Shape& shape = type_of(pack).shape;
    const Shape own = joined(with_ones({sides[i].capacity = shape[0]},
                                       lead.rank() - leading_axes(node.x_shape(i), 2).rank()),
                             joined(leading_axes(node.x_shape(i), 2), {-1}));
    const Expr rows = reshape(pack, own);
    const Expr all =
        reshape(broadcast_to(rows, joined(joined({shape[0]}, lead), {type_of(rows).shape[-1]})),
                {shape[0], -1});
    operands[i] = sides[i].is_turned() ? transpose(all) : all;
  }
  const Shape result = node.y_pack_shape();
  sides[2].capacity = result[0];
  List<Member> members;
  std::int64_t longest = 0;
  for (std::size_t member = 0; member < node.members(); ++member) {
    const std::int64_t m = rows_in(node.x_shape(0, member), m_axis),
                       k = rows_in(node.x_shape(0, member), k_axis);
    const std::int64_t n = rows_in(node.x_shape(1, member), n_axis);
    // Such a product fills a device by itself.
    if (static_cast<double>(m * n) * static_cast<double>(k * batch) > 0x1p27) return false;
    members.push_back(
        {m, n, k, sides[0].add(m, k, batch), sides[1].add(k, n, batch), sides[2].add(m, n, batch)});
    longest = std::max({longest, m, n, k});
  }
  // Alone, each member's pairs stay in a CPU's cache, and their rows fuse.
  const bool on_cpu = !node.tape().catalog().devices()[node.y_type().device].is_gpu();
  if (on_cpu && sides[2].is_turned() && result.size() > 1024 * std::ssize(members)) return false;
  const std::int64_t width = result.size() / result[0];
  const Type type{sides[2].is_turned() ? Shape{width, result[0]} : Shape{result[0], width},
                  node.y_type().dtype, node.y_type().device};
  const ProductSettings settings{node.tape().catalog().intern(type), batch,
                                 std::max<std::int64_t>(std::bit_ceil(std::uint64_t(longest)), 256),
                                 node.routes().fineness};
  const Expr c = ragged_product(operands[0], operands[1], members, node.routes(), settings);
  const bool turned = sides[2].is_turned();
  return node.give(
      repeat_last_row(node, reshape(turned ? transpose(c) : c, result), sides[2].used));
}

}  // namespace ebb::detail
