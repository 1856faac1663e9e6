// Packs a loop's weights once, then takes blocks of rows through all statements while they are
// cached.
#include <algorithm>
#include <cstdlib>

#include "devices/base/rounding.h"
#include "devices/cpu/cpu_backend.h"
#include "devices/cpu/thread_pool.h"
#include "devices/cpu/tile_program.h"

namespace ebb::detail {
namespace {

using Rows = Loop::Level;

/// A block of rows reads and writes about this much, unless that leaves a weight too few of them.
constexpr std::size_t block_bytes = 256 << 10;
constexpr std::int64_t fewest_block_rows = 24, most_block_rows = 96;
/// Packed weights up to this size are cheap for every thread to read whole.
constexpr std::size_t small_weights_bytes = 1 << 20;

/// A statement that can be cut to any number of rows.
template <class Description>
struct Resizable {
  Routine<Description> routine;
  Description description;
  std::int64_t Description::*outermost = nullptr;  ///< null for a TileProgram
  std::int64_t each = 1;                           ///< of the outermost size, for one row

  const Description& for_rows(std::int64_t count) {
    if constexpr (std::is_same_v<Description, TileProgram>) {
      description.extents[description.table_axis] = each * count;
    } else {
      description.*outermost = each * count;
    }
    return description;
  }
};

struct Statement {
  std::variant<Resizable<TileProgram>, Resizable<Reduction>, Resizable<Product>, Resizable<Softmax>,
               Resizable<Indexing>>
      kernel;
  List<std::size_t> steps = {};  ///< row_bytes()
  /// Set for a product that reads its B from `packed`: in the cache, or else in the workspace.
  Routine<Product> pack = {};
  std::size_t packed_at = 0, packed_bytes = 0;
  WeightCache* cache = nullptr;
  std::byte* packed = nullptr;
};

template <class Description>
Statement make_statement(const Description& statement, const Loop& loop, const Routines& routines) {
  const auto size = outermost(statement);
  return {Resizable<Description>{routines.find(statement), statement, size,
                                 statement.*size / loop.rows}};
}
/// Its tiles are shaped for the widest level.
Statement make_statement(Program statement, const Loop& loop, const Routines& routines) {
  const bool streams = TileProgram::is_streamed(statement);
  const std::int64_t each = statement.extents[0] / loop.rows;
  statement.extents[0] = each * std::ranges::max(loop.levels, {}, &Loop::Level::count).count;
  TileProgram tiles(statement);
  tiles.streams = streams;
  return {Resizable<TileProgram>{routines.find(statement), std::move(tiles), nullptr, each}};
}

/// A statement's work, as count_parts() takes it. Only products and programs are large enough to
/// count.
double work_in(const Loop::Statement& statement) {
  if (const auto* product = std::get_if<Product>(&statement)) {
    return multiply_add_cost * static_cast<double>(product->batch * product->m * product->n) *
           static_cast<double>(product->k);
  }
  const auto* program = std::get_if<Program>(&statement);
  if (program == nullptr) return 0;
  auto work = static_cast<double>(program->code.size() + program->outputs.size()) / 2;
  for (const std::int64_t extent : program->extents) work *= static_cast<double>(extent);
  return work;
}

Rows share(Rows rows, int parts, int part) {
  if (part >= parts) return {};
  const std::int64_t begin = rows.count * part / parts, end = rows.count * (part + 1) / parts;
  return {rows.first + begin, end - begin};
}

class CpuLoop final : public Kernel {
 public:
  CpuLoop(const Loop& loop, const Routines& routines, ThreadPool& pool, ThreadPool& alone)
      : levels_(loop.levels), pool_(pool), alone_(alone), statements_(1) {
    std::size_t bytes = 1;
    statements_[0].reserve(loop.statements.size());
    for (const Loop::Statement& source : loop.statements) {
      const auto make = [&](const auto& one) { return make_statement(one, loop, routines); };
      Statement& statement = statements_[0].emplace_back(std::visit(make, source));
      statement.steps = row_bytes(source, loop.rows);
      bytes += statement.steps.back();
      row_work_ += work_in(source) / static_cast<double>(loop.rows);
      plan_packing(statement, routines);
    }
    const auto fitting = static_cast<std::int64_t>(block_bytes / bytes);
    block_rows_ = std::clamp(fitting / fewest_block_rows * fewest_block_rows, fewest_block_rows,
                             most_block_rows);
    int parts = 1;
    for (const Loop::Level& level : levels_) parts = std::max(parts, parts_for(level));
    for (Statement& statement : statements_[0]) plan_workspace(statement);
    statements_.resize(parts, statements_[0]);
  }

