// The plan and the CUDA source of a kernel that runs a whole loop (see loop.cuh).
#include "devices/cuda/codegen/loop_source.h"

#include <fmt/core.h>

#include <algorithm>

#include "devices/cuda/runtime/geometry.h"

namespace ebb::detail::gpu {
namespace {

constexpr int threads = LoopLayout::threads;
constexpr int register_bytes = 768;  ///< of weights in each thread: 192 of its 255 registers
constexpr int max_parts = 64;        ///< One thread adds them up.
constexpr int max_width = 1 << 16;
constexpr std::int64_t max_count = 1 << 30;  ///< of rows, and of points in a level
constexpr std::size_t max_words = 2048;      ///< A kernel's arguments are limited.

int quad_bytes(const ProductLayout& product) {
  return 4 * static_cast<int>(size_of(product.dtype));
}
int stored_bytes(const ProductLayout& product) {
  return (product.steps - product.held) * 4 * threads * quad_bytes(product);
}
int scratch_bytes(const ProductLayout& product) {
  return (LoopLayout::tile_rows * (product.steps + product.groups) + 1) * product.parts *
         quad_bytes(product);
}

bool covers(const Loop::Statement& statement) {
  if (const auto* product = std::get_if<Product>(&statement)) {
    return !is_low_precision(product->dtype) && product->batch == 1 && product->m < max_count &&
           std::max(product->n, product->k) <= max_width;
  }
  const auto* program = std::get_if<Program>(&statement);
  return program != nullptr && program->extents.size() < max_count;
}

void add_statement(const Program& program, std::int64_t rows, LoopPlan& plan) {
  // Four points to a thread make fewer passes over the row, but need more registers.
  const std::int64_t points = program.extents.size() / rows;
  const bool widens = points > threads && points % 4 == 0 && program.operand_count() <= 8;
  const ProgramLayout layout(program, widens ? 4 : 1);
  append_words(program, layout, plan.words);
  plan.words.push_back(points / layout.width);
  plan.layout.statements.emplace_back(layout);
}

void add_statement(const Product& product, std::int64_t rows, LoopPlan& plan) {
  const auto& [transposed, pitch, unused] = product.a;
  for (const std::int64_t word :
       std::array<std::int64_t, 8>{0, 0, 0, transposed ? 1 : pitch, transposed ? pitch : 1,
                                   product.b.pitch, product.c.pitch, product.m / rows}) {
    plan.words.push_back(word);
  }
  const std::int64_t line = product.b.transposed ? product.k : product.n;
  plan.layout.statements.emplace_back(
      ProductLayout{.n = static_cast<int>(product.n),
                    .k = static_cast<int>(product.k),
                    .dtype = product.dtype,
                    .transposed = product.b.transposed,
                    .quads = product.aligned && line % 4 == 0 && product.b.pitch % 4 == 0,
                    .accumulate = product.accumulate});
}

/// Divides the products among a team of the layout's size. False if they do not fit.
bool divide_weights(LoopLayout& layout, const Chip& chip) {
  int registers = register_bytes;
  std::int64_t stored = 0;
  int scratch = 0;
  for (auto& statement : layout.statements) {
    auto* product = std::get_if<ProductLayout>(&statement);
    if (product == nullptr) continue;
    product->groups = divide_up(divide_up(product->n, 4), layout.team);
    if (product->groups > threads) return false;
    const std::int64_t depth = divide_up(product->k, 4);
    product->steps = divide_up(depth, std::min(threads / product->groups, max_parts));
    product->parts = divide_up(depth, product->steps);
    product->held = std::min(product->steps, registers / (4 * quad_bytes(*product)));
    registers -= product->held * 4 * quad_bytes(*product);
    stored += stored_bytes(*product);
    scratch = std::max(scratch, scratch_bytes(*product));
  }
  layout.shared_bytes = static_cast<int>(stored + scratch);
  return stored + scratch <= chip.shared_bytes;
}

/// Rough microseconds on an H200 for one statement, on the rows that a team has of one level.
double time_in_loop(const ProgramLayout& program, std::int64_t points, std::int64_t rows,
                    int team) {
  return 0.5 * double(divide_up(divide_up(rows, team) * points, threads * program.width));
}
double time_in_loop(const ProductLayout& product, std::int64_t m, std::int64_t rows, int team) {
  const double tiles = rows * m == 1 ? 0.3 : double(divide_up(rows * m, LoopLayout::tile_rows));
  return (team > 1 ? 2 : 1) + (0.3 + 0.2 * product.steps) * tiles;
}

/// Estimates both times. Separate kernels pay for each launch, but use the GPU far more fully.
bool beats_stepwise(const Loop& loop, const LoopPlan& plan) {
  const int team = plan.layout.team;
  double whole = 0;
  double stepwise = 5 * double(loop.levels.size() * loop.statements.size());
  for (std::size_t index = 0; index < loop.statements.size(); ++index) {
    const auto* product = std::get_if<Product>(&loop.statements[index]);
    const std::int64_t size =
        product != nullptr ? product->m : std::get<Program>(loop.statements[index]).extents.size();
    stepwise += product != nullptr ? multiply_adds(*product) / 1e8 : double(size) / 2e5;
    for (const Loop::Level& level : loop.levels) {
      const std::int64_t rows = divide_up(level.count, plan.blocks / team);
      const auto time = [&](const auto& statement) {
        return time_in_loop(statement, size / loop.rows, rows, team);
      };
      whole += std::visit(time, plan.layout.statements[index]);
    }
  }
  return whole < stepwise;
}

bool reads_tables(const LoopLayout& layout) {
  return std::ranges::any_of(layout.statements, [](const auto& statement) {
    const auto* program = std::get_if<ProgramLayout>(&statement);
    return program != nullptr && std::ranges::count(program->operands, Access::table,
                                                    &ProgramLayout::Operand::access) > 0;
  });
}

/// The kernel's pieces, in the order of its text.
struct Pieces {
  std::string functions, products, programs, statements;
  int stored = 0;  ///< bytes of shared memory that weights take
};

void write_statement(const LoopLayout& layout, std::size_t index, Pieces& text) {
  const int start = layout.starts[index];
  const auto* product = std::get_if<ProductLayout>(&layout.statements[index]);
  if (index > 0) {
    // Between products, each row stays with one block.
    const bool whole_team =
        product != nullptr || std::holds_alternative<ProductLayout>(layout.statements[index - 1]);
    text.statements +=
        whole_team ? "    meet(team, member, team_size);\n" : "    __syncthreads();\n";
  }
  if (product == nullptr) {
    const auto& program = std::get<ProgramLayout>(layout.statements[index]);
    text.functions += program_functions(program, fmt::format("work{}", index));
    text.programs += fmt::format(
        "    Program<work{0}_look_up, work{0}, {1}> statement{0}(a.word + {2}, a.word[{3}], "
        "own);\n",
        index, program.operand_count(), start, layout.starts[index + 1] - 1);
    text.statements += fmt::format("    statement{}.run();\n", index);
    return;
  }
  text.products += fmt::format(
      "  Product<{}, {}, {}, {}, {}, {}, {}, {}, {}, {}> statement{}(a.word + {}, member, chip + "
      "{});\n",
      to_string(product->dtype), product->n, product->k, product->groups, product->parts,
      product->steps, product->held, product->transposed, product->quads, product->accumulate,
      index, start, text.stored);
  text.statements += fmt::format("    statement{}.run(rows, scratch);\n", index);
  text.stored += stored_bytes(*product);
}

}  // namespace

std::optional<LoopPlan> plan_loop(const Loop& loop, const Chip& chip) {
  if (!std::ranges::all_of(loop.statements, covers)) return std::nullopt;
  LoopPlan plan;
  LoopLayout& layout = plan.layout;
  layout.statements.reserve(loop.statements.size());
  for (const Loop::Statement& statement : loop.statements) {
    layout.starts.push_back(static_cast<int>(plan.words.size()));
    if (const auto* product = std::get_if<Product>(&statement)) {
      add_statement(*product, loop.rows, plan);
    } else {
      add_statement(std::get<Program>(statement), loop.rows, plan);
    }
  }
  layout.starts.push_back(static_cast<int>(plan.words.size()));
  plan.words.resize(plan.words.size() + 1 + LoopLayout::max_levels);

  const int processors = std::min(chip.processors, LoopLayout::max_blocks);
  while (!divide_weights(layout, chip)) {
    if (++layout.team > processors) return std::nullopt;
  }
  if (plan.words.size() > max_words || !fit_levels(loop, chip.processors, plan))
    return std::nullopt;
  return plan;
}

bool fit_levels(const Loop& loop, int processors, LoopPlan& plan) {
  const int team = plan.layout.team;
  std::int64_t widest = 1;
  for (const Loop::Level& level : loop.levels) widest = std::max(widest, level.count);
  plan.blocks =
      team * std::min<std::int64_t>(widest, std::min(processors, LoopLayout::max_blocks) / team);
  return beats_stepwise(loop, plan);
}

std::uint64_t level_word(const Loop::Level& level) { return level.first | level.count << 32; }

std::string key_of(const LoopLayout& layout) {
  static_assert(std::has_unique_object_representations_v<ProductLayout>);
  std::string key = "loop " + std::to_string(layout.team);
  key.reserve(layout.statements.size() * sizeof(ProgramLayout));
  for (const auto& statement : layout.statements) {
    if (const auto* product = std::get_if<ProductLayout>(&statement)) {
      key.append("*").append(reinterpret_cast<const char*>(product), sizeof *product);
    } else {
      std::get<ProgramLayout>(statement).append_to(key.append("+"));
    }
  }
  return key;
}

std::string loop_source(const LoopLayout& layout) {
  Pieces text;
  for (std::size_t index = 0; index < layout.statements.size(); ++index) {
    write_statement(layout, index, text);
  }
  // Without tables no row reads another, and the barrier only guards the scratch memory.
  const char* barrier =
      reads_tables(layout) ? "meet(max_blocks, blockIdx.x, gridDim.x)" : "__syncthreads()";
  return fmt::format(R"(#include "devices/cuda/codegen/loop.cuh"
using namespace ebb::detail;
using namespace ebb::detail::gpu;
using namespace ebb::detail::gpu::loop;
{0}struct Arguments {{ Word word[{1}]; Word levels; Rows level[{2}]; }};
extern "C" __global__ void __launch_bounds__(threads, 1) {3}(const __grid_constant__ Arguments a) {{
  extern __shared__ __align__(16) char chip[];
  void* const scratch = chip + {4};
  constexpr int team_size = {5};
  const int team = blockIdx.x / team_size, member = blockIdx.x % team_size;
{6}  #pragma unroll 1
  for (int level = 0; level < int(a.levels); ++level) {{
    const Rows rows = a.level[level].share(team, gridDim.x / team_size);
    const Rows own = rows.share(member, team_size);
{7}    if (level > 0) {8};
    if (rows.count == 0) continue;
{9}  }}
}}
)",
                     text.functions, layout.starts.back(), LoopLayout::max_levels, entry_name,
                     text.stored, layout.team, text.products, text.programs, barrier,
                     text.statements);
}

}  // namespace ebb::detail::gpu
