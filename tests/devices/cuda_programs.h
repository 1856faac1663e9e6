// Programs and loops that between them use all that the CUDA back end's generators can write.
#pragma once

#include "devices/primitives/loop.h"

namespace ebb::test {

/// Stores the result of every opcode on two inputs, and then a * b + a, which tempts a compiler.
inline detail::Program every_opcode(DType compute, std::int64_t count) {
  using namespace detail;
  Program program;
  program.compute = compute;
  program.extents = {count};
  program.inputs.assign(2, {.dtype = compute, .strides = {1}});
  program.constants = {0.1};
  program.code = {{Opcode::load, 0}, {Opcode::load, 1}, {Opcode::constant, 0}};
  const auto store = [&](Instruction instruction) {
    const auto value = static_cast<std::uint8_t>(program.code.size());
    program.outputs.push_back({.dtype = compute, .value = value, .strides = {1}});
    program.code.push_back(instruction);
  };
  for (int opcode = int(Opcode::negate); opcode <= int(Opcode::select); ++opcode) {
    if (is_floating(compute) || takes_integers(Opcode(opcode))) store({Opcode(opcode), 0, 1, 2});
  }
  if (!is_floating(compute)) return program;
  program.code.push_back({Opcode::multiply, 1, 0});
  store({Opcode::add, static_cast<std::uint8_t>(program.code.size() - 1), 0});
  return program;
}

/// Copies between all types, with each kind of access and of stride, over [rows, 3, columns].
inline detail::Program every_operand(DType compute, std::int64_t rows, std::int64_t columns) {
  using namespace detail;
  const Strides dense{3 * columns, columns, 1};
  Program program;
  program.compute = compute;
  program.extents = {rows, 3, columns};
  program.inputs = {{.access = Access::table, .strides = {0, columns, 1}},
                    {.access = Access::random, .strides = dense},
                    {.access = Access::random, .strides = {1, 0, rows}},
                    {.access = Access::random_rows, .strides = {0, columns, 1}},
                    {.strides = {1, rows, 0}},
                    {.strides = {}}};
  for (std::size_t dtype = 0; dtype < std::size(type_table); ++dtype) {
    program.inputs.push_back({.dtype = DType(dtype), .strides = dense});
  }
  for (std::size_t input = 0; input < program.inputs.size(); ++input) {
    const auto value = static_cast<std::uint8_t>(input);
    program.code.push_back({Opcode::load, value});
    program.outputs.push_back(
        {.dtype = DType(input % std::size(type_table)), .value = value, .strides = dense});
  }
  return program;
}

/// Gathers k elements for each row through a table, multiplies them to n, and squashes those.
inline detail::Loop recurrence(DType dtype, std::int64_t k, std::int64_t n, std::int64_t count,
                               std::int64_t levels) {
  using namespace detail;
  Loop loop;
  loop.rows = count * levels;
  for (std::int64_t level = 0; level < levels; ++level)
    loop.levels.push_back({level * count, count});
  const auto squash = [&](Access access, std::int64_t width) {
    return Program{dtype,
                   {loop.rows, width},
                   {{dtype, access, {access == Access::table ? 0 : width, 1}}},
                   {{dtype, 1, -1, {width, 1}}},
                   {{Opcode::load, 0}, {Opcode::tanh, 0}},
                   {}};
  };
  const Product::Matrix b{n > k, std::min(k, n)};
  loop.statements = {squash(Access::table, k),
                     Product{dtype, 1, loop.rows, n, k, {false, k}, b, {false, n}, false, true},
                     squash(Access::direct, n)};
  return loop;
}

}  // namespace ebb::test