  std::size_t workspace_bytes() const override {
    return packed_bytes_ + statements_.size() * own_bytes_;
  }

  void reuse_weight(std::size_t statement, WeightCache& cache) override {
    statements_[0][statement].cache = &cache;
  }

  void run(void* const* operands, void* workspace) override {
    auto* const memory = static_cast<std::byte*>(workspace);
    pack(operands, memory);
    find_arrays(operands);
    for (std::size_t index = 0; index < levels_.size(); ++index) {
      const Loop::Level level = levels_[index];
      const int parts = parts_for(level);
      pool_.run(parts, [&](int part) {
        for (Rows rest = share(level, parts, part); rest.count > 0;) {
          const Rows block = first_block(rest);
          rest = {rest.first + block.count, rest.count - block.count};
          const Rows next = rest.count > 0 ? rest : share_of_level(index + 1, part);
          run_block({block, first_block(next), part},
                    {operands, workspace, parts == 1 ? pool_ : alone_});
        }
      });
    }
  }

 private:
  struct Block {
    Rows rows, next;  ///< `next` is what the same thread takes afterwards
    int part;
  };
  struct Array {
    const std::byte* start;
    std::size_t step;
    std::size_t statement;  ///< the first that uses it
  };
  static constexpr std::size_t most_arrays = 48;

  /// The last block may be longer, since a few leftover rows would cost a whole pass over the
  /// weights.
  std::int64_t longest_block() const { return block_rows_ * 3 / 2; }
  Rows first_block(Rows rows) const {
    return {rows.first, rows.count <= longest_block() ? rows.count : block_rows_};
  }

  Rows share_of_level(std::size_t index, int part) const {
    return index < levels_.size() ? share(levels_[index], parts_for(levels_[index]), part) : Rows{};
  }

  /// How many threads take rows of a level. If one does, each statement may still share its own
  /// work.
  int parts_for(const Loop::Level& level) const {
    const std::int64_t fewest = packed_bytes_ <= small_weights_bytes ? 3 : fewest_block_rows;
    if (level.count < fewest * pool_.threads() && row_work_ > 4 * least_thread_work) return 1;
    return count_parts(pool_.threads(), level.count / fewest,
                       row_work_ * static_cast<double>(level.count));
  }

  void plan_packing(Statement& statement, const Routines& routines) {
    auto* product = std::get_if<Resizable<Product>>(&statement.kernel);
    if (product == nullptr) return;
    const TypedRoutines& typed = routines.of(product->description.dtype);
    const std::size_t bytes = typed.pack_right.workspace_bytes(product->description, 1);
    if (bytes == 0) return;
    product->routine = typed.packed_product;
    statement.pack = typed.pack_right;
    statement.packed_at = packed_bytes_;
    statement.packed_bytes = bytes;
    packed_bytes_ += round_up(bytes, 256);
  }

  /// What a routine needs does not grow steadily with its size, so every size is asked.
  void plan_workspace(Statement& statement) {
    const auto plan = [&](auto& kernel) {
      if (kernel.routine.workspace_bytes == nullptr) return;
      for (std::int64_t count = 1; count <= longest_block(); ++count) {
        for (const int threads : {1, pool_.threads()}) {
          const std::size_t bytes = kernel.routine.workspace_bytes(kernel.for_rows(count), threads);
          own_bytes_ = std::max(own_bytes_, round_up(bytes, 256));
        }
      }
    };
    std::visit(plan, statement.kernel);
  }

