// Walks an iteration space tile by tile, bringing operands to their places and back.
#include "devices/base/convert.h"
#include "devices/cpu/programs/instructions.h"
#include "devices/cpu/simd/bf16_vectors.h"
#include "devices/cpu/simd/block_copy.h"
#include "devices/cpu/simd/entry_points.h"
#include "devices/cpu/simd/partition.h"
#include "devices/cpu/simd/vector_convert.h"

namespace ebb::detail::EBB_ISA {
namespace {

/// As convert(), with this set's vectors between the types of mixed precision.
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
  convert_by_vectors(from, from_type, to, to_type, count);
}

/// Converts `count` elements, which on each side are a stride apart.
void convert_strided(const std::byte* from, DType from_type, Index from_stride, std::byte* to,
                     DType to_type, Index to_stride, Index count) {
  if (from_stride == 1 && to_stride == 1) return convert_dense(from, from_type, to, to_type, count);
  const auto copy = [](const std::byte* source, Index source_stride, std::byte* target,
                       Index target_stride, DType dtype, Index size) {
    with_constant<8>(size_of(dtype), [&](auto bytes) {
      for (Index i = 0; i < size; ++i) {
        std::memcpy(target + i * target_stride * bytes, source + i * source_stride * bytes, bytes);
      }
    });
  };
  constexpr Index chunk = 64;
  std::byte before[chunk * 8], after[chunk * 8];
  for (Index start = 0; start < count; start += chunk) {
    const Index size = lesser(chunk, count - start);
    copy(from + start * from_stride * size_of(from_type), from_stride, before, 1, from_type, size);
    convert(before, from_type, after, to_type, size);
    copy(after, 1, to + start * to_stride * size_of(to_type), to_stride, to_type, size);
  }
}

template <class Visit>
EBB_INLINE void for_each_bit(std::uint64_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

Index tile_extent(const TileProgram& program, int axis) {
  if (axis < program.rank - 2) return 1;
  return axis == program.rank - 2 ? program.tile_rows : program.tile_columns;
}
Index count_tiles(const TileProgram& program, int axis) {
  return divide_up(program.extents[axis], tile_extent(program, axis));
}

/// One thread's pass over a range of tiles.
template <class T>
class TileWalk {
 public:
  TileWalk(const TileProgram& program, void* const* operands)
      : program_(program),
        operands_(operands),
        row_axis_(program.rank - 2),
        column_axis_(program.rank - 1),
        capacity_(round_up(program.tile_rows * program.tile_columns, TileProgram::granule)) {
    for (int place = 0; place < program.place_count; ++place) places_[place] = own_tile(place);
    for (int i = 0; i < program.input_count; ++i) held_[i].size = 0;
    for (int i = 0; i < program.constant_count; ++i) {
      T value;
      convert(&program.constants[i], DType::f64, &value, program.compute, 1);
      fill(places_[program.input_count + i], capacity_, value);
    }
  }

  void run(Span tiles) {
    if constexpr (std::is_floating_point_v<T>) {
      if (program_.by_rows) return run_by_rows(tiles);
    }
    Index rest = tiles.begin;
    for (int axis = column_axis_; axis >= 0 && rest > 0; --axis) {
      move(axis, rest % count_tiles(program_, axis) * tile_extent(program_, axis));
      rest /= count_tiles(program_, axis);
    }
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      run_tile();
      for (int axis = column_axis_; axis >= 0; --axis) {
        const Index step = tile_extent(program_, axis);
        const bool wraps = position_[axis] + step >= program_.extents[axis];
        move(axis, wraps ? -position_[axis] : step);
        if (!wraps) break;
      }
    }
  }

 private:
  T* own_tile(int place) { return arena_ + place * capacity_; }
  Index row_stride(int operand) const { return program_.stride(operand, row_axis_); }
  Index column_stride(int operand) const { return program_.stride(operand, column_axis_); }
  bool is_table(int operand) const { return has_own_rows(program_.operands[operand].access); }

  void move(int axis, Index distance) {
    if (distance == 0) return;
    position_[axis] += distance;
    for (int i = 0; i < program_.operand_count; ++i) {
      offsets_[i] += distance * program_.stride(i, axis);
    }
  }

  /// The array that holds the tile's first element, or the one `ahead` entries later in a table.
  void* base(int operand, Index ahead = 0) const {
    if (!is_table(operand)) return operands_[operand];
    const Index entry = position_[program_.table_axis] + ahead;
    if (program_.operands[operand].access == Access::random_rows) {
      return static_cast<RandomStream*>(operands_[operand]) + entry;
    }
    return static_cast<void* const*>(operands_[operand])[entry];
  }

  /// Whether the tile lies in one array of the operand.
  bool is_one_block(int operand) const {
    if (!is_table(operand) || program_.table_axis < row_axis_) return true;
    return program_.table_axis == row_axis_ && rows_ == 1;
  }

  /// The operand's own memory, if the steps can use it as a place.
  T* in_place(int operand) const {
    const bool usable = program_.operands[operand].in_place && rows_ * columns_ % lanes<T> == 0 &&
                        column_stride(operand) == 1 &&
                        (rows_ == 1 || row_stride(operand) == columns_) && is_one_block(operand);
    return usable ? static_cast<T*>(base(operand)) + offsets_[operand] : nullptr;
  }

  /// Steps read one operand at a time, which leaves the processor's own prefetcher idle between.
  void fetch_ahead(const T* tile) const {
    const auto start = reinterpret_cast<std::uintptr_t>(tile) + 2 * capacity_ * sizeof(T);
    for (std::size_t byte = 0; byte < capacity_ * sizeof(T); byte += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(start + byte));
    }
  }

