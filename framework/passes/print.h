// Lowered graphs and their placements as text. docs/stages.md explains the notation.
#pragma once

#include <map>
#include <string>

#include "framework/passes/passes.h"

namespace ebb::detail {

/// "product", "convolution dx" and so on.
std::string kernel_name(const LoweredGraph& lowered, const Step& step);

/// Gives `item(i)` for the first few of `count`, with commas between, and counts the rest.
std::string abridged(std::size_t count, const std::function<std::string(std::size_t)>& item);

struct Printer {
  const LoweredGraph& lowered;
  /// For external buffers. One that has none is b0, b1 and so on.
  std::map<BufferId, std::string> names = {};
  /// If set, gives the end of each step's line.
  std::function<std::string(const Step&)> comment = {};

  std::string buffer(BufferId id) const;
  std::string step(const Step& step) const;
  /// A line for each step.
  std::string steps() const;
  /// A line for each buffer that takes memory, and one for each device's total.
  std::string placement(const Placement& placement) const;

 private:
  std::string operand(const View& view) const;
  std::string formulas(const Step& step) const;
};

}  // namespace ebb::detail
