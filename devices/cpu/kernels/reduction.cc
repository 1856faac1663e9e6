// Sums, extremes and their positions along one axis.
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/row_reduction.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// The columns that are reduced together. Each level of the recursion keeps as many on the stack.
constexpr Index strip_width = 256;

template <class Combine, class T, int vectors>
EBB_INLINE void reduce_few_rows(const T* from, Index length, Index pitch, Index columns, T* to) {
  Vector<T> partial[vectors];
  EBB_UNROLL for (Vector<T>& one : partial) one = broadcast(static_cast<T>(Combine::identity));
  for (Index i = 0; i < length; ++i) {
    EBB_UNROLL for (int j = 0; j < vectors; ++j) {
      partial[j] = Combine{}(partial[j], load(from + i * pitch + j * lanes<T>, columns));
    }
  }
  EBB_UNROLL for (int j = 0; j < vectors; ++j) store(to + j * lanes<T>, partial[j], columns);
}

/// Reduces up to strip_width columns, pairwise.
template <class Combine, class T>
void reduce_columns(const T* from, Index length, Index pitch, Index columns, T* to) {
  if (length > 32) {
    T back[strip_width];
    const Index half = length / 2;
    reduce_columns<Combine>(from, half, pitch, columns, to);
    reduce_columns<Combine>(from + half * pitch, length - half, pitch, columns, back);
    return for_each_vector<T>(columns, [&](Index j, auto count) {
      store(to + j, Combine{}(load(to + j, count), load(back + j, count)), count);
    });
  }
  Index j = 0;
  for (; j + 4 * lanes<T> <= columns; j += 4 * lanes<T>) {
    reduce_few_rows<Combine, T, 4>(from + j, length, pitch, lanes<T>, to + j);
  }
  for (; j < columns; j += lanes<T>) {
    reduce_few_rows<Combine, T, 1>(from + j, length, pitch, columns - j, to + j);
  }
}

Index count_strips(const Reduction& reduction) {
  return reduction.outer * divide_up(reduction.inner, strip_width);
}
double work_in(const Reduction& reduction) {
  return 0.5 * reduction.outer * reduction.length * reduction.inner;
}

/// Into how many pieces the reduced axis is cut, for want of other work to share.
int count_cuts(const Reduction& reduction, int threads) {
  if (reduction.gives_position() || count_strips(reduction) >= threads) return 1;
  return count_parts(threads, reduction.length, work_in(reduction));
}

/// Reduces the positions in `range` of some strips.
template <class Combine, class T>
void reduce_strips(const Reduction& reduction, Span strips, Span range, const T* from, T* to) {
  const Index inner = reduction.inner, across = divide_up(inner, strip_width);
  if (inner == 1 && range.size() == reduction.length) {
    return reduce_each_row<Combine>(from + strips.begin * range.size(), strips.size(), range.size(),
                                    to + strips.begin);
  }
  for (Index strip = strips.begin; strip < strips.end; ++strip) {
    if (inner == 1) {
      to[strip] = reduce_row<Combine>(from + strip * reduction.length + range.begin, range.size());
      continue;
    }
    const Index outer = strip / across, column = strip % across * strip_width;
    reduce_columns<Combine>(from + (outer * reduction.length + range.begin) * inner + column,
                            range.size(), inner, lesser(strip_width, inner - column),
                            to + outer * inner + column);
  }
}

template <class Combine, class T>
void reduce(const Reduction& reduction, const Call& call) {
  const T* from = static_cast<const T*>(call.operands[0]);
  T* to = static_cast<T*>(call.operands[1]);
  const Index strips = count_strips(reduction);
  const int cuts = count_cuts(reduction, call.pool.threads());
  if (cuts == 1) {
    return parallel_for(call.pool, strips, 1, work_in(reduction), [&](Span span) {
      reduce_strips<Combine>(reduction, span, {0, reduction.length}, from, to);
    });
  }
  T* partial = static_cast<T*>(call.workspace);
  const Index results = reduction.outer * reduction.inner;
  const Index pitch = whole_lines<T>(results);
  call.pool.run(cuts, [&](int cut) {
    reduce_strips<Combine>(reduction, {0, strips}, share(reduction.length, cuts, cut), from,
                           partial + cut * pitch);
  });
  for (Index j = 0; j < results; j += strip_width) {
    reduce_columns<Combine>(partial + j, cuts, pitch, lesser(strip_width, results - j), to + j);
  }
}

/// Finds the extremes with vectors, and then the first element that equals each.
template <class Combine, class T>
void locate(const Reduction& reduction, const Call& call) {
  const Index length = reduction.length, inner = reduction.inner;
  const Index across = divide_up(inner, strip_width);
  parallel_for(call.pool, count_strips(reduction), 1, 4 * work_in(reduction), [&](Span strips) {
    for (Index strip = strips.begin; strip < strips.end; ++strip) {
      const Index outer = strip / across, column = strip % across * strip_width;
      const Index columns = lesser(strip_width, inner - column);
      const T* from = static_cast<const T*>(call.operands[0]) + outer * length * inner + column;
      Index* to = static_cast<Index*>(call.operands[1]) + outer * inner + column;
      T extremes[strip_width];
      if (inner == 1) extremes[0] = reduce_row<Combine>(from, length);
      if (inner != 1) reduce_columns<Combine>(from, length, inner, columns, extremes);
      for (Index j = 0; j < columns; ++j) {
        const auto loses = [&](T value) { return value != extremes[j] && !__builtin_isnan(value); };
        Index i = 0;
        while (i < length - 1 && loses(from[i * inner + j])) ++i;
        to[j] = i;
      }
    }
  });
}

}  // namespace

template <class T>
std::size_t reduction_workspace(const Reduction& reduction, int threads) {
  const int cuts = count_cuts(reduction, threads);
  return cuts == 1 ? 0 : cuts * whole_lines<T>(reduction.outer * reduction.inner) * sizeof(T);
}

template <class T>
void run_reduction(const Reduction& reduction, const Call& call) {
  switch (reduction.kind) {
    case Reduction::Kind::sum: return reduce<Sum, T>(reduction, call);
    case Reduction::Kind::max: return reduce<Maximum, T>(reduction, call);
    case Reduction::Kind::min: return reduce<Minimum, T>(reduction, call);
    case Reduction::Kind::argmax: return locate<Maximum, T>(reduction, call);
    case Reduction::Kind::argmin: return locate<Minimum, T>(reduction, call);
  }
}

template std::size_t reduction_workspace<float>(const Reduction&, int);
template std::size_t reduction_workspace<double>(const Reduction&, int);
template void run_reduction<float>(const Reduction&, const Call&);
template void run_reduction<double>(const Reduction&, const Call&);

}  // namespace ebb::detail::EBB_ISA
