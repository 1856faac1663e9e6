// The kernel for a chain of a token's small steps. Every block runs all the programs into its own
// shared memory, which is quicker than waiting for another. The blocks then share the columns of
// the products, and the first does all other stores.
#include "devices/base/rounding.h"
#include "devices/cuda/codegen/chain_writer.h"

namespace ebb::detail::gpu {
namespace {

class TokenWriter final : public ChainWriter {
 public:
  TokenWriter(const Chain& chain, const ChainLimits& limits) : ChainWriter(chain, limits) {}

  bool fits() override {
    bool has_call = false;
    for (const auto& [primitive, operands] : statements_) {
      const auto* program = std::get_if<Program>(&primitive);
      has_call |= program == nullptr;
      if (const auto* product = std::get_if<CodedProduct>(&primitive)) {
        if (product->m > most_rows) return false;
        columns_ += product->n;
      }
      for (std::size_t i = 0; i < (program ? program->inputs.size() : operands.size()); ++i) {
        Value& value = values_[operands[i].value];
        if (!value.is_made || value.is_late || value.place >= 0) continue;
        if (bytes_of(value) > most_bytes - plan_.shared_bytes) return false;
        value.place = plan_.shared_bytes;
        plan_.shared_bytes += static_cast<int>(round_up(bytes_of(value), 16));
      }
    }
    return has_call && has_room();
  }

  ChainPlan write() override {
    plan_.blocks = static_cast<unsigned>(
        std::clamp<std::int64_t>(divide_up(columns_, warps), 1, together * limits_.processors));
    line("constexpr unsigned top = 0, warps = {};", plan_.blocks * warps);
    line("const unsigned warp = blockIdx.x * {} + threadIdx.x / 32;", warps);
    for_each_product([&](const CodedProduct& product, auto& operands, const std::string& first) {
      line("if ({0} < {1}) prefetch_column({2}, {3}, {0});", first, product.n, row_of(product),
           weights_of(operands));
    });
    line("await_earlier_kernels();");
    write_near_prefetches();
    for (const Statement& statement : statements_) {
      if (std::holds_alternative<CodedProduct>(statement.primitive)) continue;
      if (const auto* append = std::get_if<Append>(&statement.primitive)) {
        write_append(*append, statement.operands);
        continue;
      }
      write_program(statement, {.stores_if = "blockIdx.x == 0"});
      line("__syncthreads();");
    }
    for_each_product([&](const CodedProduct& product, auto& operands, const std::string& first) {
      line("for (unsigned column = {}; column < {}; column += warps) {{", first, product.n);
      line("if (column + warps < {}) prefetch_column({}, {}, column + warps);", product.n,
           row_of(product), weights_of(operands));
      line("multiply_column<Coding({0}), {1}>({1}, {2}, {3}, 0, column, {4}, {5}, {6}); }}",
           static_cast<int>(product.row.coding), product.m, product.n, product.row.columns,
           source_of(operands[0]), weights_of(operands), in_memory(operands[2]));
    });
    return finish("token_chain.cuh", columns_ > 0 ? together : 1);
  }

 private:
  static constexpr int warps = 8, together = 4;
  static constexpr std::int64_t most_rows = 4, most_bytes = 40 << 10;

  static std::int64_t bytes_of(const Value& value) {
    return value.size * static_cast<std::int64_t>(size_of(value.dtype));
  }
  static std::string row_of(const CodedProduct& product) {
    return fmt::format("{{Coding({}), {}}}", static_cast<int>(product.row.coding),
                       product.row.columns);
  }
  static std::string weights_of(const std::vector<Operand>& operands) {
    return fmt::format("global<u8>(word[{}])", operands[1].word);
  }

  /// Also passes the warp's first column. The warps take the columns of all products in turn.
  void for_each_product(const auto& visit) {
    const std::int64_t all = std::int64_t{plan_.blocks} * warps;
    std::int64_t before = 0;
    for (const auto& [primitive, operands] : statements_) {
      const auto* product = std::get_if<CodedProduct>(&primitive);
      if (product == nullptr) continue;
      visit(*product, operands, fmt::format("(warp + {}) % warps", all - before % all));
      before += product->n;
    }
  }

  /// Each statement would else wait for its own inputs in turn.
  void write_near_prefetches() {
    std::vector<bool> is_listed(values_.size());
    for (const auto& [primitive, operands] : statements_) {
      const auto* program = std::get_if<Program>(&primitive);
      const std::size_t count = program                                     ? program->inputs.size()
                                : std::holds_alternative<Append>(primitive) ? 2
                                                                            : 1;
      for (std::size_t i = 0; i < count; ++i) {
        const Value& value = values_[operands[i].value];
        if (value.is_made || is_listed[operands[i].value] || bytes_of(value) > most_bytes ||
            (program && program->inputs[i].access != Access::direct))
          continue;
        is_listed[operands[i].value] = true;
        line("prefetch_near({} - {}, {});", in_memory(operands[i]), operands[i].offset,
             bytes_of(value));
      }
    }
  }

  void write_append(const Append& append, const std::vector<Operand>& operands) {
    plan_.words.push_back(append.capacity);
    line("if (blockIdx.x == 0) append_row({}, word[{}], {}, *{}, {}, {});", append.outer,
         plan_.words.size() - 1, append.width, in_memory(operands[0]), source_of(operands[1]),
         in_memory(operands[3]));
  }

  std::int64_t columns_ = 0;  ///< of all products
};

}  // namespace

std::unique_ptr<ChainWriter> make_token_writer(const Chain& chain, const ChainLimits& limits) {
  return std::make_unique<TokenWriter>(chain, limits);
}

}  // namespace ebb::detail::gpu
