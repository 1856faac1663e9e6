// Gives each value of a program a place, and chooses the shape of its tiles.
#include "devices/cpu/tile_program.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "devices/base/fail.h"

namespace ebb::detail {
namespace {

/// A reader's position is that of its instruction; stores come after them all.
constexpr std::uint8_t read_by_store = Program::max_instructions;
using PerValue = std::array<std::uint8_t, Program::max_instructions>;

/// What an instruction reads and does, once pairs are formed.
struct Operation {
  Instruction instruction;
  std::uint8_t arguments = 0;  ///< 0 for a load, a constant, and the first of a pair
  std::uint8_t pair = 0;
  bool absorbed = false;  ///< as the first of a pair
};
using Operations = std::array<Operation, Program::max_instructions>;

/// Counts as TileProgram::Pair does, or gives -1.
int place_in_pair(Opcode opcode) {
  if (opcode == Opcode::add) return 0;
  if (opcode == Opcode::subtract) return 1;
  return opcode == Opcode::multiply ? 2 : -1;
}

/// Lets each sum, difference or product absorb another that only it reads.
void form_pairs(const Program& source, Operations& code) {
  std::array<int, Program::max_instructions> reads{};
  for (const Operation& one : std::span(code).first(source.code.size())) {
    if (one.arguments > 0) ++reads[one.instruction.a];
    if (one.arguments > 1) ++reads[one.instruction.b];
    if (one.arguments > 2) ++reads[one.instruction.c];
  }
  for (const auto& output : source.outputs) ++reads[output.value];
  const auto can_absorb = [&](std::uint8_t value) {
    return reads[value] == 1 && place_in_pair(code[value].instruction.opcode) >= 0;
  };
  for (Operation& second : std::span(code).first(source.code.size())) {
    const auto [opcode, a, b, c] = second.instruction;
    if (place_in_pair(opcode) < 0 || !(can_absorb(a) || can_absorb(b))) continue;
    const bool swapped = !can_absorb(a);
    Operation& first = code[swapped ? b : a];
    const int pair = place_in_pair(first.instruction.opcode) * TileProgram::Pair::seconds +
                     (swapped && opcode == Opcode::subtract ? 3 : place_in_pair(opcode));
    second = {
        {TileProgram::Pair::opcode, first.instruction.a, first.instruction.b, swapped ? a : b},
        3,
        static_cast<std::uint8_t>(pair)};
    first = {.instruction = {}, .absorbed = true};
  }
}

Operations list_operations(const Program& source) {
  Operations code;
  for (std::size_t i = 0; i < source.code.size(); ++i) {
    const Instruction one = source.code[i];
    code[i] = {one, static_cast<std::uint8_t>(arity(one.opcode))};
    if (one.opcode == Opcode::pow && is_floating(source.compute) &&
        source.code[one.a].opcode == Opcode::constant &&
        source.constants[source.code[one.a].a] == 2) {
      code[i] = {{TileProgram::power_of_two, one.b}, 1};
    }
  }
  // A few vectors stay in registers, where a pair would only be slower to dispatch.
  if (source.extents.size() > 4 * TileProgram::granule && is_floating(source.compute)) {
    form_pairs(source, code);
  }
  return code;
}

/// The last reader of each value, or 0 if it has none.
PerValue find_last_readers(const Program& source, const Operations& code) {
  PerValue last{};
  for (std::size_t i = 0; i < source.code.size(); ++i) {
    const Instruction instruction = code[i].instruction;
    if (code[i].arguments > 0) last[instruction.a] = i;
    if (code[i].arguments > 1) last[instruction.b] = i;
    if (code[i].arguments > 2) last[instruction.c] = i;
  }
  for (const auto& output : source.outputs) last[output.value] = read_by_store;
  return last;
}

/// Writes the steps and returns the place of each value. Places are reused once read for the last
/// time, except that an output has one to itself, since it may stand for the output's memory.
PerValue assign_places(const Program& source, const Operations& code, PerValue last_reader,
                       TileProgram& program) {
  const int fixed = program.input_count + program.constant_count;
  int place_count = fixed, step_count = 0, free_count = 0;
  PerValue places{}, free_places;
  for (std::size_t i = 0; i < source.code.size(); ++i) {
    if (code[i].absorbed) continue;
    const auto [opcode, a, b, c] = code[i].instruction;
    const int arguments = code[i].arguments;
    if (arguments == 0) {
      places[i] = opcode == Opcode::load ? a : program.input_count + a;
      continue;
    }
    const auto read = [&](std::uint8_t value) {
      if (last_reader[value] == i && places[value] >= fixed) {
        free_places[free_count++] = places[value];
        last_reader[value] = 0;
      }
      return places[value];
    };
    const std::uint8_t first = read(a);
    const std::uint8_t second = arguments > 1 ? read(b) : first;
    const std::uint8_t third = arguments > 2 ? read(c) : first;
    const bool fresh = free_count == 0 || last_reader[i] == read_by_store;
    places[i] = fresh ? place_count++ : free_places[--free_count];
    program.steps[step_count++] = {opcode, places[i], first, second, third, code[i].pair};
  }
  program.place_count = place_count;
  program.step_count = step_count;
  return places;
}

void describe_operands(const Program& source, const PerValue& last_reader, const PerValue& places,
                       TileProgram& program) {
  std::array<std::uint8_t, Program::max_operands> input_last_reader{};
  for (std::size_t i = 0; i < source.code.size(); ++i) {
    if (source.code[i].opcode != Opcode::load) continue;
    std::uint8_t& last = input_last_reader[source.code[i].a];
    last = std::max(last, last_reader[i]);
  }
  std::uint8_t count = 0;
  for (const auto& input : source.inputs) {
    const bool in_place = input.dtype == source.compute && is_stored(input.access);
    program.operands[count] = {input.dtype, input.access, in_place, count};
    ++count;
  }
  std::array<bool, Program::max_instructions> taken{};
  for (const auto& output : source.outputs) {
    bool in_place = output.dtype == source.compute && !taken[output.value] &&
                    arity(source.code[output.value].opcode) > 0;
    if (output.overwrites >= 0) {
      const auto input = static_cast<std::uint8_t>(output.overwrites);
      if (input_last_reader[input] > output.value) in_place = false;
      // Another store must not find the input already overwritten by this one.
      if (input_last_reader[input] == read_by_store) program.operands[input].in_place = false;
    }
    taken[output.value] = taken[output.value] || in_place;
    program.operands[count++] = {output.dtype, Access::direct, in_place, places[output.value]};
  }
}

/// The outer axis along which an operand that is scattered along the last one is contiguous, or -1.
int find_transposed_axis(const Program& source) {
  const int last = source.extents.rank() - 1;
  int found = -1;
  const auto search = [&](const Strides& strides) {
    for (int axis = 0; axis < last && found < 0 && strides[last] > 1; ++axis) {
      if (strides[axis] == 1) found = axis;
    }
  };
  for (const auto& input : source.inputs) {
    if (input.access != Access::position) search(input.strides);
  }
  for (const auto& output : source.outputs) search(output.strides);
  return found;
}

/// Copies extents and strides, with `row_axis`, if there is one, moved next to the last.
void arrange_axes(const Program& source, int row_axis, TileProgram& program) {
  const int rank = source.extents.rank();
  std::array<int, max_rank> order{};
  std::iota(order.begin(), order.end(), 0);
  if (row_axis >= 0) std::rotate(&order[row_axis], &order[row_axis + 1], &order[rank - 1]);

  const int added = rank == 1 ? 1 : 0;
  program.rank = rank + added;
  program.extents[0] = 1;
  program.strides.resize(program.operand_count * program.rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int from = order[axis], to = axis + added;
    if (from == 0) program.table_axis = to;
    program.extents[to] = source.extents[from];
    int operand = 0;
    const auto copy = [&](const Strides& strides) {
      program.strides[to * program.operand_count + operand++] = strides[from];
    };
    for (const auto& input : source.inputs) copy(input.strides);
    for (const auto& output : source.outputs) copy(output.strides);
  }
}

bool is_flat(const TileProgram& program) {
  if (program.rank != 2 || program.extents[0] != 1) return false;
  for (int i = 0; i < program.operand_count; ++i) {
    const TileProgram::Operand& operand = program.operands[i];
    if (operand.dtype != program.compute || operand.access != Access::direct) return false;
    if (program.stride(i, 1) > 1) return false;
  }
  return true;
}

/// Whether the operand holds each tile as a place does.
bool is_dense_in_tile(const TileProgram& program, int operand) {
  if (program.operands[operand].access == Access::table && program.tile[program.table_axis] > 1)
    return false;
  std::int64_t size = 1;
  for (int axis = program.rank - 1; axis >= program.tile_axis; size *= program.tile[axis--]) {
    if (program.tile[axis] > 1 && program.stride(operand, axis) != size) return false;
    if (program.tile[axis] < program.extents[axis] && axis > program.tile_axis) return false;
  }
  return true;
}

/// Whether a tile of `size` points should grow along the axis before its own. A long one does not,
/// if an operand that it uses in place would then be copied for each.
bool may_grow(const TileProgram& program, std::int64_t size) {
  const int axis = program.tile_axis - 1;
  for (int i = 0; i < program.operand_count; ++i) {
    const bool has_tables = has_own_rows(program.operands[i].access) && program.table_axis == axis;
    if (has_tables && axis < program.rank - 2) return false;
    const std::int64_t pitch = program.stride(i, axis);
    if (size >= 64 && program.operands[i].in_place && is_dense_in_tile(program, i) &&
        (has_tables || (pitch != 0 && pitch != size))) {
      return false;
    }
  }
  return true;
}

void choose_tile(bool transposing, TileProgram& program) {
  constexpr std::int64_t granule = TileProgram::granule;
  // Long tiles cost less to dispatch. Short ones keep a program's places in L1, and let loads from
  // memory overlap the arithmetic.
  const std::int64_t places = std::max(program.place_count, 1);
  const std::int64_t longest = TileProgram::largest_tile_bytes / (program.streams ? 2 : 1);
  const std::int64_t preferred_bytes =
      transposing ? TileProgram::largest_tile_bytes
                  : std::clamp<std::int64_t>((32 << 10) / places, 1024, longest);
  const std::int64_t bytes = std::min(preferred_bytes, TileProgram::arena_bytes / places);
  const std::int64_t capacity = bytes / std::int64_t(size_of(program.compute)) / granule * granule;
  // Takes an axis whole, or in a multiple of `unit`.
  std::int64_t size = 1;
  const auto take = [&](std::int64_t most, std::int64_t unit) {
    const std::int64_t extent = program.extents[--program.tile_axis];
    const std::int64_t count = most >= extent ? extent : most > unit ? most - most % unit : most;
    size *= program.tile[program.tile_axis] = count;
    return count == extent;
  };
  program.tile.fill(1);
  program.tile_axis = program.rank;
  if (transposing) {
    const std::int64_t rows = std::min(program.extents[program.rank - 2], 2 * granule);
    take(std::max(capacity / rows, granule), granule);
    take(capacity / size, granule);
    return;
  }
  for (bool is_whole = take(capacity, granule);
       is_whole && program.tile_axis > 0 && 2 * size <= capacity && may_grow(program, size);) {
    is_whole = take(capacity / size, granule / std::gcd(granule, size));
  }
}

}  // namespace

TileProgram::TileProgram(const Program& source)
    : compute(source.compute),
      input_count(static_cast<int>(source.inputs.size())),
      operand_count(static_cast<int>(source.operand_count())),
      constant_count(static_cast<int>(source.constants.size())) {
  if (!source.is_within_limits() || source.extents.rank() == 0) {
    fail("cpu: cannot run a program of {} instructions, {} operands and {} constants over {}",
         source.code.size(), operand_count, constant_count, source.extents);
  }
  std::copy(source.constants.begin(), source.constants.end(), constants.begin());
  const Operations code = list_operations(source);
  const PerValue last_reader = find_last_readers(source, code);
  describe_operands(source, last_reader, assign_places(source, code, last_reader, *this), *this);
  if (compute == DType::i64 &&
      !std::ranges::all_of(source.code, takes_integers, &Instruction::opcode)) {
    fail("cpu: a program in i64 has an instruction for floats only");
  }
  const int transposed_axis = find_transposed_axis(source);
  arrange_axes(source, transposed_axis, *this);
  flat = is_flat(*this);
  streams = is_streamed(source);
  choose_tile(transposed_axis >= 0, *this);
  for (int i = 0; i < operand_count; ++i)
    operands[i].in_place = operands[i].in_place && is_dense_in_tile(*this, i);
}

}  // namespace ebb::detail