  void pack(void* const* operands, std::byte* memory) {
    for (Statement& statement : statements_[0]) {
      if (statement.pack.run != nullptr) {
        const Product& product = std::get<Resizable<Product>>(statement.kernel).description;
        const WeightCache::Copy copy =
            statement.cache ? statement.cache->find(operands[1], product, statement.packed_bytes)
                            : WeightCache::Copy{};
        statement.packed = copy.memory ? copy.memory : memory + statement.packed_at;
        if (!copy.is_current) statement.pack.run(product, {operands, statement.packed, pool_});
      }
      operands += statement.steps.size();
    }
  }

  /// Lists the arrays that the rows move through, with the slices of one array as one.
  void find_arrays(void* const* operands) {
    array_count_ = 0;
    for (std::size_t statement = 0; statement < statements_[0].size(); ++statement) {
      for (const std::size_t step : statements_[0][statement].steps) {
        const auto* start = static_cast<const std::byte*>(*operands++);
        const auto same = [&](const Array& array) {
          const auto apart =
              reinterpret_cast<std::intptr_t>(start) - reinterpret_cast<std::intptr_t>(array.start);
          return array.step == step && static_cast<std::size_t>(std::abs(apart)) < step;
        };
        if (step < 64 || array_count_ == most_arrays) continue;
        if (std::ranges::none_of(std::span(arrays_).first(array_count_), same)) {
          arrays_[array_count_++] = {start, step, statement};
        }
      }
    }
  }

  /// Lists what `statement` should prefetch: the arrays of later statements in this block, and then
  /// those of earlier statements in the next block.
  void list_upcoming(const Block& block, std::size_t statement, Stretch* list) const {
    for (const bool later : {true, false}) {
      const Rows rows = later ? block.rows : block.next;
      for (const Array& array : std::span(arrays_).first(array_count_)) {
        if (array.statement == statement || (array.statement > statement) != later ||
            rows.count == 0)
          continue;
        *list++ = {array.start + rows.first * array.step, rows.count * array.step};
      }
    }
    *list = {};
  }

  void run_block(const Block& block, const Call& whole) {
    std::array<void*, Program::max_operands> moved;
    std::array<Stretch, most_arrays + 1> upcoming;
    void* const* operand = whole.operands;
    for (std::size_t index = 0; index < statements_[0].size(); ++index) {
      Statement& statement = statements_[block.part][index];
      for (std::size_t i = 0; i < statement.steps.size(); ++i) {
        moved[i] = static_cast<std::byte*>(*operand++) + block.rows.first * statement.steps[i];
      }
      auto* const memory = static_cast<std::byte*>(whole.workspace);
      Call call{moved.data(), memory + packed_bytes_ + block.part * own_bytes_, whole.pool};
      if (statement.pack.run != nullptr) {
        list_upcoming(block, index, upcoming.data());
        call.workspace = statements_[0][index].packed;
        call.upcoming = upcoming.data();
      }
      const Rows rows = block.rows;
      std::visit([&](auto& kernel) { kernel.routine.run(kernel.for_rows(rows.count), call); },
                 statement.kernel);
    }
  }

  List<Loop::Level> levels_;
  ThreadPool &pool_, &alone_;
  List<List<Statement>> statements_;  ///< a copy for each thread to resize
  std::array<Array, most_arrays> arrays_{};
  std::size_t array_count_ = 0;
  double row_work_ = 0;
  std::int64_t block_rows_ = 0;
  /// The workspace holds the packed weights, then a stretch for each thread.
  std::size_t packed_bytes_ = 0, own_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_cpu_loop(const Loop& loop, const Routines& routines, ThreadPool& pool,
                                      ThreadPool& alone) {
  return std::make_unique<CpuLoop>(loop, routines, pool, alone);
}

}  // namespace ebb::detail
