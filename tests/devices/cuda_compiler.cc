// Compiling generated kernels with NVRTC, which needs the toolkit but no GPU.
#include <doctest/doctest.h>
#include <unistd.h>

#include "devices/base/fail.h"
#include "devices/base/rounding.h"
#include "devices/cuda/codegen/loop_source.h"
#include "devices/cuda/codegen/row_source.h"
#include "devices/cuda/codegen/runtime_compiler.h"
#include "tests/devices/cuda_programs.h"

namespace ebb::detail::gpu {
namespace {

bool compiles(const std::string& source) {
  return compile_kernel(source, 80, DiskCache({})).starts_with("\177ELF");
}
bool compiles(const Program& program) { return compiles(program_source(ProgramLayout(program))); }
bool compiles(const Loop& loop) {
  return compiles(loop_source(plan_loop(loop, {108, 163 << 10}).value().layout));
}

}  // namespace

TEST_CASE("every opcode compiles") {
  CHECK(compiles(test::every_opcode(DType::f32, 8)));
  CHECK(compiles(test::every_opcode(DType::f64, 7)));
  CHECK(compiles(test::every_opcode(DType::i64, 8)));
}

TEST_CASE("every type and kind of operand compiles, with narrow and wide offsets") {
  CHECK(compiles(test::every_operand(DType::f32, 5, 8)));
  CHECK(compiles(test::every_operand(DType::f64, 1 << 30, 8)));
  CHECK(compiles(test::every_operand(DType::i64, 5, 7)));
}

TEST_CASE("loops compile, for one block and for teams, with products and without") {
  CHECK(compiles(test::recurrence(DType::f32, 128, 512, 32, 40)));
  CHECK(compiles(test::recurrence(DType::f64, 641, 255, 8, 5)));
  CHECK(compiles(Loop{2, {{0, 1}, {1, 1}}, {test::every_operand(DType::f32, 2, 8)}}));
}

TEST_CASE("programs with reductions compile, for short, ragged and long rows and for columns") {
  for (const std::int64_t columns : {3, 768, 1001, 50'257}) {
    for (const Opcode second : {Opcode::row_sum, Opcode::column_sum}) {
      const std::int64_t pitch = round_up(columns, 8);
      const bool sums_columns = second == Opcode::column_sum;
      const Program program{
          .extents = {200, columns},
          .inputs = {{DType::bf16, Access::direct, {pitch, 1}},
                     {DType::f32, columns == 768 ? Access::random : Access::position, {0, 1}}},
          .outputs = {{DType::bf16, 4, -1, {pitch, 1}},
                      {DType::f32, 5, -1, sums_columns ? Strides{0, 1} : Strides{1, 0}}},
          .code = {{Opcode::load, 0},
                   {Opcode::load, 1},
                   {sums_columns && columns > 4096 ? Opcode::exp : Opcode::row_max, 0},
                   {Opcode::subtract, 0, 2},
                   {Opcode::multiply, 3, 1},
                   {second, 4}},
          .constants = {},
          .row_axes = 1,
          .summed_axes = sums_columns,
          .aligned = true};
      CHECK(compiles(row_source(RowLayout(program, 108))));
    }
  }
}

TEST_CASE("a GPU that is newer than NVRTC gets PTX") {
  const std::string source = program_source(ProgramLayout(test::every_opcode(DType::f32, 8)));
  const std::string code = compile_kernel(source, 990, DiskCache({}));
  CHECK(code.find("\n.target sm_") != std::string::npos);
  CHECK(code.find("griddepcontrol.wait") != std::string::npos);  // as such a GPU launches it early
}

TEST_CASE("a compiler's error quotes its log") {
  std::string message;
  try {
    compile_kernel("no_such_type x;", 80, DiskCache({}));
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK(message.find("no_such_type") != std::string::npos);
}

TEST_CASE("the disk cache keeps architectures apart") {
  namespace fs = std::filesystem;
  const fs::path folder = fs::temp_directory_path() / fmt::format("ebb-cubins-{}", getpid());
  const DiskCache cache(folder);
  const std::string source = "__global__ void nothing() {}";
  const std::string first = compile_kernel(source, 80, cache);
  CHECK(compile_kernel(source, 90, cache) != first);
  CHECK(compile_kernel(source, 80, cache) == first);
  CHECK(fs::remove_all(folder) == 3);
}

}  // namespace ebb::detail::gpu
