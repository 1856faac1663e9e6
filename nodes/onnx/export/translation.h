// One op of the function, as the rule that writes it sees it.
#pragma once

#include <bit>
#include <cstring>

#include "nodes/onnx/export/builder.h"
#include "nodes/onnx/export/probes.h"

namespace ebb::detail::onnx::exporting {

/// The op's settings from word `first` on, as the struct that it recorded.
template <class T>
T settings_as(const ListedOp& op, std::size_t first) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), &op.settings.at(first), sizeof(T));
  return std::bit_cast<T>(bytes);
}

/// A rule reports what it cannot write by fail().
struct Step {
  Builder& file;
  std::vector<const ListedOp*> probes;
  std::vector<Term> x = {};
  std::vector<Term> y = {};  ///< with their types; the rule gives their names

  const ListedOp& op() const { return *probes[0]; }
  /// `of(op, probe)` in each probe.
  Extent each(const std::function<std::int64_t(const ListedOp&, std::size_t)>& of) const;
  Extent setting(std::size_t word) const;
  /// Settings that must be the same at all sizes.
  template <class T = std::int64_t>
  T fixed(std::size_t first) const {
    for (std::size_t i = 0; 8 * i < sizeof(T); ++i) setting(first + i).fixed("a setting");
    return settings_as<T>(op(), first);
  }

  Names operands() const { return {x.begin(), x.end()}; }
  void give(const Name& name) { y[0].name = name; }
  void give(const char* op, const Names& inputs, const Attributes& attributes = {}) {
    give(file.add(op, inputs, attributes));
  }
};

/// Each reads the settings that the op of that name records in nodes/.
struct Rule {
  std::string_view name;
  void (*write)(Step&);
};

std::span<const Rule> basic_rules();
/// For the ops of the kind ListedOp::Kind::whole.
std::span<const Rule> layer_rules();
void write_formula(Step& step);
void write_max_pool2d(Step& step);
/// The positions of the bits of a mask, as a list in the file.
Name axes_of(Builder& file, std::int64_t mask);
/// An op whose settings, from word `first` on, are a mask of axes and whether to keep them.
void write_reduction(Step& step, const char* op, std::size_t first = 0);

/// Adds the function's inputs, nodes and outputs to the file.
void translate(std::span<const Probe> probes, const OnnxExportOptions& options, const Device& cpu,
               Builder& file, Problems& problems);

}  // namespace ebb::detail::onnx::exporting
