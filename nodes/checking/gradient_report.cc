// A gradient check's report as a table and as JSON.
#include <ebb/check_gradients.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "framework/files/fields.h"
#include "framework/ir/tape.h"

namespace ebb {

using namespace detail;

namespace {

std::string shape_text(const Shape& shape) { return to_string(shape); }

std::string position_text(std::int64_t index, const Shape& shape) {
  Shape position = shape;
  for (int axis = shape.rank(); axis-- > 0; index /= shape[axis])
    position[axis] = index % shape[axis];
  return to_string(position);
}

std::string culprit_text(const GradientReport::Culprit& culprit) {
  const GradientReport::Element& worst = culprit.worst;
  return fmt::format(
      "first wrong gradient{}: {}{}\n  operands {}, result {}\n"
      "  operand {}, element {}: analytic {:.9g}, numeric {:.9g}\n",
      culprit.order == 2 ? " among the second derivatives" : "", culprit.op, suffix(culprit.where),
      joined(culprit.operand_shapes, shape_text), culprit.result_shape, culprit.operand,
      position_text(worst.index,
                    culprit.operand_shapes.at(static_cast<std::size_t>(culprit.operand))),
      worst.analytic, worst.numeric);
}

/// The entries that have failed, or else the worst.
std::string own_type_text(const GradientReport::OwnType& own) {
  using Entry = GradientReport::OwnType::Entry;
  const auto worst = std::ranges::max_element(own.entries, {}, &Entry::error);
  const bool passed = own.passed();
  std::string text;
  for (const Entry& entry : own.entries) {
    if (passed ? &entry != &*worst : entry.passed) continue;
    text += fmt::format("{:6}  in {}, {} differs from f64 by {:.2g} of its norm{}\n",
                        passed ? "ok" : "FAILED", own.dtype, entry.name, entry.error,
                        passed ? ", and no other by more" : "");
  }
  return text;
}

std::string number_json(double value) {
  if (std::isnan(value)) return "\"nan\"";
  return std::isinf(value) ? fmt::format("\"{}\"", value) : fmt::format("{}", value);
}

std::string own_type_json(const GradientReport::OwnType& own) {
  const auto one = [](const GradientReport::OwnType::Entry& entry) {
    return fmt::format(R"({{"name": {}, "error": {}, "passed": {}}})", json_quoted(entry.name),
                       number_json(entry.error), entry.passed);
  };
  return fmt::format(R"({{"dtype": "{}", "entries": [{}]}})", own.dtype, joined(own.entries, one));
}

std::string element_json(const GradientReport::Element& element) {
  return fmt::format(R"({{"index": {}, "analytic": {}, "numeric": {}}})", element.index,
                     number_json(element.analytic), number_json(element.numeric));
}

std::string entry_json(const GradientReport::Entry& entry) {
  return fmt::format(
      R"({{"name": {}, "size": {}, "order": {}, "passed": {}, "checks": {}, "kinks": {}, "worst": {}}})",
      json_quoted(entry.name), entry.size, entry.order, entry.passed, entry.checks, entry.kinks,
      element_json(entry.worst));
}

std::string culprit_json(const GradientReport::Culprit& culprit) {
  return fmt::format(R"({{"op": {}, "file": {}, "line": {}, "order": {}, "operand": {}, )"
                     R"("operand_shapes": [{}], "result_shape": {}, "worst": {}}})",
                     json_quoted(culprit.op),
                     json_quoted(culprit.where.file ? culprit.where.file : ""), culprit.where.line,
                     culprit.order, culprit.operand, joined(culprit.operand_shapes, shape_text),
                     culprit.result_shape, element_json(culprit.worst));
}

}  // namespace

bool GradientReport::OwnType::passed() const {
  return std::ranges::all_of(entries, &Entry::passed);
}

bool GradientReport::passed() const {
  return !culprit && std::ranges::all_of(entries, &Entry::passed) &&
         (!own_type || own_type->passed());
}

std::string GradientReport::table() const {
  std::size_t width = 11;
  for (const Entry& entry : entries) width = std::max(width, entry.name.size());
  const auto row = [&](const auto&... cells) {
    return fmt::format("{:6}  {}  {:>5}  {:>6}  {:>5}  {:>10}  {:>15}  {:>15}\n", cells...);
  };
  const auto padded = [&](const std::string& name) { return fmt::format("{:{}}", name, width); };
  std::string text =
      row("", padded("gradient of"), "order", "checks", "kinks", "worst", "analytic", "numeric");
  for (const Entry& entry : entries) {
    const Element& worst = entry.worst;
    const char* verdict = !entry.passed ? "FAILED" : entry.kinks < entry.checks ? "ok" : "kinks";
    text += row(verdict, padded(entry.name), entry.order, entry.checks, entry.kinks,
                worst.index < 0 ? "projection" : std::to_string(worst.index),
                fmt::format("{:.8g}", worst.analytic), fmt::format("{:.8g}", worst.numeric));
  }
  if (own_type) text += own_type_text(*own_type);
  if (!without_gradient.empty()) {
    text += "no gradient: " + joined(without_gradient, std::identity()) + '\n';
  }
  for (const std::string& note : notes) text += note + '\n';
  if (culprit) text += culprit_text(*culprit);
  return text + (passed() ? "passed\n" : "FAILED\n");
}

std::string GradientReport::json() const {
  return fmt::format(R"({{"passed": {}, "entries": [{}], "culprit": {}, "without_gradient": [{}], )"
                     R"("notes": [{}], "own_type": {}}})",
                     passed(), joined(entries, entry_json),
                     culprit ? culprit_json(*culprit) : "null",
                     joined(without_gradient, json_quoted), joined(notes, json_quoted),
                     own_type ? own_type_json(*own_type) : "null");
}

std::ostream& operator<<(std::ostream& out, const GradientReport& report) {
  return out << report.table();
}

}  // namespace ebb
