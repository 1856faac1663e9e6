// A product that makes its result a block of rows at a time, for an epilogue to take.
#pragma once

#include <algorithm>
#include <array>

#include "devices/base/rounding.h"
#include "devices/cpu/routines.h"
#include "devices/primitives/chain.h"

namespace ebb::detail {

class BlockProduct {
 public:
  static constexpr std::size_t operands = 3;
  static constexpr std::int64_t row_unit = 24;  ///< whole tiles, of products and of programs

  /// Whether the chain starts with a product that pays, and a program on just its result's points.
  static bool suits(const Chain& chain, const Routines& routines, int threads) {
    const auto* product = std::get_if<Product>(&chain.statements[0].primitive);
    const auto* program = std::get_if<Program>(&chain.statements[1].primitive);
    if (!product || !program || sums_rows(*product) || product->n == 1 ||
        program->compute != product->dtype || program->extents[1] != product->n ||
        !pays(*product, routines, threads)) {
      return false;
    }
    const Chain::Link& result = chain.statements[0].links.back();
    const Chain::Link* link = chain.statements[1].links.data();
    bool reads = false;
    for (const Program::Input& input : program->inputs) {
      if (input.access != Access::direct || input.strides[1] > 1) return false;
      reads |= link++->value == result.value;
      if (link[-1].value == result.value && input.strides[1] == 0) return false;
    }
    const auto is_plain = [](const Program::Output& output) { return output.strides[1] <= 1; };
    return reads && std::ranges::all_of(program->outputs, is_plain);
  }

  /// A smaller result stays in the cache anyway. Each block reads all of B, so that must stay there
  /// too; and with more of B, the epilogue is a small part of the time.
  static bool pays(const Product& product, const Routines& routines, int threads) {
    if (is_low_precision(product.dtype) || product.accumulate || product.m * product.n < 1 << 17 ||
        product.m < 8 * row_unit * threads) {
      return false;
    }
    const std::size_t bytes = routines.of(product.dtype).pack_right.workspace_bytes(product, 1);
    return bytes > 0 && bytes <= 256 << 10;
  }

  BlockProduct(const Product& product, const Program& epilogue, const TypedRoutines& routines)
      : product_(product), routines_(routines) {
    const std::size_t size = size_of(product.dtype);
    pitches_ = {product.a.pitch * size, 0, product.c.pitch * size};
    row_bytes_ = {product.k * size, 0, product.n * size};
    const auto add = [&](const auto& operand) {
      pitches_.push_back(operand.strides[0] * size_of(operand.dtype));
      row_bytes_.push_back(operand.strides[1] * product.n * size_of(operand.dtype));
    };
    std::ranges::for_each(epilogue.inputs, add);
    std::ranges::for_each(epilogue.outputs, add);
  }

  std::size_t workspace_bytes() const {
    return round_up(routines_.pack_right.workspace_bytes(product_, 1), 256);
  }

  /// Packs B. `all` has the product's operands and then the epilogue's, and outlives the blocks.
  void start(void* const* all, void* workspace, ThreadPool& pool) {
    all_ = all;
    packed_ = workspace;
    routines_.pack_right.run(product_, {all, workspace, pool});
  }

  /// Makes up to `count` rows. Meanwhile it fetches as many more, of every operand.
  void run(std::int64_t first, std::int64_t count, ThreadPool& alone) const {
    const auto row_of = [&](std::size_t i, std::int64_t row) {
      return static_cast<std::byte*>(all_[i]) + row * pitches_[i];
    };
    Product block = product_;
    block.m = std::min(count, product_.m - first);
    const std::int64_t next = first + block.m;
    const auto rows = static_cast<std::size_t>(std::min(count, product_.m - next));
    std::array<Stretch, operands + Program::max_operands + 1> upcoming;
    Stretch* end = upcoming.data();
    for (std::size_t i = 0; i < pitches_.size() && rows > 0; ++i) {
      if (pitches_[i] == 0 || row_bytes_[i] == 0 || std::count(all_, all_ + i, all_[i]) > 0)
        continue;
      *end++ = pitches_[i] == row_bytes_[i]
                   ? Stretch{row_of(i, next), rows * pitches_[i]}
                   : Stretch{row_of(i, next), row_bytes_[i], rows, pitches_[i]};
    }
    *end = {};
    const std::array<void*, operands> own{row_of(0, first), nullptr, row_of(2, first)};
    routines_.packed_product.run(block, {own.data(), packed_, alone, upcoming.data()});
  }

 private:
  Product product_;
  const TypedRoutines& routines_;
  List<std::size_t> pitches_, row_bytes_;  ///< by operand
  void* const* all_ = nullptr;
  void* packed_ = nullptr;
};

}  // namespace ebb::detail
