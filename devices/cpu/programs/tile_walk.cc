// Walks an iteration space tile by tile, bringing operands to their places and back.
#include "devices/base/convert.h"
#include "devices/cpu/programs/instructions.h"
#include "devices/cpu/simd/bf16_vectors.h"
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/integer_dots.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/vector_convert.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// As convert(), with this set's vectors between the types of mixed precision, and for quantizing.
void convert_dense(const void* from, DType from_type, void* to, DType to_type, Index count) {
  if (from_type == DType::bf16 && to_type == DType::f32) {
    return for_each_vector<float>(count, [=](Index i, auto size) {
      store(static_cast<float*>(to) + i,
            load_bf16(static_cast<const std::uint16_t*>(from) + i, size), size);
    });
  }
  if (from_type == DType::f32 && to_type == DType::bf16) {
    return for_each_vector<float>(count, [=](Index i, auto size) {
      store_bf16(static_cast<std::uint16_t*>(to) + i,
                 load(static_cast<const float*>(from) + i, size), size);
    });
  }
  if (from_type == DType::f32 && (to_type == DType::u8 || to_type == DType::i8)) {
    const float lowest = to_type == DType::u8 ? 0 : -128;
    return for_each_vector<float>(count, [=](Index i, auto size) {
      const Vector<float> x = load(static_cast<const float*>(from) + i, size);
      const Vector<float> within = lesser_or_second(
          broadcast(lowest + 255), greater_or_second(broadcast(lowest), is_nan(x) ? 0 : x));
      store_bytes(static_cast<std::uint8_t*>(to) + i,
                  WordVector(__builtin_convertvector(within, Vector<std::int32_t>)), size);
    });
  }
  convert_by_vectors(from, from_type, to, to_type, count);
}

/// Converts `count` elements, which on each side are a stride apart.
void convert_strided(const std::byte* from, DType from_type, Index from_stride, std::byte* to,
                     DType to_type, Index to_stride, Index count) {
  if (from_stride == 1 && to_stride == 1) return convert_dense(from, from_type, to, to_type, count);
  const auto copy = [](const std::byte* source, Index source_stride, std::byte* target,
                       Index target_stride, DType dtype, Index size) {
    with_constant<8>(size_of(dtype), [&](auto bytes) {
#pragma GCC unroll 4
      for (Index i = 0; i < size; ++i) {
        std::memcpy(target + i * target_stride * bytes, source + i * source_stride * bytes, bytes);
      }
    });
  };
  constexpr Index chunk = 128;
  std::byte before[chunk * 8], after[chunk * 8];
  for (Index start = 0; start < count; start += chunk) {
    const Index size = lesser(chunk, count - start);
    const std::byte* source = from + start * from_stride * size_of(from_type);
    std::byte* target = to + start * to_stride * size_of(to_type);
    if (from_stride != 1) copy(source, from_stride, before, 1, from_type, size);
    convert_dense(from_stride == 1 ? source : before, from_type, to_stride == 1 ? target : after,
                  to_type, size);
    if (to_stride != 1) copy(after, 1, target, to_stride, to_type, size);
  }
}