  /// The fast path for TileProgram::by_rows. From one tile to the next, most places just advance.
  void run_by_rows(Span tiles) {
    const Index across = count_tiles(program_, 1), width = program_.extents[1];
    const Index full = program_.tile_columns;
    const Index* strides = program_.strides.data();
    Index row = tiles.begin / across, column = tiles.begin % across * full;
    const auto at = [&](int operand) {
      return static_cast<T*>(operands_[operand]) + row * strides[2 * operand] + column;
    };
    // Sets of operands, and how far each place moves within a row and from one row to the next.
    std::uint64_t tables = 0, streamed = 0, copied = 0;
    Index moves[2][TileProgram::max_places];
    for (Index* move : moves) fill<Index>(move, program_.place_count, 0);
    for (int i = 0; i < program_.operand_count; ++i) {
      const TileProgram::Operand& operand = program_.operands[i];
      if (is_table(i) || !operand.in_place) {
        (is_table(i) ? tables : copied) |= std::uint64_t{1} << i;
        continue;
      }
      if (program_.streams && i < program_.input_count && strides[2 * i] == width)
        streamed |= std::uint64_t{1} << i;
      places_[operand.place] = at(i);
      moves[0][operand.place] = full;
      moves[1][operand.place] = strides[2 * i] - (across - 1) * full;
    }
    for (Index tile = tiles.begin; tile < tiles.end;) {
      const Index columns = lesser(full, width - column);
      for_each_bit(tables,
                   [&](int i) { places_[i] = static_cast<T* const*>(operands_[i])[row] + column; });
      for_each_bit(streamed, [&](int i) { fetch_ahead(places_[i]); });
      run_steps(program_, places_, columns);
      for_each_bit(
          copied, [&](int i) { copy_row<T>(places_[program_.operands[i].place], at(i), columns); });
      if (++tile == tiles.end) break;
      const bool wraps = column + columns == width;
      column = wraps ? 0 : column + columns;
      row += wraps ? 1 : 0;
      const Index* move = moves[wraps ? 1 : 0];
      for (int place = 0, count = program_.place_count; place < count; ++place)
        places_[place] += move[place];
    }
  }

  void run_tile() {
    rows_ = lesser(program_.tile_rows, program_.extents[row_axis_] - position_[row_axis_]);
    columns_ =
        lesser(program_.tile_columns, program_.extents[column_axis_] - position_[column_axis_]);
    for (int i = 0; i < program_.input_count; ++i) {
      T* memory = in_place(i);
      places_[i] = memory ? memory : gather(i);
      if (memory && program_.streams) fetch_ahead(memory);
    }
    std::uint64_t unstored = 0;
    for (int i = program_.input_count; i < program_.operand_count; ++i) {
      const TileProgram::Operand& output = program_.operands[i];
      T* memory = in_place(i);
      if (output.in_place) places_[output.place] = memory ? memory : own_tile(output.place);
      if (!memory) unstored |= std::uint64_t{1} << i;
    }
    run_steps(program_, places_, round_up(rows_ * columns_, lanes<T>));
    for_each_bit(unstored, [&](int i) { scatter(i); });
  }

