// What the three kinds of chains' kernels have in common: above all, programs on a tile of rows.
#pragma once

#include <fmt/core.h>

#include <memory>

#include "devices/cuda/codegen/chain_source.h"

namespace ebb::detail::gpu {

/// In the source, `word` is the argument, `rows` the chain's, and `top` the tile's first row.
class ChainWriter {
 public:
  virtual ~ChainWriter() = default;
  /// Lays the chain out. False if one kernel cannot run it.
  virtual bool fits() = 0;
  /// Only after that.
  virtual ChainPlan write() = 0;

 protected:
  struct Operand : Chain::Link {
    std::size_t word = 0;
  };
  /// A Reduction has become a Program.
  struct Statement {
    Primitive primitive;
    std::vector<Operand> operands;
  };
  struct Value : Chain::Value {
    int place = -1;          ///< in shared memory, in bytes from `chip_`, if it is there
    std::int64_t pitch = 0;  ///< of its rows there; 0 if it lies as in memory
  };
  /// Who runs the programs, and on what.
  struct Tile {
    int threads = 256;
    int most_points = 32;                ///< that a thread should hold at a time
    std::int64_t rows = 0, columns = 0;  ///< if 0, the program's own
    std::string left = "0", width = {};  ///< the first of those columns, and how many are real
    std::string stores_if = "true";      ///< for stores to memory
  };

  ChainWriter(const Chain& chain, const ChainLimits& limits);

  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    body_ += "  " + fmt::vformat(format, fmt::make_format_args(arguments...)) + '\n';
  }

  /// Expressions for the address of an operand's first element.
  std::string in_memory(const Operand& operand) const;
  std::string on_chip(const Operand& operand) const;
  /// Of the two, the one that holds it.
  std::string source_of(const Operand& operand) const;

  /// A program that copies rows. Either end may be in shared memory.
  Statement make_copy(const Operand& from, const Operand& to, std::int64_t columns,
                      std::int64_t pitch) const;
  /// The same place as the operand's, as a value of its own that is only in memory.
  Operand add_twin_in_memory(const Operand& operand);

  /// Whether the kernel's argument and its sums are within bounds.
  bool has_room() const;
  /// The registers that a thread keeps for the program's column sums.
  int count_sums(const Program& program, const Tile& tile) const;
  void write_program(const Statement& statement, const Tile& tile);
  /// Asks for the rows that the programs will read from memory in the tile at `top`.
  void write_prefetches(const Tile& tile, const std::string& top);
  /// Gives an expression for where the block's part of the sum goes.
  std::string add_sum(const Operand& operand, std::int64_t size, bool adds = false);

  /// Wraps the body up. `together` blocks must be able to share a processor.
  ChainPlan finish(const char* header, int together);

  std::int64_t rows_;
  ChainLimits limits_;
  std::vector<Statement> statements_;
  std::vector<Value> values_;
  std::string chip_ = "chain_memory";
  ChainPlan plan_;
  std::string body_;
  /// For the threads that run the programs: what goes before their first tile, and after their
  /// last. That needs `part`, the number of the block's part of each sum, and `scratch`.
  std::string opening_, closing_;

 private:
  struct Geometry;
  /// The last two arguments of TilePart's load() and store().
  std::string rows_of(const Operand& operand, const Program& program, const Strides& strides,
                      const Tile& tile, bool is_on_chip) const;
  void write_phase(const Program& program, int phase, std::size_t constants);

  std::size_t operands_ = 0;
};

std::unique_ptr<ChainWriter> make_narrow_writer(const Chain& chain, const ChainLimits& limits);
std::unique_ptr<ChainWriter> make_wide_writer(const Chain& chain, const ChainLimits& limits);
std::unique_ptr<ChainWriter> make_token_writer(const Chain& chain, const ChainLimits& limits);

}  // namespace ebb::detail::gpu