template <class Visit>
EBB_INLINE void for_each_bit(std::uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

Index count_tiles(const TileProgram& program, int axis) {
  return program.tile[axis] == 1 ? program.extents[axis]
                                 : divide_up(program.extents[axis], program.tile[axis]);
}

/// Rows and columns of an operand.
struct Plane {
  Index offset, pitch, stride, rows, columns;

  Plane turned() const { return {offset, stride, pitch, columns, rows}; }
  /// Roughly the cycles that it takes to convert row by row.
  Index cost() const { return rows * (stride == 1 ? 8 + columns / 8 : 24 + columns); }
  bool is_better_turned() const { return turned().cost() + rows * columns / 2 < cost(); }
};

/// One thread's pass over a range of tiles.
template <class T>
class TileWalk {
 public:
  TileWalk(const TileProgram& program, void* const* operands)
      : program_(program),
        operands_(operands),
        row_axis_(program.rank - 2),
        column_axis_(program.rank - 1) {
    for (int axis = program.tile_axis; axis < program.rank; ++axis) {
      counts_[axis] = lesser(program.tile[axis], program.extents[axis]);
      capacity_ *= counts_[axis];
    }
    capacity_ = round_up(capacity_, TileProgram::granule);
    for (int place = 0; place < program.place_count; ++place)
      places_[place] = arena_ + place * capacity_;
    for (int i = 0; i < program.operand_count; ++i) {
      const bool is_input = i < program.input_count;
      (program.operands[i].in_place ? in_place_ : is_input ? gathered_ : scattered_) |= 1U << i;
      if (has_own_rows(program.operands[i].access)) tables_ |= 1U << i;
      if (program.streams && is_input && program.operands[i].in_place) streamed_ |= 1U << i;
      offsets_[i] = held_[i].size = 0;
    }
    for (int i = 0; i < program.constant_count; ++i) {
      auto value = T{};
      if constexpr (std::is_floating_point_v<T>) {
        value = static_cast<T>(program.constants[i]);
      } else {
        convert(&program.constants[i], DType::f64, &value, program.compute, 1);
      }
      fill(places_[program.input_count + i], capacity_, value);
    }
  }

  void run(Span tiles) {
    int last = column_axis_;  // along which tiles differ
    while (last > 0 && program_.tile[last] >= program_.extents[last]) --last;
    Index rest = tiles.begin;
    for (int axis = last; axis >= 0 && rest > 0; --axis) {
      move(axis, rest % count_tiles(program_, axis) * program_.tile[axis]);
      rest /= count_tiles(program_, axis);
    }
    for (Index tile = tiles.begin; tile < tiles.end;) {
      run_tile();
      if (++tile == tiles.end) break;
      int axis = last;
      for (; position_[axis] + program_.tile[axis] >= program_.extents[axis]; --axis)
        move(axis, -position_[axis]);
      move(axis, program_.tile[axis]);
    }
  }

 private:
  EBB_INLINE void move(int axis, Index distance) {
    position_[axis] += distance;
    counts_[axis] = lesser(program_.tile[axis], program_.extents[axis] - position_[axis]);
    const int count = program_.operand_count;
    const Index* strides = program_.strides.data() + axis * count;
    for (int i = 0; i < count; ++i) offsets_[i] += distance * strides[i];
  }

  /// The array that holds the tile's first element, or the one `ahead` entries later in a table.
  EBB_INLINE void* base(int operand, Index ahead = 0) const {
    if ((tables_ >> operand & 1) == 0) return operands_[operand];
    const Index entry = position_[program_.table_axis] + ahead;
    if (program_.operands[operand].access == Access::random_rows) {
      return static_cast<RandomStream*>(operands_[operand]) + entry;
    }
    return static_cast<void* const*>(operands_[operand])[entry];
  }

  /// Steps read one operand at a time, which leaves the processor's own prefetcher idle between.
  void fetch_ahead(const T* tile) const {
    const auto start = reinterpret_cast<std::uintptr_t>(tile) + 2 * capacity_ * sizeof(T);
    for (std::size_t byte = 0; byte < capacity_ * sizeof(T); byte += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(start + byte));
    }
  }

  EBB_INLINE void run_tile() {
    Index inner = 1;
    for (int axis = column_axis_; axis > program_.tile_axis; --axis) inner *= counts_[axis];
    const Index size = inner * counts_[program_.tile_axis];
    for_each_bit(in_place_, [&](int i) {
      places_[program_.operands[i].place] = static_cast<T*>(base(i)) + offsets_[i];
    });
    for_each_bit(streamed_, [&](int i) { fetch_ahead(places_[i]); });
    for_each_bit(gathered_, [&](int i) {
      // A broadcast may have left these very elements in its place.
      const Held& held = held_[i];
      if (held.size >= size && held.offset == offsets_[i] && held.inner == inner &&
          held.base == base(i)) {
        return;
      }
      held_[i] = {base(i), offsets_[i], inner, size};
      gather(i);
    });
    run_steps(program_, places_, size);
    for_each_bit(scattered_, [&](int i) { scatter(i); });
  }

  Plane plane_of(int operand) const {
    return {offsets_[operand], program_.stride(operand, row_axis_),
            program_.stride(operand, column_axis_),
            program_.tile_axis > row_axis_ ? 1 : counts_[row_axis_], counts_[column_axis_]};
  }

  /// Calls visit(plane, its part of the place) for each plane of the tile.
  template <class Visit>
  EBB_INLINE void for_each_plane(int operand, const Visit& visit) const {
    Plane plane = plane_of(operand);
    const Index size = plane.rows * plane.columns;
    if (plane.pitch == plane.columns * plane.stride)
      plane = {plane.offset, 0, plane.stride, 1, size};
    Index index[max_rank] = {};
    for (T* part = places_[program_.operands[operand].place];; part += size) {
      visit(plane, part);
      int axis = row_axis_ - 1;
      for (; axis >= program_.tile_axis && ++index[axis] == counts_[axis]; index[axis--] = 0)
        plane.offset -= (counts_[axis] - 1) * program_.stride(operand, axis);
      if (axis < program_.tile_axis) return;
      plane.offset += program_.stride(operand, axis);
    }
  }

  [[gnu::noinline]] void gather(int input) {
    if ((tables_ >> input & 1) == 0 || program_.tile[program_.table_axis] == 1) {
      return for_each_plane(
          input, [&](const Plane& plane, T* to) { read(input, base(input), plane, to); });
    }
    // Each row, or each column of a single row, has an array of its own.
    held_[input].size = 0;
    Plane line = plane_of(input);
    line.rows = 1;
    if (program_.table_axis == column_axis_) line.columns = 1;
    for (Index i = 0; i < counts_[program_.table_axis]; ++i)
      read(input, base(input, i), line, places_[input] + i * line.columns);
  }

  void read(int input, const void* array, const Plane& plane, T* to) const {
    const TileProgram::Operand& operand = program_.operands[input];
    const auto [offset, pitch, stride, rows, columns] = plane;
    if (is_stored(operand.access) && operand.dtype == program_.compute) {
      return copy_block<T>({static_cast<const T*>(array) + offset, pitch, stride}, {to, columns, 1},
                           rows, columns);
    }
    if (operand.access == Access::position) return number(plane, to);
    if (stride != 0 && !plane.is_better_turned()) return read_rows(operand, array, plane, to);
    Plane down = plane.turned();
    if (stride == 0) down.rows = 1;
    T turned[TileProgram::largest_tile_bytes / sizeof(T)];
    read_rows(operand, array, down, turned);
    copy_block<T>({turned, 1, stride == 0 ? 0 : rows}, {to, columns, 1}, rows, columns);
  }

  static void number(const Plane& plane, T* to) {
    const auto steps =
        generate<T>([](int i) { return static_cast<T>(i); }) * static_cast<T>(plane.stride);
    for (Index row = 0; row < plane.rows; ++row, to += plane.columns) {
      auto numbers = steps + static_cast<T>(plane.offset + row * plane.pitch);
      const auto step = static_cast<T>(lanes<T> * plane.stride);
      for_each_vector<T>(plane.columns, [&](Index i, auto count) {
        store(to + i, numbers, count);
        numbers += step;
      });
    }
  }

  /// For draws, and elements of another type.
  [[gnu::noinline]] void read_rows(const TileProgram::Operand& operand, const void* array,
                                   const Plane& plane, T* to) const {
    for (Index row = 0; row < plane.rows; ++row, to += plane.columns) {
      const Index first = plane.offset + row * plane.pitch;
      if (is_random(operand.access)) {
        draw_uniform(*static_cast<const RandomStream*>(array), first, plane.stride, to,
                     plane.columns);
      } else {
        convert_strided(static_cast<const std::byte*>(array) + first * size_of(operand.dtype),
                        operand.dtype, plane.stride, reinterpret_cast<std::byte*>(to),
                        program_.compute, 1, plane.columns);
      }
    }
  }

  [[gnu::noinline]] void scatter(int output) const {
    const DType dtype = program_.operands[output].dtype;
    for_each_plane(output, [&](Plane plane, const T* from) {
      if (dtype == program_.compute) {
        return copy_block<T>(
            {from, plane.columns, 1},
            {static_cast<T*>(operands_[output]) + plane.offset, plane.pitch, plane.stride},
            plane.rows, plane.columns);
      }
      T turned[TileProgram::largest_tile_bytes / sizeof(T)];
      if (plane.is_better_turned()) {
        copy_block<T>({from, plane.columns, 1}, {turned, 1, plane.rows}, plane.rows, plane.columns);
        plane = plane.turned();
        from = turned;
      }
      auto* to = static_cast<std::byte*>(operands_[output]);
      for (Index row = 0; row < plane.rows; ++row) {
        convert_strided(reinterpret_cast<const std::byte*>(from + row * plane.columns),
                        program_.compute, 1,
                        to + (plane.offset + row * plane.pitch) * size_of(dtype), dtype,
                        plane.stride, plane.columns);
      }
    });
  }

  /// What an input's own tile was last filled with.
  struct Held {
    const void* base;
    Index offset, inner, size;
  };

  const TileProgram& program_;
  void* const* operands_;
  int row_axis_, column_axis_;
  /// Sets of operands.
  std::uint32_t in_place_ = 0, gathered_ = 0, scattered_ = 0, tables_ = 0, streamed_ = 0;
  Index capacity_ = 1;
  Index position_[max_rank] = {}, counts_[max_rank] = {};  ///< of the present tile
  Index offsets_[Program::max_operands];
  Held held_[Program::max_operands];
  T* places_[TileProgram::max_places];
  alignas(64) T arena_[TileProgram::arena_bytes / sizeof(T)];
};

}  // namespace

template <class T>
void run_program(const TileProgram& program, const Call& call) {
  if constexpr (std::is_floating_point_v<T>) {
    if (program.flat && program.extents[1] <= 4 * lanes<T>) {
      return run_by_vectors<T>(program, call.operands);
    }
  }
  Index tiles = 1;
  double work = 0.5 * (program.operand_count + program.step_count);
  for (int axis = 0; axis < program.rank; ++axis) {
    tiles *= count_tiles(program, axis);
    work *= program.extents[axis];
  }
  parallel_for(call.pool, tiles, 1, work,
               [&](Span span) { TileWalk<T>(program, call.operands).run(span); });
}

template void run_program<float>(const TileProgram&, const Call&);
template void run_program<double>(const TileProgram&, const Call&);
template void run_program<std::int64_t>(const TileProgram&, const Call&);

}  // namespace ebb::detail::EBB_ISA