  /// Copies an input to its own tile, unless that has these very elements, as a broadcast may.
  T* gather(int input) {
    T* tile = own_tile(input);
    const Index size = rows_ * columns_;
    if (is_one_block(input)) {
      Held& held = held_[input];
      if (held.size >= size && held.base == base(input) && held.offset == offsets_[input] &&
          held.columns == columns_) {
        return tile;
      }
      held = {base(input), offsets_[input], columns_, size};
      read_block(input, base(input), tile, rows_, columns_);
    } else if (program_.table_axis == row_axis_) {
      held_[input].size = 0;
      for (Index row = 0; row < rows_; ++row) {
        read_block(input, base(input, row), tile + row * columns_, 1, columns_);
      }
    } else {
      for (Index i = 0; i < columns_; ++i) read_block(input, base(input, i), tile + i, 1, 1);
    }
    // Spare lanes are computed too, and stray values could send them down a slow path.
    for (Index i = size; i % lanes<T> != 0; ++i) tile[i] = tile[0];
    return tile;
  }

  void read_block(int input, const void* array, T* to, Index rows, Index columns) const {
    const TileProgram::Operand& operand = program_.operands[input];
    const Index offset = offsets_[input], pitch = row_stride(input), stride = column_stride(input);
    if (is_stored(operand.access) && operand.dtype == program_.compute) {
      return copy_block<T>({static_cast<const T*>(array) + offset, pitch, stride}, {to, columns, 1},
                           rows, columns);
    }
    if (is_random(operand.access) && pitch == 1 && stride > 1 && rows > 1) {
      // Neighbouring draws come together, so they are made down the columns.
      T turned[TileProgram::largest_tile_bytes / sizeof(T)];
      for (Index column = 0; column < columns; ++column) {
        draw_uniform(*static_cast<const RandomStream*>(array), offset + column * stride, 1,
                     turned + column * rows, rows);
      }
      return copy_block<T>({turned, 1, rows}, {to, columns, 1}, rows, columns);
    }
    if (pitch == columns * stride) {
      columns *= rows;
      rows = 1;
    }
    for (Index row = 0; row < rows; ++row, to += columns) {
      const Index first = offset + row * pitch;
      if (is_random(operand.access)) {
        draw_uniform(*static_cast<const RandomStream*>(array), first, stride, to, columns);
      } else if (operand.access == Access::position) {
        const auto lane = generate<T>([](int i) { return static_cast<T>(i); });
        for_each_vector<T>(columns, [&](Index i, auto count) {
          store(to + i, lane * static_cast<T>(stride) + static_cast<T>(first + i * stride), count);
        });
      } else {
        convert_strided(static_cast<const std::byte*>(array) + first * size_of(operand.dtype),
                        operand.dtype, stride, reinterpret_cast<std::byte*>(to), program_.compute,
                        1, columns);
      }
    }
  }

  void scatter(int output) const {
    const TileProgram::Operand& operand = program_.operands[output];
    const T* from = places_[operand.place];
    const Index offset = offsets_[output], pitch = row_stride(output);
    const Index stride = column_stride(output);
    const bool joined = pitch == columns_ * stride;
    const Index rows = joined ? 1 : rows_, columns = joined ? rows_ * columns_ : columns_;
    if (operand.dtype == program_.compute) {
      return copy_block<T>({from, columns, 1},
                           {static_cast<T*>(operands_[output]) + offset, pitch, stride}, rows,
                           columns);
    }
    auto* to = static_cast<std::byte*>(operands_[output]);
    for (Index row = 0; row < rows; ++row) {
      convert_strided(reinterpret_cast<const std::byte*>(from + row * columns), program_.compute, 1,
                      to + (offset + row * pitch) * size_of(operand.dtype), operand.dtype, stride,
                      columns);
    }
  }

  /// What an input's own tile was last filled with.
  struct Held {
    const void* base;
    Index offset, columns, size;
  };

  const TileProgram& program_;
  void* const* operands_;
  int row_axis_, column_axis_;
  Index capacity_;
  Index rows_ = 0, columns_ = 0;
  Index position_[max_rank] = {};
  Index offsets_[Program::max_operands] = {};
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
