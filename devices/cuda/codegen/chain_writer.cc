// CUDA source for the programs of a chain, and the choice of its kind of kernel.
#include "devices/cuda/codegen/chain_writer.h"

#include <bit>
#include <numeric>

#include "devices/base/fail.h"
#include "devices/base/rounding.h"
#include "devices/cuda/runtime/geometry.h"
#include "devices/primitives/phases.h"

namespace ebb::detail::gpu {
namespace {

/// A kernel's argument may have 4 KB.
constexpr std::size_t most_chain_words = 470;

/// With fewer rows, most processors would be idle.
constexpr std::int64_t least_rows = 4096;

/// Products need the tensor cores' types, and all else computes in f32.
bool has_chained_type(const Chain::Statement& statement) {
  const Primitive& what = statement.primitive;
  if (const auto* product = std::get_if<Product>(&what)) return is_low_precision(product->dtype);
  if (const auto* program = std::get_if<Program>(&what)) return program->compute == DType::f32;
  const auto* reduction = std::get_if<Reduction>(&what);
  return reduction == nullptr || compute_type(reduction->dtype) == DType::f32;
}

Program program_for(const Reduction& reduction, std::int64_t rows) {
  const std::int64_t width = reduction.outer * reduction.length * reduction.inner / rows;
  const bool along_rows = reduction.outer > 1;
  const Opcode opcode = !along_rows                              ? Opcode::column_sum
                        : reduction.kind == Reduction::Kind::sum ? Opcode::row_sum
                        : reduction.kind == Reduction::Kind::max ? Opcode::row_max
                                                                 : Opcode::row_min;
  // A sum of all points is a column sum whose stride is 0.
  return {.extents = {rows, width},
          .inputs = {{reduction.dtype, Access::direct, {width, 1}}},
          .outputs = {{DType::f32, 1, -1, {along_rows, reduction.inner > 1}}},
          .code = {{Opcode::load}, {opcode}},
          .constants = {},
          .row_axes = 1};
}

bool is_sum(const Program& program, const Program::Output& output) {
  return program.code[output.value].opcode == Opcode::column_sum;
}

/// An expression for where a thread's row number d starts in an operand, from the column `left` on.
std::string row_offset(const Program& program, const Strides& strides, const std::string& left) {
  const int last = program.extents.rank() - 1;
  std::string offset = fmt::format("Word({}) * {}", left, strides[last]);
  std::int64_t inner = 1;
  for (int axis = last - 1; axis >= 0; inner *= program.extents[axis--]) {
    const std::string wrap = axis > 0 ? fmt::format(" % {}", program.extents[axis]) : "";
    offset += fmt::format(" + Word(part.row(d) / {}{}) * {}", inner, wrap, strides[axis]);
  }
  return offset;
}

std::unique_ptr<ChainWriter> writer_for(const Chain& chain, const ChainLimits& limits) {
  if (chain.rows == 0) return make_token_writer(chain, limits);
  const auto& first = std::get<Product>(chain.statements[0].primitive);
  const bool is_narrow = std::max(first.n, sums_rows(first) ? first.m : first.k) <= Chain::narrow;
  return (is_narrow ? make_narrow_writer : make_wide_writer)(chain, limits);
}

}  // namespace

/// The arguments of a TilePart (chain.cuh).
struct ChainWriter::Geometry {
  Geometry(const Program& program, const Tile& tile)
      : rows(tile.rows > 0 ? tile.rows : program.extents.size() / program.extents[-1]),
        columns(tile.columns > 0 ? tile.columns : program.extents[-1]) {
    const auto whole = [](std::int64_t count) { return std::bit_ceil(unsigned(count)); };
    width = std::min<int>(std::gcd(columns, 8), whole(divide_up(rows * columns, tile.threads)));
    lanes =
        std::clamp<int>(whole(columns / width), divide_up(tile.threads, whole(rows)), tile.threads);
    teams = tile.threads / lanes;
    packs = static_cast<int>(divide_up(columns, lanes * width));
    depth = std::clamp<int>(std::bit_floor(unsigned(tile.most_points / (packs * width))), 1,
                            divide_up(rows, teams));
  }

