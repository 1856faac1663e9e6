// `ebb inspect`: what a file of arrays, or a table, holds.
#include <ebb/csv.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "devices/base/fail.h"
#include "framework/files/fields.h"
#include "framework/inspection/array_summary.h"
#include "framework/inspection/text_table.h"
#include "tools/ebb/onnx.h"
#include "tools/ebb/subcommands.h"

namespace ebb::command {
namespace {

using detail::json_quoted;

struct Item {
  std::string name, type;
  Shape shape;
  detail::ArraySummary summary = {};
  std::string least = {}, greatest = {};  ///< exact; empty if no element is finite
  int categories = 0;
};

Item describe_array(const detail::HostArray& array) {
  Item item{array.name, to_string(array.dtype), array.shape};
  const auto count = static_cast<std::size_t>(array.shape.size());
  item.summary.add(array.data.data(), array.dtype, count);
  if (item.summary.finite == 0) return item;
  item.least = fmt::format("{}", item.summary.least);
  item.greatest = fmt::format("{}", item.summary.greatest);
  if (array.dtype == DType::i64) {  // A double cannot hold them all.
    const auto* values = reinterpret_cast<const std::int64_t*>(array.data.data());
    item.least = std::to_string(*std::min_element(values, values + count));
    item.greatest = std::to_string(*std::max_element(values, values + count));
  }
  return item;
}

Item describe_column(const Column& column) {
  const std::span bytes = std::as_bytes(std::span(column.values));
  const detail::TensorEntry entry{column.name, DType::f64, {column.values.size()}};
  Item item = describe_array({entry, {bytes.begin(), bytes.end()}});
  if (!column.is_categorical()) return item;
  return {item.name, "category", item.shape, item.summary, "", "", column.categories.size()};
}

std::string item_json(const Item& item) {
  const bool has_range = !item.least.empty();
  return fmt::format(
      "\n  "
      R"({{"name": {}, "shape": {}, "dtype": "{}", "min": {}, "max": {}, "mean": {}, )"
      R"("nans": {}, "infinities": {}{}}})",
      json_quoted(item.name), item.shape, item.type, has_range ? item.least : "null",
      has_range ? item.greatest : "null",
      has_range && std::isfinite(item.summary.mean) ? fmt::format("{}", item.summary.mean) : "null",
      item.summary.nans, item.summary.infinities,
      item.categories > 0 ? fmt::format(", \"categories\": {}", item.categories) : "");
}

void print_json(const detail::ArrayFileInfo& info, const std::vector<Item>& items) {
  const auto note = [](const auto& entry) {
    return json_quoted(entry.first) + ": " + json_quoted(entry.second);
  };
  std::cout << fmt::format("{{\"format\": \"{}\", \"metadata\": {{{}}}, \"tensors\": [{}\n]}}\n",
                           info.format, detail::joined(info.metadata, note),
                           detail::joined(items, item_json, ","));
}

/// A file's text must not act on the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text;
}

void print_items(const detail::ArrayFileInfo& info, const std::vector<Item>& items) {
  std::vector<detail::TextRow> rows{{"name", "shape", "type", "min", "max", "mean", "NaN", "inf"}};
  std::uint64_t elements = 0;
  for (const Item& item : items) {
    const auto number = [&](double value) {
      return item.least.empty() ? "-" : fmt::format("{:.6g}", value);
    };
    const bool exact = item.type.starts_with('i') && !item.least.empty();
    rows.push_back(
        {printable(item.name), to_string(item.shape),
         item.categories > 0 ? fmt::format("category of {}", item.categories) : item.type,
         exact ? item.least : number(item.summary.least),
         exact ? item.greatest : number(item.summary.greatest), number(item.summary.mean),
         std::to_string(item.summary.nans), std::to_string(item.summary.infinities)});
    elements += static_cast<std::uint64_t>(item.shape.size());
  }
  std::cout << detail::text_table(rows, "<<<>>>>>")
            << fmt::format("{}: {} elements\n", info.format, fmt::group_digits(elements));
  for (const auto& [key, value] : info.metadata) {
    const bool is_long = value.size() > 200;
    std::cout << printable(key + ": " + (is_long ? detail::excerpt(value) : value)) << '\n';
  }
}

}  // namespace

void inspect(const std::string& path, bool as_json) {
  std::vector<Item> items;
  detail::ArrayFileInfo info{"csv"};
  const bool is_packed = detail::extension_of(path) == ".gz";
  const std::string extension =
      detail::extension_of(path.substr(0, path.size() - (is_packed ? 3 : 0)));
  if (extension == ".csv" || extension == ".tsv" ||
      (extension == ".txt" && !detail::holds_arrays(path))) {
    const Table table = read_csv(path);
    info.metadata["dialect"] = table.dialect;
    for (const Column& column : table.columns) items.push_back(describe_column(column));
  } else {
    std::map<std::string, std::string> unread;
    info = read_arrays(
        path, [&](const detail::HostArray& array) { items.push_back(describe_array(array)); },
        [&](const std::string& name, const std::string& reason) {
          unread["cannot read " + name] = reason;
          return true;
        });
    info.metadata.merge(unread);
  }
  as_json ? print_json(info, items) : print_items(info, items);
}

}  // namespace ebb::command
