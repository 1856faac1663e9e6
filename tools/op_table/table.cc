// The families of the table of op cases. Each is one function, in the file of the same name.
#include "tools/op_table/table.h"

namespace ebb::test {

Rows algebra_rows();
Rows elementwise_rows();
Rows function_rows();
Rows loss_rows();
Rows network_rows();
Rows product_rows();
Rows rearranging_rows();
Rows reduction_rows();
Rows shaping_rows();
Rows spatial_rows();
Rows statistics_rows();

std::vector<Family> op_families() {
  // clang-format off
  return {
      {"algebra", algebra_rows},
      {"elementwise", elementwise_rows},
      {"function", function_rows},
      {"loss", loss_rows},
      {"network", network_rows},
      {"product", product_rows},
      {"rearranging", rearranging_rows},
      {"reduction", reduction_rows},
      {"shaping", shaping_rows},
      {"spatial", spatial_rows},
      {"statistics", statistics_rows},
  };
  // clang-format on
}

}  // namespace ebb::test