  std::int64_t rows, columns;
  int lanes, teams, width, packs, depth;
};

ChainWriter::ChainWriter(const Chain& chain, const ChainLimits& limits)
    : rows_(chain.rows), limits_(limits) {
  for (const Chain::Value& value : chain.values) values_.push_back({value});
  for (const auto& [primitive, links] : chain.statements) {
    const auto* reduction = std::get_if<Reduction>(&primitive);
    statements_.push_back({reduction ? program_for(*reduction, rows_) : primitive, {}});
    for (const Chain::Link& link : links)
      statements_.back().operands.push_back({link, operands_++});
  }
  plan_.words.resize(operands_ + 1);
  plan_.words.push_back(rows_);
}

std::string ChainWriter::in_memory(const Operand& operand) const {
  return fmt::format("global<{}>(word[{}])", type_name(values_[operand.value].dtype), operand.word);
}

std::string ChainWriter::on_chip(const Operand& operand) const {
  const Value& value = values_[operand.value];
  return fmt::format("(reinterpret_cast<{}*>({} + {}) + {})", type_name(value.dtype), chip_,
                     value.place, operand.offset);
}

std::string ChainWriter::source_of(const Operand& operand) const {
  return values_[operand.value].place >= 0 ? on_chip(operand) : in_memory(operand);
}

ChainWriter::Statement ChainWriter::make_copy(const Operand& from, const Operand& to,
                                              std::int64_t columns, std::int64_t pitch) const {
  const DType dtype = values_[from.value].dtype;
  return {Program{.extents = {rows_, columns},
                  .inputs = {{dtype, Access::direct, {pitch, 1}}},
                  .outputs = {{dtype, 0, -1, {pitch, 1}}},
                  .code = {{Opcode::load}},
                  .constants = {}},
          {from, to}};
}

ChainWriter::Operand ChainWriter::add_twin_in_memory(const Operand& operand) {
  Operand twin = operand;
  twin.value = static_cast<std::uint32_t>(values_.size());
  values_.push_back({{.dtype = values_[operand.value].dtype, .is_kept = true}});
  return twin;
}

bool ChainWriter::has_room() const {
  std::size_t words = plan_.words.size(), sums = 0;
  for (const auto& [primitive, operands] : statements_) {
    if (const auto* program = std::get_if<Program>(&primitive)) words += program->constants.size();
    for (const Operand& operand : operands) sums += values_[operand.value].is_late;
  }
  return words <= most_chain_words && sums <= ChainPlan::most_sums && rows_ < 1 << 30;
}

int ChainWriter::count_sums(const Program& program, const Tile& tile) const {
  const Geometry geometry(program, tile);
  int count = 0;
  for (const Program::Output& output : program.outputs)
    count += is_sum(program, output) ? geometry.packs * geometry.width : 0;
  return count;
}

std::string ChainWriter::rows_of(const Operand& operand, const Program& program,
                                 const Strides& strides, const Tile& tile, bool is_on_chip) const {
  const std::int64_t pitch = is_on_chip ? values_[operand.value].pitch : 0;
  const std::string offset = pitch > 0 ? fmt::format("part.local(d) * {}", pitch)
                                       : row_offset(program, strides, tile.left);
  return fmt::format("[&](int d) {{ return {} + {}; }}, {}",
                     is_on_chip ? on_chip(operand) : in_memory(operand), offset,
                     strides[program.extents.rank() - 1]);
}

void ChainWriter::write_program(const Statement& statement, const Tile& tile) {
  const auto& program = std::get<Program>(statement.primitive);
  const Geometry g(program, tile);
  const Phases phases(program);
  const int last = program.extents.rank() - 1;
  const std::string width = tile.width.empty() ? std::to_string(g.columns) : tile.width;
  const auto is_packed = [&](const Operand& operand, const Strides& strides, bool is_on_chip) {
    const auto starts_pack = [&](std::int64_t count) { return count % g.width == 0; };
    const bool has_pitch = is_on_chip && values_[operand.value].pitch > 0;
    return strides[last] == 1 && (is_on_chip ? starts_pack(operand.offset) : operand.aligned) &&
           (has_pitch || std::all_of(&strides[0], &strides[last], starts_pack));
  };

  line("#pragma unroll 1\n  for (unsigned first = 0; first < {}; first += {}) {{", g.rows,
       g.teams * g.depth);
  line("using Part = TilePart<{}, {}, {}, {}, {}>;", g.lanes, g.teams, g.width, g.packs, g.depth);
  line("const Part part{{threadIdx.x % {}, {}, first, top, {}}};", tile.threads, width,
       tile.rows > 0 ? "rows" : std::to_string(g.rows));
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const auto& [dtype, access, strides] = program.inputs[i];
    const Operand& operand = statement.operands[i];
    const bool is_on_chip = values_[operand.value].place >= 0;
    if (access == Access::direct) {
      line("auto x{} = part.load<{}, {}>({});", i, is_packed(operand, strides, is_on_chip),
           type_name(dtype), rows_of(operand, program, strides, tile, is_on_chip));
    } else {
      const std::string value =
          access == Access::position
              ? "float(at)"
              : fmt::format("uniform_at(*global<RandomStream>(word[{}]), at)", operand.word);
      line(
          "auto x{} = part.compute([&](Word at) {{ return {}; }}, [&](int d) {{ return {}; }}, "
          "{});",
          i, value, row_offset(program, strides, tile.left), strides[last]);
    }
  }
  const auto outputs = std::span(statement.operands).subspan(program.inputs.size());
  for (std::size_t k = 0; k < outputs.size(); ++k)
    line("Part::Points<{}> y{};", type_name(program.outputs[k].dtype), k);
  const std::size_t constants = plan_.words.size();
  for (const double constant : program.constants)
    plan_.words.push_back(constant_bits(constant, DType::f32));
  for (int phase = 0; phase <= phases.last; ++phase) write_phase(program, phase, constants);

