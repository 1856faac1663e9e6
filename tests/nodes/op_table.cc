// Every row of the table of op cases in tools/op_table/. `-sc=FAMILY` runs one family of them.
#include "tests/framework/training/checks.h"
#include "tools/op_table/table.h"

namespace ebb::test {

TEST_ON_DEVICES("op table: every row has the right value and derivatives") {
  const Context context = exact_context(device);
  for (const Family& family : op_families()) {
    SUBCASE(family.name) {
      for (const Row& row : family.rows()) {
        std::string faults;
        for (const std::string& fault : check_row(context, row)) faults += '\n' + fault;
        CHECK_MESSAGE(faults.empty(), row.title(), faults);
      }
    }
  }
}

TEST_ON_DEVICES("values and gradients cross to the CPU and back") {
  const Context context = exact_context(device);
  Graph graph(context);
  const Expr a = graph.input({2, 2}, {1, 2, 3, 4});
  const Expr y =
      to_device(square(to_device(transpose(a), context.device("cpu"))), context.device());
  CHECK(y.device() == context.device());
  check_close(numbers(y), {1, 9, 4, 16});
  check_close(numbers(grad(sum(y), a)), {2, 4, 6, 8});
}

}  // namespace ebb::test
