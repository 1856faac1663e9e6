// Reducing runs of rows, and filling them.
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/row_reduction.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class Combine, class T>
void reduce_rows(const T* rows, Index count, Index inner, T* to) {
  if (count == 0) return fill(to, inner, T{});
  if (inner == 1) return void(*to = reduce_row<Combine>(rows, count));
  copy_row(rows, to, inner);
  for (const T* row = rows + inner; row < rows + count * inner; row += inner) {
    for_each_vector<T>(inner, [=](Index i, auto size) {
      store(to + i, Combine{}(load(to + i, size), load(row + i, size)), size);
    });
  }
}

template <class T>
void repeat_row(const T* row, Index count, Index inner, T* to) {
  if (inner == 1) return fill(to, count, *row);
  for (Index i = 0; i < count; ++i) copy_row(row, to + i * inner, inner);
}

template <class T>
void run_segment(const Segments& shape, const Call& call, Index outer, Index segment) {
  const auto* offsets = static_cast<const Index*>(call.operands[1]);
  const Index inner = shape.inner, count = offsets[segment + 1] - offsets[segment];
  const Index first_row = (outer * shape.rows + offsets[segment]) * inner;
  const Index own_row = (outer * shape.count + segment) * inner;
  const T* x = static_cast<const T*>(call.operands[0]);
  T* y = static_cast<T*>(call.operands[2]);
  if (shape.reduces()) {
    const auto reduce =
        shape.kind == Segments::Kind::sum ? reduce_rows<Sum, T> : reduce_rows<Maximum, T>;
    return reduce(x + first_row, count, inner, y + own_row);
  }
  if (count == 0) return;
  T* const end = y + first_row + count * inner;
  const Index left_over =
      offsets[segment + 1] == offsets[shape.count] ? shape.rows - offsets[shape.count] : 0;
  if (shape.kind == Segments::Kind::spread) {
    repeat_row(x + own_row, count, inner, y + first_row);
    return fill(end, left_over * inner, T{});
  }
  draw_uniform(static_cast<const RandomStream*>(call.operands[0])[segment], outer * count * inner,
               1, y + first_row, count * inner);
  repeat_row<T>(end - inner, left_over, inner, end);
}

template <class T>
void draw_part(const Segments& shape, const Call& call) {
  const Index lines = shape.outer * shape.rows;
  parallel_for(call.pool, lines, 1, 4.0 * lines * shape.inner, [&](Span span) {
    for (Index line = span.begin; line < span.end; ++line) {
      const Index first = static_cast<const Index*>(call.operands[1])[line / shape.rows];
      draw_uniform(*static_cast<const RandomStream*>(call.operands[0]),
                   first + line % shape.rows * shape.count, 1,
                   static_cast<T*>(call.operands[2]) + line * shape.inner, shape.inner);
    }
  });
}

}  // namespace

template <class T>
void run_segments(const Segments& segments, const Call& call) {
  if (segments.kind == Segments::Kind::draw_part) return draw_part<T>(segments, call);
  const double cost = segments.kind == Segments::Kind::draw ? 4 : 1;
  parallel_for(call.pool, segments.outer * segments.count, 1,
               cost * segments.outer * segments.rows * segments.inner, [&](Span span) {
                 for (Index i = span.begin; i < span.end; ++i)
                   run_segment<T>(segments, call, i / segments.count, i % segments.count);
               });
}

template void run_segments<float>(const Segments&, const Call&);
template void run_segments<double>(const Segments&, const Call&);

}  // namespace ebb::detail::EBB_ISA