  for (std::size_t k = 0; k < outputs.size(); ++k) {
    const Operand& operand = outputs[k];
    const Strides& strides = program.outputs[k].strides;
    if (is_sum(program, program.outputs[k])) {
      const bool together = strides[last] == 0;
      opening_ += fmt::format("  float sum{}[{}] = {{}};\n", operand.word, g.packs * g.width);
      line("part.add(y{}, sum{});", k, operand.word);
      closing_ += fmt::format("  store_sums<{}, {}>(sum{}, {}, {}, scratch, {} + {});\n", g.lanes,
                              g.width, operand.word, width, together,
                              add_sum(operand, together ? 1 : program.extents[-1]), tile.left);
      continue;
    }
    for (const bool is_on_chip : {true, false}) {
      if (is_on_chip ? values_[operand.value].place < 0 : !values_[operand.value].is_kept) continue;
      line("if ({}) part.store<{}>(y{}, {});", is_on_chip ? "true" : tile.stores_if,
           is_packed(operand, strides, is_on_chip), k,
           rows_of(operand, program, strides, tile, is_on_chip));
    }
  }
  line("}}");
}

/// Each phase lists all that it can compute, and the compiler drops what it does not need.
void ChainWriter::write_phase(const Program& program, int phase, std::size_t constants) {
  const Phases phases(program);
  std::vector<int> reductions;
  for (int i = 0; i < std::ssize(program.code); ++i) {
    if (reduces_row(program.code[i].opcode) && phases.first[i] == phase + 1)
      reductions.push_back(i);
  }
  const auto name = [&](int i) { return traits_of(program.code[i].opcode).name; };
  for (const int i : reductions) line("auto r{} = part.start(Opcode::{});", i, name(i));
  line("#pragma unroll\n  for (int i = 0; i < Part::count; ++i) {{");
  for (int i = 0; i < std::ssize(program.code); ++i) {
    if (phases.first[i] > phase) continue;
    const auto [opcode, a, b, c] = with_three_arguments(program.code[i]);
    line("const float v{} = {};", i,
         opcode == Opcode::load       ? fmt::format("convert<float>(x{}[i])", +a)
         : opcode == Opcode::constant ? fmt::format("from_bits<float>(word[{}])", constants + a)
         : reduces_row(opcode)        ? fmt::format("r{}.of_row[i / Part::in_row]", i)
         : is_reduction(opcode)
             ? fmt::format("v{}", +a)
             : fmt::format("apply(Opcode::{}, v{}, v{}, v{})", name(i), +a, +b, +c));
  }
  for (const int i : reductions) line("part.take(r{}, i, v{});", i, +program.code[i].a);
  for (std::size_t k = 0; phase == phases.last && k < program.outputs.size(); ++k) {
    const Program::Output& output = program.outputs[k];
    line("y{}[i] = convert<{}>(v{});", k, type_name(output.dtype), +output.value);
  }
  line("}}");
  for (const int i : reductions) line("part.finish(r{});", i);
}

