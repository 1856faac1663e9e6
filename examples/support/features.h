// A table as the inputs and targets of a network, and the flags that say how to read one.
#pragma once

#include <ebb/csv.h>
#include <ebb/graph.h>

#include <span>

#include "flags.h"

namespace example {

/// What is empty was not given.
struct TableFlags {
  std::string target, separator, decimal, header, totals, empty_rows, skip_lines, encoding;
  std::vector<std::string> missing, categorical;

  std::vector<ExtraFlag> list();
  ebb::CsvOptions options() const;
};

using Rows = std::span<const std::size_t>;

/// Numbers are standardised and categories are one-hot, both by the training rows alone. It refers
/// to the table, and says on standard error what it makes of it.
class Features {
 public:
  Features(const ebb::Table& table, const ebb::Column& target, Rows training);

  std::size_t width() const { return features_.size(); }
  /// 0 if the target is a quantity: a number, unless it is one of a few integers.
  std::size_t classes() const { return classes_.size(); }
  /// What a quantity has been divided by.
  double target_scale() const { return target_.scale; }

  /// [rows, width].
  ebb::Expr inputs(ebb::Graph& graph, Rows rows) const;
  /// [rows]: classes, or standardised quantities.
  ebb::Expr targets(ebb::Graph& graph, Rows rows) const;

 private:
  struct Feature {
    enum class Kind : std::uint8_t { quantity, is_missing, equals };
    const ebb::Column* column;
    Kind kind;
    double centre = 0, scale = 1;

    float at(std::size_t row) const;
  };

  static Feature quantity(const ebb::Column& column, Rows training);
  void add(const ebb::Column& column, Rows training);

  std::vector<Feature> features_;
  Feature target_;
  std::vector<double> classes_;  ///< the target's values, in order
};

}  // namespace example
