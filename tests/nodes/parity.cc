// Values and gradients against PyTorch's, which make_parity.py stores in parity.txt.
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "tests/framework/training/checks.h"
#include "tools/op_table/table.h"

namespace ebb::test {

Rows parity_only_rows();

namespace {

struct ParityCase {
  const Row* row;
  std::string variant;
  std::vector<Array> operands;

  std::string key() const { return row->title() + " with " + variant; }
};

/// One operand holds all the special values, and two hold all pairs of the first eight.
std::vector<Array> special_operands(std::size_t count) {
  Numbers values{0, -0.0, 1, -1, -2.5, infinity, -infinity, not_a_number};
  if (count == 2) return {{{8, 1}, values}, {{8}, values}};
  values.insert(values.end(), {0.5, 8, 1000, 0x1p-30, -0x1p-30, 40, -40, 0x1p31, -0x1p31});
  return {{{values.size()}, values}};
}

/// The row's own operands, and those operands made awkward in each way that applies.
void add_cases(const Row& row, std::vector<ParityCase>& cases) {
  const std::vector<Array> plain = draw(row.inputs);
  const auto add = [&](const char* variant) -> std::vector<Array>& {
    return cases.emplace_back(ParityCase{&row, variant, plain}).operands;
  };
  add("its operands");
  std::vector<Array>& emptied = add("no rows");
  for (Array& array : emptied) {
    if (array.shape.rank() == 0 || array.shape[0] != plain[0].shape[0]) continue;
    if (&array != emptied.data() && array.shape.rank() + 1 < plain[0].shape.rank()) continue;
    array.shape[0] = 0;
    array.values.clear();
  }
  if (row.twin == Twin::elementwise) add("special values") = special_operands(plain.size());
  if (row.twin == Twin::elementwise || !row.inputs[0].values.empty()) return;
  std::vector<Array>& tied = add("ties");
  for (std::size_t i = 0; i < tied.size(); ++i) {
    if (!row.inputs[i].values.empty()) continue;
    for (double& value : tied[i].values) value = std::round(value);
  }
  add("NaN")[0].values[1] = not_a_number;
  Numbers& ends = add("infinities")[0].values;
  ends.front() = infinity;
  ends.back() = -infinity;
}

struct ParityCases {
  ParityCases() : rows(parity_only_rows()) {
    for (const Family& family : op_families()) {
      for (Row& row : family.rows()) {
        if (row.twin != Twin::none) rows.push_back(std::move(row));
      }
    }
    for (const Row& row : rows) add_cases(row, cases);
  }
  Rows rows;
  std::vector<ParityCase> cases;
};

std::vector<std::string> tab_fields(const std::string& line) {
  std::vector<std::string> fields;
  std::istringstream in(line);
  for (std::string field; std::getline(in, field, '\t');) fields.push_back(field);
  return fields;
}

/// Those too large for `dtype` become infinite.
Numbers parsed_numbers(const std::string& text, DType dtype) {
  Numbers values;
  std::istringstream in(text);
  for (std::string word; in >> word;) {
    const double value = std::strtod(word.c_str(), nullptr);
    values.push_back(dtype == DType::f32 && std::abs(value) > 0x1p128 ? value * infinity : value);
  }
  return values;
}

/// `expected` holds the key, the shape, the value and each floating operand's gradient. A gradient
/// is compared where PyTorch's is finite, since its other elements follow from no rule.
std::string parity_fault(const Context& context, const ParityCase& test, DType dtype,
                         const std::vector<std::string>& expected) {
  Graph graph(context, {.precision = dtype});
  std::vector<Expr> operands, floats;
  for (std::size_t i = 0; i < test.operands.size(); ++i) {
    const DType given = test.row->inputs[i].dtype;
    operands.push_back(graph.input(test.operands[i].shape, test.operands[i].values,
                                   {.dtype = is_floating(given) ? dtype : given}));
    if (is_floating(given)) floats.push_back(operands.back());
  }
  const Expr y = test.row->expression(operands);
  if (to_string(y.shape()) != expected.at(1)) return "the shape is " + to_string(y.shape());
  const double allowed = dtype == DType::f64 ? 1e-9 : 1e-5;
  std::string fault = difference(numbers(y), parsed_numbers(expected.at(2), dtype), allowed);
  if (!fault.empty() || expected.size() == 3) return fault;

  const std::vector<Expr> gradients = grad(weighted_sum(graph, y), floats);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    Numbers actual = numbers(gradients[i]);
    const Numbers wanted = parsed_numbers(expected.at(3 + i), dtype);
    for (std::size_t j = 0; j < std::min(actual.size(), wanted.size()); ++j) {
      if (!std::isfinite(wanted[j])) actual[j] = wanted[j];
    }
    fault = difference(actual, wanted, allowed);
    if (!fault.empty()) return "gradient " + std::to_string(i) + ": " + fault;
  }
  return "";
}

}  // namespace

TEST_ON_DEVICES("parity: values and gradients are PyTorch's") {
  std::map<std::string, std::vector<std::string>> expected;
  std::ifstream file(EBB_SOURCE_DIR "/tests/nodes/parity.txt");
  REQUIRE(file.is_open());
  for (std::string line; std::getline(file, line);)
    expected[tab_fields(line).at(0)] = tab_fields(line);

  const Context context = exact_context(device);
  const ParityCases all;
  for (const ParityCase& test : all.cases) {
    INFO(test.key());
    const auto found = expected.find(test.key());
    REQUIRE_MESSAGE(found != expected.end(), "run tests/nodes/make_parity.py");
    // PyTorch refuses the case, or the script lists it as a known difference.
    if (found->second.size() == 1) continue;
    for (const DType dtype : {DType::f64, DType::f32}) {
      std::string fault;
      CHECK_NOTHROW(fault = parity_fault(context, test, dtype, found->second));
      CHECK_MESSAGE(fault.empty(), to_string(dtype), ": ", fault);
    }
  }
}

TEST_CASE("parity: list the cases for make_parity.py" * doctest::skip()) {
  const ParityCases all;
  for (const ParityCase& test : all.cases) {
    std::printf("case\t%s\t%s", test.key().c_str(), test.row->name.c_str());
    for (std::size_t i = 0; i < test.operands.size(); ++i) {
      std::printf("\t%s;%s;", to_string(test.row->inputs[i].dtype).c_str(),
                  to_string(test.operands[i].shape).c_str());
      for (const double value : test.operands[i].values) std::printf(" %.17g", value);
    }
    std::printf("\n");
  }
}

}  // namespace ebb::test
