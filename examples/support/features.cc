// A table as the inputs and targets of a network.
#include "features.h"

#include <ebb/error.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

namespace example {
namespace {

constexpr std::size_t most_integer_classes = 20, most_categories = 200;

char one_character(const std::string& flag, const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text.size() != 1) throw ebb::Error(flag + " takes one character, not '" + text + "'");
  return text[0];
}

/// Such words are often slips of typing, but may be codes, so they are not merged.
void warn_of_look_alikes(const ebb::Column& column) {
  std::map<std::string, int> seen;
  for (int id = 0; id < column.categories.size(); ++id) {
    std::string plain;
    for (const unsigned char byte : column.categories.word(id)) {
      if (!std::strchr(" ._", byte)) plain += static_cast<char>(std::tolower(byte));
    }
    const auto [first, is_new] = seen.try_emplace(plain, id);
    if (is_new) continue;
    fmt::print(stderr, "warning: '{}' has both '{}' and '{}', which count as different\n",
               column.name, column.categories.word(first->second), column.categories.word(id));
    return;
  }
}

bool true_or_false(const std::string& flag, const std::string& text) {
  if (text != "true" && text != "false") throw ebb::Error(flag + " takes true or false");
  return text == "true";
}

}  // namespace

std::vector<ExtraFlag> TableFlags::list() {
  return {{"--target", "The column to predict: its name, or its number from 1; -1 is the last",
           &target},
          {"--separator", "The character between fields, or 'tab'", &separator},
          {"--decimal", "'.' or ','", &decimal},
          {"--header", "Whether the first row has the columns' names: true or false", &header},
          {"--totals", "Whether the last row holds totals: true or false", &totals},
          {"--empty-rows", "Whether rows of empty fields are kept: true or false", &empty_rows},
          {"--skip-lines", "The number of lines above the table", &skip_lines},
          {"--encoding", "Of a file that is not UTF-8, such as CP1252", &encoding},
          {"--missing", "More words that stand for a missing value", &missing},
          {"--categorical", "Columns whose numbers are categories", &categorical}};
}

ebb::CsvOptions TableFlags::options() const {
  ebb::CsvOptions options;
  if (!separator.empty()) options.separator = one_character("--separator", separator);
  if (!decimal.empty()) options.decimal = one_character("--decimal", decimal);
  if (!header.empty()) options.header = true_or_false("--header", header);
  if (!totals.empty()) options.totals = true_or_false("--totals", totals);
  if (!empty_rows.empty()) options.empty_rows = true_or_false("--empty-rows", empty_rows);
  if (!skip_lines.empty()) {
    if (skip_lines.size() > 9 || skip_lines.find_first_not_of("0123456789") != std::string::npos) {
      throw ebb::Error("--skip-lines takes a count, not '" + skip_lines + "'");
    }
    options.skip_lines = std::stoul(skip_lines);
  }
  if (!encoding.empty()) options.encoding = encoding;
  options.missing.insert(options.missing.end(), missing.begin(), missing.end());
  options.categorical = categorical;
  return options;
}

float Features::Feature::at(std::size_t row) const {
  const double value = column->values[row];
  if (kind == Kind::equals) return value == centre ? 1 : 0;
  if (kind == Kind::is_missing) return std::isfinite(value) ? 0 : 1;
  return std::isfinite(value) ? static_cast<float>((value - centre) / scale) : 0;
}

/// Its scale is 0 if the column does not vary.
Features::Feature Features::quantity(const ebb::Column& column, Rows training) {
  double count = 0, mean = 0, squares = 0;
  for (const std::size_t row : training) {
    const double value = column.values[row], shift = value - mean;
    if (!std::isfinite(value)) continue;
    mean += shift / ++count;
    squares += shift * (value - mean);
  }
  return {&column, Feature::Kind::quantity, mean, std::sqrt(squares / std::max(count, 1.0))};
}

void Features::add(const ebb::Column& column, Rows training) {
  const Feature number = quantity(column, training);
  const auto categories = static_cast<std::size_t>(column.categories.size());
  if (number.scale == 0 ||
      categories > std::clamp<std::size_t>(training.size() / 3, 10, most_categories)) {
    fmt::print(stderr, "leaving out '{}': it has {}\n", column.name,
               number.scale == 0 ? "one value" : fmt::format("{} different words", categories));
    return;
  }
  warn_of_look_alikes(column);
  if (categories == 0) features_.push_back(number);
  for (std::size_t id = 0; id < categories; ++id) {
    features_.push_back({&column, Feature::Kind::equals, static_cast<double>(id)});
  }
  const Feature missing{&column, Feature::Kind::is_missing};
  if (std::ranges::any_of(training, [&](std::size_t row) { return missing.at(row) != 0; })) {
    features_.push_back(missing);
  }
}

Features::Features(const ebb::Table& table, const ebb::Column& target, Rows training)
    : target_(quantity(target, training)) {
  if (target_.scale == 0)
    throw ebb::Error("'" + target.name + "' has one value in the training rows");
  warn_of_look_alikes(target);
  std::set<double> values;
  for (const double value : target.values) {
    if (std::isfinite(value)) values.insert(value);
  }
  const auto is_integer = [](double value) { return value == std::floor(value); };
  if (target.is_categorical() || (values.size() <= std::min(most_integer_classes, table.rows / 2) &&
                                  std::ranges::all_of(values, is_integer))) {
    classes_.assign(values.begin(), values.end());
  }
  for (const ebb::Column& column : table.columns) {
    if (&column != &target) add(column, training);
  }
  if (features_.empty()) throw ebb::Error("no other column can serve to predict " + target.name);
  fmt::print(stderr, "predicting '{}', {}, from {} features\n", target.name,
             classes_.empty() ? "a quantity" : fmt::format("one of {} classes", classes()),
             width());
}

ebb::Expr Features::inputs(ebb::Graph& graph, Rows rows) const {
  std::vector<float> values;
  for (const std::size_t row : rows) {
    for (const Feature& feature : features_) values.push_back(feature.at(row));
  }
  return graph.input({rows.size(), width()}, values);
}

ebb::Expr Features::targets(ebb::Graph& graph, Rows rows) const {
  std::vector<float> quantities;
  std::vector<std::int64_t> labels;
  for (const std::size_t row : rows) {
    quantities.push_back(target_.at(row));
    labels.push_back(std::ranges::lower_bound(classes_, target_.column->values[row]) -
                     classes_.begin());
  }
  return classes_.empty() ? graph.input({rows.size()}, quantities)
                          : graph.input({rows.size()}, labels);
}

}  // namespace example