void ChainWriter::write_prefetches(const Tile& tile, const std::string& top) {
  for (const auto& [primitive, operands] : statements_) {
    const auto* program = std::get_if<Program>(&primitive);
    for (std::size_t i = 0; program != nullptr && i < program->inputs.size(); ++i) {
      const auto& [dtype, access, strides] = program->inputs[i];
      if (access != Access::direct || values_[operands[i].value].place >= 0 || strides[0] == 0 ||
          strides[1] != 1)
        continue;
      line("prefetch_rows<{}>({} + {}, {}, {}, {}, {}, rows);", tile.threads,
           in_memory(operands[i]), tile.left, strides[0],
           tile.width.empty() ? std::to_string(program->extents[1]) : tile.width, top, tile.rows);
    }
  }
}

std::string ChainWriter::add_sum(const Operand& operand, std::int64_t size, bool adds) {
  std::int64_t start = 0;
  for (const ChainPlan::Sum& sum : plan_.sums) start += sum.size;
  plan_.sums.push_back({operand.word, values_[operand.value].dtype, size, adds});
  return fmt::format("partials + Word(part) * summed + {}", start);
}

ChainPlan ChainWriter::finish(const char* header, int together) {
  plan_.words.resize(round_up(plan_.words.size(), 8));
  plan_.source =
      fmt::format(R"(#include "devices/cuda/codegen/{0}"
using namespace ebb::detail;
using namespace ebb::detail::gpu;
struct alignas(64) Arguments {{ Word word[{1}]; }};
extern "C" __global__ void __launch_bounds__({2}, {3}) {4}(const __grid_constant__ Arguments a) {{
  const Word* const word = a.word;
  [[maybe_unused]] float* const partials = global<float>(word[{5}]);
  [[maybe_unused]] const unsigned rows = word[{5} + 1], summed = {6};
{7}}}
)",
                  header, plan_.words.size(), plan_.threads, together, entry_name, operands_,
                  plan_.workspace_bytes() / plan_.parts / sizeof(float), body_);
  return std::move(plan_);
}

std::size_t ChainPlan::workspace_bytes() const {
  std::size_t size = 0;
  for (const Sum& sum : sums) size += sum.size;
  return size * parts * sizeof(float);
}

std::size_t chain_length(Chain chain, const ChainLimits& limits) {
  if (only_casts(chain)) return std::min(chain.statements.size(), most_casts);
  if (chain.rows > 0 && chain.rows < least_rows) return 0;
  chain.statements.erase(std::ranges::find_if_not(chain.statements, has_chained_type),
                         chain.statements.end());
  while (chain.statements.size() > 1 && !writer_for(chain, limits)->fits())
    chain.statements.pop_back();
  return chain.statements.size();
}

ChainPlan plan_chain(const Chain& chain, const ChainLimits& limits) {
  const std::unique_ptr<ChainWriter> writer = writer_for(chain, limits);
  if (!writer->fits()) fail("a bug in Ebb's planner: a chain does not fit its GPU");
  return writer->write();
}

}  // namespace ebb::detail::gpu
